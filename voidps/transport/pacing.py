"""How much a link puts on the network at once, from the rate that acknowledgements show.

A chunk is a sign of life only once it is whole, so it must cross well within a heartbeat. And what
is in flight delays every acknowledgement and ending behind it, so it must not take long either.

A rate can drop after a chunk has left. That chunk then hides every sign of life behind it, and only
a new connection, which starts with smaller chunks, gets round it.
"""

import math
from collections import deque
from typing import NamedTuple

from voidps.transport.packets import MAX_CHUNK_BYTES

# Past this many unacknowledged packets, messages wait and then travel together.
_MAX_PACKETS_IN_FLIGHT = 128
_FIRST_BYTES_PER_SECOND = 125_000.0
_SLOWEST_BYTES_PER_SECOND = _FIRST_BYTES_PER_SECOND / 8
_CHUNKS_PER_BEAT = 8
_MIN_CHUNK_BYTES = 1024
_MIN_FLIGHT_BYTES = 512 << 10
_MOST_FLIGHT_SECONDS = 2.0
_MIN_SAMPLE_BYTES = 256 << 10  # less would measure a shaper's burst, or a lazy acknowledgement
_SAMPLE_CHUNKS = 100  # of the smallest, there are never that many bytes in flight


class _Packet(NamedTuple):
    end: int
    size: int
    sent_at: float
    ahead: int  # unacknowledged bytes when it left, its own included


class Pacer:
    """Serves one connection, which it takes to have `rate` until it knows better."""

    def __init__(self, beat: float, rate: float = _FIRST_BYTES_PER_SECOND) -> None:
        self._beat = beat
        self._packets: deque[_Packet] = deque()
        self._set_rate(rate)

    @property
    def next_rate(self) -> float:
        """What a new connection is to start with. A chunk in flight may be why there is one."""
        is_blocked = self._packets and self._packets[0].size > _MIN_CHUNK_BYTES
        return _SLOWEST_BYTES_PER_SECOND if is_blocked else _FIRST_BYTES_PER_SECOND

    @property
    def blocked_since(self) -> float:
        """When the oldest chunk in flight left, if it was cut for a fast connection."""
        if self._packets and self._packets[0].size > 2 * self._chunk(_FIRST_BYTES_PER_SECOND):
            return self._packets[0].sent_at
        return math.inf

    @property
    def is_filling_up(self) -> bool:
        return len(self._packets) >= _MAX_PACKETS_IN_FLIGHT // 2

    def allowance(self, in_flight: int) -> int:
        """The most that the next packet may hold."""
        if in_flight >= self._flight_bytes or len(self._packets) >= _MAX_PACKETS_IN_FLIGHT:
            return 0
        return self._chunk_bytes

    def on_sent(self, end: int, size: int, in_flight: int, now: float) -> None:
        self._packets.append(_Packet(end, size, now, in_flight))

    def on_acknowledged(self, offset: int, now: float) -> None:
        while self._packets and self._packets[0].end <= offset:
            packet = self._packets.popleft()
            if packet.ahead >= min(_MIN_SAMPLE_BYTES, _SAMPLE_CHUNKS * self._chunk_bytes):
                self._set_rate(packet.ahead / max(now - packet.sent_at, 1e-6))

    def _chunk(self, rate: float) -> int:
        chunk = int(rate * self._beat / _CHUNKS_PER_BEAT)
        return min(MAX_CHUNK_BYTES, max(_MIN_CHUNK_BYTES, chunk))

    def _set_rate(self, rate: float) -> None:
        self._chunk_bytes = self._chunk(rate)
        self._flight_bytes = max(_MIN_FLIGHT_BYTES, rate * min(self._beat, _MOST_FLIGHT_SECONDS))
