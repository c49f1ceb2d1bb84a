"""A node that dials the master, and dials again when it loses it: a worker, shard or relay."""

import asyncio
import itertools
import logging
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import SupportsFloat

from voidps.errors import PeerLostError
from voidps.node.concurrency import now
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.hooks import Drivers
from voidps.node.protocol import Goodbye, Hello, JobEnded, Moving, Report, Welcome
from voidps.node.roles import handshake
from voidps.node.roles.base import BaseRole
from voidps.node.roles.way_up import SECONDS_BETWEEN_ATTEMPTS, Attempts, WayUp
from voidps.node.status import as_json_data
from voidps.transport import Link
from voidps.wire import VoidMessage

logger = logging.getLogger("voidps")

_SECONDS_AFTER_A_REFUSAL = 1.0
_SECONDS_BETWEEN_KNOCKS = 1.0


class JoiningRole(BaseRole):
    def __init__(
        self, core: NodeCore, drivers: Drivers, is_observer: bool, relay: str | None = None
    ) -> None:
        super().__init__(core, drivers)
        self.way_up = WayUp(core, relay)
        self._is_observer = is_observer
        self.master: Peer | None = None
        self.ending: JobEnded | None = None
        self._has_left = self._is_moving = False
        self.dialling: asyncio.Task[None] | None = None
        self._knocking: asyncio.Task[None] | None = None
        self.router.route(JobEnded, self.on_ended, [NodeRole.MASTER])
        self.router.on_lost.append(self._on_lost)

    @abstractmethod
    async def welcomed(self, master: Peer, welcome: Welcome) -> None:
        """A link to the master is up: the first, or a later one."""

    @property
    def needs_master(self) -> bool:
        return not self._has_left and self.life.failure is None

    async def join(self, timeout: float) -> None:
        attempts = Attempts(self.core, self.way_up, timeout)
        codec, refusal = self.router.links.codec, ""
        while True:
            address, link = await attempts.dial()
            async with self.router.hook_lock:
                greetings = {type(d).__name__: d.greeting() for d in self.drivers.running}
            hello, greeted = replace(self.hello(), greetings=greetings), now()
            whom = "the master via the relay" if address in self.way_up.relays else "the master"
            try:
                welcome = await handshake.shake_hands(link, codec, hello, whom)
                break
            except PeerLostError as error:
                if hello.finished_runs and not hello.run:
                    attempts.deadline += now() - greeted  # the last run's master was still at work
                attempts.failed(address, f"lost {self.way_up.whom(address)} at {address}: {error}")
                await asyncio.sleep(SECONDS_BETWEEN_ATTEMPTS)
            except handshake.NotYetWelcomeError as error:
                if now() >= attempts.deadline:
                    raise
                if refusal != (refusal := str(error)):
                    logger.warning("%s. This node keeps its model, and dials again", error)
                await asyncio.sleep(_SECONDS_AFTER_A_REFUSAL)
        self.identity.run, self.identity.generation = welcome.run, welcome.generation
        self.identity.me = replace(self.identity.me, rank=welcome.rank)
        relay = Peer("", NodeRole.RELAY, None, address) if address in self.way_up.relays else None
        master = Peer(welcome.node, NodeRole.MASTER, None, address, relay)
        await self.router.attach(master, link)
        self.master = master
        self.way_up.learn(address, welcome)
        if nearer := self.way_up.nearer_than(address):
            logger.warning("joined at %s for now, as the relay at %s is away", address, nearer[0])
            self._knocking = self.life.background.spawn(self._return_to_one_of(nearer, link))
        await self.welcomed(master, welcome)

    async def _return_to_one_of(self, relays: tuple[str, ...], link: Link) -> None:
        for relay in itertools.cycle(relays):
            if await self.way_up.is_back(relay):
                break
            await asyncio.sleep(_SECONDS_BETWEEN_KNOCKS)
        if self.ending is None:
            self._is_moving = True
            self.tell_master(Moving())
            await link.close()

    def hello(self) -> Hello:
        return Hello(
            self.identity.me.id,
            self.identity.me.role,
            self.identity.me.rank,
            self.identity.run,
            self._is_observer,
            self.config.shards,
            handshake.describe_drivers(self.drivers.provider.drivers),
            address=self.address,
            launch_token=self.config.launch_token,
            generation=self.identity.generation,
            finished_runs=self.config.finished_runs,
            has_relay=bool(self.way_up.relays),
        )

    async def dial_shard(self, index: int, address: str, timeout: float) -> Peer:
        whom, codec = f"shard {index}", self.router.links.codec
        link = await handshake.dial(self.core.transport, whom, address, timeout)
        try:
            welcome = await handshake.shake_hands(link, codec, self.hello(), whom)
        except PeerLostError as error:
            raise PeerLostError(f"lost {whom} at {address}: {error}") from None
        shard = Peer(welcome.node, NodeRole.SHARD, index, address)
        await self.router.links.detach(shard.id, "dialled again")
        await self.router.attach(shard, link)
        return shard

    def shard_peer(self, index: int) -> Peer | None:
        peers = self.router.peers.values()
        return next((p for p in peers if p.role is NodeRole.SHARD and p.rank == index), None)

    def tell_master(self, message: VoidMessage) -> None:
        if self.master is not None:
            self.router.send([self.master.id], message)

    async def each_second(self) -> None:
        if self.master is not None:
            self.tell_master(Report(as_json_data(self.stats()), self.figures.take_unsent()))

    def report(self, figures: Mapping[str, SupportsFloat | str], step: int) -> None:
        super().report(figures, step)
        if self._has_left and self.ending is not None:
            self._record_unsent()

    async def close(self) -> None:
        await super().close()
        if self.master is None:  # as when the whole job is stopped: the master is quicker
            await self.life.background.offload(self._record_unsent)

    def _record_unsent(self) -> None:
        self.recorder.add(self.identity.me, self.figures.take_unsent())
        self.recorder.write_after_end(self.identity.run)

    async def leave(self) -> None:
        if self._has_left:
            return
        self._has_left = True
        for task in filter(None, (self.dialling, self._knocking)):
            task.cancel()
        if self.master is not None and (channel := self.router.links.channels.get(self.master.id)):
            await self.each_second()
            self.tell_master(Goodbye())
            await channel.link.close()

    def on_ended(self, _: Peer, ended: JobEnded) -> None:
        self.ending = ended
        if ended.fault is not None:
            self.life.fail(ended.fault.error())

    def _on_lost(self, peer: Peer, error: PeerLostError) -> None:
        if peer.role is NodeRole.MASTER:
            self.on_master_lost(peer, error)

    def on_master_lost(self, master: Peer, error: PeerLostError) -> None:
        self.master = None
        if self._knocking is not None:
            self._knocking.cancel()
        if self.needs_master:
            self.dialling = self.life.background.spawn(self._rejoin(master, error))

    async def _rejoin(self, lost: Peer, cause: PeerLostError) -> None:
        if not self._is_moving:
            logger.warning("%s; dialling again", cause)
        self._is_moving = False
        await self.router.links.detach(lost.id, "dialling again")
        try:
            await self.join(self.config.rejoin_timeout)
        except PeerLostError as error:
            raise PeerLostError(f"{cause}; it was not back in `rejoin_timeout`: {error}") from None
        if self.master is not None:
            address = self.master.address
            logger.warning("rejoined %s at %s", self.way_up.whom(address), address)
