"""One small class for each kind of field. Each checks values on their way out and in.

`pack` gives what msgpack can write and `unpack` takes what msgpack has read. Both raise `Mismatch`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from voidps.wire.arrays import pack_array, unpack_array
from voidps.wire.messages import VoidMessage
from voidps.wire.walk import Mismatch, Walk

# What else a field of each type takes from the sender.
_CONVERTIBLE: dict[type, tuple[type, ...]] = {
    type(None): (),
    bool: (np.bool_,),
    int: (int, np.integer),
    float: (float, int, np.floating, np.integer),
    str: (),
    bytes: (bytes, bytearray, memoryview),
}
SCALAR_TYPES = frozenset(_CONVERTIBLE)


class Shape(ABC):
    @abstractmethod
    def pack(self, value: Any, walk: Walk) -> Any: ...

    @abstractmethod
    def unpack(self, raw: Any, walk: Walk) -> Any: ...


class Scalar(Shape):
    def __init__(self, kind: type) -> None:
        self.kind = kind

    def pack(self, value: Any, walk: Walk) -> Any:
        kind = self.kind
        if type(value) is kind or (kind is str and isinstance(value, str)):
            return value
        if isinstance(value, _CONVERTIBLE[kind]):
            return kind(value)
        if isinstance(value, np.generic) and type(value.item()) is kind:
            return value.item()
        raise Mismatch.expected(kind.__name__, value)

    def unpack(self, raw: Any, walk: Walk) -> Any:
        if type(raw) is self.kind:
            return raw
        if self.kind is float and type(raw) is int:
            return float(raw)
        raise Mismatch.expected(self.kind.__name__, raw)


class Choice(Shape):
    """A `Literal`, or an `Enum`, whose members travel as their values."""

    def __init__(self, choices: Sequence[Any]) -> None:
        self.choices = {self.plain(choice): choice for choice in choices}

    @staticmethod
    def plain(choice: Any) -> Any:
        return choice.value if isinstance(choice, Enum) else choice

    def pack(self, value: Any, walk: Walk) -> Any:
        raw = value.item() if isinstance(value, np.generic) else self.plain(value)
        self.unpack(raw, walk)
        return raw

    def unpack(self, raw: Any, walk: Walk) -> Any:
        if type(raw) in SCALAR_TYPES and raw in self.choices:
            return self.choices[raw]
        raise Mismatch(f"expected one of {list(self.choices)}")


class Array(Shape):
    def __init__(self, elements: tuple[type, ...] = (np.generic,)) -> None:
        self.elements = elements

    def pack(self, value: Any, walk: Walk) -> Any:
        if isinstance(value, np.generic):  # arithmetic on 0-d arrays gives these
            value = np.asarray(value)
        elif not isinstance(value, np.ndarray):
            raise Mismatch.expected("an array", value)
        return pack_array(self._checked(value), walk)

    def unpack(self, raw: Any, walk: Walk) -> Any:
        return self._checked(unpack_array(raw, walk))

    def _checked(self, array: Any) -> Any:
        if not issubclass(array.dtype.type, self.elements):
            names = " or ".join(element.__name__ for element in self.elements)
            raise Mismatch(f"expected an array of {names}, got one of {array.dtype}")
        return array


def _sequence(value: Any) -> Sequence[Any]:
    if type(value) is list or type(value) is tuple:
        return value
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        raise Mismatch.expected("a list or tuple", value)
    return value


class Items(Shape):
    """Any number of one kind."""

    def __init__(self, item: Shape, build: Callable[[list[Any]], Any]) -> None:
        self.item = item
        self.build = build

    def pack(self, value: Any, walk: Walk) -> Any:
        pack = self.item.pack
        return [pack(item, walk) for item in _sequence(value)]

    def unpack(self, raw: Any, walk: Walk) -> Any:
        unpack = self.item.unpack
        return self.build([unpack(item, walk) for item in _sequence(raw)])


class FixedTuple(Shape):
    def __init__(self, items: Sequence[Shape]) -> None:
        self.items = items

    def pack(self, value: Any, walk: Walk) -> Any:
        return [shape.pack(item, walk) for shape, item in self._pairs(value)]

    def unpack(self, raw: Any, walk: Walk) -> Any:
        return tuple(shape.unpack(item, walk) for shape, item in self._pairs(raw))

    def _pairs(self, value: Any) -> "zip[tuple[Shape, Any]]":
        if len(_sequence(value)) != len(self.items):
            raise Mismatch(f"expected {len(self.items)} items, got {len(value)}")
        return zip(self.items, value, strict=True)


class Table(Shape):
    def __init__(self, key: Shape, item: Shape) -> None:
        self.key = key
        self.item = item

    def pack(self, value: Any, walk: Walk) -> Any:
        if not isinstance(value, Mapping):
            raise Mismatch.expected("a dict", value)
        return {self.key.pack(k, walk): self.item.pack(v, walk) for k, v in value.items()}

    def unpack(self, raw: Any, walk: Walk) -> Any:
        if type(raw) is not dict:
            raise Mismatch.expected("a dict", raw)
        return {self.key.unpack(k, walk): self.item.unpack(v, walk) for k, v in raw.items()}


class Nullable(Shape):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def pack(self, value: Any, walk: Walk) -> Any:
        return None if value is None else self.shape.pack(value, walk)

    def unpack(self, raw: Any, walk: Walk) -> Any:
        return None if raw is None else self.shape.unpack(raw, walk)


class OneOf(Shape):
    """A union, sent as the arm's position and its value."""

    def __init__(self, arms: Sequence[tuple[Any, Shape]]) -> None:
        self.kinds = [kind for kind, _ in arms]
        self.arms = [shape for _, shape in arms]

    def pack(self, value: Any, walk: Walk) -> Any:
        # The arm of the value's own type goes first, so that `float | int` keeps a 1 an int.
        own = type(value.item() if isinstance(value, np.generic) else value)
        frames, depth = len(walk.frames), walk.depth
        problems = []
        for index in sorted(range(len(self.arms)), key=lambda i: self.kinds[i] is not own):
            try:
                return [index, self.arms[index].pack(value, walk)]
            except Mismatch as mismatch:
                problems.append(mismatch.describe())
                del walk.frames[frames:]
                walk.depth = depth
        raise Mismatch("; or ".join(problems))

    def unpack(self, raw: Any, walk: Walk) -> Any:
        match raw:
            case [int(index), value] if 0 <= index < len(self.arms):
                return self.arms[index].unpack(value, walk)
        raise Mismatch.expected("an arm of the union", raw)


@dataclass(frozen=True)
class Field:
    name: str
    shape: Shape
    is_default: Callable[[Any], bool]


class Record(Shape):
    """A dataclass: its fields in order, less those at the end that hold their defaults."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.fields: list[Field] = []  # filled afterwards, as a class may refer to itself

    def pack(self, value: Any, walk: Walk) -> Any:
        if type(value) is not self.kind:
            raise Mismatch.expected(self.kind.__name__, value)
        walk.descend()
        fields = self.fields
        count = len(fields)
        while count and fields[count - 1].is_default(getattr(value, fields[count - 1].name)):
            count -= 1
        packed = []
        for field in fields[:count]:
            try:
                packed.append(field.shape.pack(getattr(value, field.name), walk))
            except Mismatch as mismatch:
                mismatch.path = f".{field.name}{mismatch.path}"
                raise
        walk.depth -= 1
        return packed

    def unpack(self, raw: Any, walk: Walk) -> Any:
        return self.build(raw, walk, {})

    def build(self, raw: Any, walk: Walk, values: dict[str, Any]) -> Any:
        if type(raw) is not list or len(raw) > len(self.fields):
            raise Mismatch(f"expected at most {len(self.fields)} fields of {self.kind.__name__}")
        walk.descend()
        for field, item in zip(self.fields, raw, strict=False):
            try:
                values[field.name] = field.shape.unpack(item, walk)
            except Mismatch as mismatch:
                mismatch.path = f".{field.name}{mismatch.path}"
                raise
        walk.depth -= 1
        return self.kind(**values)


class Message(Shape):
    """A message under its name: the declared class itself, or any registered subclass."""

    _ID, _TASK = Scalar(str), Scalar(int)
    _FORMS = ((str, list, str, int), (str, list))

    def __init__(self, declared: Record | None = None) -> None:
        self.declared = declared
        self.base: type[VoidMessage] = declared.kind if declared else VoidMessage

    def pack(self, value: Any, walk: Walk) -> Any:
        if not isinstance(value, self.base):
            raise Mismatch.expected(self.base.__name__, value)
        name = type(value).__name__
        record = self._record(name, walk)
        if record.kind is not type(value):
            raise Mismatch(f"another class is registered under the name {name}")
        try:
            packed = [name, record.pack(value, walk)]
            if value.originator_id or value.task_id:
                packed.append(self._ID.pack(value.originator_id, walk))
                packed.append(self._TASK.pack(value.task_id, walk))
        except Mismatch as mismatch:
            mismatch.path = f".{name}{mismatch.path}"
            raise
        return packed

    def unpack(self, raw: Any, walk: Walk) -> Any:
        if type(raw) is not list or tuple(map(type, raw[:5])) not in self._FORMS:
            raise Mismatch.expected("a message", raw)
        name, fields = raw[:2]
        ids = {"originator_id": raw[2], "task_id": raw[3]} if len(raw) > 2 else {}
        record = self._record(name, walk)
        if not issubclass(record.kind, self.base):
            raise Mismatch(f"expected {self.base.__name__}, got {name}")
        try:
            return record.build(fields, walk, ids)
        except Mismatch as mismatch:
            mismatch.path = f".{name}{mismatch.path}"
            raise

    def _record(self, name: str, walk: Walk) -> Record:
        if self.declared and name == self.base.__name__:
            return self.declared
        if name not in walk.records:
            raise Mismatch(f"{name[:80]!r} is not a message type that this node's drivers declare")
        return walk.records[name]


class Key(Shape):
    """A key of a dict whose type is not declared."""

    def pack(self, value: Any, walk: Walk) -> Any:
        return self.unpack(value.item() if isinstance(value, np.generic) else value, walk)

    def unpack(self, raw: Any, walk: Walk) -> Any:
        if not isinstance(raw, str | int):
            raise Mismatch.expected("a str or int as key", raw)
        return raw


class Anything(Shape):
    """Plain data, arrays and registered messages. A msgpack list starts with what it stands for."""

    def __init__(self) -> None:
        self._table = Table(Key(), self)
        self._tagged: list[tuple[type, Shape]] = [
            (list, Items(self, list)),
            (tuple, Items(self, tuple)),
            (np.ndarray, Array()),
            (VoidMessage, Message()),
        ]

    def pack(self, value: Any, walk: Walk) -> Any:
        if type(value) in SCALAR_TYPES:
            return value
        if isinstance(value, np.generic) and type(value.item()) in SCALAR_TYPES:
            return value.item()
        if isinstance(value, str | int | float | bytearray):
            return value
        walk.descend()
        if isinstance(value, Mapping):
            packed = self._table.pack(value, walk)
        else:
            for tag, (kind, shape) in enumerate(self._tagged):
                if isinstance(value, kind):
                    packed = [tag, shape.pack(value, walk)]
                    break
            else:
                raise Mismatch.expected("plain data, an array or a message", value)
        walk.depth -= 1
        return packed

    def unpack(self, raw: Any, walk: Walk) -> Any:
        if type(raw) in SCALAR_TYPES:
            return raw
        walk.descend()
        match raw:
            case dict():
                value = self._table.unpack(raw, walk)
            case [int(tag), content] if type(raw) is list and 0 <= tag < len(self._tagged):
                value = self._tagged[tag][1].unpack(content, walk)
            case _:
                raise Mismatch.expected("plain data, an array or a message", raw)
        walk.depth -= 1
        return value
