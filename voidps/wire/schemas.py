"""Turns a dataclass's annotations into two pydantic validators: one to send, one to receive.

The sender's gives what msgpack can write, and the receiver's takes what msgpack has read. They are
built from core schemas, because a plugin's annotations say nothing of frames or of the registry.
"""

import dataclasses
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

import numpy as np
from pydantic_core import CoreSchema, SchemaValidator, core_schema

from voidps.errors import ConfigurationError
from voidps.wire import tagged
from voidps.wire.annotations import default_test, sent_fields, unwrap
from voidps.wire.arrays import pack_array, unpack_array
from voidps.wire.messages import VoidMessage
from voidps.wire.tagged import SCALAR_TYPES, plain_scalar
from voidps.wire.walk import Mismatch, Walk

_UNIONS = (typing.Union, types.UnionType)
_SCALARS: dict[type, CoreSchema] = {
    type(None): core_schema.none_schema(),
    bool: core_schema.bool_schema(strict=True),
    int: core_schema.int_schema(strict=True),
    float: core_schema.float_schema(strict=True),
    str: core_schema.str_schema(strict=True),
    bytes: core_schema.bytes_schema(strict=True),
}


@lru_cache(maxsize=1024)
def fields_of(kind: type) -> "DataclassFields":
    """Raises `ConfigurationError`, naming the field, if one has a type that cannot be sent."""
    return DataclassFields(kind, {})


class DataclassFields:
    """A dataclass on the wire: its fields in order, less those at the end that hold defaults."""

    def __init__(self, kind: type, seen: dict[type, "DataclassFields"]) -> None:
        self.kind, seen[kind] = kind, self  # first, as a class may refer to itself
        self._path = (kind.__name__,) if issubclass(kind, VoidMessage) else ()
        fields = sent_fields(kind)
        self._names = [field.name for field in fields]
        self._last_first = [(field.name, default_test(field)) for field in reversed(fields)]
        validators = []
        for is_sending in True, False:
            schemas = {}
            for field, hint in fields.items():
                builder = _SchemaBuilder(f"{kind.__name__}.{field.name}", is_sending, seen)
                schemas[field.name] = core_schema.typed_dict_field(builder.build(hint))
            validators.append(SchemaValidator(core_schema.typed_dict_schema(schemas, total=False)))
        self._sender, self._receiver = validators

    def pack(self, value: Any, walk: Walk) -> list[Any]:
        if type(value) is not self.kind:
            raise Mismatch.expected(self.kind.__name__, value)
        values = {name: getattr(value, name) for name in self._names}
        for name, is_default in self._last_first:
            if not is_default(values[name]):
                break
            del values[name]
        walk.descend()
        values = walk.validate(self._sender, values, self._path)
        walk.depth -= 1
        return list(values.values())

    def unpack(self, raw: Any, walk: Walk, **ids: Any) -> Any:
        if type(raw) is not list or len(raw) > len(self._names):
            raise Mismatch(f"expected at most {len(self._names)} fields of {self.kind.__name__}")
        walk.descend()
        values = dict(zip(self._names, raw, strict=False))
        values = walk.validate(self._receiver, values, self._path)
        walk.depth -= 1
        return self.kind(**values, **ids)


@dataclasses.dataclass
class _SchemaBuilder:
    """Builds one field's schema, for one direction."""

    field: str
    is_sending: bool
    seen: dict[type, DataclassFields]

    def build(self, hint: Any) -> CoreSchema:
        hint = type(None) if hint is None else unwrap(hint)
        kind, arguments = get_origin(hint) or hint, get_args(hint)
        if kind is Any or kind is object:
            return self._custom(tagged.pack_any, tagged.unpack_any)
        if kind in _UNIONS:
            arms = [arm for arm in arguments if arm is not type(None)]
            schema = self.build(arms[0]) if len(arms) == 1 else self._union(arms)
            return schema if len(arms) == len(arguments) else core_schema.nullable_schema(schema)
        if kind is Literal:
            return self._choice(hint, arguments)
        if not isinstance(kind, type):
            raise self._unsupported(hint)
        if kind in _SCALARS:
            return self._scalar(kind)
        if kind is np.ndarray:
            return self._array(arguments)
        if kind in (list, tuple, Sequence):
            return self._sequence(kind, arguments)
        if kind in (dict, Mapping):
            key, item = arguments or (Any, Any)
            keys, items = self._key(key), self.build(item)
            return core_schema.dict_schema(keys, items, fail_fast=True)
        if issubclass(kind, Enum):
            return self._choice(hint, list(kind))
        if not dataclasses.is_dataclass(kind):
            raise self._unsupported(hint)
        fields = self.seen.get(kind) or DataclassFields(kind, self.seen)
        if issubclass(kind, VoidMessage):
            return self._custom(tagged.pack_message, tagged.unpack_message, fields)
        return self._custom(fields.pack, fields.unpack)

    def _custom(
        self, pack: Callable[..., Any], unpack: Callable[..., Any], *more: Any
    ) -> CoreSchema:
        """A schema that calls one of the two with the value, the walk and `more`."""
        step = pack if self.is_sending else unpack
        return core_schema.with_info_plain_validator_function(
            lambda value, info: step(value, info.context, *more)
        )

    def _scalar(self, kind: type) -> CoreSchema:
        """Python is called only to convert what stands for the type, such as a NumPy scalar."""
        arms = [strict := _SCALARS[kind]]
        if self.is_sending:
            exact = core_schema.is_instance_schema(float) if kind is float else strict
            arms = [exact, core_schema.no_info_before_validator_function(_as_plain, strict)]
        schema = core_schema.union_schema([*arms], mode="left_to_right")
        return core_schema.custom_error_schema(schema, "scalar", custom_error_message=kind.__name__)

    def _sequence(self, kind: type, arguments: Sequence[Any]) -> CoreSchema:
        items = [self.build(argument) for argument in arguments or [Any] if argument is not ...]
        repeated = 0 if kind is not tuple or not arguments or arguments[-1] is ... else None
        schema = core_schema.tuple_schema(items, variadic_item_index=repeated, fail_fast=True)
        if self.is_sending:
            return core_schema.no_info_before_validator_function(_as_sequence, schema)
        return schema if kind is tuple else core_schema.list_schema(items[0], fail_fast=True)

    def _key(self, hint: Any) -> CoreSchema:
        kind = get_origin(unwrap(hint)) or unwrap(hint)
        if kind is Any or kind is object:
            return core_schema.no_info_plain_validator_function(tagged.plain_key)
        if kind in _SCALARS or kind is Literal or isinstance(kind, type(Enum)):
            return self.build(hint)
        raise self._unsupported(f"{hint} as a key")

    def _choice(self, hint: Any, choices: Sequence[Any]) -> CoreSchema:
        """A `Literal`, or an `Enum`, whose members travel as their values."""
        if any(type(_value_of(choice)) not in SCALAR_TYPES for choice in choices):
            raise self._unsupported(f"{hint}, whose values are not plain,")
        by_value = {_value_of(choice): choice for choice in choices}

        def choose(value: Any) -> Any:
            if type(raw := _value_of(value)) not in SCALAR_TYPES or raw not in by_value:
                raise Mismatch(f"expected one of {list(by_value)}")
            return raw if self.is_sending else by_value[raw]

        return core_schema.no_info_plain_validator_function(choose)

    def _array(self, arguments: Sequence[Any]) -> CoreSchema:
        """`NDArray[np.float32]` holds its arrays to that type; a plain `np.ndarray` takes any."""
        (element,) = (get_args(arguments[1]) if len(arguments) == 2 else ()) or (Any,)
        arms = get_args(element) if get_origin(element) in _UNIONS else (element,)
        elements = tuple(get_origin(arm) or arm for arm in arms)
        if not all(isinstance(e, type) and issubclass(e, np.generic) for e in elements):
            elements = (np.generic,)
        return self._custom(pack_array, unpack_array, elements)

    def _union(self, hints: Sequence[Any]) -> CoreSchema:
        """Sent as the arm's position and its value, since two arms may look alike on the wire."""
        kinds = [get_origin(hint) or hint for hint in hints]
        arms = [SchemaValidator(self.build(hint)) for hint in hints]

        def pack(value: Any, walk: Walk) -> list[Any]:
            # The arm of the value's own type goes first, so that `float | int` keeps a 1 an int.
            own, frames, depth = type(plain_scalar(value)), len(walk.frames), walk.depth
            problems = []
            for index in sorted(range(len(arms)), key=lambda i: kinds[i] is not own):
                try:
                    return [index, walk.validate(arms[index], value)]
                except Mismatch as mismatch:
                    problems.append(mismatch.describe())
                    del walk.frames[frames:]
                    walk.depth = depth
            raise Mismatch("; or ".join(problems))

        def unpack(raw: Any, walk: Walk) -> Any:
            match raw:
                case [int(index), value] if 0 <= index < len(arms):
                    return walk.validate(arms[index], value)
            raise Mismatch.expected("an arm of the union", raw)

        return self._custom(pack, unpack)

    def _unsupported(self, hint: Any) -> ConfigurationError:
        return ConfigurationError(
            f"{self.field} cannot be sent: {hint} is not a supported type. Fields may be None, "
            "bool, int, float, str, bytes, Enum, Literal, np.ndarray, list, tuple, Sequence, "
            "dict with str or int keys, dataclasses, messages, Any, and unions of these"
        )


def _as_plain(value: Any) -> Any:
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if not isinstance(value, (int, np.generic)):  # pydantic takes anything that has `__float__`
        raise Mismatch.expected("a scalar", value)
    return int(value) if type(value) is bool else plain_scalar(value)


def _value_of(choice: Any) -> Any:
    return choice.value if isinstance(choice, Enum) else plain_scalar(choice)


def _as_sequence(value: Any) -> Any:
    """pydantic would also take a set or an iterator, which has no order or can be read once."""
    if not isinstance(value, (list, tuple, Sequence)):
        raise Mismatch.expected("a list or tuple", value)
    return value
