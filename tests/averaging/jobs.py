"""Whole averaging jobs on a network in memory."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

import numpy as np

from voidps import ModelParameterServer, VoidConfiguration
from voidps.transport import MemoryNetwork


@dataclass
class Job:
    config: VoidConfiguration
    network: MemoryNetwork
    master: ModelParameterServer = None

    def new_master(self, **keywords):
        transport = self.network.transport("master")
        return ModelParameterServer(self.config, is_master=True, transport=transport, **keywords)

    def worker(self, rank, params, **keywords):
        transport = self.network.transport(f"worker{rank}")
        config = self.config.replace(rank=rank)
        return ModelParameterServer(config, params, transport=transport, **keywords)

    async def run(self, *scripts, params=None, **keywords):
        """Run `script(server, params)` on each rank, finish, and return the common final model."""

        async def run_one(rank, script):
            own = params() if params else zeros()
            async with self.worker(rank, own, **keywords) as server:
                await script(server, own)
                await server.finish()
            return own

        first, *others = await asyncio.gather(*map(run_one, range(len(scripts)), scripts))
        for other in others:
            assert all(first[name].tobytes() == other[name].tobytes() for name in first)
        return first


def new_job(workers, output=None, **options):
    config = VoidConfiguration(
        master="master:7070",
        insecure=True,
        workers=workers,
        output=output,
        drivers={"averaging": options},
    )
    return Job(config, MemoryNetwork(delay=0.001))


@asynccontextmanager
async def averaging_job(workers, **options):
    job = new_job(workers, **options)
    async with job.new_master() as job.master:
        yield job


def zeros():
    return {"w": np.zeros(3, np.float32)}


def adding(step, times, *, samples=1, seconds=0):
    """A script whose every step takes `seconds` and adds `step` to the weights."""

    async def script(server, params):
        for _ in range(times):
            await asyncio.sleep(seconds)
            params["w"] += step
            await server.sync(samples=samples)

    return script
