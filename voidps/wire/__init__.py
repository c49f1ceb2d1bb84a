"""Typed messages and their bytes, as docs/wire.md describes them. Start reading at `codec`.

Nothing here does I/O. Of voidps, it imports only `errors`.
"""

from voidps.wire.codec import PROTOCOL_VERSION, MessageCodec, message_bytes
from voidps.wire.messages import Frame, TrainingMessage, VoidMessage

__all__ = [
    "PROTOCOL_VERSION",
    "Frame",
    "MessageCodec",
    "TrainingMessage",
    "VoidMessage",
    "message_bytes",
]
