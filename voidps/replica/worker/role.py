"""A worker's shell. Its hooks only take messages in: folding waits for one of `WorkerCalls`."""

from dataclasses import replace

from voidps.node import DriverContext, Peer, Tally
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.protocol import Append, Echo, Greeting, SaveWanted, WorkersPast
from voidps.replica.reader.role import ReadingRole
from voidps.replica.role import RoleSetup
from voidps.replica.saved.moment import UPDATER
from voidps.replica.worker.saving import Saver
from voidps.replica.worker.worker import Worker
from voidps.wire import VoidMessage


class LogWorker(ReadingRole):
    def __init__(
        self, context: DriverContext, worker: Worker, algorithm: Algorithm, setup: RoleSetup
    ) -> None:
        super().__init__(context, worker.reader, setup)
        self.worker = worker
        worker.states.provider = setup.state_provider
        self.saver = Saver(context, worker, algorithm)
        if setup.state_provider is not None:
            self.saver.providers[UPDATER] = setup.state_provider

    def greeting(self) -> Greeting:
        worker, past = self.worker, None
        if member := worker.work.member:
            unconfirmed = worker.outbox.on_their_way
            last = unconfirmed[-1].submission.progress if unconfirmed else member
            past = WorkersPast(worker.work.ledger.joins, last.sequence, last.steps)
        offers_state = worker.states.provider is not None
        return replace(super().greeting(), offers_state=offers_state, past=past)

    def link_lost(self) -> None:
        self.worker.link_lost()

    async def peer_changed(self, peer: Peer, *, is_linked: bool) -> None:
        self.worker.work.rank = self.context.rank or 0
        await super().peer_changed(peer, is_linked=is_linked)

    async def receive(self, message: VoidMessage) -> None:
        if isinstance(message, Append | Echo):
            self.reader.inbox.items.append(message)  # never worth a thread
        elif isinstance(message, SaveWanted):
            self.saver.wanted(self.master_id or "", message)
        else:
            await self.run(self.worker.receive, message)

    def tally(self) -> Tally:
        work, lost = self.worker.work, self.worker.changes.updates_lost
        details = {"updates_lost": lost, "seconds_waiting": round(work.waiting_seconds, 3)}
        if self.saver.failures:
            details["saves_failed"] = self.saver.failures
        nbytes = work.local.layout.nbytes
        return Tally(work.ledger.updates, work.steps, model_bytes=nbytes, details=details)
