"""What one pass over a message carries along, whether it encodes or decodes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voidps.wire.shapes import Record

Buffer = bytes | bytearray | memoryview

MAX_NESTING = 64


class Mismatch(Exception):
    """A value does not fit its field. The codec makes this the caller's or the peer's error."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path = ""

    @classmethod
    def expected(cls, what: str, value: Any) -> "Mismatch":
        return cls(f"expected {what}, got {type(value).__name__}")

    def describe(self) -> str:
        return f"{self.path.lstrip('.')[:200]}: {self}" if self.path else str(self)


class Walk:
    """The known message types, the frames (the header is the first), and the current depth."""

    __slots__ = ("depth", "frames", "records", "used")

    def __init__(self, records: Mapping[str, "Record"], frames: list[Buffer]) -> None:
        self.records = records
        self.frames = frames
        self.used = 1
        self.depth = 0

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise Mismatch(f"it is nested more than {MAX_NESTING} deep")

    def next_frame(self) -> Buffer:
        if self.used == len(self.frames):
            raise Mismatch("the array's frame is missing")
        self.used += 1
        return self.frames[self.used - 1]
