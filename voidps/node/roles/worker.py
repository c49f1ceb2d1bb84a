"""The worker's role. It only ever dials out."""

import asyncio
from typing import Any

from voidps.errors import ConfigurationError, JobFinishedError
from voidps.node.peers import Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.hooks import Drivers
from voidps.node.protocol import Finish, Welcome
from voidps.node.roles.joining import JoiningRole


class WorkerRole(JoiningRole):
    def __init__(self, core: NodeCore, drivers: Drivers, is_observer: bool) -> None:
        super().__init__(
            core, drivers, is_observer, None if core.config.shards else core.config.relay
        )
        self._shard_addresses: tuple[str, ...] = ()
        self._finish: Finish | None = None
        self._dialling = asyncio.Lock()

    async def start(self) -> None:
        await self.start_drivers()
        await self.join(self.config.connect_timeout)
        for index in range(len(self._shard_addresses)):
            await self.reach(index)

    async def welcomed(self, master: Peer, welcome: Welcome) -> None:
        self._shard_addresses = welcome.shards
        if self._finish is not None:
            self.router.send([master.id], self._finish)

    async def reach(self, shard: int) -> Peer:
        if not self.config.shards:
            await self.life.wait(lambda: self.master or not self.needs_master)
            self.life.check()
            if self.master is None:
                raise JobFinishedError("the job has ended, and its master has gone")
            return self.master
        async with self._dialling:
            address, timeout = self._shard_addresses[shard], self.config.failure_timeout
            return self.shard_peer(shard) or await self.dial_shard(shard, address, timeout)

    async def finish(self, stop: bool) -> dict[str, Any]:
        await self.requests.wait_until_answered()
        if self._finish is None and self.identity.me.trains:
            self._finish = Finish(stop)
            self.tell_master(self._finish)
        await self.life.wait(lambda: self.ending and not self.ending.fault)
        await self.leave()
        return {"outcome": self.ending.outcome.value if self.ending else None}

    async def interrupt(self) -> None:
        raise ConfigurationError("only the master or a shard can interrupt a job")
