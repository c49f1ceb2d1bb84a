"""What the launcher knows of a node: its name, and how it is started and stopped."""

import enum
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from voidps.config import VoidConfiguration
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


def command(role: Role, config: VoidConfiguration, resume: bool = False) -> list[str]:
    if role == "worker" and config.script is not None:
        return [sys.executable, str(config.script), *config.args]
    # -P keeps the working directory's files from shadowing installed modules.
    return [sys.executable, "-P", "-m", "voidps.launch.host", role, *(["--resume"] * resume)]


def environment(role: Role, config: VoidConfiguration, base: Mapping[str, str]) -> dict[str, str]:
    variables = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", **base, **config.to_env()}
    if role == "worker" and config.script is not None and config.folder is not None:
        folders = [str(config.folder), base.get("PYTHONPATH", "")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return variables


def thread_limits(threads: int) -> dict[str, str]:
    """BLAS and OpenMP limits. The user's own win, and OMP_NUM_THREADS stands for the rest."""
    default = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or str(max(1, threads))
    return {name: os.environ.get(name) or default for name in _THREAD_LIMITS}


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
