"""What a round's parts are like, judged from what they do to a sample of their sum."""

from collections.abc import Mapping, Sequence

import numpy as np

from voidps.compression import Span
from voidps.replica import Array

_SAMPLED_SPANS = 16
_SAMPLED_VALUES = 4096


class Probe:
    """`read` it after each part that is added to `total`."""

    def __init__(self, total: Mapping[str, Array], spans: Sequence[Span]) -> None:
        self._total = total
        self._spans = spans[:: len(spans) // _SAMPLED_SPANS + 1]
        self._stride = sum(stop - start for _, start, stop in self._spans) // _SAMPLED_VALUES | 1
        self._readings: list[Array] = []
        self.read()

    def read(self) -> None:
        self._readings.append(self._sample(self._total))

    def mean_cosine(self) -> float | None:
        """From 0 for independent parts to 1 for equal ones. None without two parts."""
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.square(np.diff(self._readings, axis=0)).sum(axis=1)
            if_independent, if_equal = squares.sum(), np.sqrt(squares).sum() ** 2
            found = np.square(self._readings[-1] - self._readings[0]).sum()
        if not if_independent * 1.001 < if_equal < np.inf:
            return None
        return float(np.clip((found - if_independent) / (if_equal - if_independent), 0, 1))

    def times_within(self, weights: Mapping[str, Array]) -> float:
        """How many such sums, one after the other, would make up the typical weight."""
        with np.errstate(over="ignore", invalid="ignore"):
            moves = np.abs(self._readings[-1] - self._readings[0])
            if not 0 < (move := moves.sum()) < np.inf:
                return 0.0
            return float(np.median(np.abs(self._sample(weights))) * moves.size / move)

    def _sample(self, arrays: Mapping[str, Array]) -> Array:
        views = (arrays[name][start : stop : self._stride] for name, start, stop in self._spans)
        return np.concatenate([np.empty(0), *views])
