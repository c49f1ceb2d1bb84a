"""Parameter averaging: the strategies, an averager for plain arrays, and the driver for jobs."""

from voidps.averaging.averager import ParameterAverager
from voidps.averaging.driver import AveragingDriver
from voidps.averaging.strategies import (
    Arithmetic,
    ExponentialMovingAverage,
    Federated,
    Momentum,
    OuterNesterov,
    Strategy,
    WeightedByData,
    WeightedByTime,
)

__all__ = [
    "Arithmetic",
    "AveragingDriver",
    "ExponentialMovingAverage",
    "Federated",
    "Momentum",
    "OuterNesterov",
    "ParameterAverager",
    "Strategy",
    "WeightedByData",
    "WeightedByTime",
]
