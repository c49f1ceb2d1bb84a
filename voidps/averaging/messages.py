"""What goes up to a round, and what comes down from it. Changes are flat, keyed by weight."""

from dataclasses import dataclass

from voidps.replica import Arrays, Update


@dataclass(frozen=True)
class Contribution(Update):
    """How far a worker has moved in one segment, since it had the model with which `round` began.

    A worker sends one for each segment that it trains. All but `changes` is said of them together.
    """

    round: int
    changes: Arrays
    weight: float
    steps: int = 1
    training_seconds: float = 0.0
    segment: int = 0
    is_last: bool = True

    @property
    def is_complete(self) -> bool:
        return self.is_last


@dataclass(frozen=True)
class RoundMean(Update):
    """Closes a round with its weighted mean change, which leaves out what nobody moved."""

    changes: Arrays
    ranks: tuple[int, ...]
    """Those whose last segment it holds."""
    has_weight: bool = True
    """Without any, the strategy takes no step."""
