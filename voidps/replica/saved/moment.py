"""A worker between two steps: its position, its unsent progress and its optimizer's state.

The worker cannot know which of its latest submissions a later master will have. So a moment holds
each of them as a plain change, and *fits* every log that ends, for this rank, among them. Whatever
that log lacks is then unsent progress again, and no work is missing or counted twice.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from voidps.replica import dense
from voidps.replica.layout import Array, Arrays
from voidps.replica.leases.spans import Spans
from voidps.replica.log.entries import Counts

UPDATER = "updater"
"""The name under which the optimizer's state is kept."""

_MOST_SPARSE_SHARE = 1 / 3
"""Beyond it, places and values together outweigh the whole array."""


@dataclass(frozen=True)
class Moment:
    """The fields' names are the stored format."""

    worker: str
    base: tuple[str, int]
    """The process and number of this rank's last submission that the log was known to have."""
    sequence: int
    steps: int
    iteration: int
    epoch: int
    samples: int
    unshared_steps: int
    unshared_samples: int
    unshared_seconds: float
    unlogged: Spans = ()
    """The leased samples that have been stepped on, and that a log which it fits may not count."""
    restored_steps: int = 0
    format_version: int = 1

    def fits(self, taken: Counts) -> bool:
        """Whether it can go on from a master whose last submission of this rank is `taken`."""
        first = self.base[1] if self.base[0] == self.worker else 0
        is_among_own = taken.worker == self.worker and first < taken.sequence <= self.sequence
        return is_among_own or (taken.worker, taken.sequence) == self.base

    def is_at(self, taken: Counts) -> bool:
        return (self.iteration, self.epoch) == (taken.iteration, taken.epoch)

    def beyond(self, taken: Counts) -> tuple[range, int]:
        """The submissions and the number of steps that a log which it fits lacks."""
        sequence, steps = (taken.sequence, taken.steps) if taken.worker == self.worker else (0, 0)
        return range(sequence + 1, self.sequence + 1), self.steps - steps


def pack_change(prefix: str, change: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """Flat arrays as they are stored: those that are mostly zero as places and values."""
    for name, array in change.items():
        if (count := np.count_nonzero(array)) > _MOST_SPARSE_SHARE * array.size:
            yield f"{prefix}/values/{name}", array
        elif count:
            yield f"{prefix}/places/{name}", (places := np.flatnonzero(array))
            yield f"{prefix}/values/{name}", array[places]


def add_packed(packed: Arrays, weights: Mapping[str, Array]) -> None:
    """Add what `pack_change` gave, without its prefix, to flat `weights`."""
    for name in weights:
        values, places = packed.get(f"values/{name}"), packed.get(f"places/{name}")
        if places is not None:
            weights[name][places] += values
        elif values is not None:
            dense.add(weights, {name: values})
