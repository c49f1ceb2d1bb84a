"""`ReplicaDriver`: an algorithm, and the role that runs it on this node."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, cast

from voidps.config import DriverOptions
from voidps.errors import ConfigurationError
from voidps.node import DriverContext, JobEvent, NodeRole, Peer, Tally, TrainingDriver
from voidps.replica.layout import Array, Layout
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.entries import Update
from voidps.replica.log.ledger import Ledger
from voidps.replica.log.observation import AppliedUpdate, Observation
from voidps.replica.log.protocol import REPLICA_MESSAGES, Greeting
from voidps.replica.log.relaying import RELAY_MESSAGES
from voidps.replica.log.tail import IndexedTail
from voidps.replica.master.journal import Journal
from voidps.replica.master.role import LogMaster
from voidps.replica.model.local import LocalModel
from voidps.replica.model.shared import SharedModel
from voidps.replica.reader.role import LogObserver
from voidps.replica.relay.role import LogRelay
from voidps.replica.role import LogRole, RoleSetup
from voidps.replica.worker.role import LogWorker
from voidps.replica.worker.worker import Worker
from voidps.wire import MessageCodec, VoidMessage


class ReplicaDriver(Algorithm, TrainingDriver):
    """A driver whose nodes each keep a copy of one model. Subclasses supply the `Algorithm`.

    Its `target_message_class` and `message_classes` are its types of `Update`.
    On a master, `params` are the job's first model, and are updated in place if they are contiguous
    float32 or float64. On a worker, `local` is the model that the caller trains.
    """

    recovers_from_peers = True
    _role: LogRole | None = None
    _starts_in_bypass = False

    def __init__(
        self,
        options: DriverOptions | None = None,
        *,
        params: Mapping[str, Array] | None = None,
        local: LocalModel | None = None,
        **values: Any,
    ) -> None:
        TrainingDriver.__init__(self, options, **values)
        self.role_setup.local = local
        if params is not None:
            self.role_setup.first_model = SharedModel.of(Layout.of(params), params, copy=False)

    @cached_property
    def role_setup(self) -> RoleSetup:
        return RoleSetup(Observation(self))

    @property
    def log_role(self) -> LogRole:
        if self._role is None:
            raise ConfigurationError("the node is not running: use `async with`, or call launch()")
        return self._role

    @property
    def updates_buffer(self) -> IndexedTail[AppliedUpdate]:
        """The updates that this copy applied last. Add a consumer to read them."""
        return self.role_setup.observation.backlog

    @property
    def shared_model(self) -> SharedModel | None:
        return self._role.copy.shared if self._role and self._role.copy else None

    @property
    def ledger(self) -> Ledger:
        """The run as this copy knows it; empty until there is one."""
        return self._role.copy.ledger if self._role and self._role.copy else Ledger()

    @property
    def bypass_mode(self) -> bool:
        """While it is set, updates wait instead of being applied. Clearing it catches up."""
        return self._role.bypass if self._role else self._starts_in_bypass

    @bypass_mode.setter
    def bypass_mode(self, value: bool) -> None:
        self._starts_in_bypass = value
        if self._role is not None:
            self._role.bypass = value

    def accepted_types(self) -> Collection[type[VoidMessage]]:
        return (*super().accepted_types(), *REPLICA_MESSAGES, *RELAY_MESSAGES)

    def as_received(self, update: Update) -> Update:
        return cast(Update, self._own_types.decode(self._own_types.encode(update)))

    @cached_property
    def _own_types(self) -> MessageCodec:
        return MessageCodec(self.accepted_types())

    def stands_in_for(self, kind: type[TrainingDriver]) -> bool:
        return issubclass(kind, ReplicaDriver)  # a job has one log

    def runs_on(self, role: NodeRole, holds_slice: bool) -> bool:
        keeps_a_copy = self.role_setup.local is not None or self.role_setup.is_observer
        return keeps_a_copy if role is NodeRole.WORKER else role is not NodeRole.SHARD

    async def init(self, context: DriverContext) -> None:
        await super().init(context)
        setup, budget = self.role_setup, context.configuration.buffer_bytes
        self.updates_buffer.budget = min(budget, self.updates_buffer.budget)
        if context.role is NodeRole.MASTER:
            output = context.configuration.output
            journal = Journal(output, self.accepted_types(), context.now) if output else None
            self._role = LogMaster(context, self, setup, journal)
        elif context.role is NodeRole.RELAY:
            self._role = LogRelay(context, self, setup)
        elif setup.local is None:
            self._role = LogObserver(context, self, setup)
        else:
            arguments = (context.node_id, self, budget, setup.observation, setup.local)
            self._role = LogWorker(context, await context.offload(Worker, *arguments), self, setup)
        self._role.bypass = self._starts_in_bypass

    def model_arrays(self) -> Mapping[str, Array]:
        return self.shared_model.params() if self.shared_model else {}

    # The other hooks are the role's

    def greeting(self) -> Greeting | None:
        return self.log_role.greeting()

    def check_greeting(self, peer: Peer, greeting: Any) -> None:
        self.log_role.check_greeting(peer, greeting)

    async def peer_joined(self, peer: Peer) -> None:
        await self.log_role.peer_changed(peer, is_linked=True)

    async def peer_left(self, peer: Peer) -> None:
        await self.log_role.peer_changed(peer, is_linked=False)

    async def peer_finished(self, peer: Peer, stop: bool) -> None:
        await self.log_role.peer_changed(peer, is_linked=True)

    async def on_message(self, peer: Peer, message: VoidMessage) -> None:
        await self.log_role.on_message(peer, message)

    async def on_timer(self) -> None:
        await self.log_role.on_timer()

    async def on_job_event(self, event: JobEvent) -> None:
        await self.log_role.on_job_event(event)

    async def finish_training(self, message: Any = None, reply: Any = None) -> None:
        """On the master, outside hooks: apply what `bypass_mode` has held back."""
        if self._role is not None:
            await self._role.apply_buffered()

    async def before_checkpoint(self, is_interrupted: bool) -> Callable[[], object] | None:
        return await self.log_role.before_checkpoint(is_interrupted)

    def save_state(self) -> Mapping[str, Any]:
        return self._role.save_state() if self._role else {}

    def load_state(self, state: dict[str, Any]) -> None:
        self.log_role.load_state(state)

    def tally(self) -> Tally:
        return self._role.tally() if self._role else Tally()

    def statistics(self) -> dict[str, Any]:
        tally = ReplicaDriver.tally(self)
        return {"updates": tally.updates, "steps": tally.steps, **tally.details}
