"""A master's or a shard's storage and drivers, to and from its checkpoint file."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from voidps.node.peers import NodeRole
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.hooks import Drivers
from voidps.node.requests.tasks import Tasks
from voidps.node.storage import restoring
from voidps.node.storage.arrays import Array
from voidps.node.storage.checkpoint_files import STORAGE, CheckpointFiles, node_name
from voidps.node.storage.restoring import Restored
from voidps.node.storage.tensor_file import TensorWriter

MAX_COPIED_BYTES = 16 << 20
"""Larger state is not copied first: hooks wait while it goes to the operating system's cache."""


class SavedState:
    def __init__(self, core: NodeCore, drivers: Drivers, tasks: Tasks) -> None:
        self.damaged: list[int] = []
        """These are never pruned: the fault may pass, and they may be all that is left of a run."""
        self._config, self._storage, self._identity = core.config, core.storage, core.identity
        self._background, self._hook_lock = core.life.background, core.router.hook_lock
        self._drivers, self._tasks = drivers, tasks

    @property
    def files(self) -> CheckpointFiles | None:
        if self._config.output is None:
            return None
        me = self._identity.me
        shard = me.rank if me.role is NodeRole.SHARD else None
        return CheckpointFiles(self._config.output, self._identity.run, node_name(shard))

    async def sound_numbers(self) -> list[int]:
        offload, files = self._background.offload, self.files
        if files is None:
            return []
        committed = await offload(files.committed_numbers)
        self.damaged = [number for number in committed if not await offload(files.is_sound, number)]
        return [number for number in committed if number not in self.damaged]

    async def loadable_numbers(self, sound: list[int]) -> list[int]:
        """A holder of tables needs other nodes' files too, if the number of shards has changed."""
        if self.files is None or self._identity.shard_index is None:
            return sound
        arguments = (self.files, sound, self._config.shards)
        return await self._background.offload(restoring.loadable_numbers, *arguments)

    async def restore_storage(self, number: int | None) -> Restored | None:
        if number is None or self.files is None:
            return None
        arguments = (self.files, number, self._config.shards, self._identity.shard_index)
        restored = await self._background.offload(restoring.restore, *arguments)
        self._storage.restore(restored.tables, restored.unexported)
        self._tasks.trained = restored.trained
        return restored

    async def model_arrays(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        async with self._hook_lock:
            for driver in self._drivers.running:
                arrays |= await self._background.offload(driver.model_arrays)
        return arrays

    async def capture(self, number: int, is_interrupted: bool = False) -> "Capture":
        async with self._hook_lock:
            awaited = [
                await each.before_checkpoint(is_interrupted) for each in self._drivers.running
            ]
            capture = await self._background.offload(self._capture, number)
        capture.conditions = [condition for condition in awaited if condition is not None]
        return capture

    def _capture(self, number: int) -> "Capture":
        storage = self._storage
        if self.files is None:
            raise OSError("this node has no `output` folder")
        arrays = {STORAGE + name: array for name, array in storage.items()}
        drivers: dict[str, Any] = {}
        for driver in self._drivers.running:
            name = type(driver).__name__
            drivers[name] = {}
            for key, value in driver.save_state().items():
                if isinstance(value, np.ndarray):
                    arrays[f"drivers/{name}/{key}"] = value
                else:
                    drivers[name][key] = value
        data = {
            "run": self._identity.run,
            "shards": self._config.shards,
            "trained": self._tasks.trained,
            "unexported": [name for name in storage if not storage.is_exported(name)],
            "drivers": drivers,
        }
        return Capture(self.files, number, json.dumps(data, default=np.generic.item), arrays)


class Capture:
    """State that no hook can change any more, on its way to the disk."""

    def __init__(
        self, files: CheckpointFiles, number: int, data: str, arrays: dict[str, Array]
    ) -> None:
        self.conditions: list[Callable[[], object]] = []
        """What the drivers want to hold before it is committed."""
        self._files, self._number, self._data = files, number, data
        self._arrays: dict[str, Array] = {}
        self._writer: TensorWriter | None = None
        if sum(a.nbytes for a in arrays.values() if a.flags.writeable) > MAX_COPIED_BYTES:
            self._writer = files.write(number, data, arrays)
        else:
            self._arrays = {k: a.copy() if a.flags.writeable else a for k, a in arrays.items()}

    def commit(self) -> None:
        writer = self._writer or self._files.write(self._number, self._data, self._arrays)
        self._arrays = {}
        self._files.commit(self._number, writer)

    def discard(self) -> None:
        if self._writer is not None:
            self._writer.discard()
