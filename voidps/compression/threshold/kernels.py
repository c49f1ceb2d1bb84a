"""The compiled loops over a model's memory. Importing this module imports numba.

Each call covers one segment, given as rows of `IndexSpace`'s tables. A quantum's *code* is twice
its offset in the segment, plus one if it is negative; arrays of codes are sorted. Nothing here is
bounds-checked, so codes must come from `find` or from a decoder. Nothing uses fast-math, and
`apply` only adds, so that every CPU gives the same bits.
"""

from typing import Any

import numpy as np

from voidps.compression.intrinsics import BLOCK, cast_like, far_apart, pointer_at, trailing_zeros
from voidps.compression.jit import inlined, kernel, prefetch
from voidps.compression.threshold.space import IS_DOUBLE, LENGTH, OFFSET
from voidps.replica import Array

RUN = 4
_LOOK_AHEAD = 16
Sent = tuple[Array, float]
"""An update on its way: its codes in this segment, and the size of its quanta."""


@inlined
def _seek(codes: Array, cursor: int, offset: int) -> int:
    while cursor < len(codes) and codes[cursor] >> 1 < offset:
        cursor += 1
    return cursor


@inlined
def _amount(sent: Sent, cursor: int, offset: int) -> float:
    codes, quantum = sent
    if cursor < len(codes) and codes[cursor] >> 1 == offset:
        return float(quantum * (1 - 2 * (codes[cursor] & 1)))
    return 0.0


@inlined
def _offset_at(codes: Array, cursor: int) -> int:
    return codes[cursor] >> 1 if cursor < len(codes) else 1 << 40


@inlined
def _find_in_piece(
    piece: Array,
    addresses: tuple[int, int],
    threshold: Any,
    older: Sent,
    newer: Sent,
    codes: Array,
    sizes: Array,
    found: int,
) -> int:
    local, shared = pointer_at(addresses[0], threshold), pointer_at(addresses[1], threshold)
    first, length = piece[OFFSET], piece[LENGTH]
    a, b = _seek(older[0], 0, first), _seek(newer[0], 0, first)
    next_sent = min(_offset_at(older[0], a), _offset_at(newer[0], b))
    for start in range(0, length, BLOCK):
        width = min(BLOCK, length - start)
        suspects = far_apart(local, shared, start, threshold) if width == BLOCK else ~(-1 << width)
        while suspects or next_sent < first + start + width:
            index = min(start + trailing_zeros(suspects), next_sent - first)
            suspects &= ~(1 << index - start)
            new, old = local[index], shared[index]
            residual = new - old
            if not abs(residual) < np.inf:
                if new != old and (new == new or old == old):
                    return int(-1 - (first + index))
                residual = cast_like(0.0, threshold)
            if first + index == next_sent:
                residual -= cast_like(_amount(older, a, next_sent), threshold)
                residual -= cast_like(_amount(newer, b, next_sent), threshold)
                a, b = _seek(older[0], a, next_sent + 1), _seek(newer[0], b, next_sent + 1)
                next_sent = min(_offset_at(older[0], a), _offset_at(newer[0], b))
            codes[found] = 2 * (first + index) + (residual < 0)
            sizes[found] = abs(residual)
            found += (abs(residual) >= threshold) & (residual != 0)
    return found


@kernel
def find(
    pieces: Array,
    local: Array,
    shared: Array,
    threshold: float,
    older: Sent,
    newer: Sent,
    codes: Array,
    sizes: Array,
) -> int:
    """Write the code and size of each residual that reaches `threshold`, and return their number.

    At a new NaN or infinity it returns -1 minus the offset instead.
    """
    found = 0
    for row in range(len(pieces)):
        piece, addresses = pieces[row], (local[row], shared[row])
        if piece[IS_DOUBLE]:
            found = _find_in_piece(piece, addresses, threshold, older, newer, codes, sizes, found)
        else:
            single = np.float32(threshold)
            found = _find_in_piece(piece, addresses, single, older, newer, codes, sizes, found)
        if found < 0:
            break
    return found


@inlined
def _gained(local: int, shared: int, index: int, like: Any) -> float:
    return float(pointer_at(local, like)[index] - pointer_at(shared, like)[index])


@inlined
def _take_off(sent: Sent, offsets: Array, residuals: Array, count: int) -> None:
    codes, quantum = sent
    cursor = 0
    for code in codes:
        while cursor < count and offsets[cursor] < code >> 1:
            cursor += 1
        if cursor < count and offsets[cursor] == code >> 1:
            residuals[cursor] -= -quantum if code & 1 else quantum


@kernel
def sample(
    pieces: Array,
    local: Array,
    shared: Array,
    stride: int,
    seed: int,
    older: Sent,
    newer: Sent,
    offsets: Array,
    residuals: Array,
) -> int:
    """Write the residual of one element in `stride`, at random, and return how many that made.

    It takes `RUN` neighbours from every `RUN * stride` elements, for a cache miss is the main cost.
    """
    taken = stratum = 0
    index = RUN * (seed * stride >> 32)
    for row in range(len(pieces)):
        first, length = pieces[row, OFFSET], pieces[row, LENGTH]
        # Nothing in this loop waits for a loaded value, so that its cache misses overlap.
        while index < length:
            if pieces[row, IS_DOUBLE]:
                residuals[taken] = _gained(local[row], shared[row], index, np.float64(0))
            else:
                residuals[taken] = _gained(local[row], shared[row], index, np.float32(0))
            offsets[taken] = first + index
            taken += 1
            index += 1
            if taken % RUN == 0:
                seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
                stratum += RUN * stride
                index = stratum + RUN * (seed * stride >> 32)
        index, stratum = index - length, stratum - length
    _take_off(older, offsets, residuals, taken)
    _take_off(newer, offsets, residuals, taken)
    return taken


@inlined
def _row_of(pieces: Array, row: int, offset: int | np.int64) -> int:
    while offset >= pieces[row, OFFSET] + pieces[row, LENGTH]:
        row += 1
    return row


@kernel
def apply(
    pieces: Array,
    first: Array,
    second: Array,
    codes: Array,
    steps: Array,
    heat: Array,
    warming: int,
) -> None:
    """Move each quantum's element by `steps[its heat]` in `first`, and in `second` unless empty.

    Without `heat` every step is `steps[0]`. With it, each element then gains `warming`.
    """
    row = row_ahead = 0
    for place in range(-_LOOK_AHEAD, len(codes)):
        # Nearly every quantum misses the cache in each array, so later ones are fetched early.
        if place + _LOOK_AHEAD < len(codes):
            offset = np.int64(codes[place + _LOOK_AHEAD]) >> 1
            row_ahead = _row_of(pieces, row_ahead, offset)
            byte = offset - pieces[row_ahead, OFFSET] << 2 + pieces[row_ahead, IS_DOUBLE]
            prefetch(first[row_ahead] + byte)
            if len(second):
                prefetch(second[row_ahead] + byte)
            if len(heat):
                prefetch(np.int64(heat.ctypes.data) + offset)
        if place < 0:
            continue
        code = codes[place]
        offset = np.int64(code) >> 1
        row = _row_of(pieces, row, offset)
        index = offset - pieces[row, OFFSET]
        step = steps[0]
        if len(heat):
            step = steps[heat[offset]]
            heat[offset] = min(heat[offset] + warming, 255)
        step *= 1 - 2 * (code & 1)
        if pieces[row, IS_DOUBLE]:
            pointer_at(first[row], step)[index] += step
            if len(second):
                pointer_at(second[row], step)[index] += step
        else:
            single = np.float32(step)
            pointer_at(first[row], single)[index] += single
            if len(second):
                pointer_at(second[row], single)[index] += single


@kernel
def fade(heat: Array, keep: int) -> None:
    """Multiply by `keep` / 256, rounding down."""
    factor = np.uint16(keep & 255)
    for index in range(len(heat)):
        heat[index] = np.uint16(heat[index] * factor) >> 8
