"""The master's shell: it feeds the node's events to a `Leader`, and saves and loads its copy."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from voidps.errors import HandshakeError
from voidps.node import DriverContext, JobEvent, NodeRole, Peer, Tally, json_form
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import TermOpened
from voidps.replica.log.protocol import Greeting, SaveDone, SnapshotHeader
from voidps.replica.master.guard import RankHistory
from voidps.replica.master.journal import Journal
from voidps.replica.master.leader import Leader, LeaderSettings
from voidps.replica.master.saves import WorkerSaves
from voidps.replica.role import LogRole, RoleSetup
from voidps.wire import VoidMessage


class LogMaster(LogRole):
    def __init__(
        self,
        context: DriverContext,
        algorithm: Algorithm,
        setup: RoleSetup,
        journal: Journal | None,
    ) -> None:
        config = context.configuration
        settings = LeaderSettings(
            context.node_id,
            context.generation,
            context.was_checkpointed,
            config.buffer_bytes,
            config.failure_timeout,
            config.guard,
            config.workers,
        )
        self.leader = Leader(
            algorithm, settings, setup.observation, context.queued_bytes, context.phase
        )
        self.leader.home = setup.first_model
        if setup.first_model is not None and not context.was_checkpointed:
            self.leader.recovery.checkpoint = Copy.first(algorithm, setup.first_model)
        if journal is not None:
            replay = partial(journal.replay, algorithm=algorithm, budget=config.buffer_bytes)
            self.leader.recovery.replay = replay
        self._journal = journal
        self._goes_on_from_journal = False
        self._saves = WorkerSaves(context)
        self._is_interrupted = False
        """Then nothing more is logged, so no worker gets ahead of the last checkpoint."""
        super().__init__(context, self.leader, setup)

    def check_greeting(self, peer: Peer, greeting: Any) -> None:
        if isinstance(greeting, Greeting):
            self.leader.check_greeting(greeting, trains=peer.trains)
        elif greeting is not None:
            raise HandshakeError(f"a driver on the log was greeted with {type(greeting)}")

    async def peer_changed(self, peer: Peer, *, is_linked: bool) -> None:
        if not is_linked:
            self._saves.link_lost(peer.id)
        await self._follow_membership()

    async def on_message(self, peer: Peer, message: VoidMessage) -> None:
        if isinstance(message, SaveDone):
            self._saves.done(peer.id, message)
        else:
            await self._handle(self.leader.receive, peer.id, message, self.context.now())

    async def on_timer(self) -> None:
        self.set_timer(None)
        await self._handle(lambda: None)

    async def on_job_event(self, event: JobEvent) -> None:
        if event is JobEvent.CLOSING:
            await self._handle(self.leader.close, self.context.now())
        elif event is JobEvent.ENDED:
            await self._handle(self.leader.end)
        else:
            await self._follow_membership()

    async def apply_buffered(self) -> None:
        async with self.context.exclusive():
            await self._handle(self.leader.apply_buffered, self.context.now())

    async def before_checkpoint(self, is_interrupted: bool) -> Callable[[], object] | None:
        if is_interrupted and (term := self.leader.term):
            await self._handle(term.sequencer.publish_for_leavers, self.context.now())
        self._is_interrupted = is_interrupted
        return self._saves.ask()

    def save_state(self) -> Mapping[str, Any]:
        copy, term = self.copy or self.leader.recovery.checkpoint, self.leader.term
        if copy is None:
            return {}
        if self._journal and term and not term.sequencer.is_closed:
            self._journal.begin(copy)
        # A snapshot lets training go on while the disk works, but the closing sum needs the room.
        has_room = term and not term.sequencer.has_hand_ins and not term.sequencer.is_closed
        snapshot = term.feeds.current_snapshot() if term and has_room else None
        header = json_form(SnapshotHeader).dump_python(copy.header(), mode="json")
        history = json_form(dict[int, RankHistory]).dump_python(
            self.leader.guard_history, mode="json"
        )
        return {
            "header": header,
            "guard": history,
            **(snapshot.arrays if snapshot else copy.arrays()),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        history = json_form(dict[int, RankHistory]).validate_python(state.pop("guard", {}))
        self.leader.guard_history = history
        self.leader.recovery.had_a_model = "header" in state
        if "header" in state:
            header = json_form(SnapshotHeader).validate_python(state.pop("header"))
            self.leader.recovery.checkpoint = Copy.assemble(header, state)

    def tally(self) -> Tally:
        return self.leader.tally()

    async def _follow_membership(self) -> None:
        workers = {worker.peer.id: worker for worker in self.context.workers if worker.greeting}
        relays = {
            peer.id: (peer, greeting)
            for peer in self.context.peers
            if peer.role is NodeRole.RELAY
            and isinstance(greeting := self.context.greeting_of(peer), Greeting)
        }
        await self._handle(self.leader.follow, workers, relays, self.context.phase)

    async def _handle(self, event: Callable[..., None], *args: Any) -> None:
        if self._is_interrupted:
            return
        leader, now = self.leader, self.context.now()
        had_copy = leader.copy is not None

        def work() -> None:
            try:
                event(*args)
            finally:
                leader.advance(now)
                self._write_journal()

        try:
            await self.run(work)
        finally:
            self.set_timer(leader.deadline)
            while leader.term and leader.term.intake.to_hang_up:
                self.context.hang_up(leader.term.intake.to_hang_up.pop(), "parts came too late")
            if leader.copy is not None and not had_copy:
                if not self._goes_on_from_journal:
                    self.context.request_checkpoint()
                if leader.copy.ledger.is_started:
                    self.context.declare_started()
        self.tell_subscribers()

    def _write_journal(self) -> None:
        """Before the entries are sent, so that no worker is ever ahead of it."""
        logged, self.leader.logged, term = self.leader.logged, [], self.leader.term
        if self._journal and term and logged:
            if term.sequencer.is_closed:
                self._journal.discard()  # the final model may need its room
                return
            if isinstance(logged[0].entry, TermOpened):
                model_bytes = term.copy.shared.layout.nbytes
                self._goes_on_from_journal = self._journal.open_term(logged[0], model_bytes)
            self._journal.write(logged)
