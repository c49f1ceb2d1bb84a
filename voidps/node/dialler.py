"""A node that dials the master, and dials again when it loses it: a worker or a shard."""

import asyncio
import logging
from abc import abstractmethod
from dataclasses import replace

from voidps.errors import PeerLostError, VoidError
from voidps.node import handshake
from voidps.node.base import Node
from voidps.node.output import as_json_data
from voidps.node.protocol import Fault, Goodbye, Hello, JobEnded, Report, Welcome
from voidps.node.roles import NodeRole, Peer
from voidps.node.runtime import Runtime

logger = logging.getLogger("voidps")

_SECONDS_BETWEEN_ATTEMPTS = 0.1


class Dialler(Node):
    def __init__(self, runtime: Runtime, *, is_observer: bool = False) -> None:
        super().__init__(runtime)
        self.master: Peer | None = None
        self.ending: JobEnded | None = None
        self._is_observer = is_observer
        self._has_left = False
        self._rejoining: asyncio.Task[None] | None = None
        runtime.route(JobEnded, self._on_ended, [NodeRole.MASTER])
        runtime.on_lost.append(self._on_lost)

    @abstractmethod
    async def welcomed(self, master: Peer, welcome: Welcome) -> None:
        """A link to the master is up: the first, or a later one."""

    @property
    def needs_master(self) -> bool:
        return not self._has_left and self.runtime.failure is None

    async def join(self, timeout: float) -> None:
        runtime, loop = self.runtime, asyncio.get_running_loop()
        address, deadline = runtime.config.master, loop.time() + timeout
        while True:
            left = max(deadline - loop.time(), _SECONDS_BETWEEN_ATTEMPTS)
            link = await handshake.dial(runtime.transport, "the master", address, round(left, 1))
            async with runtime.turn:
                greetings = {type(d).__name__: d.greeting() for d in runtime.drivers}
            hello = replace(self.hello(), greetings=greetings)
            try:
                welcome = await handshake.shake_hands(link, runtime.codec, hello, "the master")
                break
            except PeerLostError as error:
                if loop.time() >= deadline:
                    raise PeerLostError(f"lost the master at {address}: {error}") from None
                await asyncio.sleep(_SECONDS_BETWEEN_ATTEMPTS)
        runtime.run = welcome.run
        runtime.me = replace(runtime.me, rank=welcome.rank)
        master = Peer(welcome.node, NodeRole.MASTER, None, address)
        await runtime.attach(master, link)
        self.master = master
        await self.welcomed(master, welcome)

    def hello(self) -> Hello:
        runtime = self.runtime
        return Hello(
            runtime.me.id,
            runtime.me.role,
            runtime.me.rank,
            runtime.run,
            self._is_observer,
            runtime.config.shards,
            handshake.describe_drivers(runtime.provider.drivers),
            address=self.address,
            launch_token=runtime.config.launch_token,
        )

    async def dial_shard(self, index: int, address: str, timeout: float) -> Peer:
        runtime, whom = self.runtime, f"shard {index}"
        link = await handshake.dial(runtime.transport, whom, address, timeout)
        try:
            welcome = await handshake.shake_hands(link, runtime.codec, self.hello(), whom)
        except PeerLostError as error:
            raise PeerLostError(f"lost {whom} at {address}: {error}") from None
        shard = Peer(welcome.node, NodeRole.SHARD, index, address)
        await runtime.board.detach(shard.id, "dialled again")
        await runtime.attach(shard, link)
        return shard

    def shard_peer(self, index: int) -> Peer | None:
        peers = self.runtime.peers.values()
        return next((p for p in peers if p.role is NodeRole.SHARD and p.rank == index), None)

    def tell_master(self, message: Report | Goodbye) -> None:
        if self.master is not None:
            self.runtime.send([self.master.id], message)

    async def each_second(self) -> None:
        self.tell_master(Report(as_json_data(self.statistics())))

    async def leave_master(self, error: VoidError | None = None) -> None:
        if self._has_left:
            return
        self._has_left = True
        if self._rejoining is not None:
            self._rejoining.cancel()
        if self.master is not None and (channel := self.runtime.board.channels.get(self.master.id)):
            await self.each_second()
            self.tell_master(Goodbye(Fault.of(error) if error else None))
            await channel.link.close()

    def _on_ended(self, _: Peer, ended: JobEnded) -> None:
        self.ending = ended
        if ended.fault is not None:
            self.runtime.fail(ended.fault.error())
        self.runtime.job_pulse.notify()

    def _on_lost(self, peer: Peer, error: PeerLostError) -> None:
        if peer.role is NodeRole.MASTER:
            self.master = None
            if self.needs_master:
                self._rejoining = self.runtime.background.spawn(self._rejoin(peer, error))

    async def _rejoin(self, lost: Peer, cause: PeerLostError) -> None:
        logger.warning("%s; dialling again", cause)
        await self.runtime.board.detach(lost.id, "dialling again")
        try:
            await self.join(self.runtime.config.rejoin_timeout)
        except PeerLostError as error:
            raise PeerLostError(f"{cause}; it was not back in `rejoin_timeout`: {error}") from None
        logger.warning("rejoined the master at %s", lost.address)
