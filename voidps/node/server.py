"""`VoidParameterServer`: the one kind of node."""

from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any, Self, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError, DriverError
from voidps.node.base import Node
from voidps.node.clipboard import Clipboard
from voidps.node.concurrency import as_void_error, uninterrupted
from voidps.node.driver import TrainingDriver
from voidps.node.master import MasterNode
from voidps.node.provider import TrainerProvider
from voidps.node.roles import NodeRole, Peer
from voidps.node.runtime import Runtime, link_settings
from voidps.node.shard import ShardNode
from voidps.node.storage import Array, Storage
from voidps.node.vectors import AssignRequest, Row, StorageDriver, VectorRequest, rows_of
from voidps.node.worker import WorkerNode
from voidps.transport import Transport, ZmqTransport
from voidps.wire import Frame, TrainingMessage

MAX_FIGURES = 64
MAX_FIGURE_TEXT = 200


class VoidParameterServer:
    """A master, a shard or a worker, as an async context manager. It knows no algorithm.

    Entering a master or a shard does not wait for other nodes; entering a worker waits until the
    job can serve requests. `config.rank` is the rank or shard index to ask for.

    `resume` continues the run in `config.output`. `supervised` tells a master that a launcher will
    report, through `JobControl`, how each worker ends. An `observer` is a worker without a rank,
    for which the job never waits.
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
    ) -> None:
        if not isinstance(role, NodeRole):
            raise ConfigurationError(f"role must be a NodeRole, not {role!r}")
        if observer and role is not NodeRole.WORKER:
            raise ConfigurationError(f"a {role.value} cannot be an observer")
        self.config = config
        self.role = role
        self.transport = transport or ZmqTransport()
        self.storage = Storage()
        self.clipboard = Clipboard()
        self._resume, self._supervised, self._observer = resume, supervised, observer
        self._given: list[TrainingDriver] = []
        self._started: Node | None = None

    def set_training_driver(self, driver: TrainingDriver) -> None:
        """Add a driver, before entering. It stands in for a configured one of the same type."""
        if self._started is not None:
            raise ConfigurationError("drivers are set before the node is entered")
        self._given = TrainerProvider([*self._given, driver]).drivers

    async def __aenter__(self) -> Self:
        if self._started is not None:
            raise ConfigurationError("a node is entered only once; make a new one")
        provider = TrainerProvider.from_config(self.config, self._given)
        provider.register(StorageDriver())
        settings = link_settings(self.config)
        rank = None if self._observer or self.role is NodeRole.MASTER else self.config.rank
        me = Peer(self.transport.new_id(), self.role, rank)
        runtime = Runtime(self.config, me, self.transport, provider, self.storage, self.clipboard)
        node = self._started = self._build(runtime)
        try:
            await self.transport.open(settings)
            await node.start()
            runtime.background.spawn(node.keep_time())
        except BaseException:
            await uninterrupted(runtime.close())
            raise
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None = None,
        error: BaseException | None = None,
        traceback: TracebackType | None = None,
    ) -> None:
        """Leave the job. A master that is left before the job's end interrupts it."""
        node = self._node
        try:
            if kind is None and not node.runtime.is_closed:
                await node.leave()
        finally:
            await uninterrupted(node.runtime.close())

    @property
    def provider(self) -> TrainerProvider:
        return self._node.runtime.provider

    @property
    def address(self) -> str:
        """Where others find this master or shard, with the real port."""
        return self._node.address or self.config.master

    @property
    def rank(self) -> int | None:
        return self._node.runtime.me.rank

    @property
    def shard_index(self) -> int | None:
        """Which slice this node holds, if any. In a job without shards the master holds slice 0."""
        return self._node.runtime.shard_index

    @property
    def stats(self) -> dict[str, Any]:
        """This node's figures. The master's also hold the job's, as `voidps status` shows them."""
        return self._node.statistics()

    async def request(self, message: TrainingMessage | Frame) -> Any:
        """Have the shards train on a message, and return the reply; for a `Frame`, a list of them.

        Requests may overlap, up to `buffer_bytes`. The message's arrays are free again once this
        returns. One that is cancelled, or fails with `PeerLostError`, may have been trained on.
        """
        return await self._node.requests.ask(message)

    async def get_vector(self, name: str, row: Row = None) -> Array:
        """A copy of a stored array, or of some of its rows, joined on the last axis."""
        return np.asarray(await self.request(VectorRequest(name, rows_of(row))))

    async def assign(self, name: str, value: ArrayLike, row: Row = None) -> None:
        """Set a stored array, or some of its rows. `value` is broadcast to their joined shape."""
        await self.request(AssignRequest(name, rows_of(row), np.asarray(value)))

    def report(self, **figures: SupportsFloat | str) -> None:
        """Publish figures, such as `loss=0.3`. The latest of each goes out once a second."""
        merged = self._node.figures | {name: _figure(name, v) for name, v in figures.items()}
        if len(merged) > MAX_FIGURES:
            raise ConfigurationError(f"a node can report at most {MAX_FIGURES} different figures")
        self._node.figures = merged

    async def finish(self, stop: bool = False) -> dict[str, Any]:
        """Wait for the job's end; a worker first says that it is done.

        The master returns what summary.json holds, whatever the outcome; others just the outcome.
        """
        return await self._node.finish(stop)

    async def interrupt(self) -> None:
        """On the master or a shard: write a checkpoint, and stop the job so that it can resume."""
        await self._node.interrupt()

    async def run_worker(self) -> None:
        """Be a worker without a script: do the drivers' own work, and finish."""
        drivers = [driver for driver in self.provider.drivers if driver.has_work]
        if not drivers:
            raise self.config.error_at("script", cause="is needed: it is what each worker runs")
        for driver in drivers:
            await self._run_program(driver.work)
        await self.finish()

    async def _export(self) -> None:
        for driver in self.provider.drivers:
            await self._run_program(driver.export)

    async def _run_program(self, program: Callable[[Self], Awaitable[None]]) -> None:
        try:
            await program(self)
        except Exception as error:
            raise as_void_error(error, DriverError, program.__qualname__)  # noqa: B904

    def _build(self, runtime: Runtime) -> Node:
        if self.role is NodeRole.MASTER:
            return MasterNode(
                runtime, self._export, resume=self._resume, supervised=self._supervised
            )
        if self.role is NodeRole.SHARD:
            return ShardNode(runtime)
        return WorkerNode(runtime, is_observer=self._observer)

    @property
    def _node(self) -> Node:
        if self._started is None:
            raise ConfigurationError("the node has not been entered yet: use `async with`")
        return self._started


def _figure(name: str, value: SupportsFloat | str) -> float | str:
    if isinstance(value, str):
        return value[:MAX_FIGURE_TEXT]
    try:
        return value if type(value) is int and abs(value) < 2**63 else float(value)
    except (TypeError, ValueError):
        raise ConfigurationError(f"the figure {name!r} is neither a number nor text") from None
