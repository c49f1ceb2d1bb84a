"""What goes up to a round, and what comes down from it."""

import enum
from dataclasses import dataclass

from voidps.replica import Array, Update
from voidps.streaming.fragments import Stretch

EXACT = 32
"""With so many bits, nothing is rounded."""


@dataclass(frozen=True)
class QuantisedChange(Update):
    stretch: Stretch
    bits: int
    payload: Array


@dataclass(frozen=True)
class Effort:
    """What a worker has done since its last part."""

    steps: int
    samples: int
    training_seconds: float
    exchange_seconds: float
    """Spent in those calls of `sync()` that sent or folded something."""
    lateness: float
    """Typical steps between the sending and the folding of the last part that came back."""


@dataclass(frozen=True)
class StreamingPart(QuantisedChange):
    """A worker's progress in some fragments."""

    seen: int
    """The slot at which the open round began, as far as the worker knew."""
    effort: Effort


@dataclass(frozen=True)
class StreamingRest(StreamingPart):
    """All that a worker has not sent, when it finishes or leaves."""

    @property
    def is_complete(self) -> bool:
        return True


@dataclass(frozen=True)
class PartDetails:
    seen: int
    effort: Effort


@dataclass(frozen=True)
class MergedParts(QuantisedChange):
    """What a relay makes of its workers' parts."""

    scale: float
    """The payload times this is the parts' mean, weighted by credit."""
    cosine: float | None
    """How alike the parts were, which the master can no longer see."""
    levels: int
    """How many relays, one above the other, may each have waited for a straggler."""
    details: tuple[PartDetails, ...]

    @classmethod
    def of(cls, part: StreamingPart) -> "MergedParts":
        return cls(
            part.stretch,
            part.bits,
            part.payload,
            1,
            None,
            0,
            (PartDetails(part.seen, part.effort),),
        )

    def stand_ins(self) -> list["StandIn"]:
        change = self.stretch, self.bits, self.payload
        return [StandIn(*change, d.seen, d.effort, self.scale, self.cosine) for d in self.details]


@dataclass(frozen=True)
class StandIn(StreamingPart):
    """For a part that a relay has merged. Those of one batch share their payload."""

    scale: float
    cosine: float | None


class Limit(enum.IntEnum):
    """What keeps rounds from coming more often."""

    STEPS = 0
    FREQUENCY = 1
    CPU = 2
    MAX_RATE = 3
    LINK = 4
    WORKERS = 5


@dataclass(frozen=True)
class Plan:
    """What the master asks of the coming rounds."""

    slot: int
    """Where the next one begins."""
    width: int
    """Its slots."""
    interval: float
    """Typical steps between two parts of a worker."""
    step_seconds: float
    """The typical step, or 0 while that is not known."""
    lateness: float
    """The typical worker's."""
    limit: Limit


@dataclass(frozen=True)
class StreamingRound(QuantisedChange):
    """How far the shared model moves."""

    plan: Plan
