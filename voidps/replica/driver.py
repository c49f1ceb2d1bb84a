"""The asyncio shell round the log: a driver that feeds events to a leader or a follower."""

import logging
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from voidps.config import DriverOptions
from voidps.errors import HandshakeError, ProtocolError
from voidps.node import DriverContext, JobEvent, NodeRole, Peer, TrainingDriver, json_form
from voidps.replica.algorithm import Algorithm
from voidps.replica.copy import Copy
from voidps.replica.follower import Follower
from voidps.replica.layout import Array, Layout
from voidps.replica.leader import Leader, LeaderSettings
from voidps.replica.ledger import Ledger
from voidps.replica.model import LocalModel, SharedModel
from voidps.replica.observation import AppliedUpdate, Observation
from voidps.replica.protocol import REPLICA_MESSAGES, Append, Echo, Greeting, SnapshotHeader
from voidps.replica.recovery import Visitor
from voidps.replica.state_exchange import StateProvider
from voidps.replica.tail import IndexedTail
from voidps.replica.trainee import Trainee
from voidps.wire import VoidMessage

logger = logging.getLogger("voidps")

_Result = TypeVar("_Result")

MAX_INLINE_BYTES = 16 << 20
"""Work on a larger model could hold the loop up for more than about 20 ms."""


class ReplicaDriver(Algorithm, TrainingDriver):
    """A driver whose nodes each keep a copy of one model. Subclasses supply the `Algorithm`.

    Its `target_message_class` and `message_classes` are its types of `Update`.
    On a master, `params` are the job's first model, and are updated in place if they are contiguous
    float32 or float64. On a worker, `local` is the model that the caller trains.
    """

    recovers_from_peers = True

    def __init__(
        self,
        options: DriverOptions | None = None,
        *,
        params: Mapping[str, Array] | None = None,
        local: LocalModel | None = None,
        **values: Any,
    ) -> None:
        TrainingDriver.__init__(self, options, **values)
        self.first_model: SharedModel | None = None
        if params is not None:
            self.first_model = SharedModel.of(Layout.of(params), params, copy=False)
        self.local = local
        self.is_observer = False
        self.observed_layout: Layout | None = None
        self.state_provider: StateProvider | None = None
        self.observation = Observation(self)
        self.side: Leader | Follower | None = None
        self.master_id: str | None = None
        self._bypass = False
        self._timer: float | None = None

    @property
    def updates_buffer(self) -> IndexedTail[AppliedUpdate]:
        """The updates that this copy applied last. Add a consumer to read them."""
        return self.observation.backlog

    @property
    def shared_model(self) -> SharedModel | None:
        return self.side.copy.shared if self.side and self.side.copy else None

    @property
    def ledger(self) -> Ledger:
        """The run as this copy knows it; empty until there is one."""
        return self.side.copy.ledger if self.side and self.side.copy else Ledger()

    @property
    def bypass_mode(self) -> bool:
        """While it is set, updates wait instead of being applied. Clearing it catches up."""
        return self._bypass

    @bypass_mode.setter
    def bypass_mode(self, value: bool) -> None:
        was, self._bypass = self._bypass, value
        if self.side is not None and value != was:
            self.side.bypass = value
            self.context.wake()

    def accepted_types(self) -> Collection[type[VoidMessage]]:
        return (*super().accepted_types(), *REPLICA_MESSAGES)

    def runs_on(self, role: NodeRole, holds_slice: bool) -> bool:
        keeps_a_copy = self.local is not None or self.is_observer
        return role is NodeRole.MASTER or (role is NodeRole.WORKER and keeps_a_copy)

    async def init(self, context: DriverContext) -> None:
        await super().init(context)
        config, budget = context.configuration, context.configuration.buffer_bytes
        self.observation.backlog.budget = min(budget, self.observation.backlog.budget)
        if context.role is NodeRole.MASTER:
            settings = LeaderSettings(
                context.node_id,
                context.generation,
                context.was_checkpointed,
                budget,
                config.failure_timeout,
            )
            self.side = Leader(self, settings, self.observation, context.queued_bytes)
            self.side.home = self.first_model
            if self.first_model is not None and not context.was_checkpointed:
                self.side.recovery.checkpoint = Copy.first(self, self.first_model)
        elif self.local is not None:
            arguments = (self, budget, self.observation, self.local, context.node_id)
            self.side = trainee = await context.offload(Trainee, *arguments)
            trainee.states.provider = self.state_provider
        else:
            self.side = Follower(self, budget, self.observation, self.observed_layout)
        self.side.bypass = self._bypass

    # Links

    def greeting(self) -> Greeting | None:
        return self.side.greeting() if isinstance(self.side, Follower) else None

    def check_greeting(self, peer: Peer, greeting: Any) -> None:
        if greeting is not None and isinstance(self.side, Leader):
            if not isinstance(greeting, Greeting):
                raise HandshakeError(f"{type(self).__name__} was greeted with {type(greeting)}")
            self.side.check_greeting(greeting, trains=peer.trains)

    async def peer_joined(self, peer: Peer) -> None:
        if isinstance(self.side, Leader):
            if peer.role is NodeRole.WORKER and (greeting := self.context.greeting_of(peer)):
                visitor = Visitor(peer.rank, greeting, self.context.is_returning(peer))
                await self._handle(self.side.joined, peer.id, visitor)
        elif peer.role is NodeRole.MASTER:
            self.master_id = peer.id
            if isinstance(self.side, Trainee):
                self.side.rank = self.context.rank or 0

    async def peer_left(self, peer: Peer) -> None:
        if isinstance(self.side, Leader):
            await self._handle(self.side.left, peer.id)
        elif self.side is not None and peer.role is NodeRole.MASTER:
            self.master_id = None
            self.side.link_lost()

    async def peer_finished(self, peer: Peer, stop: bool) -> None:
        if isinstance(self.side, Leader):
            await self._handle(self.side.finished, peer.id, stop)

    async def on_message(self, peer: Peer, message: VoidMessage) -> None:
        side = self.side
        if isinstance(side, Leader):
            await self._handle(side.receive, peer.id, message, self.context.now())
        elif side is None or peer.id != self.master_id:
            raise ProtocolError(f"only the master may send {type(message).__name__}")
        elif isinstance(side, Trainee) and isinstance(message, Append | Echo):
            side.inbox.items.append(message)
        else:
            await self._handle(side.receive, message)

    async def on_timer(self) -> None:
        self._set_timer(None)
        await self._handle(lambda: None)

    async def on_job_event(self, event: JobEvent) -> None:
        leader = self.side
        assert isinstance(leader, Leader)
        leader.is_gathered = True
        leader.is_started |= event is JobEvent.STARTED
        if event is JobEvent.CLOSING:
            await self._handle(leader.close, self.context.now())
        else:
            await self._handle(leader.end if event is JobEvent.ENDED else lambda: None)

    async def finish_training(self, message: Any = None, reply: Any = None) -> None:
        """On the master, outside hooks: apply what `bypass_mode` has held back."""
        if isinstance(self.side, Leader):
            async with self.context.exclusive():
                await self._handle(self.side.apply_buffered, self.context.now())

    # State

    def save_state(self) -> Mapping[str, Any]:
        leader = self.side
        if not isinstance(leader, Leader):
            return {}
        copy, term = leader.copy or leader.recovery.checkpoint, leader.term
        if copy is None:
            return {}
        # A snapshot lets training go on while the disk works, but the closing sum needs the room.
        has_room = term and not term.sequencer.has_hand_ins and not term.sequencer.is_closed
        snapshot = term.feeds.current_snapshot() if term and has_room else None
        header = json_form(SnapshotHeader).dump_python(copy.header(), mode="json")
        return {"header": header, **(snapshot.arrays if snapshot else copy.arrays())}

    def load_state(self, state: dict[str, Any]) -> None:
        assert isinstance(self.side, Leader)
        self.side.recovery.had_a_model = "header" in state
        if "header" in state:
            header = json_form(SnapshotHeader).validate_python(state.pop("header"))
            self.side.recovery.checkpoint = Copy.assemble(header, state)

    def model_arrays(self) -> Mapping[str, Array]:
        return self.shared_model.params() if self.shared_model else {}

    def statistics(self) -> dict[str, Any]:
        return self.side.statistics() if self.side else {}

    # Running the state machines

    async def run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        """With the turn: run `work`, on a thread if it may take long, and send what it made."""
        side = self.side
        assert side is not None
        copy = side.copy
        # The first updates may have to load or compile the driver's kernels.
        is_light = copy and copy.shared.layout.nbytes <= MAX_INLINE_BYTES and self.observation.count
        try:
            return work(*args) if is_light else await self.context.offload(work, *args)
        finally:
            outgoing = side.out[:]
            side.out.clear()
            for recipients, message in outgoing:
                self.context.send(recipients or self.master_id or (), message)

    async def _handle(self, event: Callable[..., None], *args: Any) -> None:
        side, now = self.side, self.context.now()
        had_copy = side is not None and side.copy is not None

        def work() -> None:
            try:
                event(*args)
            finally:
                if isinstance(side, Leader):
                    side.advance(now)
                elif side is not None and not isinstance(side, Trainee):
                    side.absorb()

        try:
            await self.run(work)
        finally:
            if isinstance(side, Leader):
                self._set_timer(side.deadline)
                if side.copy is not None and not had_copy:
                    self.context.request_checkpoint()
        if not isinstance(side, Trainee):
            try:
                self.observation.notify()
            except Exception:
                logger.exception("a subscriber failed")

    def _set_timer(self, when: float | None) -> None:
        if when != self._timer:
            self._timer = when
            self.context.call_at(when)
