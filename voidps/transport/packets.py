"""The packets of a link, and their bytes. docs/wire.md gives the same as tables."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from voidps.errors import ProtocolError
from voidps.transport.base import Buffer

LINK_VERSION = 1
MAX_CHUNK_BYTES = 4 << 20
MAX_PACKET_BYTES = MAX_CHUNK_BYTES + 1024
NO_TOKEN = bytes(8)

_MAX_REASON_BYTES = 2048
_OWN_FRAME_BYTES = 1 << 16
_DATA, _DATA_ASKING, _WELCOME, _GOODBYE, _HELLO = 1, 2, 3, 4, ord("v")
_MAGIC = b"voidps"
_DATA_HEAD = struct.Struct("<BQQI")
_HELLO_BODY = struct.Struct("<6sB8s8sIdQI")
_WELCOME_BODY = struct.Struct("<B8sdQI")


class Hello(NamedTuple):
    """The dialler's first packet on each connection."""

    session: bytes
    token: bytes  # the listener's, once known: it tells a reconnect from a new link
    attempt: int
    failure_timeout: float
    received: int
    credit: int

    def encode(self) -> list[Buffer]:
        return [_HELLO_BODY.pack(_MAGIC, LINK_VERSION, *self)]


class OtherVersion(NamedTuple):
    """A hello of which nothing else can be read."""

    version: int


class Welcome(NamedTuple):
    token: bytes
    failure_timeout: float
    received: int
    credit: int

    def encode(self) -> list[Buffer]:
        return [_WELCOME_BODY.pack(_WELCOME, *self)]


class Data(NamedTuple):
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


class Goodbye(NamedTuple):
    ending: Ending
    reason: str = ""

    def encode(self) -> list[Buffer]:
        reason = self.reason.encode(errors="replace")[:_MAX_REASON_BYTES]
        return [bytes([_GOODBYE, self.ending]) + reason]


Packet = Hello | OtherVersion | Welcome | Data | Goodbye


def decode_packet(frames: Sequence[Buffer]) -> Packet:
    """The packet in one or two ZeroMQ frames, or `ProtocolError`."""
    try:
        head = memoryview(frames[0])
        kind = head[0]
        if kind in (_DATA, _DATA_ASKING):
            _, offset, received, credit = _DATA_HEAD.unpack_from(head)
            if len(frames) == 1:
                return Data(offset, received, credit, kind == _DATA_ASKING, head[_DATA_HEAD.size :])
            if len(frames) == 2 and len(head) == _DATA_HEAD.size:
                return Data(offset, received, credit, kind == _DATA_ASKING, frames[1])
        elif len(frames) == 1 and (packet := _decode_control(kind, head)):
            return packet
    except (IndexError, ValueError, struct.error):
        pass
    raise ProtocolError("a packet is malformed")


def _decode_control(kind: int, body: memoryview) -> Packet | None:
    greeting: Hello | Welcome
    if kind == _GOODBYE:
        reason = str(body[2 : 2 + _MAX_REASON_BYTES], "utf-8", "replace")
        return Goodbye(Ending(body[1]), reason)
    if kind == _WELCOME:
        greeting = Welcome(*_WELCOME_BODY.unpack(body)[1:])
    elif kind == _HELLO and body[: len(_MAGIC)] == _MAGIC:
        if body[len(_MAGIC)] != LINK_VERSION:
            return OtherVersion(body[len(_MAGIC)])
        greeting = Hello(*_HELLO_BODY.unpack(body)[2:])
    else:
        return None
    return greeting if greeting.failure_timeout > 0 else None
