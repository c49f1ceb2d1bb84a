"""How far workers agree: the mean cosine between two of their parts, judged from a sample."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from voidps.compression import Span
from voidps.replica import Array

_Term = TypeVar("_Term")

_SAMPLED_SPANS = 16
_SAMPLED_VALUES = 4096
_ROUNDS_REMEMBERED = 4


class Agreement:
    def __init__(self) -> None:
        self.value = 1.0
        """From 0 for independent parts to 1 for equal ones."""

    def watch(
        self, terms: Iterable[_Term], total: Mapping[str, Array], spans: Sequence[Span]
    ) -> Iterator[_Term]:
        """Yield each term for the caller to add to `total`, and see what it did to the spans."""
        chosen = spans[:: len(spans) // _SAMPLED_SPANS + 1]
        stride = sum(stop - start for _, start, stop in chosen) // _SAMPLED_VALUES | 1
        views = [np.empty(0), *(total[name][start:stop:stride] for name, start, stop in chosen)]
        samples = [np.concatenate(views)]
        for term in terms:
            yield term
            samples.append(np.concatenate(views))
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.square(np.diff(samples, axis=0)).sum(axis=1)
            if_independent, if_equal = squares.sum(), np.sqrt(squares).sum() ** 2
            found = np.square(samples[-1] - samples[0]).sum()
        if if_independent * 1.001 < if_equal < np.inf:  # else there was no second part
            cosine = float(np.clip((found - if_independent) / (if_equal - if_independent), 0, 1))
            self.value += (cosine - self.value) / _ROUNDS_REMEMBERED
