"""Real nodes on virtual time, whose workers train on leases as the loader has them do.

A step adds 1 to the cell of each place in its batch. So under an exact driver the final model shows
how often the work on each sample was applied.
"""

import asyncio
import contextlib
import shutil
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from voidps import ModelParameterServer, NodeRole, VoidParameterServer
from voidps.replica.leases.table import DataPlan
from voidps.testing import Cluster, MemoryNetwork

EXACT = {"gradient_sharing": {"compression": "none", "scale": "sum"}}
DRIVERS = {
    "exact": EXACT,
    "sharing": {"gradient_sharing": {}},
    "averaging": {"averaging": {}},
    "streaming": {"streaming": {}},
}
PLAN = DataPlan(samples=403, epochs=3, seed=0)


def now():
    return asyncio.get_running_loop().time()


@dataclass(eq=False)
class Life:
    """One process of a worker."""

    rank: int
    server: ModelParameterServer
    given: list[int] = field(default_factory=list)
    stepped: list[int] = field(default_factory=list)
    waits: int = 0
    """For a lease, after the first step."""
    is_dry: bool = False
    task: asyncio.Task = field(init=False)

    @property
    def tenant(self):
        return self.server.driver.log_role.worker.work.tenant


async def leased_batches(life, plan, batch_size):
    calls, tenant = life.server._training_calls(), life.tenant
    tenant.enrol(plan, batch_size, 0)
    await calls.fetch_lease()
    while not life.server.should_stop:
        if batch := tenant.draw():
            tenant.handed, life.is_dry = batch.end_mark, False
            life.given += range(*batch.span)
            yield range(*batch.span)
        elif tenant.expects_more:
            life.waits += bool(life.stepped)
            await calls.fetch_lease()
        else:
            life.is_dry = True
            await calls.wait_for_lease()
            if not tenant.has_stock:
                return


class LeasingJob:
    def __init__(self, folder, drivers=EXACT, workers=3, plan=PLAN, network=None, **settings):
        # The seed gives the nodes their ids, which a resumed run's must not repeat.
        self.network = network or MemoryNetwork(int("resume" in settings), 0.002)
        self.cluster = Cluster(
            network=self.network, output=folder, drivers=drivers, workers=workers, **settings
        )
        self.plan, self.lives = plan, []

    async def __aenter__(self):
        await self.cluster.__aenter__()
        return self

    async def __aexit__(self, *exception):
        for life in self.lives:
            life.task.cancel()
        await asyncio.gather(*(life.task for life in self.lives), return_exceptions=True)
        await self.cluster.__aexit__(*exception)

    def start(self, rank, step_seconds=0.05, plan=None, **habits):
        cells = {"cells": np.zeros(2 * self.plan.total, np.float32)}
        life = Life(rank, self.cluster.model_server(cells, rank))
        life.task = asyncio.create_task(self._work(life, step_seconds, plan or self.plan, **habits))
        self.lives.append(life)
        return life

    def kill(self, life, reset=True):
        self.network.kill(f"worker-{life.rank}", reset=reset)
        life.task.cancel()

    async def lose_the_master(self):
        cluster = self.cluster
        self.network.kill("master", reset=True)
        await cluster.master.__aexit__(asyncio.CancelledError)
        shutil.rmtree(cluster.config.output)
        cluster.master = VoidParameterServer(
            cluster.config, NodeRole.MASTER, transport=cluster.transport("master"), adopt=True
        )
        await cluster.master.__aenter__()

    async def stop(self):
        """As Ctrl-C does."""
        await self.cluster.master.interrupt()
        for life in self.lives:
            life.task.cancel()
        await asyncio.wait([life.task for life in self.lives])

    async def until(self, condition):
        async with asyncio.timeout(1000):
            while not condition():
                await asyncio.sleep(0.05)

    async def reaches(self, part):
        samples = part * self.plan.total
        await self.until(lambda: sum(len(life.stepped) for life in self.lives) >= samples)

    async def finish(self):
        """The final model's cells."""
        async with asyncio.timeout(1000):
            await asyncio.wait([life.task for life in self.lives])
            for life in self.lives:
                with contextlib.suppress(asyncio.CancelledError):
                    life.task.result()
            await self.cluster.master.finish()
        return self.driver.model_arrays()["cells"][: self.plan.total]

    @property
    def driver(self):
        return self.cluster.master.provider.drivers[0]

    @property
    def counts(self):
        """How often each place has been stepped on."""
        return Counter(place for life in self.lives for place in life.stepped)

    def assert_each_once(self):
        assert self.counts == Counter(range(self.plan.total))

    async def _work(
        self, life, seconds, plan, batch_size=8, accumulates=1, leaves_after=None, size=1
    ):
        server, pending = life.server, []

        async def step():
            places = [place for batch in pending for place in batch]
            server.params["cells"][places] += size
            life.stepped += places
            pending.clear()
            await server.sync(len(places))

        async with server, contextlib.aclosing(leased_batches(life, plan, batch_size)) as batches:
            async for batch in batches:
                if leaves_after is not None and len(life.stepped) >= leaves_after:
                    return
                await asyncio.sleep(seconds)
                pending.append(batch)
                if len(pending) == accumulates:
                    await step()
            if pending:
                await step()
            await server.finish()
