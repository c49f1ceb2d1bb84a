"""The compiled loops that turn one segment's codes into bytes and back. It imports numba.

Bits fill each byte from its lowest. The unpackers accept any bytes: they read only `body`, write
only `codes`, and return whether `body` held exactly `len(codes)` quanta, all below `size`.
"""

import numpy as np

from voidps.compression.intrinsics import load_word, store_word, trailing_zeros
from voidps.compression.jit import inlined, kernel
from voidps.replica import Array

SLACK = 8
"""`pack_rice` stores whole words, so its output needs this many bytes to spare."""
_SURE_BITS = 56
_POWERS_OF_3 = (1, 3, 9, 27, 81)


@kernel
def rice_bits(codes: Array, k: int) -> int:
    bits, previous = len(codes) * (k + 2), -1
    for code in codes:
        offset = int(np.int64(code) >> 1)
        bits += (offset - previous - 1) >> k
        previous = offset
    return bits


@kernel
def pack_rice(codes: Array, k: int, body: Array) -> None:
    """For each gap: `gap >> k` zeros, a one, the sign, the gap's low `k` bits. `body` is zeroed."""
    address, word, filled, previous = np.int64(body.ctypes.data), 0, 0, -1
    for code in codes:
        offset = int(np.int64(code) >> 1)
        gap = offset - previous - 1
        previous = offset
        filled += gap >> k
        if filled >= 32:
            address, word, filled = address + (filled >> 3), 0, filled & 7
        word |= (1 | (code & 1) << 1 | (gap & ~(-1 << k)) << 2) << filled
        filled += k + 2
        store_word(address, word)
        address, word, filled = address + (filled >> 3), word >> (filled & ~7), filled & 7


@inlined
def _peek(body: Array, bit: int) -> int:
    """The `_SURE_BITS` bits from `bit` on, with zeros beyond the end."""
    byte, word = bit >> 3, 0
    if byte + 8 <= len(body):
        word = load_word(np.int64(body.ctypes.data) + byte)
    else:
        for index in range(byte, len(body)):
            word |= int(np.int64(body[index])) << 8 * (index - byte)
    return word >> (bit & 7) & ~(-1 << _SURE_BITS)


@kernel
def unpack_rice(body: Array, k: int, size: int, codes: Array) -> bool:
    bit, offset = 0, -1
    for index in range(len(codes)):
        word = _peek(body, bit)
        while not word & 0xFFFFFFFF:
            bit += 32
            offset += 32 << k
            if offset >= size:
                return False
            word = _peek(body, bit)
        zeros = trailing_zeros(word)
        word >>= zeros + 1
        offset += 1 + (zeros << k | word >> 1 & ~(-1 << k))
        bit += zeros + k + 2
        if offset >= size:
            return False
        codes[index] = 2 * offset + (word & 1)
    return (bit + 7) >> 3 == len(body)


@kernel
def pack_bitmap(codes: Array, body: Array) -> None:
    """Five base-3 digits a byte, lowest first: 0 for none, 1 for plus, 2 for minus.

    Two bits an element would never beat Golomb-Rice coding with `k = 0`. `body` is zeroed.
    """
    for code in codes:
        body[(code >> 1) // 5] += _POWERS_OF_3[(code >> 1) % 5] << (code & 1)


@kernel
def unpack_bitmap(body: Array, size: int, codes: Array) -> bool:
    count = 0
    for byte in range(len(body)):
        digits = int(np.int64(body[byte]))
        for offset in range(5 * byte, min(5 * byte + 5, size)):
            if digits % 3:
                if count == len(codes):
                    return False
                codes[count] = 2 * offset + digits % 3 - 1
                count += 1
            digits //= 3
        if digits:
            return False
    return count == len(codes) and len(body) == (size + 4) // 5
