"""Reads a dataclass's annotations, once, into the shapes that check its fields."""

import dataclasses
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

import numpy as np

from voidps.errors import ConfigurationError
from voidps.wire import shapes
from voidps.wire.messages import VoidMessage
from voidps.wire.shapes import SCALAR_TYPES, Record, Shape

_IDS = ("originator_id", "task_id")
_SUPPORTED = (
    "None, bool, int, float, str, bytes, Enum, Literal, np.ndarray, list, tuple, Sequence, "
    "dict with str or int keys, dataclasses, messages, Any, and unions of these"
)


class _Unsupported(Exception):
    pass


@lru_cache(maxsize=1024)
def record_of(kind: type) -> Record:
    """The shape of a dataclass, or a `ConfigurationError` naming the field that cannot travel."""
    return _record(kind, {})


def _record(kind: type, seen: dict[type, Record]) -> Record:
    if kind in seen:
        return seen[kind]
    record = seen[kind] = Record(kind)
    hints = _hints(kind)
    for field in dataclasses.fields(kind):
        if not field.init or (field.name in _IDS and issubclass(kind, VoidMessage)):
            continue
        try:
            shape = _shape(hints[field.name], seen)
        except _Unsupported as error:
            raise ConfigurationError(
                f"{kind.__name__}.{field.name} cannot be sent: {error} is not a supported type. "
                f"Fields may be {_SUPPORTED}"
            ) from None
        record.fields.append(shapes.Field(field.name, shape, _default_test(field)))
    return record


def _hints(kind: type) -> dict[str, Any]:
    nested = {name: value for name, value in vars(kind).items() if isinstance(value, type)}
    try:
        hints = typing.get_type_hints(kind, localns={**nested, kind.__name__: kind})
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        raise ConfigurationError(
            f"the annotations of {kind.__name__} cannot be read: {error}. Their types must be "
            "defined or imported at the top of its module, outside TYPE_CHECKING"
        ) from None
    fields = {field.name for field in dataclasses.fields(kind)}
    for name, hint in hints.items():
        if name not in fields and hint is not dataclasses.KW_ONLY:
            if (get_origin(hint) or hint) is typing.ClassVar:
                continue
            raise ConfigurationError(
                f"{kind.__name__}.{name} would not be sent, as it is not a dataclass field. "
                "Is @dataclass(frozen=True) missing?"
            )
    return hints


def _default_test(field: "dataclasses.Field[Any]") -> Callable[[Any], bool]:
    """Tells whether the receiver's default would be exactly this value."""
    default, factory = field.default, field.default_factory
    if factory in (list, tuple, dict):
        return lambda value: type(value) is factory and not value
    if type(default) in (int, str, bytes):
        return lambda value: type(value) is type(default) and value == default
    if type(default) is float:
        return lambda value: type(value) is float and value.hex() == default.hex()
    return lambda value: value is default


def _unwrap(hint: Any) -> Any:
    """See through `NewType` and `type` statements."""
    origin = get_origin(hint)
    if hasattr(origin, "__value__"):
        return _unwrap(origin.__value__[get_args(hint)])
    inner = getattr(hint, "__supertype__", getattr(hint, "__value__", hint))
    return hint if inner is hint else _unwrap(inner)


def _shape(hint: Any, seen: dict[type, Record]) -> Shape:
    hint = type(None) if hint is None else _unwrap(hint)
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if kind is Any or kind is object:
        return shapes.Anything()
    if kind is typing.Union or kind is types.UnionType:
        return _union(arguments, seen)
    if kind is Literal:
        return _choice(hint, arguments)
    if not isinstance(kind, type):
        raise _Unsupported(hint)
    if kind in SCALAR_TYPES:
        return shapes.Scalar(kind)
    if kind is np.ndarray:
        return _array(arguments)
    if kind is tuple and arguments and arguments[-1] is not ...:
        return shapes.FixedTuple([_shape(argument, seen) for argument in arguments])
    if kind in (list, tuple, Sequence):
        item = _shape(arguments[0] if arguments else Any, seen)
        return shapes.Items(item, tuple if kind is tuple else list)
    if kind in (dict, Mapping):
        key, value = (_shape(argument, seen) for argument in arguments or (Any, Any))
        if isinstance(key, shapes.Anything):
            key = shapes.Key()
        if not isinstance(key, shapes.Scalar | shapes.Choice | shapes.Key):
            raise _Unsupported(hint)
        return shapes.Table(key, value)
    if issubclass(kind, Enum):
        return _choice(hint, list(kind))
    if issubclass(kind, VoidMessage):
        return shapes.Message(_record(kind, seen))
    if dataclasses.is_dataclass(kind):
        return _record(kind, seen)
    raise _Unsupported(hint)


def _union(arguments: Sequence[Any], seen: dict[type, Record]) -> Shape:
    arms = [(get_origin(a) or a, _shape(a, seen)) for a in arguments if a is not type(None)]
    shape = arms[0][1] if len(arms) == 1 else shapes.OneOf(arms)
    return shape if len(arms) == len(arguments) else shapes.Nullable(shape)


def _choice(hint: Any, choices: Sequence[Any]) -> Shape:
    if any(type(shapes.Choice.plain(choice)) not in SCALAR_TYPES for choice in choices):
        raise _Unsupported(f"{hint}, whose values are not plain,")
    return shapes.Choice(choices)


def _array(arguments: Sequence[Any]) -> Shape:
    """`NDArray[np.float32]` holds its arrays to that type; a plain `np.ndarray` takes any."""
    (element,) = (get_args(arguments[1]) if len(arguments) == 2 else ()) or (Any,)
    is_union = get_origin(element) in (typing.Union, types.UnionType)
    elements = tuple(get_origin(e) or e for e in (get_args(element) if is_union else (element,)))
    if all(isinstance(e, type) and issubclass(e, np.generic) for e in elements):
        return shapes.Array(elements)
    return shapes.Array()
