"""The master's shell round `Membership`: who may join, as what, and who has finished or gone."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from voidps.errors import HandshakeError, PeerLostError
from voidps.node.concurrency import now
from voidps.node.job import Phase
from voidps.node.membership import Participant
from voidps.node.metrics.recorder import Recorder
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.hooks import Drivers
from voidps.node.protocol import Finish, Goodbye, Hello, JobEnded, Moving, ScriptExited
from voidps.node.roles.handshake import Greeter
from voidps.node.roles.master.relays import Relays
from voidps.node.roles.master.reports import Reports
from voidps.node.roles.master.run_files import RunFiles
from voidps.node.roles.master.shard_roster import ShardRoster
from voidps.node.router import JOINERS
from voidps.node.tunnel import Tunnel
from voidps.transport import Link

logger = logging.getLogger("voidps")

_PROBES = 20


class Admission:
    def __init__(
        self,
        core: NodeCore,
        drivers: Drivers,
        shards: ShardRoster,
        files: RunFiles,
        recorder: Recorder,
        relays: Relays,
    ) -> None:
        self.lock = asyncio.Lock()
        """Held while a worker has a rank of which the drivers have not heard yet."""
        self.greeter = Greeter(core, drivers.provider)
        self.reports = Reports(core.router, recorder)
        self._membership, self._life, self._router = core.membership, core.life, core.router
        self._drivers, self._shards, self._files = drivers, shards, files
        self._relays, self._relays_lock = relays, asyncio.Lock()
        self._ending: JobEnded | None = None
        self._at_the_door: dict[Link, int | None] = {}
        """The ranks that waiting workers ask for."""
        core.router.route(Finish, self._on_finish, [NodeRole.WORKER], as_hook=True)
        core.router.route(Goodbye, self._on_goodbye, JOINERS)
        core.router.route(Moving, self._on_moving, JOINERS)
        core.router.on_lost.append(self._on_lost)

    async def admit(self, link: Link, hello: Hello) -> None:
        membership = self._membership
        if hello.role is NodeRole.MASTER or (hello.rank or 0) < 0:
            raise HandshakeError("a job has one master, and ranks start at 0")
        if hello.role is NodeRole.RELAY:
            await self._admit_relay(link, hello)
            return
        await self.greeter.check(hello)
        if hello.role is NodeRole.SHARD:
            await self._welcome(self._shards.admit(hello, link.address), link, hello)
            return
        # Which ranks are free is known only once the earlier workers are back or given up on.
        takes_any_rank = hello.rank is None and not hello.is_observer
        earliest = Phase.WAITING if takes_any_rank else Phase.GATHERING
        self._at_the_door[link] = hello.rank
        try:
            await self._life.wait(lambda: membership.phase >= earliest)
            await self._admit_worker(link, hello)
        finally:
            self._at_the_door.pop(link, None)

    async def _admit_relay(self, link: Link, hello: Hello) -> None:
        """One at a time, since a relay may dial again before the drivers have heard of it."""
        async with self._relays_lock:
            await self.greeter.check(hello)
            await self._relays.drop_predecessor(hello)
            number = self._relays.number_for(hello)
            relay = Peer(hello.node, hello.role, number, hello.address, _relay_of(link))
            await self._welcome(relay, link, hello)

    async def _admit_worker(self, link: Link, hello: Hello) -> None:
        membership = self._membership
        async with self._lock_for(hello):
            if link not in self._at_the_door:
                # Letting it in would undo the exit. Should it be a successor, it dials again.
                raise PeerLostError("its script has exited")
            rank = None if hello.is_observer else membership.choose_rank(hello.rank)
            peer = Peer(hello.node, NodeRole.WORKER, rank, link.address, _relay_of(link))
            for driver in self._drivers.running:
                driver.check_greeting(peer, hello.greetings.get(type(driver).__name__))
            await self._welcome(peer, link, hello)

    async def script_exited(self, _: Peer, notice: ScriptExited) -> None:
        membership = self._membership
        rank = membership.launched_as(notice.launch_token) if notice.rank is None else notice.rank
        if rank is not None:
            async with self.lock:
                self._at_the_door = {k: r for k, r in self._at_the_door.items() if r != rank}
                if holder := membership.holder(rank):
                    await self._router.links.detach(holder.peer.id, "its script has exited")
                membership.script_exited(rank, notice.code, restarting=notice.restarting)
            if notice.code and membership.is_guest(rank):
                logger.warning(
                    "the guest with rank %d has failed, with exit code %d; the job goes on",
                    *(rank, notice.code),
                )

    def announce(self, ending: JobEnded) -> None:
        """Tell all who are linked, and all who join later."""
        self._ending = ending
        self._router.send(self._router.peers, ending)

    @contextlib.asynccontextmanager
    async def _lock_for(self, hello: Hello) -> AsyncIterator[None]:
        """Hold the lock, once the rank that is asked for is free or its holder is seen alive.

        A restarted worker may be here before its predecessor is missed, or even admitted.
        """
        alive = None
        while True:
            async with self.lock:
                await self._router.links.detach(hello.node, "it dialled again")
                holder = None if hello.rank is None else self._membership.holder(hello.rank)
                if holder is None or holder is alive:
                    yield
                    return
            alive = holder if await self._is_alive(holder) else None

    async def _is_alive(self, worker: Participant) -> bool:
        """What a worker sent before it died may still arrive, so one sign of life is too few."""
        pause, since, signs = self._membership.failure_timeout / _PROBES, now(), 0
        while signs < 2:
            channel = self._router.links.channels.get(worker.peer.id)
            if channel is not None and channel.link.silence < now() - since - pause:
                since, signs = now(), signs + 1
            if await self._life.wait(lambda: not worker.is_linked, pause):
                return False
        return True

    async def _welcome(self, peer: Peer, link: Link, hello: Hello) -> None:
        joiner = Participant(peer, hello.launch_token, hello.greetings, bool(hello.run))
        joiner.has_relay = hello.has_relay
        self._membership.admit(joiner, now())
        if peer.trains:
            self.reports.keep_workers(self._membership.by_rank)
            await self._files.save_record()
        self.reports.joined(peer)
        shards = self._shards.addresses() if peer.role is NodeRole.WORKER else ()
        await self.greeter.welcome(peer, link, shards)
        logger.info("%s has joined", peer)
        if self._ending is not None:
            self._router.send([peer.id], self._ending)

    async def _on_finish(self, peer: Peer, finish: Finish) -> None:
        if peer.trains:
            self._membership.finished(peer, finish.stop)
            await self._drivers.tell("peer_finished", peer, finish.stop)

    def _on_goodbye(self, peer: Peer, goodbye: Goodbye) -> None:
        self._membership.by_id[peer.id].said_goodbye = True
        if peer.role is NodeRole.SHARD:
            self._shards.on_goodbye(peer, goodbye)

    def _on_moving(self, peer: Peer, _: Moving) -> None:
        self._membership.by_id[peer.id].is_moving = True

    def _on_lost(self, peer: Peer, error: PeerLostError) -> None:
        gone = self._membership.departed(peer, now())
        if peer.trains and gone.said_goodbye:
            self._life.background.spawn(self._files.save_record())
        elif peer.trains and self._membership.outcome is None:
            has_lost_its_relay = peer.via is not None and peer.via.id not in self._router.peers
            if not gone.is_moving and not has_lost_its_relay:
                logger.warning("%s; going on without it", error)


def _relay_of(link: Link) -> Peer | None:
    return link.relay if isinstance(link, Tunnel) else None
