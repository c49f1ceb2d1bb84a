"""The closing exchange: finished workers hand in their residuals, and the master averages them.

Summed, residuals would count the progress that all workers made in common N times over. They
travel a segment at a time, so that neither side holds a second dense model for them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from voidps.errors import ProtocolError
from voidps.replica import Array, Arrays, dense
from voidps.sharing import encoding
from voidps.sharing.messages import MeanResidual, ResidualPart, SilentUpdatesMessage
from voidps.sharing.space import IndexSpace


def residual_parts(
    space: IndexSpace,
    local: Mapping[str, Array],
    shared: Mapping[str, Array],
    on_their_way: Sequence[SilentUpdatesMessage],
) -> Iterator[ResidualPart]:
    sent = encoding.QuantaBySegment((update.payload for update in on_their_way), space.size)
    for segment in space.rows:
        quanta = sent.within(segment)
        changes = {}
        for name, place, offset in space.slices(segment):
            change = dense.zeros((place.stop - place.start,), shared[name].dtype)
            dense.subtract(name, local[name][place], shared[name][place], change)
            for codes, size in quanta:
                first, last = np.searchsorted(codes, (2 * offset, 2 * (offset + len(change))))
                inside = codes[first:last]
                amounts = np.where(inside & 1, -size, size).astype(change.dtype)
                change[(inside >> 1) - offset] -= amounts
            if change.any():
                changes[name] = change
        yield ResidualPart(segment, changes)


def check_part(part: ResidualPart, space: IndexSpace) -> None:
    if part.segment not in space.rows:
        raise ProtocolError(f"a residual's segment {part.segment} lies outside the job's model")
    lengths = {name: place.stop - place.start for name, place, _ in space.slices(part.segment)}
    for name, change in part.changes.items():
        fits = change.shape == (lengths.get(name),)
        if not fits or change.dtype != space.layout.weights[name].flat_dtype:
            raise ProtocolError(f"a residual's {name!r} does not fit the job's model")
        if not dense.is_finite(change):
            raise ProtocolError(f"a residual's {name!r} holds NaN or infinity")


class ResidualSum:
    """Givers are counted by segment, so that one who dies half way dilutes nothing."""

    def __init__(self, space: IndexSpace) -> None:
        self._space = space
        self._sums: Arrays = {}
        self._givers: Counter[int] = Counter()

    def add(self, part: ResidualPart) -> None:
        self._givers[part.segment] += 1
        for name, place, _ in self._space.slices(part.segment):
            if name in part.changes:
                if name not in self._sums:
                    spec = self._space.layout.weights[name]
                    self._sums[name] = dense.zeros((spec.flat_size,), spec.flat_dtype)
                self._sums[name][place] += part.changes[name]

    def mean(self) -> MeanResidual | None:
        """It is worked out in place, so this sum is spent."""
        for segment, givers in self._givers.items():
            for name, place, _ in self._space.slices(segment):
                if name in self._sums:
                    self._sums[name][place] /= givers
        return MeanResidual(self._sums) if self._sums else None
