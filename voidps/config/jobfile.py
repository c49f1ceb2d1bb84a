"""Reads a job file and its `--set` overrides into plain data, and notes where each key stood."""

from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from voidps.config.problems import KeyPath, Origins, unknown_key
from voidps.errors import ConfigurationError

# Under these keys a scalar is text as it was typed: `args: [--rate, 1e-3]`, `output: 007`.
_TEXT_KEYS = frozenset({"master", "bind", "advertise", "script", "args", "output", "secret_file"})
_TAG = "tag:yaml.org,2002:"
_MAX_VALUES = 100_000  # aliases can unfold a few lines into billions


def read_job(path: Path, overrides: Iterable[str]) -> tuple[dict[Any, Any], Origins]:
    """The file's settings with `overrides` applied, and the place of every key."""
    if path.suffix == ".py":
        raise ConfigurationError(
            f"{path}: this is a script; give a job file that names it as `script`"
        )
    try:
        settings, lines = _parse(path.read_bytes(), ())
    except OSError as error:
        raise ConfigurationError(f"{path}: cannot read the job file: {error.strerror}") from None
    except (YAMLError, ValueError) as error:
        line, cause = _syntax_problem(error)
        raise ConfigurationError(f"{path}{f':{line}' if line else ''}: {cause}") from None
    if not isinstance(settings, dict | None):
        raise ConfigurationError(
            f"{path}:1: a job file is made of `key: value` lines, with a space after the colon"
        )
    origins = {key: f"{path}:{line}" for key, line in lines.items()} | {(): str(path)}
    settings = settings or {}
    for override in overrides:
        keys, value = _parse_override(override)
        _assign(settings, keys, value)
        origins = {key: place for key, place in origins.items() if key[: len(keys)] != keys}
        for depth in range(1, len(keys) + 1):
            origins.setdefault(keys[:depth], "--set")
    return settings, origins


def misplaced_key(name: str, known: Iterable[str]) -> str:
    """What is wrong with a key that the job file's top level does not have."""
    if ":" in name or name in entry_points(group="voidps.trainers").names:
        return "unknown key; a driver's name belongs under `drivers:`, indented"
    return unknown_key(name, known, "a driver's options belong under its name in `drivers`, and ")


def _parse(source: bytes | str, at: KeyPath) -> tuple[Any, dict[KeyPath, int]]:
    yaml = YAML(typ="safe", pure=True)
    lines = {}
    try:
        root = yaml.compose(source)
        if root is None:
            return None, {}
        for count, (path, line, node) in enumerate(_walk(root, at, 1)):
            if count > _MAX_VALUES:
                raise ValueError(f"more than {_MAX_VALUES:,} values")
            lines[path] = line
            if node.tag == _TAG + "timestamp":
                node.tag = _TAG + "str"
        return yaml.constructor.construct_document(_keep_text(root, at)), lines
    except RecursionError:
        raise ValueError("nested too deeply, or an alias contains itself") from None
    except (TypeError, KeyError) as error:
        raise ValueError(f"cannot be read as settings: {error}") from None


def _walk(node: Node, path: KeyPath, line: int) -> Iterator[tuple[KeyPath, int, Node]]:
    yield path, line, node
    if isinstance(node, MappingNode):
        for key, value in node.value:
            inner = path if key.tag == _TAG + "merge" else (*path, str(key.value))
            yield from _walk(value, inner, key.start_mark.line + 1)
    elif isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield from _walk(item, (*path, str(index)), item.start_mark.line + 1)


def _keep_text(node: Node, path: KeyPath) -> Node:
    """New nodes stand in for the text ones, since an alias may use those as numbers elsewhere."""
    if not path and isinstance(node, MappingNode):
        node.value = [(key, _keep_text(value, (str(key.value),))) for key, value in node.value]
    if not path or path[0] not in _TEXT_KEYS:
        return node
    if isinstance(node, SequenceNode):
        return SequenceNode(node.tag, [_keep_text(item, (*path, "")) for item in node.value])
    if isinstance(node, ScalarNode) and (len(path) > 1 or node.tag != _TAG + "null"):
        return ScalarNode(_TAG + "str", node.value)
    return node


def _syntax_problem(error: Exception) -> tuple[int | None, str]:
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        return None, f"not YAML in UTF-8: {str(error).splitlines()[0]}"
    cause = str(error.problem)
    if "'\\t'" in cause:
        cause += "; indent with spaces, not tabs"
    elif error.context and error.context_mark and error.context_mark.line < error.problem_mark.line:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    if any(sign in cause for sign in ("<scalar>", "mapping values are not", "expected ':'")):
        cause += '; check the indent and the plain space after each colon; quote "[::1]:7070"'
    return error.problem_mark.line + 1, cause


def _parse_override(override: str) -> tuple[KeyPath, Any]:
    name, equals, text = override.partition("=")
    keys = _split_key(name.strip())
    if not equals or not all(keys):
        raise ConfigurationError(f"--set {override}: expected key=value, as in workers=4")
    if keys[0] in _TEXT_KEYS and text not in ("", "null"):
        is_list = keys[0] == "args" and text.startswith("[")
        if not is_list:
            return keys, text
    try:
        return keys, _parse(text, keys)[0]
    except (YAMLError, ValueError) as error:
        raise ConfigurationError(f"--set {name}: {_syntax_problem(error)[1]}") from None


def _split_key(name: str) -> KeyPath:
    """Split at dots, except those in the module of `drivers.package.module:Class`."""
    head, _, rest = name.partition(".")
    module, colon, after = rest.partition(":")
    if head == "drivers" and colon:
        class_name, *options = after.split(".")
        return head, f"{module}:{class_name}", *options
    return tuple(name.split("."))


def _assign(settings: dict[Any, Any], keys: KeyPath, value: Any) -> None:
    for key in keys[:-1]:
        inner = settings.get(key) or {}
        if isinstance(inner, str) and key != "drivers":
            inner = {"name": inner}  # `strategy: median` is short for `strategy: {name: median}`
        elif isinstance(inner, str):
            inner = {inner: {}}
        if not isinstance(inner, dict) or keys[0] in _TEXT_KEYS:
            raise ConfigurationError(f"--set {'.'.join(keys)}: {key} has no keys to set")
        settings[key] = settings = dict(inner)  # a copy, as an alias may share the mapping
    settings[keys[-1]] = value
