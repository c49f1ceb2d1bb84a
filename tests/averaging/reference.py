"""The strategies as textbooks write them, on whole float64 arrays."""

import numpy as np

from voidps.averaging import (
    Arithmetic,
    ExponentialMovingAverage,
    Federated,
    Momentum,
    OuterNesterov,
    WeightedByData,
    WeightedByTime,
)

STRATEGIES = [
    Arithmetic(),
    WeightedByData(),
    WeightedByTime(),
    Federated(),
    Momentum(0.8),
    ExponentialMovingAverage(0.7),
    OuterNesterov(0.6, 0.5),
]


class Reference:
    def __init__(self, strategy, start):
        self.strategy = strategy
        self.result = np.array(start, np.float64)
        self.momentum = np.zeros_like(self.result)
        self.steps = 0

    def step(self, sets, weights=None):
        self.steps += 1
        mean = np.mean(sets, axis=0)
        match self.strategy:
            case Arithmetic():
                self.result = mean
            case WeightedByData() | WeightedByTime() | Federated():
                self.result = np.average(sets, axis=0, weights=weights)
            case Momentum(beta):
                self.momentum = beta * self.momentum + (1 - beta) * mean
                self.result = self.momentum / (1 - beta**self.steps)
            case ExponentialMovingAverage(decay):
                self.result = decay * self.result + (1 - decay) * mean
            case OuterNesterov(lr, momentum):
                gradient = self.result - mean
                self.momentum = momentum * self.momentum + gradient
                self.result = self.result - lr * (gradient + momentum * self.momentum)
