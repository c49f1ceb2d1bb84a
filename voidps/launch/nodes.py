"""What the launcher knows of a node: its name, and how it is started and stopped."""

import enum
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from voidps.config import Address, VoidConfiguration
from voidps.config.values import Role

SUPERVISED = {"VOIDPS_SUPERVISED": "1"}
"""Has a script that imports voidps report the error that it dies of."""
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Urgency(enum.Enum):
    ASK = "SIGTERM, and as long as it needs"
    INSIST = "SIGTERM, then SIGKILL after a few seconds"
    KILL = "SIGKILL"


@dataclass(frozen=True)
class NodeName:
    role: Role
    rank: int = 0

    def __str__(self) -> str:
        return self.role if self.role == "master" else f"{self.role} {self.rank}"


MASTER = NodeName("master")


@dataclass(frozen=True)
class NodeSpec:
    """One life of one node, as a process to be started."""

    name: NodeName
    config: VoidConfiguration
    resume: bool = False

    @property
    def is_script(self) -> bool:
        return self.name.role == "worker" and bool(self.config.script_arguments)

    def command(self) -> list[str]:
        if self.is_script:
            return [sys.executable, *self.config.script_arguments]
        # -P keeps the working directory's files from shadowing installed modules.
        host = [sys.executable, "-P", "-m", "voidps.launch.host", self.name.role]
        return [*host, "--resume"] if self.resume else host

    def environment(self, added: Mapping[str, str]) -> dict[str, str]:
        defaults = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
        variables = {**defaults, **os.environ, **added, **self.config.to_env()}
        if self.is_script and self.config.folder is not None:
            folders = [str(self.config.folder), variables.get("PYTHONPATH", "")]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        return variables


def thread_limits(threads: int) -> dict[str, str]:
    """BLAS and OpenMP limits. The user's own win, and OMP_NUM_THREADS stands for the rest."""
    default = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or str(max(1, threads))
    return {name: os.environ.get(name) or default for name in _THREAD_LIMITS}


def with_port(config: VoidConfiguration, port: int, role: Role = "master") -> VoidConfiguration:
    """Replace port 0 by the one that a master or relay got, for others and for its next life."""
    given = {role: getattr(config, role), "bind": config.bind}
    addresses = {key: Address.parse(text) for key, text in given.items() if text is not None}
    return config.replace(
        **{key: str(Address(each.host, port)) for key, each in addresses.items() if each.port == 0}
    )
