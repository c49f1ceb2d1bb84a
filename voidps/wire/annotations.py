"""Reads from a dataclass which fields are sent, and what their types are."""

import dataclasses
import typing
from collections.abc import Callable
from typing import Any, get_args, get_origin

from voidps.errors import ConfigurationError
from voidps.wire.messages import VoidMessage


def sent_fields(kind: type) -> "dict[dataclasses.Field[Any], Any]":
    """Each field with its annotation. A message's two ids travel apart from its fields."""
    nested = {name: value for name, value in vars(kind).items() if isinstance(value, type)}
    try:
        hints = typing.get_type_hints(kind, localns={**nested, kind.__name__: kind})
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        raise ConfigurationError(
            f"the annotations of {kind.__name__} cannot be read: {error}. Their types must be "
            "defined or imported at the top of its module, outside TYPE_CHECKING"
        ) from None
    fields = {field: hints.pop(field.name) for field in dataclasses.fields(kind)}
    for name, hint in hints.items():
        if (get_origin(hint) or hint) not in (typing.ClassVar, dataclasses.KW_ONLY):
            raise ConfigurationError(
                f"{kind.__name__}.{name} would not be sent, as it is not a dataclass field. "
                "Is @dataclass(frozen=True) missing?"
            )
    ids = ("originator_id", "task_id") if issubclass(kind, VoidMessage) else ()
    return {field: hint for field, hint in fields.items() if field.init and field.name not in ids}


def default_test(field: "dataclasses.Field[Any]") -> Callable[[Any], bool]:
    """Tells whether the receiver's default would be exactly this value."""
    default, factory = field.default, field.default_factory
    if factory in (list, tuple, dict):
        return lambda value: type(value) is factory and not value
    if type(default) in (int, str, bytes):
        return lambda value: type(value) is type(default) and value == default
    if type(default) is float:
        return lambda value: type(value) is float and value.hex() == default.hex()
    return lambda value: value is default


def unwrap(hint: Any) -> Any:
    """See through `NewType` and `type` statements."""
    origin = get_origin(hint)
    if hasattr(origin, "__value__"):
        return unwrap(origin.__value__[get_args(hint)])
    inner = getattr(hint, "__supertype__", getattr(hint, "__value__", hint))
    return hint if inner is hint else unwrap(inner)
