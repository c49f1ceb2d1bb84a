"""Plain NumPy and Python versions of what the kernels do, written from the documented format."""

import struct

import numpy as np

from voidps.compression.threshold import encoding
from voidps.compression.threshold.space import SEGMENT
from voidps.replica import Layout, SharedModel
from voidps.sharing import SilentUpdatesMessage


def shared_copy(params):
    return SharedModel.of(Layout.of(params), params, copy=True)


def joined(weights):
    return np.concatenate([weights[name].ravel() for name in sorted(weights)], dtype=np.float64)


def rice_body(codes, k):
    bits, previous = [], -1
    for code in map(int, codes):
        gap, previous = code // 2 - previous - 1, code // 2
        bits += [0] * (gap >> k) + [1, code & 1] + [gap >> place & 1 for place in range(k)]
    return np.packbits(np.array(bits, np.uint8), bitorder="little").tobytes()


def bitmap_body(codes, size):
    digits = np.zeros(size + -size % 5, int)
    digits[codes // 2] = 1 + codes % 2
    return (digits.reshape(-1, 5) @ 3 ** np.arange(5)).astype(np.uint8).tobytes()


def record(segment, count, form, body, quantum=1.0):
    return struct.pack("<IIIBd", segment, count, len(body), form, quantum) + body


def message(signs, threshold):
    """The update whose quanta are `signs`, an array of -1, 0 and 1 over the whole model."""
    records = []
    for segment, start in enumerate(range(0, len(signs), SEGMENT)):
        part = np.asarray(signs[start : start + SEGMENT])
        if len(offsets := np.flatnonzero(part)):
            codes = (2 * offsets + (part[offsets] < 0)).astype(np.int32)
            records.append(encoding.encode(segment, codes, threshold, len(signs)))
    return SilentUpdatesMessage(np.frombuffer(b"".join(records), np.uint8))


def amounts_of(update, size):
    amounts = np.zeros(size)
    for found in encoding.records(update.payload, size) if update else ():
        codes = found.codes()
        amounts[found.segment * SEGMENT + codes // 2] = found.quantum * (1 - 2 * (codes & 1))
    return amounts


def signs_of(update, size):
    return np.sign(amounts_of(update, size)).astype(np.int8)


def expected_signs(local, shared, on_their_way, threshold):
    size, start, signs = sum(array.size for array in shared.values()), 0, []
    sent = [amounts_of(update, size) for update in on_their_way]
    for name, old in shared.items():
        residual = local[name].ravel() - old
        for amounts in sent:
            residual -= amounts[start : start + old.size].astype(old.dtype)
        signs.append(np.sign(residual) * (abs(residual) >= old.dtype.type(threshold)))
        start += old.size
    return np.concatenate(signs)
