"""How far workers agree, judged from what their parts do to a sample of the sum."""

from collections.abc import Mapping, Sequence

import numpy as np

from voidps.compression import Span
from voidps.replica import Array

_SAMPLED_SPANS = 16
_SAMPLED_VALUES = 4096


class Probe:
    """`read` it after each part that is added to `total`."""

    def __init__(self, total: Mapping[str, Array], spans: Sequence[Span]) -> None:
        chosen = spans[:: len(spans) // _SAMPLED_SPANS + 1]
        stride = sum(stop - start for _, start, stop in chosen) // _SAMPLED_VALUES | 1
        self._views = [np.empty(0), *(total[name][a:b:stride] for name, a, b in chosen)]
        self._readings: list[Array] = []
        self.read()

    def read(self) -> None:
        self._readings.append(np.concatenate(self._views))

    def mean_cosine(self) -> float | None:
        """From 0 for independent parts to 1 for equal ones. None without two parts."""
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.square(np.diff(self._readings, axis=0)).sum(axis=1)
            if_independent, if_equal = squares.sum(), np.sqrt(squares).sum() ** 2
            found = np.square(self._readings[-1] - self._readings[0]).sum()
        if not if_independent * 1.001 < if_equal < np.inf:
            return None
        return float(np.clip((found - if_independent) / (if_equal - if_independent), 0, 1))
