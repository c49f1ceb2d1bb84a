"""Processes and their disks, inside one event loop.

A process's tasks inherit it as a context variable, so a write can be traced to whoever makes it.
"""

import asyncio
import contextlib
import contextvars
import errno
import io
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

_RUNNING = contextvars.ContextVar("process", default=None)


def current_host():
    return process.disk.folder.name if (process := _RUNNING.get()) else ""


def now():
    return asyncio.get_running_loop().time()


@dataclass(eq=False)
class Disk:
    folder: Path
    is_full: bool = False
    refused_writes: int = 0
    was_wiped: bool = False

    def fill(self):
        self.is_full = True

    def make_room(self):
        self.is_full = False

    def wipe(self):
        self.was_wiped = True
        shutil.rmtree(self.folder, ignore_errors=True)


class Process:
    def __init__(self, program, disk):
        self.disk = disk
        self.was_killed = False
        context = contextvars.copy_context()
        context.run(_RUNNING.set, self)
        self.task = asyncio.create_task(program(), context=context)

    def kill(self):
        """Its code still unwinds, but can no longer change a file."""
        self.was_killed = True
        self.task.cancel()


@contextlib.contextmanager
def simulated_disks():
    def unless_dead(change):
        def guarded(*arguments, **keywords):
            if (process := _RUNNING.get()) and process.was_killed:
                raise OSError(errno.EIO, "this process is dead")
            return change(*arguments, **keywords)

        return guarded

    def fsync(_):
        """As with delayed allocation, it is here that a write finds the disk full."""
        if (disk := _RUNNING.get().disk).is_full:
            disk.refused_writes += 1
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    changes = {n: unless_dead(getattr(os, n)) for n in ("mkdir", "rename", "replace", "unlink")}
    with (
        mock.patch.multiple(os, fsync=fsync, **changes),
        mock.patch.object(io, "open", unless_dead(io.open)),
    ):
        yield
