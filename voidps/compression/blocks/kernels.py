"""The quantiser's compiled loops, each over all of a call's spans. It imports numba.

Tables are those of `PlacedSpans`, and an empty `old` stands for zeros. Callers check the payload's
length. `like` is a number of the arrays' type, and `bits` a tuple of that length, so that each
width is compiled apart. An encoder returns the row with a new NaN or infinity, or else -1.
"""

from typing import Any

import numpy as np

from voidps.compression.addresses import ADDRESS, SIZE, WIDTH
from voidps.compression.blocks.spans import BLOCK, LARGEST_SCALE, SMALLEST_SCALE
from voidps.compression.blocks.vectors import (
    LANES,
    add_lanes,
    from_bfloat16,
    magnitude,
    nearest_bfloat16,
    new_block,
    pack_block,
    subtract_block,
)
from voidps.compression.intrinsics import cast_like, fetch_ahead, pointer_at
from voidps.compression.jit import inlined, kernel
from voidps.replica import Array

_Bits = tuple[int, ...]
_ZEROS = np.zeros(BLOCK, np.float64)
_LARGEST = float(np.finfo(np.float32).max)


@inlined
def _address_of(array: Array) -> int:
    return int(np.int64(array.ctypes.data))


@inlined
def _block_at(table: Array, row: int, start: int) -> int:
    if len(table):
        return int(table[row, ADDRESS] + start * table[row, WIDTH])
    return _address_of(_ZEROS)


@inlined
def _subtract(new: Any, old: Any, out: Any, count: int) -> None:
    for index in range(count):
        out[index] = new[index] - old[index]


@inlined
def _mend(new: Any, old: Any, out: Any, count: int) -> bool:
    """Put zero in `out` where a NaN or an infinity has stayed. False if one is new."""
    for index in range(count):
        after, before = new[index], old[index]
        if not abs(out[index]) < np.inf:
            if abs(after - before) < np.inf:  # only too large for float32
                out[index] = _LARGEST if after > before else -_LARGEST
            elif after == before or (after != after and before != before):
                out[index] = 0
            else:
                return False
    return True


@inlined
def _read_block(after: int, before: int, count: int, block: Any, bits: _Bits, like: Any) -> Any:
    """Fill `block` with differences, and return their `magnitude`, or -1 if one is spoilt."""
    new, old = pointer_at(after, like), pointer_at(before, like)
    if count == BLOCK:
        fetch_ahead(after)
        fetch_ahead(before)
        subtract_block(new, old, block)
    else:
        for index in range(BLOCK):
            block[index] = 0
        _subtract(new, old, block, count)
    size = magnitude(block, bits)
    if size < np.inf:
        return size
    return magnitude(block, bits) if _mend(new, old, block, count) else np.float32(-1)


@kernel
def quantise(new: Array, old: Array, payload: Array, scale_bytes: int, bits: _Bits) -> int:
    """It writes whole blocks of codes, so `payload` needs a block's bytes to spare."""
    block, scale_at = new_block(), _address_of(payload)
    codes_at = scale_at + scale_bytes
    for row in range(len(new)):
        for start in range(0, new[row, SIZE], BLOCK):
            count = min(BLOCK, new[row, SIZE] - start)
            after, before = _block_at(new, row, start), _block_at(old, row, start)
            if new[row, WIDTH] == 8:
                size = _read_block(after, before, count, block, bits, np.float64(0))
            else:
                size = _read_block(after, before, count, block, bits, np.float32(0))
            if size < 0:
                return row
            if len(bits) <= 2:
                size /= np.sqrt(np.float32(count)) * np.float32(len(bits))
            else:
                size /= np.float32((1 << len(bits) - 1) - 1)
            word = nearest_bfloat16(size)
            word = min(word, LARGEST_SCALE) if word >= SMALLEST_SCALE else 0
            pointer_at(scale_at, np.uint16(0))[0] = word
            pack_block(block, from_bfloat16(word), codes_at, bits)
            scale_at += 2
            codes_at += (count * len(bits) + 7) >> 3
    return -1


@inlined
def _add_block(at: int, count: int, codes_at: int, scale: Any, factor: Any, bits: _Bits) -> None:
    target, codes, width = pointer_at(at, factor), pointer_at(codes_at, np.uint8(0)), len(bits)
    if count == BLOCK:  # a constant count, so that the loop is unrolled
        fetch_ahead(at)
        for part in range(BLOCK // LANES):
            add_lanes(target, codes_at, part, scale, factor, bits)
        return
    for part in range(count // LANES):
        add_lanes(target, codes_at, part, scale, factor, bits)
    for index in range(count - count % LANES, count):
        bit = index * width
        code = np.int64(codes[bit >> 3]) << 64 - width - (bit & 7) >> 64 - width
        target[index] += cast_like(2 * code + 1 if width <= 2 else code, factor) * scale * factor


@kernel
def add(targets: Array, payload: Array, scale_bytes: int, factor: float, bits: _Bits) -> None:
    number, codes_at = 0, _address_of(payload) + scale_bytes
    for row in range(len(targets)):
        address, size, width = targets[row, ADDRESS], targets[row, SIZE], targets[row, WIDTH]
        for start in range(0, size, BLOCK):
            count, at = min(BLOCK, size - start), address + start * width
            scale = from_bfloat16(payload[2 * number] | np.int64(payload[2 * number + 1]) << 8)
            if scale != 0 and width == 8:
                _add_block(at, count, codes_at, np.float64(scale), factor, bits)
            elif scale != 0:
                _add_block(at, count, codes_at, scale, np.float32(factor), bits)
            number += 1
            codes_at += (count * len(bits) + 7) >> 3


@inlined
def _exact_block(after: int, before: int, at: int, count: int, like: Any) -> bool:
    new, old, out = pointer_at(after, like), pointer_at(before, like), pointer_at(at, like)
    is_finite = True
    for index in range(count):
        difference = new[index] - old[index] + like  # adding zero turns -0 into 0
        out[index] = difference
        is_finite &= abs(difference) < cast_like(np.inf, like)
    return is_finite or _mend(new, old, out, count)


@kernel
def subtract(new: Array, old: Array, payload: Array) -> int:
    at = _address_of(payload)
    for row in range(len(new)):
        for start in range(0, new[row, SIZE], BLOCK):
            count = min(BLOCK, new[row, SIZE] - start)
            after, before = _block_at(new, row, start), _block_at(old, row, start)
            if new[row, WIDTH] == 8:
                is_sound = _exact_block(after, before, at, count, np.float64(0))
            else:
                is_sound = _exact_block(after, before, at, count, np.float32(0))
            if not is_sound:
                return row
            at += count * new[row, WIDTH]
    return -1


@inlined
def _add_values(target_at: int, values_at: int, count: int, factor: Any) -> None:
    target, values = pointer_at(target_at, factor), pointer_at(values_at, factor)
    for index in range(count):
        target[index] += values[index] * factor


@kernel
def add_exact(targets: Array, payload: Array, factor: float) -> None:
    at = _address_of(payload)
    for row in range(len(targets)):
        if targets[row, WIDTH] == 8:
            _add_values(targets[row, ADDRESS], at, targets[row, SIZE], factor)
        else:
            _add_values(targets[row, ADDRESS], at, targets[row, SIZE], np.float32(factor))
        at += targets[row, SIZE] * targets[row, WIDTH]
