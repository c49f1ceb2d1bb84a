"""The master's door: who may join, as what, and the record of them that outlives the master."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from voidps.errors import HandshakeError, PeerLostError
from voidps.node import handshake, output
from voidps.node.concurrency import now
from voidps.node.membership import Membership
from voidps.node.protocol import Finish, Goodbye, Hello, JobEnded, Report, ScriptExited, Welcome
from voidps.node.roles import NodeRole, Peer
from voidps.node.runtime import Runtime
from voidps.node.shard_roster import ShardRoster
from voidps.node.statistics import Statistics
from voidps.transport import Link

logger = logging.getLogger("voidps")

_PROBES = 20


class Admission:
    def __init__(self, runtime: Runtime, shards: ShardRoster, *, supervised: bool) -> None:
        config = runtime.config
        self.membership = Membership(config.workers, config.failure_timeout, supervised=supervised)
        self.statistics = Statistics()
        self.is_open = False
        """Workers wait at the door until the shards and the master's drivers are ready."""
        self.is_sealed = False
        self.expects_work = True
        self.ending: JobEnded | None = None
        self._runtime = runtime
        self._shards = shards
        self._leaving: set[str] = set()
        self.doorway = asyncio.Lock()
        """Held while a worker has a seat of which the drivers have not heard yet."""
        self._saving = asyncio.Lock()
        members = [NodeRole.WORKER, NodeRole.SHARD]
        runtime.route(Finish, self._on_finish, [NodeRole.WORKER], turn=True)
        runtime.route(Goodbye, self._on_goodbye, members)
        runtime.route(Report, self._on_report, members)
        runtime.on_lost.append(self._on_lost)

    async def admit(self, link: Link, hello: Hello) -> None:
        runtime = self._runtime
        handshake.check_same_job(hello, runtime)
        if hello.role is NodeRole.MASTER or hello.node == runtime.me.id or (hello.rank or 0) < 0:
            raise HandshakeError("a job has one master, and ranks start at 0")
        await runtime.board.detach(hello.node, "it dialled again")
        if hello.role is NodeRole.SHARD:
            await self._welcome(self._shards.admit(hello, link.address), link, hello)
            return
        await runtime.wait(lambda: self.is_open, pulse=runtime.job_pulse)
        if hello.rank is None and not hello.is_observer:
            # Which ranks are free is known only once the earlier members are back or given up on.
            await runtime.wait(lambda: self.membership.is_gathered, pulse=runtime.job_pulse)
        async with self._turn_at_the_door(hello):
            rank = None if hello.is_observer else self.membership.choose_rank(hello.rank)
            peer = Peer(hello.node, NodeRole.WORKER, rank, link.address)
            for driver in runtime.drivers:
                driver.check_greeting(peer, hello.greetings.get(type(driver).__name__))
            if rank is not None:
                self.membership.admit(peer.id, rank, hello.launch_token, now())
                await self.save_record()
            await self._welcome(peer, link, hello)

    async def script_exited(self, notice: ScriptExited) -> None:
        membership = self.membership
        rank = membership.launched_as(notice.launch_token) if notice.rank is None else notice.rank
        if rank is None:
            return
        async with self.doorway:
            if holder := membership.holder(rank):
                await self._runtime.board.detach(holder, "its script has exited")
            membership.script_exited(rank, notice.code, restarting=notice.restarting)
        self._runtime.job_pulse.notify()

    async def seal(self, is_sealed: bool) -> None:
        """While workers leave with the final model, a new master must not let others change it."""
        self.is_sealed = is_sealed
        await self.save_record()

    async def save_record(self) -> None:
        runtime, membership = self._runtime, self.membership
        if runtime.config.output is None:
            return
        async with self._saving:
            record = output.RunRecord(
                runtime.run,
                runtime.generation,
                membership.is_started,
                self.is_sealed,
                membership.recorded_seats(),
                [
                    path.name
                    for driver in runtime.provider.drivers
                    for path in driver.result_files(runtime.config)
                    if path.parent == runtime.config.output
                ],
            )
            path = runtime.config.output / output.RUN
            try:
                await runtime.background.offload(output.write_atomically, path, record.to_json())
            except OSError as error:
                logger.warning("cannot write %s: %s", path, error.strerror)

    @contextlib.asynccontextmanager
    async def _turn_at_the_door(self, hello: Hello) -> AsyncIterator[None]:
        """Hold the doorway, once the rank that is asked for is free or its holder is seen alive.

        A restarted worker may be here before its predecessor is missed, or even admitted.
        """
        alive = None
        while True:
            async with self.doorway:
                await self._runtime.board.detach(hello.node, "it dialled again")
                holder = None if hello.rank is None else self.membership.holder(hello.rank)
                if holder is None or holder == alive:
                    yield
                    return
            alive = holder if await self._is_alive(holder) else None

    async def _is_alive(self, worker: str) -> bool:
        """What a worker sent before it died may still arrive, so one sign of life is too few."""
        runtime, since, signs = self._runtime, now(), 0
        pause = runtime.config.failure_timeout / _PROBES

        def is_gone() -> bool:
            seat = self.membership.seat_of(worker)
            return seat is None or not seat.is_linked

        while signs < 2:
            channel = runtime.board.channels.get(worker)
            if channel is not None and channel.link.silence < now() - since - pause:
                since, signs = now(), signs + 1
            if await runtime.wait(is_gone, pause, runtime.job_pulse):
                return False
        return True

    async def _welcome(self, peer: Peer, link: Link, hello: Hello) -> None:
        runtime = self._runtime
        runtime.greetings[peer.id] = hello.greetings
        (runtime.returning.add if hello.run else runtime.returning.discard)(peer.id)
        self.statistics.joined(peer, now())
        shards = self._shards.addresses() if peer.role is NodeRole.WORKER else ()
        link.trust()
        link.send(runtime.codec.encode(Welcome(runtime.me.id, runtime.run, peer.rank, shards)))
        await runtime.attach(peer, link)
        logger.info("%s has joined", peer)
        if self.ending is not None:
            runtime.send([peer.id], self.ending)

    async def _on_finish(self, peer: Peer, finish: Finish) -> None:
        if peer.trains:
            self.membership.finished(peer.id)
            finishes = self._runtime.finishes
            finishes[peer.id] = finish.stop or finishes.get(peer.id, False)
            await self._runtime.tell_drivers("peer_finished", peer, finish.stop)
            self._runtime.job_pulse.notify()

    def _on_goodbye(self, peer: Peer, goodbye: Goodbye) -> None:
        self._leaving.add(peer.id)
        if peer.role is NodeRole.SHARD:
            self._shards.on_goodbye(peer, goodbye)

    def _on_report(self, peer: Peer, report: Report) -> None:
        self.statistics.reported(peer, report.statistics, now())

    def _on_lost(self, peer: Peer, error: PeerLostError) -> None:
        cleanly = peer.id in self._leaving
        self._leaving.discard(peer.id)
        self._runtime.returning.discard(peer.id)
        if peer.trains:
            self.membership.departed(peer.id, cleanly=cleanly, now=now())
            if not cleanly and self.expects_work:
                logger.warning("%s; going on without it", error)
            if cleanly:
                self._runtime.background.spawn(self.save_record())
