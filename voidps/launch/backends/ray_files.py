"""Gives each Ray machine the job's files, unless it has the launcher's own folders."""

import asyncio
import collections
import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray

from voidps.config import VoidConfiguration
from voidps.launch.backends.ray_actor import Machine
from voidps.launch.backends.shipping import MARK_PREFIX, Shipment


class JobFiles:
    """Ray's own `working_dir` is no use here: it is a cache, and `ray job submit` has taken it."""

    def __init__(self, shipment: Shipment, output: Path | None) -> None:
        self._shipment, self._output = shipment, output
        self._directory = Path.cwd()
        self._archive: Any = None
        self._copies: dict[Machine, Path | None] = {Machine.here(): None}
        self._turns: dict[Machine | None, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    async def bring(
        self, actor: Any, machine: Machine, config: VoidConfiguration, say: Callable[[str], None]
    ) -> tuple[VoidConfiguration, Path]:
        """The job as a node on `machine` sees it, and the directory that the node runs in."""
        async with self._turns[machine]:
            if machine not in self._copies:
                self._copies[machine] = await self._copy_if_needed(actor, machine)
        if (copy := self._copies[machine]) is None:
            return config, self._directory
        directory = self._shipment.directory_at(copy, self._directory)
        say(f"{machine.address} does not share the launcher's folders; this runs in {directory}")
        return self._shipment.unpacked_at(copy, config), directory

    async def _copy_if_needed(self, actor: Any, machine: Machine) -> Path | None:
        with self._marks() as marks:
            if marks and await actor.sees.remote(marks):
                return None
        async with self._turns[None]:
            if self._archive is None:
                self._archive = ray.put(await asyncio.to_thread(self._shipment.pack))
        folder = self._output and self._output / "ray" / machine.address
        copy: Path = await actor.unpack.remote(self._archive, folder)
        return copy

    @contextlib.contextmanager
    def _marks(self) -> Iterator[list[Path]]:
        """New files in our folders, or none. A folder of the same name may be an old copy."""
        with contextlib.ExitStack() as stack:
            try:
                marks = [
                    stack.enter_context(tempfile.NamedTemporaryFile(dir=each, prefix=MARK_PREFIX))
                    for each in {self._directory, *self._shipment.folders}
                ]
            except OSError:
                marks = []
            yield [Path(mark.name) for mark in marks]
