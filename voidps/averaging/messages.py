"""What goes up to a round, and what comes down from it. Changes are flat, keyed by weight."""

from dataclasses import dataclass

from voidps.replica import Arrays, Update


@dataclass(frozen=True)
class Contribution(Update):
    """How far a worker has moved from the model with which `round` began."""

    round: int
    changes: Arrays
    weight: float

    @property
    def is_complete(self) -> bool:
        return True


@dataclass(frozen=True)
class RoundMean(Update):
    """Closes a round with its weighted mean change, which is empty if nobody had any weight."""

    changes: Arrays
    ranks: tuple[int, ...]
