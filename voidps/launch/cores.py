"""How many cores this process can keep busy."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """Those that it may run on, or fewer under a CPU quota: a container sees all of its host's."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([seen or 1, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    for group, files in _groups(root):
        with contextlib.suppress(OSError, ValueError):  # without a quota, v2 says "max"
            quota, period = " ".join((group / name).read_text() for name in files).split()
            if int(quota) > 0:
                yield int(quota) / int(period)


def _groups(root: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Our cgroups and all above them. In a container only the topmost may exist, and is its own."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / group, ("cpu.max",)
            elif "cpu" in controllers.split(","):
                yield root / "sys/fs/cgroup/cpu" / group, ("cpu.cfs_quota_us", "cpu.cfs_period_us")
