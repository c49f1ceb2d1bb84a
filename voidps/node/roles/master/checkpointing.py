"""Cutting a checkpoint that is consistent across shards.

The master has every shard pause: start no new request, and say when those that it leads are done.
Then nothing is in flight anywhere, and all capture their state. They proceed only when all have,
because a request started by one would reach the others. The disk is waited for after that.
"""

import asyncio
import contextlib
import logging
from collections import Counter
from functools import partial

from voidps.errors import ConfigurationError
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import Captured, CheckpointWanted, Pause, Paused, Proceed, Save, Saved
from voidps.node.requests.tasks import Tasks
from voidps.node.roles.saved_state import Capture, SavedState
from voidps.node.storage.checkpoint_files import CheckpointFiles
from voidps.node.storage.room import Room, disk_fault
from voidps.wire import VoidMessage

logger = logging.getLogger("voidps")

KEPT = 3
_A_CHECKPOINT = "a checkpoint"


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

    async def write(self, *, is_interrupted: bool = False) -> None:
        """Cut a checkpoint that no other will follow, if there is an output. It waits for room."""
        self._is_hurried = True
        self._life.wake()
        if self._writing is not None:
            await asyncio.wait([self._writing])
        until_failure = partial(self._life.wait, lambda: False)
        await self._room.insist(_A_CHECKPOINT, partial(self._write, is_interrupted), until_failure)

    async def _attempt(self) -> None:
        if not await self._room.attempt(_A_CHECKPOINT, self._write):
            self.failures += 1

    async def _write(self, is_interrupted: bool = False) -> None:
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
                capture = await self._state.capture(number, is_interrupted)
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
