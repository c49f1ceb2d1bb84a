"""What one pass over a message carries along, whether it encodes or decodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic_core import SchemaValidator, ValidationError

Buffer = bytes | bytearray | memoryview

MAX_NESTING = 64
_CONTAINERS = {"list_type": "a list", "tuple_type": "a list or tuple", "dict_type": "a dict"}


class Mismatch(ValueError):
    """A value does not fit its field. The codec makes this the caller's or the peer's error."""

    path: tuple[str | int, ...] = ()

    @classmethod
    def expected(cls, what: str, value: Any) -> "Mismatch":
        return cls(f"expected {what}, got {type(value).__name__}")

    def describe(self) -> str:
        return f"{'.'.join(map(str, self.path))[:200]}: {self}" if self.path else str(self)


class FieldCodec(Protocol):
    """Turns the fields of one dataclass into a list that msgpack can write, and back."""

    kind: type

    def pack(self, value: Any, walk: "Walk") -> list[Any]: ...

    def unpack(self, raw: Any, walk: "Walk", **ids: Any) -> Any: ...


@dataclass(slots=True)
class Walk:
    registered: Mapping[str, FieldCodec]
    frames: list[Buffer]
    used: int = 1  # of the frames, whose first is the header
    depth: int = 0

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise Mismatch(f"it is nested more than {MAX_NESTING} deep")

    def validate(self, validator: SchemaValidator, value: Any, path: tuple[str, ...] = ()) -> Any:
        """What the validator makes of a value, or a `Mismatch` with the first thing wrong."""
        try:
            return validator.validate_python(value, context=self)
        except ValidationError as errors:
            error = errors.errors()[0]
        mismatch = error.get("ctx", {}).get("error")
        if error["type"] == "scalar" or error["type"] in _CONTAINERS:
            wanted = _CONTAINERS.get(error["type"], error["msg"])
            mismatch = Mismatch.expected(wanted, error["input"])
        elif not isinstance(mismatch, Mismatch):
            mismatch = Mismatch(error["msg"][:200])
        mismatch.path = path + error["loc"] + mismatch.path
        raise mismatch
