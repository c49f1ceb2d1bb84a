"""What the master, a shard and a worker do alike."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from dataclasses import asdict
from typing import Any

from voidps.errors import DriverError
from voidps.node.checkpointing import NodeState
from voidps.node.concurrency import as_void_error, now
from voidps.node.context import DriverContext
from voidps.node.driver import TrainingDriver
from voidps.node.job import Tally
from voidps.node.requests import Requests
from voidps.node.roles import Peer
from voidps.node.runtime import Runtime
from voidps.node.tasks import Tasks

REPORT_SECONDS = 1.0


class Node(ABC):
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.address = ""
        self.figures: dict[str, float | str] = {}
        self.tasks = Tasks(runtime)
        self.state = NodeState(runtime, self.tasks)
        self.requests = Requests(runtime, self.reach)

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

    def statistics(self) -> dict[str, Any]:
        runtime = self.runtime
        statistics = {
            "rank": runtime.me.rank,
            "role": runtime.me.role.value,
            "steps": self.requests.answered if runtime.shard_index is None else self.tasks.trained,
            "bytes_sent": runtime.board.bytes_sent,
            "bytes_received": runtime.board.bytes_received,
            "refused": runtime.board.refused + runtime.transport.refused,
            "figures": dict(self.figures),
        }
        counts = {k: v for k, v in asdict(self.tally()).items() if v not in (None, {})}
        return statistics | self.driver_statistics() | counts

    def tally(self) -> Tally:
        for driver in self.runtime.drivers:
            with contextlib.suppress(Exception):
                if (tally := driver.tally()) != Tally():
                    return tally
        return Tally()

    def driver_statistics(self) -> dict[str, Any]:
        """Figures are not worth a job, so a driver's failure to give them is shown among them."""
        statistics: dict[str, Any] = {}
        for driver in self.runtime.drivers:
            try:
                statistics |= driver.statistics()
            except Exception as error:
                statistics["error"] = f"{type(driver).__name__}.statistics raised {error!r}"
        return statistics

    async def start_drivers(self, checkpoint_number: int | None = None) -> None:
        runtime = self.runtime
        async with runtime.turn:
            checkpoint = await self.state.restore_storage(checkpoint_number)
            for driver in runtime.provider.drivers:
                if not driver.runs_on(runtime.me.role, runtime.shard_index is not None):
                    continue
                try:
                    await self._init(driver)
                    if checkpoint is not None:
                        await runtime.background.offload(
                            self.state.restore_driver, driver, checkpoint
                        )
                except Exception as error:
                    culprit = f"starting {type(driver).__name__}"
                    raise as_void_error(error, DriverError, culprit)  # noqa: B904
                runtime.drivers.append(driver)
                for peer in list(runtime.peers.values()):
                    await driver.peer_joined(peer)

    async def _init(self, driver: TrainingDriver) -> None:
        driver.context = DriverContext(self.runtime, driver, self.tasks)
        self.runtime.on_failure.append(lambda _: driver.context.call_at(None))
        await driver.init(driver.context)

    async def keep_time(self) -> None:
        runtime, expiring = self.runtime, None
        while runtime.failure is None:
            await asyncio.sleep(REPORT_SECONDS)
            self.requests.warn_of_slow_shards(now())
            # In a task of its own, so that a long hook does not keep the reports from going out.
            if runtime.shard_index is not None and (expiring is None or expiring.done()):
                expiring = runtime.background.spawn(self._expire_tasks())
            await self.each_second()

    async def _expire_tasks(self) -> None:
        async with self.runtime.turn:
            self.tasks.expire(now())
