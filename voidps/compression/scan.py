"""The compiled search for NaN and infinity. Importing this module imports numba."""

from typing import Any

import numpy as np

from voidps.compression.addresses import ADDRESS, SIZE, WIDTH
from voidps.compression.intrinsics import FETCHED_BYTES, cast_like, fetch_ahead, pointer_at
from voidps.compression.jit import inlined, kernel
from voidps.replica import Array


@inlined
def _is_spoilt(address: int, size: int, exponent: Any, width: int) -> bool:
    is_spoilt = False
    for piece in range(address, address + size * width, FETCHED_BYTES):
        fetch_ahead(piece)
        words = pointer_at(piece, exponent)
        for index in range(min(FETCHED_BYTES, address + size * width - piece) // width):
            is_spoilt |= cast_like(words[index] & exponent, exponent) == exponent
    return is_spoilt


@kernel
def first_non_finite(table: Array, start: int) -> int:
    """The first row from `start` on whose array is not all finite, or else the number of rows."""
    for row in range(start, len(table)):
        if table[row, WIDTH] == 8:
            if _is_spoilt(table[row, ADDRESS], table[row, SIZE], np.int64(0x7FF << 52), 8):
                return row
        elif _is_spoilt(table[row, ADDRESS], table[row, SIZE], np.int32(0xFF << 23), 4):
            return row
    return len(table)
