"""The shard's role: it holds a slice, and is linked to the master and to every other shard."""

from typing import Any

from voidps.config import Address
from voidps.errors import HandshakeError, JobFinishedError, PeerLostError, VoidError
from voidps.node import handshake
from voidps.node.checkpointing import ShardCheckpoints
from voidps.node.dialler import Dialler
from voidps.node.protocol import (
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
from voidps.node.roles import NodeRole, Peer
from voidps.node.runtime import Runtime
from voidps.transport import Link


class ShardNode(Dialler):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._has_roster = False
        self._is_serving = False
        self._departed: set[str] = set()
        ShardCheckpoints(runtime, self.tasks, self.state)
        runtime.route(Roster, self._on_roster, [NodeRole.MASTER])
        runtime.route(Goodbye, lambda peer, _: self._departed.add(peer.id), [NodeRole.SHARD])
        runtime.on_lost.append(self._on_shard_lost)
        runtime.on_failure.append(self._report_failure)

    @property
    def needs_master(self) -> bool:
        return super().needs_master and self.ending is None

    async def start(self) -> None:
        runtime, config = self.runtime, self.runtime.config
        if not config.shards:
            raise config.error_at("shards", cause="is 0, so this job has no place for a shard")
        bound = await handshake.listen(
            runtime, await runtime.background.offload(self._where_to_listen)
        )
        self.address = config.advertise or str(bound)
        runtime.background.spawn(handshake.serve(runtime, self._admit))
        await self.join(config.connect_timeout)

    def _where_to_listen(self) -> Address:
        config = self.runtime.config
        if config.bind is not None:
            return Address.parse(config.bind)
        master = Address.parse(config.master)
        port = Address.parse(config.advertise).port if config.advertise else 0
        if master.is_loopback() and not (config.advertise and handshake.may_go_public(config)):
            return Address(master.host, port)
        return Address("::" if ":" in master.host else "0.0.0.0", port)

    async def welcomed(self, master: Peer, welcome: Welcome) -> None:
        numbers = [] if self._has_roster else await self.state.sound_numbers()
        self.runtime.send([master.id], Inventory(self._has_roster, tuple(numbers)))

    async def reach(self, shard: int) -> Peer:
        await self.runtime.wait(lambda: self._is_serving, pulse=self.runtime.job_pulse)
        return self.runtime.me

    async def finish(self, stop: bool) -> dict[str, Any]:
        await self.runtime.wait(lambda: self.ending, pulse=self.runtime.job_pulse)
        assert self.ending is not None
        if self.ending.outcome == "failed" and self.ending.fault:
            raise self.ending.fault.error()
        await self.leave_master()
        return {"outcome": self.ending.outcome}

    async def interrupt(self) -> None:
        runtime = self.runtime
        if self.master is not None and self.needs_master:
            runtime.send([self.master.id], StopJob(None))
            await runtime.job_pulse.until(lambda: self.master is None or not self.needs_master)
        runtime.fail(JobFinishedError("this shard was interrupted"))

    async def leave(self) -> None:
        shards = [c for c in self.runtime.board.channels.values() if c.peer.role is NodeRole.SHARD]
        self.runtime.send([channel.peer.id for channel in shards], Goodbye())
        await self.leave_master()
        for channel in shards:
            await channel.link.close()

    def _on_roster(self, master: Peer, roster: Roster) -> None:
        self.runtime.background.spawn(self._set_up(master, roster))

    async def _set_up(self, master: Peer, roster: Roster) -> None:
        runtime = self.runtime
        if not self._has_roster:
            self._has_roster = True
            timeout = runtime.config.connect_timeout
            for index in range(runtime.me.rank or 0):
                await self.dial_shard(index, roster.shards[index], timeout)
            others = [i for i in range(len(roster.shards)) if i != runtime.me.rank]
            await runtime.wait(lambda: all(map(self.shard_peer, others)), pulse=runtime.job_pulse)
            await self.start_drivers(roster.checkpoint)
            self._is_serving = True
            runtime.job_pulse.notify()
        await runtime.wait(lambda: self._is_serving, pulse=runtime.job_pulse)
        runtime.send([master.id], Serving())

    async def _admit(self, link: Link, hello: Hello | ControlHello) -> None:
        runtime = self.runtime
        if not isinstance(hello, Hello) or not hello.run or hello.role is NodeRole.MASTER:
            raise HandshakeError("this is a shard; dial the job's master")
        await runtime.wait(lambda: runtime.run, pulse=runtime.job_pulse)
        handshake.check_same_job(hello, runtime)
        await runtime.board.detach(hello.node, "it dialled again")
        link.trust()
        link.send(runtime.codec.encode(Welcome(runtime.me.id, runtime.run, hello.rank)))
        await runtime.attach(Peer(hello.node, hello.role, hello.rank, link.address), link)

    def _on_shard_lost(self, peer: Peer, error: PeerLostError) -> None:
        if peer.role is NodeRole.SHARD and peer.id not in self._departed and self.ending is None:
            self.runtime.fail(error)

    def _report_failure(self, error: VoidError) -> None:
        if self.ending is None and not self.runtime.is_closed:
            self.tell_master(Goodbye(Fault.of(error)))
