"""Every value in a few bits, with one scale for each block of 256.

Blocks start at a span's start and never cross its end. A payload is little-endian, and holds:

1. Each block's scale, span by span, as a bfloat16: zero, or from 2^-126 to 2^120.
2. Each span's codes, from the lowest bit of a fresh byte on. A code c is in two's complement.

| Bits | A value decodes to | The scale is, rounded to nearest |
|---|---|---|
| 1 | (2c + 1) * scale | the block's root mean square |
| 2 | (2c + 1) * scale | half of that, which is best for normally distributed values |
| 4, 8 | c * scale | its largest magnitude over 7, or over 127 |

Each value gets the nearest level, so a block's largest error is below its largest value, and
sending the error again converges. A block that is too small for any scale gets zero.
With 32 bits, a payload is just each span's values, in their array's own type.
"""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from voidps.compression.blocks.spans import BLOCK, LARGEST_SCALE, SMALLEST_SCALE, Span, plan_of
from voidps.compression.finite import require_finite
from voidps.errors import ConfigurationError, NonFiniteUpdateError, ProtocolError
from voidps.replica import Array, Layout, dense

_EXACT = 32
_BYTE = np.dtype(np.uint8)
_TYPICAL_LEVEL = {1: 1.0, 2: 2.0, 4: 7 / 3, 8: 127 / 3}
"""The root mean square of normally distributed values, in scales."""


@dataclass(frozen=True)
class BlockQuantiser:
    """Encodes spans of flat, contiguous float32 or float64 arrays in 1, 2, 4, 8 or 32 bits a value.

    Every CPU gives the same bits. Tables are kept for each tuple of spans and set of arrays, so
    calls are fastest when those recur.
    """

    bits: int

    def __post_init__(self) -> None:
        if type(self.bits) is not int or self.bits not in (1, 2, 4, 8, _EXACT):
            raise ConfigurationError(f"bits must be 1, 2, 4, 8 or 32, not {self.bits!r}")

    def encode(
        self, new: Mapping[str, Array], old: Mapping[str, Array] | None, spans: tuple[Span, ...]
    ) -> NDArray[np.uint8]:
        """The payload for `new - old`, or for `new`. It changes no array.

        An infinity or NaN that is in both counts as zero. Any other raises `NonFiniteUpdateError`.
        """
        plan = plan_of(spans)
        after, _held = plan.place(new)
        before, _held_too = (after, None) if old is None else plan.place(old)
        if before.widths != after.widths:
            raise ConfigurationError("the new and the old arrays differ in type")
        tables = after.table, before.table[:0] if old is None else before.table
        if self.bits == _EXACT:
            payload = np.empty(after.nbytes, _BYTE)
            spoilt = _kernels().subtract(*tables, payload)
        else:
            roomy = np.empty(plan.nbytes[self.bits] + BLOCK, _BYTE)
            spoilt = _kernels().quantise(*tables, roomy, plan.scale_bytes, (0,) * self.bits)
            payload = roomy[:-BLOCK]
        if spoilt >= 0:
            name = plan.names[spoilt]
            raise NonFiniteUpdateError(f"the step made {name!r} NaN or infinite, and was undone")
        return payload

    def add(
        self,
        payload: Array,
        targets: Mapping[str, Array],
        spans: tuple[Span, ...],
        factor: float = 1.0,
    ) -> None:
        """`target += factor * decoded`, rounded after each operation to the target's type.

        It raises `ProtocolError` for a payload of the wrong length. `check` looks at the values.
        """
        plan = plan_of(spans)
        placed, _held = plan.place(targets)
        if not placed.is_writable:
            raise ConfigurationError("a payload cannot be added to a read-only array")
        if self.bits == _EXACT:
            _kernels().add_exact(placed.table, _bytes_of(payload, placed.nbytes), float(factor))
        else:
            payload, bits = _bytes_of(payload, plan.nbytes[self.bits]), (0,) * self.bits
            _kernels().add(placed.table, payload, plan.scale_bytes, float(factor), bits)

    def nbytes(self, spans: tuple[Span, ...], layout: Layout) -> int:
        """The length of every payload for these spans."""
        if self.bits != _EXACT:
            return plan_of(spans).nbytes[self.bits]
        specs = layout.weights
        return sum((stop - start) * specs[name].flat_dtype.itemsize for name, start, stop in spans)

    def check(self, payload: Array, spans: tuple[Span, ...], layout: Layout) -> None:
        """Raise `ProtocolError` unless a peer's payload fits, and decodes to finite values."""
        payload = _bytes_of(payload, self.nbytes(spans, layout))
        if self.bits != _EXACT:
            scales = payload[: plan_of(spans).scale_bytes].view("<u2")
            if ((scales > LARGEST_SCALE) | (scales - 1 < SMALLEST_SCALE - 1)).any():
                raise ProtocolError("an update holds a scale that is out of range")
            return
        for name, values in _exact(payload, spans, layout):
            if not np.isfinite(values).all():
                raise ProtocolError(f"an update's {name!r} holds NaN or infinity")

    def is_zero(self, payload: Array, spans: tuple[Span, ...]) -> bool:
        """Whether a payload from `encode` would change nothing."""
        telling = payload if self.bits == _EXACT else payload[: plan_of(spans).scale_bytes]
        return not np.count_nonzero(telling)

    def magnitude(self, payload: Array, spans: tuple[Span, ...], layout: Layout) -> float:
        """About the root mean square of a checked payload's values, judged by its scales."""
        if self.bits != _EXACT:
            halves = payload[: plan_of(spans).scale_bytes].view("<u2")
            scales = (halves.astype(np.uint32) << 16).view(np.float32)
            return _TYPICAL_LEVEL[self.bits] * dense.root_mean_square([scales])
        return dense.root_mean_square([values for _, values in _exact(payload, spans, layout)])

    @staticmethod
    def require_finite(
        new: Mapping[str, Array], old: Mapping[str, Array], names: Collection[str]
    ) -> None:
        """The same as `voidps.compression.require_finite`."""
        require_finite(new, old, names)


@functools.cache
def _kernels() -> ModuleType:
    from voidps.compression.blocks import kernels

    return kernels


def _exact(payload: Array, spans: tuple[Span, ...], layout: Layout) -> Iterator[tuple[str, Array]]:
    for name, start, stop in spans:
        values = np.frombuffer(payload, layout.weights[name].flat_dtype, stop - start)
        yield name, values
        payload = payload[values.nbytes :]


def _bytes_of(payload: Array, nbytes: int) -> Array:
    if not isinstance(payload, np.ndarray) or payload.dtype != _BYTE or payload.shape != (nbytes,):
        raise ProtocolError(f"an update's payload is not the {nbytes} bytes that its spans take")
    # Always read-only, or numba would compile the kernels a second time.
    payload = np.ascontiguousarray(payload).view()
    payload.setflags(write=False)
    return payload
