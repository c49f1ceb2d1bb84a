"""The shard's role: it holds a slice, and is linked to the master and to every other shard."""

from typing import Any

from voidps.config import Address
from voidps.errors import HandshakeError, JobFinishedError, PeerLostError, VoidError
from voidps.node.job import Outcome
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.hooks import Drivers
from voidps.node.protocol import (
    ColumnsTaken,
    ControlHello,
    Fault,
    Goodbye,
    Hello,
    Inventory,
    Roster,
    Serving,
    StopJob,
    Welcome,
)
from voidps.node.roles.handshake import Greeter, may_go_public
from voidps.node.roles.joining import JoiningRole
from voidps.node.roles.shard_checkpoints import ShardCheckpoints
from voidps.transport import Link


class ShardRole(JoiningRole):
    def __init__(self, core: NodeCore, drivers: Drivers, is_observer: bool) -> None:
        super().__init__(core, drivers, is_observer)
        self._greeter = Greeter(core, drivers.provider)
        self._has_roster = False
        self._is_serving = False
        self._departed: set[str] = set()
        self._columns_taken: dict[int | None, dict[str, int]] = {-1: {}}
        """By the shards up to each one, from a checkpoint with another number of them."""
        ShardCheckpoints(core, self.tasks, self.state)
        self.router.route(Roster, self._on_roster, [NodeRole.MASTER])
        self.router.route(ColumnsTaken, self._on_columns_taken, [NodeRole.SHARD])
        self.router.route(Goodbye, lambda peer, _: self._departed.add(peer.id), [NodeRole.SHARD])
        self.router.on_lost.append(self._on_shard_lost)
        self.life.on_failure.append(self._report_failure)

    @property
    def needs_master(self) -> bool:
        return super().needs_master and self.ending is None

    async def start(self) -> None:
        config = self.config
        if not config.shards:
            raise config.error_at("shards", cause="is 0, so this job has no place for a shard")
        address = await self.life.background.offload(self._where_to_listen)
        bound = await self._greeter.listen(address)
        self.address = config.advertise or str(bound)
        self.life.background.spawn(self._greeter.serve(self._admit))
        await self.join(config.connect_timeout)

    def _where_to_listen(self) -> Address:
        config = self.config
        if config.bind is not None:
            return Address.parse(config.bind)
        master = Address.parse(config.master)
        port = Address.parse(config.advertise).port if config.advertise else 0
        if master.is_loopback() and not (config.advertise and may_go_public(config)):
            return Address(master.host, port)
        return Address("::" if ":" in master.host else "0.0.0.0", port)

    async def welcomed(self, master: Peer, welcome: Welcome) -> None:
        numbers = []
        if not self._has_roster:
            numbers = await self.state.loadable_numbers(await self.state.sound_numbers())
        self.router.send([master.id], Inventory(self._has_roster, tuple(numbers)))

    async def reach(self, shard: int) -> Peer:
        await self.life.wait(lambda: self._is_serving)
        return self.identity.me

    async def finish(self, stop: bool) -> dict[str, Any]:
        await self.life.wait(lambda: self.ending)
        assert self.ending is not None
        if self.ending.outcome is Outcome.FAILED and self.ending.fault:
            raise self.ending.fault.error()
        await super().leave()  # the master only: other shards may still need this one
        return {"outcome": self.ending.outcome.value}

    async def interrupt(self) -> None:
        if self.needs_master:
            self.tell_master(StopJob(None))
            await self.life.until(lambda: self.master is None or not self.needs_master)
        self.life.fail(JobFinishedError("this shard was interrupted"))

    async def leave(self) -> None:
        links = [self.router.links.channels[shard].link for shard in self.router.shards()]
        self.router.send(self.router.shards(), Goodbye())
        await super().leave()
        for link in links:
            await link.close()

    def _on_roster(self, master: Peer, roster: Roster) -> None:
        self.life.background.spawn(self._set_up(master, roster))

    async def _set_up(self, master: Peer, roster: Roster) -> None:
        if not self._has_roster:
            self._has_roster = True
            timeout = self.config.connect_timeout
            for index in range(self.identity.me.rank or 0):
                await self.dial_shard(index, roster.shards[index], timeout)
            others = [i for i in range(len(roster.shards)) if i != self.identity.me.rank]
            await self.life.wait(lambda: all(map(self.shard_peer, others)))
            await self._start_from(roster.checkpoint)
            self._is_serving = True
        await self.life.wait(lambda: self._is_serving)
        self.router.send([master.id], Serving())

    async def _start_from(self, checkpoint: int | None) -> None:
        restored = await self.state.restore_storage(checkpoint)
        if restored is None or (resharding := restored.resharding) is None:
            await self.start_drivers(restored)
            return
        index, last, taken = self.identity.me.rank or 0, self.config.shards - 1, self._columns_taken
        await self.life.wait(lambda: index - 1 in taken)
        resharding.start_after(taken[index - 1])
        await self.start_drivers(restored)
        taken[index] = resharding.taken()
        self.router.send(self.router.shards(), ColumnsTaken(taken[index]))
        await self.life.wait(lambda: last in taken)
        await self.life.background.offload(resharding.settle, self.core.storage, taken[last])

    def _on_columns_taken(self, shard: Peer, message: ColumnsTaken) -> None:
        self._columns_taken[shard.rank] = message.columns

    async def _admit(self, link: Link, hello: Hello | ControlHello) -> None:
        if not isinstance(hello, Hello) or not hello.run or hello.role is NodeRole.MASTER:
            raise HandshakeError("this is a shard; dial the job's master")
        await self.life.wait(lambda: self.identity.run)
        await self._greeter.check(hello)
        await self._greeter.welcome(Peer(hello.node, hello.role, hello.rank, link.address), link)

    def _on_shard_lost(self, peer: Peer, error: PeerLostError) -> None:
        if peer.role is NodeRole.SHARD and peer.id not in self._departed and self.ending is None:
            self.life.fail(error)

    def _report_failure(self, error: VoidError) -> None:
        if self.ending is None and not self.life.is_closed:
            self.tell_master(Goodbye(Fault.of(error)))
