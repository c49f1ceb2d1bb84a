"""A worker's bytes a round against the number of workers, on the simulated network.

The model is NumPy arrays of Letters' shapes, and a step is a sleep. With `frequency: 1` a round
covers the same weights at every size of job. Bytes are as the links count them, without TCP's.
"""

import asyncio
from argparse import Namespace
from statistics import mean

import numpy as np

from benchmarks.ddp.workloads import Letters
from benchmarks.harness import Unavailable, header, line, sized
from voidps.testing import Cluster, MemoryNetwork, run_simulated

STEP_SECONDS = 0.03
WARM_UP, STEPS = sized((10, 40), (2, 6))
COUNTS = "bytes_sent", "bytes_received", "rounds"


def bytes_a_round(options: Namespace) -> None:
    drivers = {options.driver.driver: options.driver.options | {"frequency": 1}}
    shapes = {name: array.shape for name, array in Letters().model().named_parameters()}
    columns = "KB sent a round", "KB received a round", "Times the first line's", "Rounds a step"
    header(f"{options.driver}, frequency 1", *columns)
    totals = []
    for workers in sized([4, 16, 64], [2, 3]):
        sent, received, rounds = run_simulated(_job(drivers, workers, shapes))
        totals.append((sent + received) / rounds)
        traffic = f"{sent / rounds / 1e3:,.1f}", f"{received / rounds / 1e3:,.1f}"
        ratios = f"{totals[-1] / totals[0]:.3f}", f"{rounds / STEPS:.2f}"
        line(f"{workers} workers", *traffic, *ratios)


async def _job(drivers, workers, shapes):
    """How far each of COUNTS has grown over STEPS steps, as the mean over the workers."""

    async def train(server, steps):
        random = np.random.default_rng([server.rank, steps])
        for _ in range(steps):
            await asyncio.sleep(STEP_SECONDS)
            for array in server.params.values():
                array += (random.random(array.shape, np.float32) - 0.5) / 1000
            await server.sync()
        return np.array([server.stats.get(count, 0) for count in COUNTS])

    async def work(rank):
        params = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        async with cluster.model_server(params, rank) as server:
            before, after = await train(server, WARM_UP), await train(server, STEPS)
            await server.finish()
        return after - before

    async with Cluster(
        network=MemoryNetwork(delay=0.001), workers=workers, drivers=drivers
    ) as cluster:
        growth = await asyncio.gather(*map(work, range(workers)))
        await cluster.finish()
    if not all(rounds for *_, rounds in growth):
        raise Unavailable("this driver has counted no rounds")
    return [mean(map(float, column)) for column in zip(*growth, strict=True)]
