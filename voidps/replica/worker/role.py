"""A worker's shell. Its hooks only take messages in: folding waits for one of `WorkerCalls`."""

from dataclasses import replace
from typing import Any

from voidps.node import DriverContext, Peer, Tally
from voidps.replica.log.protocol import Append, Echo, Greeting
from voidps.replica.reader.role import ReadingReplica
from voidps.replica.role import Setup
from voidps.replica.worker.worker import Worker
from voidps.wire import VoidMessage


class WorkerReplica(ReadingReplica):
    def __init__(self, context: DriverContext, worker: Worker, setup: Setup) -> None:
        super().__init__(context, worker.reader, setup)
        self.worker = worker
        worker.states.provider = setup.state_provider

    def greeting(self) -> Greeting:
        return replace(super().greeting(), offers_state=self.worker.states.provider is not None)

    def link_lost(self) -> None:
        self.worker.link_lost()

    async def peer_changed(self, peer: Peer, *, is_linked: bool) -> None:
        self.worker.work.rank = self.context.rank or 0
        await super().peer_changed(peer, is_linked=is_linked)

    async def receive(self, message: VoidMessage) -> None:
        if isinstance(message, Append | Echo):
            self.reader.inbox.items.append(message)  # never worth a thread
        else:
            await self.run(self.worker.receive, message)

    def tally(self) -> Tally:
        work = self.worker.work
        return replace(super().tally(), steps=work.steps, model_bytes=work.local.layout.nbytes)

    def statistics(self) -> dict[str, Any]:
        return {"updates_lost": self.worker.changes.updates_lost}
