"""Turns a failed validation into an error that names the place, the cause and the nearest key."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from voidps.errors import ConfigurationError

KeyPath = tuple[str, ...]
# Where each key was written: "job.yaml:3", or "--set". The empty path is the file itself.
Origins = dict[KeyPath, str]

_EXPECTED = "Input should be "


def describe(origins: Origins, path: KeyPath, cause: str) -> str:
    """One line: the closest known place, the dotted key and the cause."""
    place = next((origins[path[:n]] for n in range(len(path), -1, -1) if path[:n] in origins), "")
    return ": ".join(part for part in (place, ".".join(path), cause) if part)


def unknown_key(name: str, known: Iterable[str], advice: str = "") -> str:
    names, typed = sorted(known), name.lower()
    if not names:
        return "unknown key; none is expected here"
    related = [each for each in names if each.startswith(typed) or each in typed]
    close = difflib.get_close_matches(typed, related or names, n=1, cutoff=0 if related else 0.7)
    if close:
        return f"unknown key; did you mean {close[0]!r}?"
    return f"unknown key; {advice}the keys here are {', '.join(names)}"


def explain(
    error: ValidationError,
    model: type[BaseModel],
    data: Mapping[str, Any],
    origins: Origins,
    prefix: KeyPath = (),
) -> ConfigurationError:
    """One line for each wrong key of `data`, which stands at `prefix` in the job."""
    by_key: dict[KeyPath, list[ErrorDetails]] = {}
    for detail in error.errors(include_url=False):
        by_key.setdefault(_key_path(detail, data), []).append(detail)
    # A union reports every branch. The one that got furthest is the one that the user meant.
    deepest = [a for a in by_key if not a or not any(b != a and b[: len(a)] == a for b in by_key)]
    lines = [describe(origins, prefix + key, _cause(by_key[key], model, key)) for key in deepest]
    return ConfigurationError("\n".join(lines))


def _key_path(detail: ErrorDetails, data: Any) -> KeyPath:
    """The error's location without the names of union branches that pydantic puts into it."""
    path = []
    for part in detail["loc"]:
        in_mapping = isinstance(data, Mapping) and part in data
        if in_mapping or (isinstance(data, list | tuple) and part in range(len(data))):
            path.append(str(part))
            data = data[part]
    if detail["type"] == "missing":
        path.append(str(detail["loc"][-1]))
    return tuple(path)


def _cause(details: list[ErrorDetails], model: type[BaseModel], path: KeyPath) -> str:
    first = details[0]
    if first["type"] in ("extra_forbidden", "invalid_key"):
        return unknown_key(path[-1], _keys_under(model, path[:-1]))
    if first["type"] == "missing":
        return "this key is required"
    for detail in details:
        if not detail["msg"].startswith(_EXPECTED):
            return detail["msg"].removeprefix("Value error, ")
    expected = dict.fromkeys(_expectation(detail) for detail in details)
    return f"should be {' or '.join(expected)}, not {first['input']!r}"


def _expectation(detail: ErrorDetails) -> str:
    if detail["type"] in ("dict_type", "model_type", "model_attributes_type"):
        return "a mapping of keys to values"
    return detail["msg"].removeprefix(_EXPECTED).partition(", unable to")[0]


def _keys_under(model: type[BaseModel], path: KeyPath) -> set[str]:
    models = [model]
    for part in path:
        fields = [each.model_fields[part] for each in models if part in each.model_fields]
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    return {name for each in models for name in each.model_fields}


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
