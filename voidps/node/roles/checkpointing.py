"""Cutting a checkpoint that is consistent across shards, and going on from one.

The master has every shard pause: start no new request, and say when those that it leads are done.
Then nothing is in flight anywhere, and all capture their state. They proceed only when all have,
because a request started by one would reach the others. The disk is waited for after that.
"""

import asyncio
import contextlib
import json
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from voidps.errors import ConfigurationError
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.hooks import Drivers
from voidps.node.protocol import Captured, CheckpointWanted, Pause, Paused, Proceed, Save, Saved
from voidps.node.requests.tasks import Tasks
from voidps.node.storage import restoring
from voidps.node.storage.arrays import Array
from voidps.node.storage.checkpoint_files import STORAGE, CheckpointFiles, node_name
from voidps.node.storage.restoring import Restored
from voidps.node.storage.room import Room, disk_fault
from voidps.node.storage.tensor_file import TensorWriter
from voidps.wire import VoidMessage

logger = logging.getLogger("voidps")

KEPT = 3
_A_CHECKPOINT = "a checkpoint"
MAX_COPIED_BYTES = 16 << 20
"""Larger state is not copied first: hooks wait while it goes to the operating system's cache."""


class SavedState:
    """One node's storage and drivers, to and from its checkpoint file."""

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

    async def capture(self, number: int, is_last: bool = False) -> "Capture":
        async with self._hook_lock:
            awaited = [await each.before_checkpoint(is_last) for each in self._drivers.running]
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


class ShardCheckpoints:
    """A shard's side of the exchange."""

    def __init__(self, core: NodeCore, tasks: Tasks, state: SavedState) -> None:
        self._life, self._router, self._tasks, self._state = core.life, core.router, tasks, state
        self._shards = core.config.shards
        router, master = core.router, [NodeRole.MASTER]
        router.route(Pause, lambda peer, _: self._spawn(self._pause(peer)), master)
        router.route(Save, lambda peer, save: self._spawn(self._save(peer, save)), master)
        router.route(Proceed, lambda *_: tasks.proceed(), master, as_hook=True)
        router.on_lost.append(lambda peer, _: tasks.proceed() if peer.role in master else None)

    def _spawn(self, work: Any) -> None:
        self._life.background.spawn(work)

    async def _pause(self, master: Peer) -> None:
        if master.id in self._router.peers:
            self._tasks.pause()
            await self._life.wait(lambda: self._tasks.is_idle)
            self._router.send([master.id], Paused(self._tasks.trained))

    async def _save(self, master: Peer, save: Save) -> None:
        saved = Saved(None)
        try:
            try:
                capture = await self._state.capture(save.number)
            finally:
                self._router.send([master.id], Captured())
            await self._life.background.offload(capture.commit)
        except Exception as error:  # a full disk, or a driver's save_state
            fault = disk_fault(error)
            saved = Saved(fault.strerror, fault.errno) if fault else Saved(str(error))
        if files := self._state.files:
            keep = (*save.keep, save.number, *self._state.damaged)
            with contextlib.suppress(OSError):  # the next checkpoint tries again
                await self._life.background.offload(files.prune, keep, self._shards)
        self._router.send([master.id], saved)


class MasterCheckpoints:
    def __init__(self, core: NodeCore, tasks: Tasks, state: SavedState, room: Room) -> None:
        self.is_wanted = False
        self.kept: list[int] = []
        self.failures = 0
        self.trained_by_shards: dict[int, int] = {}
        self._shards, self._life, self._router = core.config.shards, core.life, core.router
        self._tasks, self._state, self._room = tasks, state, room
        self._patience, self._is_hurried = core.config.failure_timeout, False
        self._writing: asyncio.Task[None] | None = None
        self._answers: Counter[type] = Counter()
        self._problems: list[Exception] = []
        for kind in (Paused, Captured, Saved):
            core.router.route(kind, self._on_answer, [NodeRole.SHARD])
        core.router.route(CheckpointWanted, self._on_wanted, [NodeRole.MASTER])

    @property
    def is_due(self) -> bool:
        return self.is_wanted and (self._writing is None or self._writing.done())

    def write_meanwhile(self) -> None:
        self._writing = self._life.background.spawn(self._attempt())

    async def write(self, *, is_last: bool = False) -> None:
        """Cut a checkpoint that no other will follow, if there is an output. It waits for room."""
        self._is_hurried = True
        self._life.wake()
        if self._writing is not None:
            await asyncio.wait([self._writing])
        until_failure = partial(self._life.wait, lambda: False)
        await self._room.insist(_A_CHECKPOINT, partial(self._write, is_last), until_failure)

    async def _attempt(self) -> None:
        if not await self._room.attempt(_A_CHECKPOINT, self._write):
            self.failures += 1

    async def _write(self, is_last: bool = False) -> None:
        """It raises a disk's fault. Any other problem costs only the checkpoint."""
        files = self._state.files
        self._answers.clear()
        self._problems.clear()
        capture = None
        try:
            self._tasks.pause()
            self._tell(Pause())
            await self._hear_all(Paused)
            await self._life.wait(lambda: self._tasks.is_idle)
            if files is None:
                return
            number = max(await self._life.background.offload(files.numbers), default=0) + 1
            self._tell(Save(number, tuple(self.kept)))
            try:
                capture = await self._state.capture(number, is_last)
            except Exception as error:  # a full disk, or a driver's save_state
                self._problems.append(error)
            await self._hear_all(Captured)
        finally:
            self._tell(Proceed())
            self._tasks.proceed()
        await self._hear_all(Saved)
        # A run's first checkpoint waits for nobody: until then nothing could be resumed.
        awaited = capture.conditions if capture and self.kept else []
        await self._life.until(
            lambda: self._is_hurried or all(holds() for holds in awaited), self._patience
        )
        await self._life.background.offload(self._conclude, files, number, capture)
        if fault := next(filter(disk_fault, self._problems), None):
            raise fault
        if self._problems:
            self.failures += 1
            causes = "; ".join(map(str, self._problems))
            logger.warning("checkpoint %d was not written: %s", number, causes)

    def _conclude(self, files: CheckpointFiles, number: int, capture: Capture | None) -> None:
        try:
            if capture is not None and not self._problems:
                capture.commit()
                self.kept = [*self.kept, number][-KEPT:]
            elif capture is not None:
                capture.discard()
        except (OSError, ConfigurationError) as error:
            self._problems.append(error)
        with contextlib.suppress(OSError):  # the next checkpoint tries again
            files.prune((*self.kept, *self._state.damaged), self._shards)

    def _tell(self, message: VoidMessage) -> None:
        self._router.send(self._router.shards(), message)

    async def _hear_all(self, answer: type) -> None:
        await self._life.wait(lambda: self._answers[answer] >= self._shards)

    def _on_wanted(self, *_: object) -> None:
        self.is_wanted = True

    def _on_answer(self, shard: Peer, answer: Paused | Captured | Saved) -> None:
        self._answers[type(answer)] += 1
        if isinstance(answer, Paused):
            self.trained_by_shards[shard.rank or 0] = answer.trained
        elif isinstance(answer, Saved) and answer.problem:
            cause = f"shard {shard.rank}: {answer.problem}"
            self._problems.append(OSError(answer.errno, cause) if answer.errno else OSError(cause))
