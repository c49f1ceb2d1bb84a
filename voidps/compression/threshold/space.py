"""One index space over all of a model's weights, cut into segments.

Work goes segment by segment, which bounds temporary memory and keeps offsets small however large
the model is. A *piece* is the part of one tensor that lies in one segment. Kernels get tables of
pieces and of their addresses, so that no Python loop runs per tensor.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from voidps.compression.addresses import TableCache
from voidps.errors import ConfigurationError
from voidps.replica import Array, Layout

SEGMENT = 1 << 20
OFFSET, LENGTH, IS_DOUBLE, TENSOR, START = range(5)
"""The columns of a table of pieces. OFFSET counts from the segment's start, START the tensor's."""


class IndexSpace:
    """`only` leaves out the other tensors' pieces, without moving any index."""

    def __init__(self, layout: Layout, only: Collection[str] | None = None) -> None:
        self.layout = layout
        self.names = tuple(layout.weights)
        self.size = sum(spec.flat_size for spec in layout.weights.values())
        chosen = set(self.names if only is None else only)
        rows, segments, position = [], [], 0
        for tensor, spec in enumerate(layout.weights.values()):
            start = 0
            while spec.name in chosen and start < spec.flat_size:
                segment, offset = divmod(position + start, SEGMENT)
                length = min(spec.flat_size - start, SEGMENT - offset)
                rows.append((offset, length, spec.flat_dtype == np.float64, tensor, start))
                segments.append(segment)
                start += length
            position += spec.flat_size
        self.pieces = np.array(rows, np.int64).reshape(-1, 5)
        self.covered = int(self.pieces[:, LENGTH].sum())
        numbers, firsts, counts = np.unique(segments, return_index=True, return_counts=True)
        self.rows = {
            int(number): slice(int(first), int(first + count))
            for number, first, count in zip(numbers, firsts, counts, strict=True)
        }
        """Each segment's rows in the tables, in order, for the segments that have any."""
        self._addresses = TableCache(partial(_locate, layout, self.pieces))

    def slices(self, segment: int) -> Iterator[tuple[str, slice, int]]:
        """Each piece's tensor, its place in the tensor, and its offset in the segment."""
        for offset, length, _, tensor, start in self.pieces[self.rows[segment]].tolist():
            yield self.names[tensor], slice(start, start + length), offset

    def name_at(self, segment: int, offset: int) -> str:
        return [name for name, _, first in self.slices(segment) if first <= offset][-1]

    def addresses(self, weights: Mapping[str, Array]) -> Array:
        """Where each piece starts in `weights`, which the caller must keep alive meanwhile."""
        return self._addresses(list(map(weights.get, self.names)))  # type: ignore[arg-type]


def _locate(layout: Layout, pieces: Array, arrays: Sequence[Array]) -> Array:
    for spec, array in zip(layout.weights.values(), arrays, strict=True):
        if not (
            isinstance(array, np.ndarray)
            and (array.shape, array.dtype) == ((spec.flat_size,), spec.flat_dtype)
            and array.flags.c_contiguous
            and array.flags.writeable
        ):
            raise ConfigurationError(
                f"{spec.name!r} must be a flat, contiguous and writable array "
                f"of {spec.flat_size} {spec.flat_dtype} values"
            )
    bases = np.array([array.ctypes.data for array in arrays], np.int64)
    addresses: Array = bases[pieces[:, TENSOR]] + pieces[:, START] * (4 << pieces[:, IS_DOUBLE])
    return addresses
