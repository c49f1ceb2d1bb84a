"""Messages to frames and back: a msgpack header, then one raw frame for each array."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgpack
import numpy as np

from voidps.errors import ConfigurationError, ProtocolError
from voidps.wire.messages import VoidMessage
from voidps.wire.schemas import fields_of
from voidps.wire.tagged import pack_message, unpack_message, wire_name
from voidps.wire.walk import Buffer, FieldCodec, Mismatch, Walk

# Covers packets and messages alike, so a node of another version is refused at its first packet.
PROTOCOL_VERSION = 3
MAX_HEADER_BYTES = 128 << 20
MAX_FRAMES = 1 << 20

_SCAN_ABOVE_BYTES = 2048
_BYTES_UP_TO_THE_NAME = 256
_TEXT_ERRORS = "surrogatepass"  # a file name may hold lone surrogates


class MessageCodec:
    """Encodes and decodes the registered types, and no others."""

    def __init__(self, types: Iterable[type[VoidMessage]] = ()) -> None:
        self._registered: dict[str, FieldCodec] = {}
        self.register(*types)

    def register(self, *types: type[VoidMessage]) -> None:
        """Accept these types too, or raise `ConfigurationError`. Repeating one is harmless."""
        for kind in types:
            if not (isinstance(kind, type) and issubclass(kind, VoidMessage)):
                raise ConfigurationError(f"{kind!r} is not a subclass of VoidMessage")
            fields = fields_of(kind)  # type: ignore[arg-type]
            known = self._registered.setdefault(wire_name(kind), fields).kind
            if known is not kind:
                raise ConfigurationError(
                    f"two message classes are named {kind.__name__}, in {known.__module__} and in "
                    f"{kind.__module__}. The wire knows them by name alone, so rename one"
                )

    def encode(self, message: VoidMessage) -> list[Buffer]:
        """The message's frames, which share memory with its arrays.

        Raises `ConfigurationError`, naming the field, if a value does not fit its annotation.
        """
        walk = Walk(self._registered, [b""])
        try:
            content = [PROTOCOL_VERSION, pack_message(message, walk)]
            header = walk.frames[0] = msgpack.packb(content, unicode_errors=_TEXT_ERRORS)
            _check_limits(len(header), len(walk.frames))
        except Mismatch as mismatch:
            raise ConfigurationError(f"cannot send a message: {mismatch.describe()}") from None
        except (OverflowError, ValueError) as error:
            raise ConfigurationError(f"cannot send {type(message).__name__}: {error}") from None
        return walk.frames

    def decode(self, frames: Sequence[Buffer]) -> VoidMessage:
        """The message in these frames, or `ProtocolError`. Its arrays may be views of them."""
        try:
            return self._decode(frames)
        except Mismatch as mismatch:
            raise ProtocolError(f"refused a message: {mismatch.describe()}") from None
        except Exception as error:  # msgpack, NumPy and a class's own checks each have their own
            raise ProtocolError(
                f"refused a malformed message: {type(error).__name__}: {str(error)[:200]}"
            ) from None

    def kind_of(self, frames: Sequence[Buffer]) -> type | None:
        """The registered type that a message claims to be, found without decoding it."""
        reader = msgpack.Unpacker(max_buffer_size=_BYTES_UP_TO_THE_NAME)
        try:
            reader.feed(memoryview(frames[0])[:_BYTES_UP_TO_THE_NAME])
            reader.read_array_header()
            reader.skip()
            reader.read_array_header()
            return self._registered[reader.unpack()].kind
        except (LookupError, TypeError, ValueError, msgpack.UnpackException):
            return None

    def _decode(self, frames: Sequence[Buffer]) -> VoidMessage:
        if not frames:
            raise Mismatch("it has no header")
        _check_limits(len(frames[0]), len(frames))
        content = _read_header(frames[0])
        if type(content) is not list or not content or type(content[0]) is not int:
            raise Mismatch("its header does not start with a protocol version")
        if content[0] != PROTOCOL_VERSION:
            raise Mismatch(f"it has protocol version {content[0]}, not {PROTOCOL_VERSION}")
        _, body = content
        walk = Walk(self._registered, list(frames))
        message: VoidMessage = unpack_message(body, walk)
        if walk.used != len(frames):
            raise Mismatch(f"{len(frames) - walk.used} of its frames belong to no array")
        return message


def _check_limits(header_bytes: int, frames: int) -> None:
    if header_bytes > MAX_HEADER_BYTES:
        raise Mismatch(f"its header exceeds {MAX_HEADER_BYTES} bytes; put bulk data in arrays")
    if frames > MAX_FRAMES:
        raise Mismatch(f"it has more than {MAX_FRAMES - 1} arrays")


def _read_header(header: Buffer) -> Any:
    if len(header) > _SCAN_ABOVE_BYTES:
        # msgpack allocates a list at its claimed length. A scan proves the claims first.
        scanner = msgpack.Unpacker(max_buffer_size=len(header))
        scanner.feed(header)
        scanner.skip()
    return msgpack.unpackb(header, strict_map_key=False, unicode_errors=_TEXT_ERRORS)


def message_bytes(message: object) -> int:
    """About how much a message holds, for the budget of a queue."""
    if type(message) is int:
        return 8
    if isinstance(message, (str, bytes, bytearray)):
        return len(message) + 4
    if isinstance(message, np.ndarray):
        return message.nbytes + 16
    if fields := getattr(message, "__dataclass_fields__", None):
        return sum([message_bytes(getattr(message, name, None)) for name in fields]) + 16
    if isinstance(message, (list, tuple)):
        return sum(map(message_bytes, message)) + 4
    if isinstance(message, dict):
        return sum(map(message_bytes, message.items())) + 4
    return 8
