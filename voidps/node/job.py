"""What drivers know of the job as a whole: its phase, who is in it, and how far it has come."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from voidps.node.roles import Peer


class Phase(enum.IntEnum):
    """Where the master is with the job. It only moves forward, and skips nothing."""

    PREPARING = enum.auto()
    """Shards and drivers are starting, and workers are kept waiting."""
    GATHERING = enum.auto()
    """Workers may join. Those of an earlier master are expected back."""
    WAITING = enum.auto()
    """Fewer than `workers` workers have joined."""
    TRAINING = enum.auto()
    CLOSING = enum.auto()
    ENDED = enum.auto()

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


@dataclass(frozen=True)
class WorkerTally:
    steps: int
    lag: int | None = None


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
