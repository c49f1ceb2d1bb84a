"""The averaging strategies: whose parameters count for how much, and what becomes of their mean.

Each is written as a function of the *change*, the mean minus the present result, because that is
what a round's entry carries. A weight that nobody changed then stays exactly as it is.

Every copy of a job's model runs `move`, and all must get the same bits. So it uses only single
additions and multiplications, which every CPU rounds alike.
"""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, ClassVar, Literal

from voidps import ConfigurationError
from voidps.replica import Array

Weighting = Literal["equal", "samples", "seconds", "total_samples"]


def _named(name: str) -> Any:
    # A field, so that a strategy dumped as data reads back as a job file's mapping.
    return field(default=name, init=False, repr=False)


@dataclass(frozen=True)
class Strategy:
    """The base of the strategies. They hold settings and no state, so they can be shared."""

    name: str = _named("")

    weighting: ClassVar[Weighting] = "equal"
    """What a worker's weight is in a job. Unless it is "equal", an averager uses node weights."""
    has_momentum: ClassVar[bool] = False

    def takes_mean(self, step: int) -> bool:
        """Whether the result of average number `step`, counted from 1, is just the mean."""
        return True

    def move(self, change: Array, momentum: Array, step: int) -> Array:
        """How far the result moves. Updates `momentum` if it has any, and never `change`."""
        return change


@dataclass(frozen=True)
class Arithmetic(Strategy):
    """The plain mean. In a job, a worker with less than a whole round counts by its steps."""

    name: str = _named("arithmetic")


@dataclass(frozen=True)
class WeightedByData(Strategy):
    """A weighted mean. In a job, by the samples that each worker saw in the round."""

    name: str = _named("weighted_by_data")
    weighting = "samples"


@dataclass(frozen=True)
class WeightedByTime(Strategy):
    """A weighted mean. In a job, by the seconds that each worker trained in the round."""

    name: str = _named("weighted_by_time")
    weighting = "seconds"


@dataclass(frozen=True)
class Federated(Strategy):
    """A weighted mean. In a job, by all the samples that each worker has reported."""

    name: str = _named("federated")
    weighting = "total_samples"


@dataclass(frozen=True)
class Momentum(Strategy):
    """M = beta M + (1 - beta) mean, from zero; the result is M / (1 - beta^step)."""

    name: str = _named("momentum")
    beta: float = 0.9

    def __post_init__(self) -> None:
        _settle_fraction(self, "beta")

    def takes_mean(self, step: int) -> bool:
        return step == 1 or self.beta == 0

    def move(self, change: Array, momentum: Array, step: int) -> Array:
        # M is always the last result times (1 - beta^(step - 1)), so it need not be kept.
        return change * ((1 - self.beta) / (1 - _power(self.beta, step)))


@dataclass(frozen=True)
class ExponentialMovingAverage(Strategy):
    """result = decay result + (1 - decay) mean, from the initial parameters."""

    name: str = _named("exponential_moving_average")
    decay: float = 0.9

    def __post_init__(self) -> None:
        _settle_fraction(self, "decay")

    def takes_mean(self, step: int) -> bool:
        return self.decay == 0

    def move(self, change: Array, momentum: Array, step: int) -> Array:
        return change * (1 - self.decay)


@dataclass(frozen=True)
class OuterNesterov(Strategy):
    """DiLoCo: result - mean is the gradient of an outer SGD with Nesterov momentum."""

    name: str = _named("outer_nesterov")
    lr: float = 0.7
    momentum: float = 0.9

    has_momentum = True

    def __post_init__(self) -> None:
        if not 0 < _settle_number(self, "lr") < math.inf:
            raise ConfigurationError(f"lr should be finite and above 0, not {self.lr}")
        _settle_fraction(self, "momentum")

    def takes_mean(self, step: int) -> bool:
        return False

    def move(self, change: Array, momentum: Array, step: int) -> Array:
        momentum *= self.momentum
        momentum += change
        move = momentum * self.momentum
        move += change
        move *= self.lr
        return move


_BY_NAME: dict[str, Any] = {kind.name: kind for kind in Strategy.__subclasses__()}


def as_strategy(given: object) -> Strategy:
    """A strategy from itself, its name, or a mapping with its `name` and settings."""
    if isinstance(given, Strategy):
        return given
    settings = dict(given) if isinstance(given, Mapping) else {"name": given}
    name = settings.pop("name", None)
    if not isinstance(name, str) or name not in _BY_NAME:
        raise ConfigurationError(
            f"a strategy is one of {', '.join(_BY_NAME)}, or a mapping with one as its `name`; "
            f"not {given!r}"
        )
    known = [setting.name for setting in fields(_BY_NAME[name]) if setting.init]
    for key in settings:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, n=1)
            advice = (
                f"did you mean {close[0]!r}?" if close else f"{name} has {known or 'no settings'}"
            )
            raise ConfigurationError(f"{key!r}: unknown key; {advice}")
    strategy: Strategy = _BY_NAME[name](**settings)
    return strategy


def _settle_number(strategy: Strategy, setting: str) -> float:
    """Store the setting as a Python float, which does not widen float32 arrays."""
    value = getattr(strategy, setting)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ConfigurationError(f"{setting} should be a number, not {value!r}")
    object.__setattr__(strategy, setting, float(value))
    return float(value)


def _settle_fraction(strategy: Strategy, setting: str) -> None:
    if not 0 <= (value := _settle_number(strategy, setting)) < 1:
        raise ConfigurationError(f"{setting} should be at least 0 and below 1, not {value}")


def _power(base: float, exponent: int) -> float:
    """By squaring, because the last bit of `**` depends on the C library."""
    result = 1.0
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result
