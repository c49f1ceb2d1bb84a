"""Typed messages and their bytes. docs/wire.md describes the format."""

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
