"""A large model's closing exchange travels at 8 bits a value, a quarter of its size.

A value is then off by at most 0.4% of the largest among its 256 neighbours, and zero stays zero.
"""

from collections.abc import Mapping

import numpy as np

from voidps.compression import BlockQuantiser, Span
from voidps.replica import Array, Layout
from voidps.sharing.messages import RoundedValues

MOST_EXACT_BYTES = 16 << 20
_CODEC = BlockQuantiser(8)


def for_sending(changes: Mapping[str, Array], layout: Layout) -> dict[str, Array | RoundedValues]:
    is_large = layout.nbytes > MOST_EXACT_BYTES
    return {
        name: _rounded(change) if is_large and change.dtype == np.float32 else change
        for name, change in changes.items()
    }


def values_of(change: Array | RoundedValues) -> Array:
    if not isinstance(change, RoundedValues):
        return change
    values = np.zeros(change.size, np.float32)
    _CODEC.add(change.payload, {"": values}, _all_of(change.size))
    return values


def _rounded(values: Array) -> RoundedValues:
    return RoundedValues(values.size, _CODEC.encode({"": values}, None, _all_of(values.size)))


def _all_of(size: int) -> tuple[Span, ...]:
    return (("", 0, size),)
