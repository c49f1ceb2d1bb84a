"""The base of a driver's own options."""

import os
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict


class DriverOptions(BaseModel):
    """Subclass it with typed fields. `Path` fields are relative to the job file."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def without_blanks(given: dict[str, Any], options_class: type[DriverOptions]) -> dict[str, Any]:
    """A key with no value has its default, unless it may be None. `none` unsets a number."""
    read = dict(given)
    for name, field in options_class.model_fields.items():
        kinds = [getattr(kind, "__origin__", kind) for kind in get_args(field.annotation)]
        if type(None) not in kinds:
            if name in read and read[name] is None:
                del read[name]
        elif str(read.get(name, "")).lower() == "none" and set(kinds) <= {int, float, type(None)}:
            read[name] = None
    return read


def anchor_paths(value: Any, folder: Path | None) -> Any:
    """`value` with every path in it made absolute, against `folder` or the working directory."""
    if isinstance(value, Path):
        return (folder or Path.cwd()) / os.path.expanduser(value)
    if isinstance(value, BaseModel):
        anchored = {name: anchor_paths(item, folder) for name, item in value}
        moved = {name: anchored[name] for name, item in value if _differs(item, anchored[name])}
        return value.model_copy(update=moved) if moved else value
    if type(value) in (list, tuple):
        return type(value)(anchor_paths(item, folder) for item in value)
    if type(value) is dict:
        return {key: anchor_paths(item, folder) for key, item in value.items()}
    return value


def _differs(before: Any, after: Any) -> bool:
    return before is not after and bool(before != after)
