"""The master's bytes a step against the number of workers, on the simulated network."""

import asyncio

import numpy as np

from benchmarks.harness import sized
from voidps.testing import Cluster, MemoryNetwork, run_simulated

SIZE, STEPS = 10_000, 2


async def job(workers):
    settings = {"workers": workers, "failure_timeout": 60}
    async with Cluster(network=MemoryNetwork(delay=0.001), **settings) as cluster:
        everyone, marks = asyncio.Barrier(workers), []

        async def mark():
            await asyncio.sleep(0.1)
            if await everyone.wait() == 0:
                stats = cluster.master.stats
                marks.append(np.array([stats["bytes_sent"], stats["bytes_received"]]))
            await everyone.wait()

        async def work(rank):
            params, rng = {"w": np.zeros(SIZE, np.float32)}, np.random.default_rng(rank)
            async with cluster.model_server(params, rank) as server:
                await mark()
                for _ in range(STEPS):
                    params["w"] += rng.normal(size=SIZE)
                    await server.sync()
                    await asyncio.sleep(0.1)
                await mark()
                await server.finish()

        await asyncio.gather(*map(work, range(workers)))
        summary = await cluster.finish()
    sent, received = (marks[1] - marks[0]) / STEPS / 1000
    ending = f"{summary['outcome']}, identical: {summary['identical']}"
    print(f"{workers:3} workers: {sent:9,.1f} KB sent, {received:6,.1f} KB received; {ending}")


def scale(args):
    for workers in sized([4, 16, 64, 256], [3]):
        run_simulated(job(workers))
