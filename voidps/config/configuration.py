"""`VoidConfiguration`: one job's settings, validated and immutable."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError

from voidps.config import environment, values
from voidps.config.options import DriverOptions, anchor_paths, without_blanks
from voidps.config.problems import Origins, describe, explain
from voidps.errors import ConfigurationError

_Options = TypeVar("_Options", bound=DriverOptions)

# These say which process this is, not what the job is, so no job file may hold them.
_PROCESS_KEYS = frozenset(
    {"rank", "local_rank", "folder", "hosts_master", "launch_token", "finished_runs"}
)


class VoidConfiguration(BaseModel):
    """A job's settings. The keywords are the job file's keys, and each has a default.

    Anything wrong raises `ConfigurationError`. The secret is never held here, only the place
    where it is kept, so a configuration is safe to print.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    master: values.HostAndPort = "127.0.0.1:7070"
    bind: values.HostAndPort | None = None
    advertise: values.HostAndPort | None = None
    relay: values.HostAndPort | None = None
    parent: values.HostAndPort | None = None
    workers: values.PositiveCount = 1
    relays: values.Count = 0
    shards: values.Count = 0
    script: values.NamedPath | None = None
    module: values.ModuleName | None = None
    args: values.Words = Field(default_factory=list)
    pass_env: values.VariableNames = Field(default_factory=list)
    output: values.NamedPath | None = None
    tensorboard: bool = False
    secret_file: values.NamedPath | None = None
    insecure: bool = False
    failure_timeout: values.Seconds = 10.0
    connect_timeout: values.Seconds = 60.0
    rejoin_timeout: values.Seconds = 900.0
    stop_timeout: values.Seconds = 25.0
    checkpoint_every: values.Seconds = 60.0
    max_restarts: values.Count = 3
    guard: bool = True
    buffer_bytes: values.Bytes = 64 << 20
    resources: values.Resources = Field(default_factory=dict)
    drivers: values.Drivers = Field(default={values.DEFAULT_DRIVER: {}})

    rank: values.Count | None = None
    local_rank: values.Count = 0
    folder: Path | None = None
    hosts_master: bool = False
    launch_token: str | None = Field(default=None, repr=False)
    finished_runs: tuple[str, ...] = ()

    _origins: Origins = PrivateAttr(default_factory=dict)

    def __init__(self, **settings: Any) -> None:
        self._settle(settings, {})

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Self:
        """Read a job file. Each override is `key=value`, with a dotted key, as `--set` takes it."""
        return cls._build(*cls._read(Path(path), overrides))

    @staticmethod
    def in_env() -> bool:
        """Whether the environment names a job. If so, an error from `from_env` is a real one."""
        named = os.environ.get(environment.RESOLVED_JOB) or os.environ.get(environment.JOB_FILE)
        return bool(named) or environment.under_torchrun()

    @classmethod
    def from_env(cls, **explicit: Any) -> Self:
        """The job that `voidps run`, `voidps node` or torchrun set up. Keywords win over it."""
        if not cls.in_env():
            raise ConfigurationError(
                "there is no job in the environment: start this script with `voidps run JOB`, "
                f"`voidps node JOB --role worker` or torchrun, or set {environment.JOB_FILE}"
            )
        settings: dict[str, Any] = {}
        origins: Origins = {}
        if resolved := os.environ.get(environment.RESOLVED_JOB):
            settings, origins = environment.unpack(resolved)
        elif job_file := os.environ.get(environment.JOB_FILE):
            settings, origins = cls._read(Path(job_file), ())
        if not resolved and environment.under_torchrun():
            settings |= environment.torchrun_settings(settings | explicit)
        elif os.environ.get(environment.RANK):
            settings["rank"] = environment.integer(environment.RANK)
        if token := os.environ.get(environment.LAUNCH_TOKEN):
            settings["launch_token"] = token
        return cls._build(settings | explicit, _without(origins, explicit))

    @property
    def script_arguments(self) -> list[str]:
        """What follows `python` on a worker's command line. Empty if the job names no script."""
        if self.module is not None:
            # -P: it is looked for in the job file's folder, wherever the command was given.
            return ["-P", "-m", self.module, *self.args]
        return [] if self.script is None else [str(self.script), *self.args]

    @property
    def _is_from_empty_file(self) -> bool:
        return self._origins.keys() == {()}

    def to_env(self) -> dict[str, str]:
        """The variables from which `from_env` rebuilds this. An empty value means unset."""
        settings = self.model_dump(
            mode="json", exclude_unset=True, exclude={"rank", "launch_token"}
        )
        return {
            environment.RESOLVED_JOB: environment.pack(settings, self._origins),
            environment.RANK: "" if self.rank is None else str(self.rank),
            environment.LAUNCH_TOKEN: self.launch_token or "",
        }

    def job_settings(self) -> dict[str, Any]:
        """Every key of the job file with its resolved value, as JSON data."""
        return self.model_dump(mode="json", exclude=set(_PROCESS_KEYS))

    def replace(self, **changes: Any) -> Self:
        """A validated copy with `changes`."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return self._build(given | changes, _without(self._origins, changes))

    def secret(self) -> str | None:
        """The content of `secret_file` or, without one, of the variable VOIDPS_SECRET."""
        if self.secret_file is None:
            return os.environ.get(environment.SECRET, "").strip() or None
        try:
            secret = self.secret_file.read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            cause = f"cannot be read: {error.strerror}"
        except UnicodeDecodeError:
            cause = "is not UTF-8 text"
        else:
            if secret:
                return secret
            cause = "is empty"
        raise self.error_at(
            "secret_file", cause=f"{self.secret_file} {cause}; `voidps keygen` writes a secret"
        )

    def driver_options(self, name: str, options_class: type[_Options]) -> _Options:
        """Validate the mapping under `drivers.<name>`; without one, the defaults."""
        given = without_blanks(self.drivers.get(name, {}), options_class)
        try:
            options = options_class.model_validate(given)
        except ValidationError as error:
            raise explain(error, options_class, given, self._origins, ("drivers", name)) from None
        anchored: _Options = anchor_paths(options, self.folder)
        return anchored

    def error_at(self, *keys: str, cause: str) -> ConfigurationError:
        """An error about one key, such as ("drivers", "cbow", "corpus"), with its file and line."""
        return ConfigurationError(describe(self._origins, keys, cause))

    def __eq__(self, other: object) -> bool:
        """Equal settings are equal, wherever they were written."""
        return isinstance(other, VoidConfiguration) and self.__dict__ == other.__dict__

    @classmethod
    def _read(cls, path: Path, overrides: Iterable[str]) -> tuple[dict[str, Any], Origins]:
        # Imported here because nodes get their job resolved, and can do without YAML.
        from voidps.config.jobfile import misplaced_key, read_job

        written, origins = read_job(path, overrides)
        known = cls.model_fields.keys() - _PROCESS_KEYS
        if unknown := [str(key) for key in written if key not in known]:
            lines = [describe(origins, (key,), misplaced_key(key, known)) for key in unknown]
            raise ConfigurationError("\n".join(lines))
        settings = {key: value for key, value in written.items() if value is not None}
        settings.setdefault("output", Path("runs", path.stem))
        return settings | {"folder": path.absolute().parent.resolve()}, origins

    @classmethod
    def _build(cls, settings: dict[str, Any], origins: Origins) -> Self:
        configuration = cls.__new__(cls)
        configuration._settle(settings, origins)
        return configuration

    def _settle(self, settings: dict[str, Any], origins: Origins) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise explain(error, type(self), settings, origins) from None
        self._origins = origins
        if self.script is not None and self.module is not None:
            raise self.error_at("module", cause="a job has a `script` or a `module`, not both")
        self.__dict__["folder"] = anchor_paths(self.folder, None)
        for name in ("script", "output", "secret_file"):
            if (path := anchor_paths(getattr(self, name), self.folder)) is not None:
                self.__dict__[name] = Path(os.path.normpath(path))


def _without(origins: Origins, names: Iterable[str]) -> Origins:
    """Values given in code were not written in the file."""
    replaced = set(names)
    return {key: place for key, place in origins.items() if not key or key[0] not in replaced}
