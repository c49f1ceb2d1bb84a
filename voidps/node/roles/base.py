"""What the master, a shard, a relay and a worker have and do alike."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, SupportsFloat

from voidps.errors import DriverError
from voidps.node.concurrency import as_void_error, now
from voidps.node.job import Tally
from voidps.node.metrics.figures import ReportedFigures
from voidps.node.metrics.recorder import Recorder
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import DriverContext, NodeCore
from voidps.node.plugin.driver import TrainingDriver
from voidps.node.plugin.hooks import Drivers
from voidps.node.requests.client import Requests
from voidps.node.requests.tasks import Tasks
from voidps.node.roles.saved_state import SavedState
from voidps.node.status import NodeStatus
from voidps.node.storage.restoring import Restored

REPORT_SECONDS = 1.0


class BaseRole(ABC):
    def __init__(self, core: NodeCore, drivers: Drivers) -> None:
        self.core, self.drivers = core, drivers
        self.config, self.identity = core.config, core.identity
        self.life, self.router = core.life, core.router
        self.address = ""
        self.figures = ReportedFigures()
        self.recorder = Recorder(core.config)
        self.tasks = Tasks(core, drivers)
        self.requests = Requests(core, drivers.provider, self.reach)
        self.state = SavedState(core, drivers, self.tasks)

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def reach(self, shard: int) -> Peer:
        """The node that holds a slice, once there is a link to it."""

    @abstractmethod
    async def finish(self, stop: bool) -> dict[str, Any]: ...

    @abstractmethod
    async def interrupt(self) -> None: ...

    @abstractmethod
    async def leave(self) -> None:
        """Go in good order, before the links are closed."""

    @abstractmethod
    async def each_second(self) -> None: ...

    async def close(self) -> None:
        try:
            await self.life.close()
        finally:
            await self.core.transport.close()

    def report(self, figures: Mapping[str, SupportsFloat | str], step: int) -> None:
        self.figures.add(figures, step)

    def stats(self) -> dict[str, Any]:
        return self.own_status(*self.drivers.figures()).model_dump(exclude_unset=True)

    def own_status(self, tally: Tally, statistics: dict[str, Any]) -> NodeStatus:
        me, links, trained = self.identity.me, self.router.links, self.tasks.trained
        steps = self.requests.answered if self.identity.shard_index is None else trained
        status = NodeStatus(
            rank=me.rank,
            role=me.role.value,
            # The master counts a shard's steps as updates, so they are not a driver's to change.
            steps=steps if tally.steps is None or me.role is NodeRole.SHARD else tally.steps,
            bytes_sent=links.bytes_sent,
            bytes_received=links.bytes_received,
            refused=links.refused + self.core.transport.refused,
            figures=self.figures.latest,
        )
        if self.drivers.running:
            status.updates = tally.updates + trained
        if me.trains:
            dense = status.steps * (tally.model_bytes or 0)
            status.compression = dense / status.bytes_sent if dense and status.bytes_sent else None
        return status.with_extras(statistics)

    async def start_drivers(self, restored: Restored | None = None) -> None:
        async with self.router.hook_lock:
            for driver in self.drivers.provider.drivers:
                if not driver.runs_on(self.identity.me.role, self.identity.shard_index is not None):
                    continue
                name = type(driver).__name__
                try:
                    on_timer = partial(self._on_timer, driver)
                    driver.context = DriverContext(self.core, self.tasks, name, on_timer)
                    await driver.init(driver.context)
                    if restored is not None:
                        state = await self.life.background.offload(restored.state_of, name)
                        await self.life.background.offload(driver.load_state, state)
                except Exception as error:
                    raise as_void_error(error, DriverError, f"starting {name}")  # noqa: B904
                self.drivers.running.append(driver)
                for peer in list(self.router.peers.values()):
                    await driver.peer_joined(peer)

    async def keep_time(self) -> None:
        expiring = None
        while self.life.failure is None:
            await asyncio.sleep(REPORT_SECONDS)
            self.requests.warn_of_slow_shards(now())
            # In a task of its own, so that a long hook does not keep the reports from going out.
            if self.identity.shard_index is not None and (expiring is None or expiring.done()):
                expiring = self.life.background.spawn(self.tasks.expire())
            await self.each_second()

    async def _on_timer(self, driver: TrainingDriver) -> None:
        async with self.router.hook_lock:
            await self.drivers.call(driver, "on_timer")
