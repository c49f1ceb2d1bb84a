"""Typed messages and their bytes, as docs/wire.md describes them. Start reading at `codec`.

Nothing here does I/O. Of voidps, it imports only `errors`.
"""

from voidps.wire.codec import MAX_FRAMES, PROTOCOL_VERSION, MessageCodec, message_bytes
from voidps.wire.messages import Frame, TrainingMessage, VoidMessage
from voidps.wire.walk import Buffer

__all__ = [
    "MAX_FRAMES",
    "PROTOCOL_VERSION",
    "Buffer",
    "Frame",
    "MessageCodec",
    "TrainingMessage",
    "VoidMessage",
    "message_bytes",
]
