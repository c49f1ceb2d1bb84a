"""`VoidParameterServer`: the one kind of node."""

from collections.abc import Awaitable, Callable, Mapping
from types import TracebackType
from typing import Any, Self, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError, DriverError
from voidps.node.concurrency import as_void_error, uninterrupted
from voidps.node.job import Outcome
from voidps.node.lifecycle import Lifecycle
from voidps.node.membership import Membership
from voidps.node.peers import Identity, NodeRole, Peer
from voidps.node.plugin.clipboard import Clipboard
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.driver import NodeClient, TrainingDriver
from voidps.node.plugin.hooks import Drivers
from voidps.node.plugin.provider import TrainerProvider, without_plugins
from voidps.node.requests.vectors import AssignRequest, StorageDriver, VectorRequest, rows_of
from voidps.node.roles.base import BaseRole
from voidps.node.roles.handshake import link_settings
from voidps.node.roles.master.role import MasterRole
from voidps.node.roles.master.run_files import Beginning
from voidps.node.roles.relay.role import RelayRole
from voidps.node.roles.shard import ShardRole
from voidps.node.roles.worker import WorkerRole
from voidps.node.router import Router
from voidps.node.status import Summary
from voidps.node.storage.arrays import Array, Row, Storage
from voidps.node.storage.output import RUN
from voidps.transport import Transport, ZmqTransport
from voidps.wire import Frame, TrainingMessage


class VoidParameterServer:
    """A master, shard, relay or worker, as an async context manager. It knows no algorithm.

    Entering a worker waits until the job can serve requests; the others wait for no other node.
    `config.rank` is the rank, or the shard's or relay's number, to ask for.

    `resume` continues the run in `config.output`. `supervised` tells a master that a launcher will
    report, through `JobControl`, how each worker ends. An `observer` is a worker without a rank,
    for which the job never waits.

    With `adopt`, a master whose files are lost takes over the run that live workers hold. Entering
    it waits for them.
    """

    def __init__(
        self,
        config: VoidConfiguration,
        role: NodeRole,
        *,
        transport: Transport | None = None,
        resume: bool = False,
        supervised: bool = False,
        observer: bool = False,
        adopt: bool = False,
    ) -> None:
        if not isinstance(role, NodeRole):
            raise ConfigurationError(f"role must be a NodeRole, not {role!r}")
        if observer and role is not NodeRole.WORKER:
            raise ConfigurationError(f"a {role.value} cannot be an observer")
        if adopt and role is not NodeRole.MASTER:
            raise ConfigurationError(f"only a master can adopt a run; a {role.value} just joins")
        if adopt and resume:
            raise ConfigurationError(
                "--resume continues a run from its files, and --adopt one whose files are lost: "
                "give only one of them"
            )
        self.config = config
        self.role = role
        self.transport = transport or ZmqTransport()
        self.storage = Storage()
        self.clipboard = Clipboard()
        self._supervised, self._observer = supervised, observer
        # A job that is resumed may come to runs that it had not begun.
        if config.finished_runs and not (config.output and (config.output / RUN).exists()):
            resume = False
        self._beginning = (
            Beginning.ADOPTED if adopt else Beginning.RESUMED if resume else Beginning.NEW
        )
        self._given: list[TrainingDriver] = []
        self._started: BaseRole | None = None

    def set_training_driver(self, driver: TrainingDriver) -> None:
        """Add a driver, before entering. It stands in for a configured one of the same type."""
        if self._started is not None:
            raise ConfigurationError("drivers are set before the node is entered")
        self._given = TrainerProvider([*self._given, driver]).drivers

    async def __aenter__(self) -> Self:
        if self._started is not None:
            raise ConfigurationError("a node is entered only once; make a new one")
        config = without_plugins(self.config) if self.role is NodeRole.RELAY else self.config
        provider = TrainerProvider.from_config(config, self._given)
        provider.register(StorageDriver())
        settings = link_settings(self.config)
        node = self._started = self._build(provider)
        try:
            await self.transport.open(settings)
            await node.start()
            node.life.background.spawn(node.keep_time())
        except BaseException:
            await uninterrupted(node.close())
            raise
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None = None,
        error: BaseException | None = None,
        traceback: TracebackType | None = None,
    ) -> None:
        """Leave the job. A master that is left before the job's end interrupts it."""
        node = self._role
        try:
            if kind is None and not node.life.is_closed:
                await node.leave()
        finally:
            await uninterrupted(node.close())

    @property
    def provider(self) -> TrainerProvider:
        return self._role.drivers.provider

    @property
    def address(self) -> str:
        """Where others find this master, shard or relay, with the real port."""
        return self._role.address or self.config.master

    @property
    def rank(self) -> int | None:
        return self._role.identity.me.rank

    @property
    def shard_index(self) -> int | None:
        """Which slice this node holds, if any. In a job without shards the master holds slice 0."""
        return self._role.identity.shard_index

    @property
    def stats(self) -> dict[str, Any]:
        """This node's figures. The master's also hold the job's, as `voidps status` shows them."""
        return self._role.stats()

    @property
    def summary(self) -> Summary | None:
        """On the master or a relay, once the job has ended: what `finish` returns, as a type."""
        return self._role.summary if isinstance(self._role, MasterRole | RelayRole) else None

    async def request(self, message: TrainingMessage | Frame) -> Any:
        """Have the shards train on a message, and return the reply; for a `Frame`, a list of them.

        Requests may overlap, up to `buffer_bytes`. The message's arrays are free again once this
        returns. One that is cancelled, or fails with `PeerLostError`, may have been trained on.
        """
        return await self._role.requests.ask(message)

    async def get_vector(self, name: str, row: Row = None) -> Array:
        """A copy of a stored array, or of some of its rows, joined on the last axis."""
        return np.asarray(await self.request(VectorRequest(name, rows_of(row))))

    async def assign(self, name: str, value: ArrayLike, row: Row = None) -> None:
        """Set a stored array, or some of its rows. `value` is broadcast to their joined shape."""
        await self.request(AssignRequest(name, rows_of(row), np.asarray(value)))

    def report(self, **figures: SupportsFloat | str) -> None:
        """Publish figures, such as `loss=0.3`, to the status and the metrics."""
        self._report_at(self._role.requests.answered, figures)

    def _report_at(self, step: int, figures: Mapping[str, SupportsFloat | str]) -> None:
        self._role.report(figures, step)

    async def _send_reports(self) -> None:
        await self._role.each_second()

    async def finish(self, stop: bool = False) -> dict[str, Any]:
        """Wait for the job's end; a worker first says that it is done.

        The master returns what summary.json holds, whatever the outcome; others just the outcome.
        """
        return await self._role.finish(stop)

    async def interrupt(self) -> None:
        """On the master or a shard: write a checkpoint, and stop the job so that it can resume."""
        await self._role.interrupt()

    async def run_worker(self) -> None:
        """Be a worker without a script: do the drivers' own work, and finish."""
        drivers = [driver for driver in self.provider.drivers if driver.has_work]
        if not drivers:
            raise self.config.error_at("script", cause="is needed: it is what each worker runs")
        for driver in drivers:
            await self._run_program(driver.work)
        await self.finish()

    async def _wait_for_scripts(self) -> tuple[str, ...]:
        """For the launchers. A job with shards has one run, as they end with it."""
        role, summary = self._role, self.summary
        may_go_on = summary and summary.outcome is Outcome.FINISHED and not self.config.shards
        return await role.wait_for_scripts() if isinstance(role, MasterRole) and may_go_on else ()

    async def _outstay_master(self) -> None:
        """For the launchers, on a relay: a script that has another run says so through it."""
        if isinstance(role := self._role, RelayRole):
            await role.life.wait(lambda: role.ending and role.master is None)

    async def _export(self) -> None:
        for driver in self.provider.drivers:
            await self._run_program(driver.export)

    async def _run_program(self, program: Callable[[NodeClient], Awaitable[None]]) -> None:
        try:
            await program(self)
        except Exception as error:
            raise as_void_error(error, DriverError, program.__qualname__)  # noqa: B904

    def _build(self, provider: TrainerProvider) -> BaseRole:
        config, life = self.config, Lifecycle()
        rank = None if self._observer or self.role is NodeRole.MASTER else config.rank
        identity = Identity(Peer(self.transport.new_id(), self.role, rank), config.shards)
        drivers = Drivers(provider, life)
        router = Router(identity, life, drivers, provider.message_types, config.buffer_bytes)
        membership = Membership(config.workers, config.failure_timeout, supervised=self._supervised)
        core = NodeCore(
            config, self.transport, self.storage, self.clipboard, identity, life, router, membership
        )
        if self.role is NodeRole.MASTER:
            return MasterRole(core, drivers, self._beginning, self._export)
        if self.role is NodeRole.RELAY:
            return RelayRole(core, drivers)
        joining = ShardRole if self.role is NodeRole.SHARD else WorkerRole
        return joining(core, drivers, self._observer)

    @property
    def _role(self) -> BaseRole:
        if self._started is None:
            raise ConfigurationError("the node has not been entered yet: use `async with`")
        return self._started
