"""A shard's side of cutting a checkpoint. `master/checkpointing.py` has the rules."""

import contextlib
from typing import Any

from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import Captured, Pause, Paused, Proceed, Save, Saved
from voidps.node.requests.tasks import Tasks
from voidps.node.roles.saved_state import SavedState
from voidps.node.storage.room import disk_fault


class ShardCheckpoints:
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
