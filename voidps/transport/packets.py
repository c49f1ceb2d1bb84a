"""The packets of a link, and their bytes. docs/wire.md gives the same as tables."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from voidps.errors import ProtocolError
from voidps.transport.base import Buffer
from voidps.wire import PROTOCOL_VERSION

MAX_CHUNK_BYTES = 4 << 20  # larger chunks are faster, but gain little past this size
MAX_PACKET_BYTES = MAX_CHUNK_BYTES + 1024
NO_TOKEN = bytes(8)

_MAX_REASON_BYTES = 2048
_OWN_FRAME_BYTES = 1 << 16
_DATA, _DATA_ASKING, _ACCEPT, _END, _DIAL = 1, 2, 3, 4, ord("v")
_MAGIC = b"voidps"
_DATA_HEAD = struct.Struct("<BQQI")
_DIAL_BODY = struct.Struct("<6sB8s8sIdQI")
_ACCEPT_BODY = struct.Struct("<B8sdQI")


class DialPacket(NamedTuple):
    """The dialler's first packet on each connection."""

    link_id: bytes
    token: bytes  # the listener's, once known: it tells a reconnect from a new link
    attempt: int
    failure_timeout: float
    received: int
    credit: int

    def encode(self) -> list[Buffer]:
        return [_DIAL_BODY.pack(_MAGIC, PROTOCOL_VERSION, *self)]


class OtherVersion(NamedTuple):
    """A `DialPacket` of which nothing else can be read."""

    version: int


class AcceptPacket(NamedTuple):
    """The listener's answer to a `DialPacket`."""

    token: bytes
    failure_timeout: float
    received: int
    credit: int

    def encode(self) -> list[Buffer]:
        return [_ACCEPT_BODY.pack(_ACCEPT, *self)]


class DataPacket(NamedTuple):
    """A stretch of the sender's stream. An empty one is an acknowledgement or a heartbeat."""

    offset: int
    received: int
    credit: int
    asks_for_ack: bool
    payload: Buffer

    def encode(self) -> list[Buffer]:
        kind = _DATA_ASKING if self.asks_for_ack else _DATA
        head = _DATA_HEAD.pack(kind, self.offset, self.received, self.credit)
        if len(self.payload) < _OWN_FRAME_BYTES:
            return [head + self.payload]
        return [head, self.payload]


class Ending(IntEnum):
    CLOSED = 0
    ABORTED = 1
    UNKNOWN_LINK = 2
    REFUSED = 3


class EndPacket(NamedTuple):
    """Ends the link for good, from either side."""

    ending: Ending
    reason: str = ""

    def encode(self) -> list[Buffer]:
        reason = self.reason.encode(errors="replace")[:_MAX_REASON_BYTES]
        return [bytes([_END, self.ending]) + reason]


Packet = DialPacket | OtherVersion | AcceptPacket | DataPacket | EndPacket


def decode_packet(frames: Sequence[Buffer]) -> Packet:
    """The packet in one or two ZeroMQ frames, or `ProtocolError`."""
    try:
        head = memoryview(frames[0])
        kind = head[0]
        if kind in (_DATA, _DATA_ASKING):
            _, offset, received, credit = _DATA_HEAD.unpack_from(head)
            payload, asks_for_ack = head[_DATA_HEAD.size :], kind == _DATA_ASKING
            if len(frames) == 1:
                return DataPacket(offset, received, credit, asks_for_ack, payload)
            if len(frames) == 2 and not payload:
                return DataPacket(offset, received, credit, asks_for_ack, frames[1])
        elif len(frames) == 1 and (packet := _decode_control(kind, head)):
            return packet
    except (IndexError, ValueError, struct.error):
        pass
    raise ProtocolError("a packet is malformed")


def _decode_control(kind: int, body: memoryview) -> Packet | None:
    greeting: DialPacket | AcceptPacket
    if kind == _END:
        reason = str(body[2 : 2 + _MAX_REASON_BYTES], "utf-8", "replace")
        return EndPacket(Ending(body[1]), reason)
    if kind == _ACCEPT:
        greeting = AcceptPacket(*_ACCEPT_BODY.unpack(body)[1:])
    elif kind == _DIAL and body[: len(_MAGIC)] == _MAGIC:
        if body[len(_MAGIC)] != PROTOCOL_VERSION:
            return OtherVersion(body[len(_MAGIC)])
        greeting = DialPacket(*_DIAL_BODY.unpack(body)[2:])
    else:
        return None
    return greeting if greeting.failure_timeout > 0 else None
