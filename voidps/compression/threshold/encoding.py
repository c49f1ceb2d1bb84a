"""The payload of threshold encoding.

It holds a record for each segment that has quanta, in rising order: a header, then a body in the
smaller of two forms. The header is little-endian: the segment's number, the number of quanta and
the body's length in bytes as uint32, a byte that is the Golomb-Rice parameter or `BITMAP`, and the
size of the quanta as float64.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from voidps.compression.threshold.space import SEGMENT
from voidps.errors import ProtocolError
from voidps.replica import Array

BITMAP = 255
MAX_QUANTUM = float(np.finfo(np.float32).max)
MAX_RICE_PARAMETER = 20
_HEADER = struct.Struct("<IIIBd")


@dataclass(slots=True)
class SegmentQuanta:
    segment: int
    size: int
    """Elements in the segment."""
    count: int
    form: int
    quantum: float
    body: Array

    def codes(self) -> Array:
        """Twice each quantum's offset, plus one if it is negative. Raises `ProtocolError`."""
        from voidps.compression.threshold import packing

        codes = np.empty(self.count, np.int32)
        if self.form == BITMAP:
            is_sound = packing.unpack_bitmap(self.body, self.size, codes)
        else:
            is_sound = packing.unpack_rice(self.body, self.form, self.size, codes)
        if not is_sound:
            raise ProtocolError(f"an update's quanta in segment {self.segment} are malformed")
        return codes


def encode(segment: int, codes: Array, quantum: float, model_size: int) -> bytes:
    """The record for one segment's sorted int32 codes, of which there is at least one."""
    from voidps.compression.threshold import packing

    # The best Golomb-Rice parameter lies just below log2 of the mean gap.
    k = max((int(codes[-1]) // 2 // len(codes)).bit_length() - 1, 0)
    bits, k = min((packing.rice_bits(codes, near), near) for near in {k, max(k - 1, 0)})
    rice_bytes, bitmap_bytes = (bits + 7) // 8, (_segment_size(segment, model_size) + 4) // 5
    length = min(rice_bytes, bitmap_bytes)
    body = np.zeros(length + packing.SLACK, np.uint8)
    if bitmap_bytes < rice_bytes:
        k = BITMAP
        packing.pack_bitmap(codes, body)
    else:
        packing.pack_rice(codes, k, body)
    return _HEADER.pack(segment, len(codes), length, k, quantum) + body[:length].data


def records(payload: Array, model_size: int) -> Iterator[SegmentQuanta]:
    """The records of any payload, with their headers checked. Raises `ProtocolError`."""
    if payload.dtype != np.uint8 or payload.ndim != 1:
        raise ProtocolError("an update's payload is not a flat array of bytes")
    # Always read-only, or numba would compile the decoders a second time.
    payload = np.ascontiguousarray(payload).view()
    payload.flags.writeable = False
    position, previous = 0, -1
    while position < len(payload):
        start = position + _HEADER.size
        if start > len(payload):
            raise ProtocolError("an update's payload ends inside a header")
        segment, count, length, form, quantum = _HEADER.unpack_from(payload.data, position)
        position, size = start + length, _segment_size(segment, model_size)
        if segment <= previous or size <= 0:
            raise ProtocolError(f"an update's segment {segment} is out of order or past the model")
        if position > len(payload) or not 0 < count <= min(size, 5 * length):
            raise ProtocolError(f"an update's segment {segment} claims more than it holds")
        if MAX_RICE_PARAMETER < form < BITMAP:
            raise ProtocolError(f"an update's segment {segment} has the unknown form {form}")
        if not 0 < quantum <= MAX_QUANTUM:
            raise ProtocolError(f"an update's quantum, {quantum}, is out of range")
        previous = segment
        yield SegmentQuanta(segment, size, count, form, quantum, payload[start:position])


class QuantaBySegment:
    """Several updates' quanta, decoded one segment at a time."""

    def __init__(self, payloads: Iterable[Array], model_size: int) -> None:
        self._updates = [
            {record.segment: record for record in records(payload, model_size)}
            for payload in payloads
        ]

    def within(self, segment: int) -> list[tuple[Array, float]]:
        """The codes and the quantum of each update that has any there, in order."""
        found = (update[segment] for update in self._updates if segment in update)
        return [(record.codes(), record.quantum) for record in found]


def _segment_size(segment: int, model_size: int) -> int:
    return min(SEGMENT, model_size - segment * SEGMENT)
