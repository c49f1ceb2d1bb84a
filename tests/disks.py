"""A disk that is full for this process alone."""

import builtins
import contextlib
import errno
import io
import os
from pathlib import Path
from unittest import mock

_ROOM_LEFT = 3
"""Bytes. A write that fails has seldom written nothing."""


@contextlib.contextmanager
def full_disk(folder, only="*"):
    """Writes fail to the files under `folder` whose paths match `only`. Gives a list of them."""
    folder, refused, is_full, real_open = Path(folder), [], True, io.open

    class OnFullDisk(io.FileIO):
        room = _ROOM_LEFT

        def write(self, data):
            if not is_full:
                return super().write(data)
            if room := self.room:
                self.room = 0
                return super().write(memoryview(data).cast("B")[:room])
            refused.append(Path(self.name))
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def open_file(file, mode="r", buffering=-1, encoding=None, *others, **keywords):
        path = Path(file) if isinstance(file, str | os.PathLike) else Path()
        if not (set(mode) & set("wax+") and path.is_relative_to(folder) and path.match(only)):
            return real_open(file, mode, buffering, encoding, *others, **keywords)
        raw = OnFullDisk(file, mode.replace("t", ""), opener=keywords.get("opener"))
        if buffering == 0:
            return raw
        buffered = (io.BufferedRandom if "+" in mode else io.BufferedWriter)(raw)
        return buffered if "b" in mode else io.TextIOWrapper(buffered, encoding)

    with mock.patch.object(io, "open", open_file), mock.patch.object(builtins, "open", open_file):
        try:
            yield refused
        finally:
            is_full = False
