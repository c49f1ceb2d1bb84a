"""Ranges of flat arrays, cut into blocks, and the kernels' tables of them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from voidps.compression.addresses import ADDRESS, IS_WRITABLE, SIZE, WIDTH, TableCache, locate
from voidps.errors import ConfigurationError
from voidps.replica import Array

Span = tuple[str, int, int]
"""A flat array's name, a start that is a multiple of 256, and a stop."""

BLOCK = 256
SMALLEST_SCALE, LARGEST_SCALE = 0x0080, 0x7B80
"""As bfloat16: the smallest normal number, and 2^120, which any level leaves finite."""


@dataclass(frozen=True, slots=True)
class PlacedSpans:
    table: Array
    """As from `locate`, with a row for each span. Its arrays must be kept alive meanwhile."""
    widths: bytes
    nbytes: int
    is_writable: bool


class SpanPlan:
    """What follows from a tuple of spans alone. `plan_of` keeps them."""

    def __init__(self, spans: tuple[Span, ...]) -> None:
        for name, start, stop in spans:
            if start % BLOCK or not 0 <= start <= stop:
                raise ConfigurationError(
                    f"the span {start}:{stop} of {name!r} must rise from a multiple of {BLOCK}"
                )
        self.names = [name for name, _, _ in spans]
        self.lengths = [stop - start for _, start, stop in spans]
        self.scale_bytes = 2 * sum(-(-length // BLOCK) for length in self.lengths)
        self.nbytes = {
            bits: self.scale_bytes + sum(-(-length * bits // 8) for length in self.lengths)
            for bits in (1, 2, 4, 8)
        }
        self._placed = TableCache(partial(_place, spans))

    def place(self, arrays: Mapping[str, Array]) -> tuple[PlacedSpans, list[Array]]:
        """Where the spans lie in `arrays`, and the arrays to hold on to while that is used."""
        held = [arrays[name] for name in self.names]
        return self._placed(held), held


plan_of = functools.lru_cache(maxsize=1 << 13)(SpanPlan)


def _place(spans: tuple[Span, ...], arrays: Sequence[Array]) -> PlacedSpans:
    table = locate(arrays)
    for row, (name, start, stop) in zip(table, spans, strict=True):
        if stop > row[SIZE]:
            raise ConfigurationError(f"the span {start}:{stop} passes the end of {name!r}")
        row[ADDRESS] += start * row[WIDTH]
        row[SIZE] = stop - start
    widths, nbytes = table[:, WIDTH], int(table[:, SIZE] @ table[:, WIDTH])
    return PlacedSpans(table, widths.tobytes(), nbytes, bool(table[:, IS_WRITABLE].all()))
