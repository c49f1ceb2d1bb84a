"""Spans in batches, each worked on in one place, and a payload's parts for each batch.

A span's scales and its codes each fill whole bytes, so payloads can be cut and joined by span.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from voidps.compression import Span
from voidps.compression.blocks.spans import BLOCK
from voidps.replica import Array, Layout
from voidps.torch.device.quantising import EXACT

_MOST_VALUES = 1 << 24
"""In a batch. It bounds the temporary tensors on a device."""


@dataclass
class Batch:
    """Its bytes are its spans' payload, with whole blocks of codes if it `is_padded`."""

    is_padded: bool
    spans: tuple[Span, ...] = ()
    blocks: int = 0
    _scales: list[slice] = field(default_factory=list)
    _codes: list[slice] = field(default_factory=list)
    _padding: list[int] = field(default_factory=list)

    def add(self, span: Span, scales: slice, codes: slice, padding: int) -> None:
        self.spans += (span,)
        self.blocks += _blocks_in(span)
        self._scales.append(scales)
        self._codes.append(codes)
        self._padding.append(padding * self.is_padded)

    @property
    def counts(self) -> Array:
        """The number of values in each block."""
        counts = np.full(self.blocks, BLOCK, np.float32)
        for (_, start, stop), end in zip(
            self.spans, accumulate(map(_blocks_in, self.spans)), strict=True
        ):
            counts[end - 1] -= (start - stop) % BLOCK
        return counts

    def take(self, payload: Array) -> Array:
        """This batch's bytes, out of the payload for all spans."""
        places = list(self._places())
        own = np.zeros(places[-1][1].stop + self._padding[-1], np.uint8)
        for theirs, ours in places:
            own[ours] = payload[theirs]
        return own

    def put(self, own: Array, payload: Array) -> None:
        for theirs, ours in self._places():
            payload[theirs] = own[ours]

    def _places(self) -> Iterator[tuple[slice, slice]]:
        position, gaps = 0, [0] * len(self._scales) + self._padding
        for part, gap in zip(self._scales + self._codes, gaps, strict=True):
            yield part, slice(position, position + part.stop - part.start)
            position += part.stop - part.start + gap


def batches_of(
    spans: Sequence[Span], bits: int, layout: Layout, home: Callable[[str], Hashable]
) -> list[Batch]:
    """Spans share a batch if they share a `home`. Those whose home is None are not padded."""
    pieces = [
        (name, first, min(first + _MOST_VALUES, stop))
        for name, start, stop in spans
        for first in range(start, stop, _MOST_VALUES)
    ]
    scale_bytes = 0 if bits == EXACT else 2
    scales_at, codes_at = 0, scale_bytes * sum(map(_blocks_in, pieces))
    batches: list[Batch] = []
    filling: dict[Hashable, Batch] = {}
    for piece in pieces:
        (name, start, stop), blocks = piece, _blocks_in(piece)
        key = home(name)
        if key not in filling or (filling[key].blocks + blocks) * BLOCK > _MOST_VALUES:
            filling[key] = Batch(is_padded=key is not None)
            batches.append(filling[key])
        width = 8 * layout.weights[name].flat_dtype.itemsize if bits == EXACT else bits
        nbytes = -((start - stop) * width // 8)
        scales = slice(scales_at, scales_at + scale_bytes * blocks)
        codes = slice(codes_at, codes_at + nbytes)
        filling[key].add(piece, scales, codes, blocks * BLOCK * width // 8 - nbytes)
        scales_at, codes_at = scales.stop, codes.stop
    return batches


def _blocks_in(span: Span) -> int:
    _, start, stop = span
    return -((start - stop) // BLOCK)
