"""How much a link puts on the network at once, from the rate that acknowledgements show.

A chunk is a sign of life only once it is whole, so it must cross well within a heartbeat. And what
is in flight delays every acknowledgement and ending behind it, so it must not take long either.
"""

from collections import deque
from typing import NamedTuple

from voidps.transport.packets import MAX_CHUNK_BYTES

# Past this many unacknowledged packets, messages wait and then travel together.
_MAX_PACKETS_IN_FLIGHT = 128
_SLOWEST_BYTES_PER_SECOND = 125_000.0
_CHUNKS_PER_BEAT = 8
_MIN_CHUNK_BYTES = 1024
_MIN_FLIGHT_BYTES = 512 << 10
_FLIGHT_SECONDS = 2.0
_MIN_SAMPLE_BYTES = 256 << 10  # less would measure a shaper's burst, or a lazy acknowledgement


class _Packet(NamedTuple):
    end: int
    sent_at: float
    ahead: int  # unacknowledged bytes when it left, its own included


class Pacer:
    """Serves one connection, which it takes for 1 Mbit/s until it knows better."""

    def __init__(self, beat: float) -> None:
        self._beat = beat
        self._packets: deque[_Packet] = deque()
        self._set_rate(_SLOWEST_BYTES_PER_SECOND)

    @property
    def is_filling_up(self) -> bool:
        return len(self._packets) >= _MAX_PACKETS_IN_FLIGHT // 2

    def allowance(self, in_flight: int) -> int:
        """The most that the next packet may hold."""
        if in_flight >= self._flight_bytes or len(self._packets) >= _MAX_PACKETS_IN_FLIGHT:
            return 0
        return self._chunk_bytes

    def on_sent(self, end: int, in_flight: int, now: float) -> None:
        self._packets.append(_Packet(end, now, in_flight))

    def on_acknowledged(self, offset: int, now: float) -> None:
        while self._packets and self._packets[0].end <= offset:
            packet = self._packets.popleft()
            if packet.ahead >= _MIN_SAMPLE_BYTES:
                self._set_rate(packet.ahead / max(now - packet.sent_at, 1e-6))

    def _set_rate(self, rate: float) -> None:
        chunk = int(rate * self._beat / _CHUNKS_PER_BEAT)
        self._chunk_bytes = min(MAX_CHUNK_BYTES, max(_MIN_CHUNK_BYTES, chunk))
        self._flight_bytes = max(_MIN_FLIGHT_BYTES, rate * _FLIGHT_SECONDS)
