"""What the launcher knows of a node: its name, how it is started, and how it ended."""

import enum
import os
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from voidps.config import VoidConfiguration
from voidps.config.values import Role
from voidps.errors import ConfigurationError, HandshakeError

Outcome = Literal["finished", "failed", "interrupted"]

EXIT_CODES: dict[Outcome, int] = {"finished": 0, "failed": 1, "interrupted": 130}
BAD_USAGE = 2
USAGE_ERRORS = (ConfigurationError, HandshakeError)  # they give BAD_USAGE, and are never retried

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
class Node:
    role: Role
    rank: int = 0

    def __str__(self) -> str:
        return self.role if self.role == "master" else f"{self.role} {self.rank}"


MASTER = Node("master")


@dataclass(frozen=True)
class Exit:
    """How a node's process ended. A script never has an `outcome`, and neither has a crash."""

    code: int
    cause: str = ""
    outcome: Outcome | None = None
    misconfigured: bool = False  # another try would end the same way
    traceback: str = ""
    summary: dict[str, Any] = field(default_factory=dict)  # a master's

    def __str__(self) -> str:
        if self.code < 0:
            return self.cause or f"killed by {_signal_name(-self.code)}"
        return self.cause or f"exit code {self.code}"


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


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
