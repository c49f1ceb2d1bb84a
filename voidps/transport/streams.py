"""Each direction of a link is one numbered stream of bytes, which outlives its connections.

A message in the stream is its number of frames, their sizes, and then their bytes. Packets cut
the stream anywhere, so a large message takes many and several small ones can share one.
"""

import struct
from collections import deque
from collections.abc import Generator, Sequence

import numpy as np

from voidps.errors import ProtocolError
from voidps.transport.base import Buffer
from voidps.wire import MAX_FRAMES

MAX_MESSAGE_BYTES = 64 << 30
UNTRUSTED_MESSAGE_BYTES = 8 << 20
WINDOW_BYTES = 16 << 20  # the most credit; more is faster, but gains little past four chunks

_FRAME_COST = 256  # what Python needs to hold even an empty frame
_SMALL_BYTES = 1 << 16
_WHOLE_BYTES = 1 << 15


class OutgoingStream:
    """Holds the caller's frames, uncopied, until the peer has acknowledged them.

    Always `acknowledged <= sent <= end`.
    """

    def __init__(self) -> None:
        self.acknowledged = self.sent = self.end = 0
        self._in_flight: deque[Buffer] = deque()
        self._unsent: deque[Buffer] = deque()

    @property
    def held_bytes(self) -> int:
        return self.end - self.acknowledged

    def add(self, frames: Sequence[Buffer]) -> None:
        pieces = [_flat(frame) for frame in frames]
        sizes = [len(piece) for piece in pieces]
        table = struct.pack(f"<I{len(sizes)}Q", len(sizes), *sizes)
        self._unsent.append(table)
        self._unsent.extend(filter(len, pieces))
        self.end += len(table) + sum(sizes)

    def take(self, limit: int) -> Buffer:
        """The next bytes to send: a slice of one large frame, or small ones joined."""
        unsent = self._unsent
        taken: list[Buffer] = []
        while unsent and limit:
            piece = unsent[0]
            large = len(piece) >= _SMALL_BYTES
            if large and taken:
                break
            if len(piece) > limit:
                view = memoryview(piece)
                piece, unsent[0] = view[:limit], view[limit:]
            else:
                unsent.popleft()
            taken.append(piece)
            limit -= len(piece)
            self.sent += len(piece)
            if large:
                break
        self._in_flight.extend(taken)
        return taken[0] if len(taken) == 1 else b"".join(taken)

    def acknowledge(self, offset: int) -> None:
        if not self.acknowledged <= offset <= self.sent:
            raise ProtocolError("an acknowledgement is out of range")
        left, self.acknowledged = offset - self.acknowledged, offset
        while left:
            piece = self._in_flight.popleft()
            if len(piece) > left:
                self._in_flight.appendleft(memoryview(piece)[left:])
                break
            left -= len(piece)

    def rewind(self) -> None:
        """Send again whatever is not acknowledged."""
        self._unsent.extendleft(reversed(self._in_flight))
        self._in_flight.clear()
        self.sent = self.acknowledged

    def discard(self) -> None:
        self._in_flight.clear()
        self._unsent.clear()
        self.acknowledged = self.sent = self.end


def _flat(frame: Buffer) -> Buffer:
    if type(frame) is bytes:
        return frame
    view = memoryview(frame)
    return view.cast("B") if view.nbytes else b""


class IncomingStream:
    """Puts arriving bytes straight into the buffers that the reader will get."""

    def __init__(self, budget: int, trusted: bool) -> None:
        self.trusted = trusted
        self.received = 0
        self.held_bytes = 0  # of whole messages
        self._budget = budget
        self._messages: deque[tuple[list[memoryview], int]] = deque()
        self._message_start = self._known_end = 0
        self._parser = self._parse()
        self._gap = next(self._parser)

    def __len__(self) -> int:
        return len(self._messages)

    def room(self) -> int:
        """How many more bytes the peer may send."""
        budget = self._budget if self.trusted else min(self._budget, UNTRUSTED_MESSAGE_BYTES)
        room = budget - self.held_bytes - (self.received - self._message_start)
        if not self._messages:
            room = max(room, self._known_end - self.received)
        return max(0, min(room, WINDOW_BYTES))

    def feed(self, payload: Buffer) -> None:
        data = memoryview(payload)
        if self.received == self._message_start and self._take_whole(data):
            return
        while data:
            gap = self._gap
            if len(data) < len(gap):
                gap[: len(data)] = data
                self._gap = gap[len(data) :]
                self.received += len(data)
                return
            gap[:] = data[: len(gap)]
            data = data[len(gap) :]
            self.received += len(gap)
            self._gap = next(self._parser)

    def pop(self) -> list[memoryview]:
        frames, cost = self._messages.popleft()
        self.held_bytes -= cost
        return frames

    def discard_unfinished(self) -> None:
        self._parser.close()
        self._gap = memoryview(b"")

    def _take_whole(self, data: memoryview) -> bool:
        """A short cut past the parser, for a packet that is exactly one small message."""
        if not 4 <= len(data) < _WHOLE_BYTES or not self._gap:
            return False
        count = int.from_bytes(data[:4], "little")
        if (start := 4 + 8 * count) > len(data):
            return False
        sizes = struct.unpack_from(f"<{count}Q", data, 4)
        if start + (total := sum(sizes)) != len(data):
            return False
        frames = []
        for size in sizes:
            frames.append(memoryview(bytearray(data[start : start + size])))
            start += size
        self._hold(frames, total)
        self.received = self._message_start = self.received + len(data)
        self._known_end = self.received + 4
        return True

    def _hold(self, frames: list[memoryview], total: int) -> None:
        cost = total + (len(frames) + 1) * _FRAME_COST
        self._messages.append((frames, cost))
        self.held_bytes += cost

    def _parse(self) -> Generator[memoryview, None, None]:
        """Yields each buffer in turn, and goes on when `feed` has filled it."""
        count_bytes = memoryview(bytearray(4))
        while True:
            self._message_start, self._known_end = self.received, self.received + 4
            yield count_bytes
            yield from self._parse_message(int.from_bytes(count_bytes, "little"))

    def _parse_message(self, count: int) -> Generator[memoryview, None, None]:
        limit = MAX_MESSAGE_BYTES if self.trusted else UNTRUSTED_MESSAGE_BYTES
        if count > MAX_FRAMES or count * _FRAME_COST > limit:
            raise ProtocolError(f"a message claims {count} frames, which is over the limit")
        table = memoryview(bytearray(8 * count))
        self._known_end += len(table)
        if table:
            yield table
        sizes = struct.unpack(f"<{count}Q", table)
        total = sum(sizes)
        if total > limit:
            raise ProtocolError(f"a message claims {total} bytes, over the limit of {limit}")
        self._known_end += total
        frames = []
        for size in sizes:
            frames.append(_allocate(size))
            if size:
                yield frames[-1]
        self._hold(frames, total)


def _allocate(size: int) -> memoryview:
    if size < _SMALL_BYTES:
        return memoryview(bytearray(size))
    try:
        return np.empty(size, np.uint8).data  # not zeroed, and on huge pages where there are any
    except MemoryError:
        raise ProtocolError(f"there is no memory for a frame of {size} bytes") from None
