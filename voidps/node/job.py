"""What drivers know of the job as a whole: its phase, who is in it, and how far it has come."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from voidps.node.peers import Peer


class JobEvent(enum.Enum):
    """What the master's drivers are told, each once and in this order."""

    GATHERED = "gathered"
    """All who belonged to the run are back, or have been given up on. At once in a new run."""
    STARTED = "started"
    """`workers` workers have joined."""
    CLOSING = "closing"
    """Nobody trains any more. The model and the last checkpoint are written next."""
    ENDED = "ended"


class Outcome(enum.StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class Phase(enum.IntEnum):
    """Where the master is with the job. It only moves forward, and skips nothing."""

    PREPARING = enum.auto()  # shards and drivers start, and workers are kept waiting
    GATHERING = enum.auto()  # workers may join; those of an earlier master are expected back
    WAITING = enum.auto()  # for `workers` workers
    TRAINING = enum.auto()
    CLOSING = enum.auto()
    ENDED = enum.auto()

    @property
    def event(self) -> JobEvent | None:
        """What drivers are told when this phase is entered."""
        return list(JobEvent)[self - Phase.WAITING] if self.is_gathered else None

    @property
    def is_gathered(self) -> bool:
        return self >= Phase.WAITING

    @property
    def is_started(self) -> bool:
        return self >= Phase.TRAINING


@dataclass(frozen=True)
class LinkedWorker:
    """A worker or an observer, as one driver on the master sees it during one link."""

    peer: Peer
    greeting: Any = None
    is_returning: bool = False
    """Whether it had been in this run before this link."""
    has_finished: bool = False
    asked_to_stop: bool = False
    has_relay: bool = False
    """Then its link may end only for it to come back another way."""


@dataclass(frozen=True)
class WorkerTally:
    steps: int
    lag: int | None = None
    updates_held_back: int = 0


@dataclass(frozen=True)
class Tally:
    """What a driver has counted. A job whose `updates` are 0 at its end has trained nothing."""

    updates: int = 0
    """Beside the requests, which the node counts itself."""
    steps: int | None = None
    identical: bool | None = None
    """Whether every worker ended with the master's model."""
    model_bytes: int | None = None
    workers: Mapping[int, WorkerTally] = field(default_factory=dict)
    """On the master, by rank."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Figures to show, which stand even if a subclass replaces `statistics`."""

    def __add__(self, other: "Tally") -> "Tally":
        """Two drivers' tallies as one. Updates add up; of the rest, what `other` gives stands."""
        given = {name: value for name, value in vars(other).items() if value not in (None, {})}
        return replace(replace(self, **given), updates=self.updates + other.updates)
