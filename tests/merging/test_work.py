"""Guarantee 10, under each driver's defaults: who did little does not dilute who did much."""

import asyncio

import numpy as np
import pytest

from tests.replica.jobs import zeros
from tests.simulated import simulated
from voidps.testing import Cluster, MemoryNetwork

pytestmark = pytest.mark.parametrize("driver", ["streaming", "gradient_sharing", "averaging"])

SIZE, STEPS, STEP_SECONDS = 20_000, 205, 0.01
DIRECTION = np.random.default_rng(0).uniform(0.5, 1.5, SIZE).astype(np.float32)


def cluster_of(driver, workers=2):
    return Cluster(workers=workers, drivers={driver: {}}, network=MemoryNetwork(delay=0.001))


async def drift(server, steps, by=1, seconds=STEP_SECONDS):
    """Unlike steps towards a target, these never make up for what has been diluted."""
    for _ in range(steps):
        await asyncio.sleep(seconds)
        server.params["w"] += by * DIRECTION
        await server.sync()


async def work(cluster, rank, steps, *, by=1, wait=0, pause=0, leaves=False):
    async with cluster.model_server(zeros(SIZE), rank) as server:
        await asyncio.sleep(wait)
        await drift(server, steps, by)
        await asyncio.sleep(pause)
        if not leaves:
            await server.finish()


def steps_in(cluster):
    driver = cluster.master.provider.drivers[0]
    return (driver.shared_model.weights["w"] / DIRECTION).mean()


@pytest.mark.parametrize(
    ("leaves", "other"),
    [
        (False, {"steps": 1, "by": 0}),
        (False, {"steps": 1, "leaves": True}),
        (False, {"steps": 1, "wait": 5}),
        (False, {"steps": STEPS, "by": 0}),
        (True, {"steps": 1, "pause": 5}),
    ],
    ids=str,
)
@simulated
async def test_a_worker_that_does_next_to_nothing_dilutes_nobody(driver, leaves, other):
    async with cluster_of(driver) as cluster:
        await asyncio.gather(work(cluster, 0, STEPS, leaves=leaves), work(cluster, 1, **other))
        await cluster.finish()
        assert steps_in(cluster) == pytest.approx(STEPS, rel=0.03)


@simulated
async def test_a_worker_that_is_killed_as_it_hands_in_dilutes_nobody(driver):
    async def survivor(cluster):
        async with cluster.model_server(zeros(SIZE), 0) as server:
            await drift(server, 45)
            await asyncio.sleep(0.1)
            server.params["w"] += 100 * DIRECTION
            await has_begun.wait()
            reached = (server.params["w"] / DIRECTION).mean()
            await server.finish()
        return reached

    async def doomed(cluster):
        async with cluster.model_server(zeros(SIZE), 1) as server:
            await drift(server, 45)
            await asyncio.sleep(0.2)
            cluster.network.throttle("worker-1", up=2000)
            server.params["w"] += 100 * DIRECTION
            has_begun.set()
            await server.finish()

    has_begun = asyncio.Event()
    async with cluster_of(driver) as cluster:
        tasks = [asyncio.create_task(each(cluster)) for each in (survivor, doomed)]
        await has_begun.wait()
        await asyncio.sleep(1)
        cluster.network.kill("worker-1", reset=True)
        tasks[1].cancel()
        reached, _ = await asyncio.gather(*tasks, return_exceptions=True)
        assert (await cluster.finish())["workers"][1]["state"] == "lost"
        assert steps_in(cluster) == pytest.approx(reached, rel=0.03)


@pytest.mark.parametrize("pause", [0, 1])
@simulated
async def test_the_same_progress_counts_once_if_one_leaves_and_one_finishes(driver, pause):
    results = []
    for leaves in False, True:
        async with cluster_of(driver) as cluster:
            other = work(cluster, 1, 45, pause=0.5, leaves=leaves)
            await asyncio.gather(work(cluster, 0, 45, pause=pause), other)
            await cluster.finish()
            results.append(steps_in(cluster))
    assert results[1] == pytest.approx(results[0], rel=0.1)
