"""`ReplicaDriver`: an algorithm, and the role that runs it on this node."""

from collections.abc import Collection, Mapping
from typing import Any

from voidps.config import DriverOptions
from voidps.errors import ConfigurationError
from voidps.node import DriverContext, JobEvent, NodeRole, Peer, Tally, TrainingDriver
from voidps.replica.layout import Array, Layout
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.ledger import Ledger
from voidps.replica.log.observation import AppliedUpdate, Observation
from voidps.replica.log.protocol import REPLICA_MESSAGES, Greeting
from voidps.replica.log.tail import IndexedTail
from voidps.replica.master.role import MasterReplica
from voidps.replica.model.local import LocalModel
from voidps.replica.model.shared import SharedModel
from voidps.replica.reader.role import ObserverReplica
from voidps.replica.role import Replica, Setup
from voidps.replica.worker.role import WorkerReplica
from voidps.replica.worker.worker import Worker
from voidps.wire import VoidMessage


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
        self.replica_setup = Setup(Observation(self), local)
        if params is not None:
            self.replica_setup.first_model = SharedModel.of(Layout.of(params), params, copy=False)
        self._replica: Replica | None = None
        self._starts_in_bypass = False

    @property
    def replica(self) -> Replica:
        if self._replica is None:
            raise ConfigurationError("the node is not running: use `async with`, or call launch()")
        return self._replica

    @property
    def updates_buffer(self) -> IndexedTail[AppliedUpdate]:
        """The updates that this copy applied last. Add a consumer to read them."""
        return self.replica_setup.observation.backlog

    @property
    def shared_model(self) -> SharedModel | None:
        return self._replica.copy.shared if self._replica and self._replica.copy else None

    @property
    def ledger(self) -> Ledger:
        """The run as this copy knows it; empty until there is one."""
        return self._replica.copy.ledger if self._replica and self._replica.copy else Ledger()

    @property
    def bypass_mode(self) -> bool:
        """While it is set, updates wait instead of being applied. Clearing it catches up."""
        return self._replica.bypass if self._replica else self._starts_in_bypass

    @bypass_mode.setter
    def bypass_mode(self, value: bool) -> None:
        self._starts_in_bypass = value
        if self._replica is not None:
            self._replica.bypass = value

    def accepted_types(self) -> Collection[type[VoidMessage]]:
        return (*super().accepted_types(), *REPLICA_MESSAGES)

    def runs_on(self, role: NodeRole, holds_slice: bool) -> bool:
        keeps_a_copy = self.replica_setup.local is not None or self.replica_setup.is_observer
        return role is NodeRole.MASTER or (role is NodeRole.WORKER and keeps_a_copy)

    async def init(self, context: DriverContext) -> None:
        await super().init(context)
        setup, budget = self.replica_setup, context.configuration.buffer_bytes
        self.updates_buffer.budget = min(budget, self.updates_buffer.budget)
        if context.role is NodeRole.MASTER:
            self._replica = MasterReplica(context, self, setup)
        elif setup.local is None:
            self._replica = ObserverReplica(context, self, setup)
        else:
            arguments = (context.node_id, self, budget, setup.observation, setup.local)
            self._replica = WorkerReplica(context, await context.offload(Worker, *arguments), setup)
        self._replica.bypass = self._starts_in_bypass

    def model_arrays(self) -> Mapping[str, Array]:
        return self.shared_model.params() if self.shared_model else {}

    # The other hooks are the role's

    def greeting(self) -> Greeting | None:
        return self.replica.greeting()

    def check_greeting(self, peer: Peer, greeting: Any) -> None:
        self.replica.check_greeting(peer, greeting)

    async def peer_joined(self, peer: Peer) -> None:
        await self.replica.peer_changed(peer, is_linked=True)

    async def peer_left(self, peer: Peer) -> None:
        await self.replica.peer_changed(peer, is_linked=False)

    async def peer_finished(self, peer: Peer, stop: bool) -> None:
        await self.replica.peer_changed(peer, is_linked=True)

    async def on_message(self, peer: Peer, message: VoidMessage) -> None:
        await self.replica.on_message(peer, message)

    async def on_timer(self) -> None:
        await self.replica.on_timer()

    async def on_job_event(self, event: JobEvent) -> None:
        await self.replica.on_job_event(event)

    async def finish_training(self, message: Any = None, reply: Any = None) -> None:
        """On the master, outside hooks: apply what `bypass_mode` has held back."""
        if self._replica is not None:
            await self._replica.apply_buffered()

    def save_state(self) -> Mapping[str, Any]:
        return self._replica.save_state() if self._replica else {}

    def load_state(self, state: dict[str, Any]) -> None:
        self.replica.load_state(state)

    def tally(self) -> Tally:
        return self._replica.tally() if self._replica else Tally()

    def statistics(self) -> dict[str, Any]:
        return self._replica.statistics() if self._replica else {}
