"""Values that say on the wire what they are: a message by its name, and whatever `Any` holds.

`declared` is the class that a field names. It is accepted unregistered, but its subclasses are not.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from voidps.wire.arrays import pack_array, unpack_array
from voidps.wire.messages import VoidMessage
from voidps.wire.walk import FieldCodec, Mismatch, Walk

SCALAR_TYPES = frozenset({type(None), bool, int, float, str, bytes})

_LIST, _TUPLE, _ARRAY, _MESSAGE = range(4)
_MESSAGE_FORMS = ((str, list, str, int), (str, list))


def wire_name(kind: type) -> str:
    """voidps's own start with a dot, so that a new one can never clash with a plugin's."""
    return f".{kind.__name__}" if kind.__module__.startswith("voidps.") else kind.__name__


def plain_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def pack_message(value: Any, walk: Walk, declared: FieldCodec | None = None) -> list[Any]:
    base = declared.kind if declared else VoidMessage
    if not isinstance(value, base):
        raise Mismatch.expected(base.__name__, value)
    name = wire_name(type(value))
    fields = _look_up(name, walk, declared)
    if fields.kind is not type(value):
        raise Mismatch(f"another class is registered under the name {name}")
    originator, task = value.originator_id, plain_scalar(value.task_id)  # type: ignore[attr-defined]
    if not (originator or task):
        return [name, fields.pack(value, walk)]
    if not isinstance(originator, str) or type(task) is not int:
        raise Mismatch(f"the originator_id of {name} must be a str, and its task_id an int")
    return [name, fields.pack(value, walk), originator, task]


def unpack_message(raw: Any, walk: Walk, declared: FieldCodec | None = None) -> Any:
    if type(raw) is not list or tuple(map(type, raw[:5])) not in _MESSAGE_FORMS:
        raise Mismatch.expected("a message", raw)
    fields = _look_up(raw[0], walk, declared)
    if declared and not issubclass(fields.kind, declared.kind):
        raise Mismatch(f"expected {declared.kind.__name__}, got {raw[0]}")
    if len(raw) == 2:
        return fields.unpack(raw[1], walk)
    return fields.unpack(raw[1], walk, originator_id=raw[2], task_id=raw[3])


def _look_up(name: str, walk: Walk, declared: FieldCodec | None) -> FieldCodec:
    if declared and name == wire_name(declared.kind):
        return declared
    if name not in walk.registered:
        raise Mismatch(f"{name[:80]!r} is not a message type that this node's drivers declare")
    return walk.registered[name]


def plain_key(value: Any) -> str | int:
    """A key of a dict whose type is not declared."""
    if not isinstance(key := plain_scalar(value), str | int):
        raise Mismatch.expected("a str or int as key", key)
    return key


def pack_any(value: Any, walk: Walk) -> Any:
    value = plain_scalar(value)
    if value is None or isinstance(value, (int, float, str, bytes, bytearray)):
        return value
    walk.descend()
    if isinstance(value, np.ndarray):
        value = [_ARRAY, pack_array(value, walk)]
    elif isinstance(value, Mapping):
        value = {plain_key(key): pack_any(item, walk) for key, item in value.items()}
    elif isinstance(value, (list, tuple)):
        value = [_LIST if isinstance(value, list) else _TUPLE, [pack_any(v, walk) for v in value]]
    elif isinstance(value, VoidMessage):
        value = [_MESSAGE, pack_message(value, walk)]
    else:
        raise Mismatch.expected("plain data, an array or a message", value)
    walk.depth -= 1
    return value


def unpack_any(raw: Any, walk: Walk) -> Any:
    if type(raw) in SCALAR_TYPES:
        return raw
    walk.descend()
    is_tagged = type(raw) is list and len(raw) == 2 and type(raw[0]) is int
    tag, content = raw if is_tagged else (None, None)
    if type(raw) is dict:
        raw = {plain_key(key): unpack_any(item, walk) for key, item in raw.items()}
    elif tag in (_LIST, _TUPLE) and type(content) is list:
        items = [unpack_any(item, walk) for item in content]
        raw = items if tag == _LIST else tuple(items)
    elif tag == _ARRAY:
        raw = unpack_array(content, walk)
    elif tag == _MESSAGE:
        raw = unpack_message(content, walk)
    else:
        raise Mismatch.expected("plain data, an array or a message", raw)
    walk.depth -= 1
    return raw
