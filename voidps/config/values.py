"""The types of a job's settings, and the spellings that each accepts."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, TypeAdapter, ValidationError

from voidps.config.address import Address

Role = Literal["master", "shard", "worker", "relay"]

DEFAULT_DRIVER = "gradient_sharing"


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _byte_count(value: Any) -> Any:
    if not isinstance(value, str):
        return _not_boolean(value)
    try:
        # pydantic's pattern stops at the first unit, and would read "1,000" or "1e6" as 1.
        float(value.rstrip("KMGTkmgtiIbB "))
        return int(TypeAdapter(ByteSize).validate_python(value))
    except (ValueError, ValidationError):
        raise ValueError(f"should be a size such as 64MiB or 500kB, not {value!r}") from None


def _words(value: Any) -> Any:
    if isinstance(value, str):
        return shlex.split(value)
    if isinstance(value, list | tuple):
        return [str(word) if isinstance(word, int | float | Path) else word for word in value]
    return value


def _named_path(value: Any) -> Any:
    if isinstance(value, str) and (not value.strip() or "\0" in value):
        raise ValueError(f"should be a path, not {value!r}")
    return value


def _module_name(name: str) -> str:
    if name.endswith(".py") or not all(
        part.replace("-", "_").isidentifier() for part in name.split(".")
    ):
        raise ValueError(
            f"should be a name such as package.train, not {name!r}; "
            "a file belongs under `script`, and arguments under `args`"
        )
    return name


def _variable_names(value: Any) -> Any:
    """The error shows nothing of the input, in which someone may have put a secret."""
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if isinstance(names, list | tuple) and all(str(name).isidentifier() for name in names):
        return names
    raise ValueError(
        "should be a list of variables' names, as in [HF_TOKEN]; "
        "their values come from the launcher's environment"
    )


def _mappings(value: Any) -> Any:
    """An entry with nothing after its colon has no settings."""
    if isinstance(value, dict):
        return {name: {} if entry is None else entry for name, entry in value.items()}
    return value


def _options(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError(
            f"should be a mapping of a driver's options, not {value!r}; "
            "an option belongs under its driver's name, indented further"
        )
    return value


def _drivers(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not names and not isinstance(names, int | float):
        return {DEFAULT_DRIVER: {}}
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return {name: {} for name in names}
    return _mappings(value)


Count = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Bytes = Annotated[int, Field(ge=1), BeforeValidator(_byte_count)]
HostAndPort = Annotated[str, BeforeValidator(lambda value: str(Address.parse(str(value))))]
NamedPath = Annotated[Path, BeforeValidator(_named_path)]
ModuleName = Annotated[str, AfterValidator(_module_name)]
VariableNames = Annotated[list[str], BeforeValidator(_variable_names)]
Words = Annotated[list[str], BeforeValidator(_words)]
Resources = Annotated[dict[Role, dict[str, Any]], BeforeValidator(_mappings)]
Drivers = Annotated[
    dict[str, Annotated[dict[str, Any], BeforeValidator(_options)]], BeforeValidator(_drivers)
]
