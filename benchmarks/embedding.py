"""How late a host's event loop runs while it hosts a master for 25 M parameters and 3 busy workers.

A task sleeps 5 ms at a time, from before the workers join until the job has ended, and notes how
much longer each sleep took.
"""

import asyncio
import tempfile
import time

import numpy as np

from benchmarks import harness
from benchmarks.harness import header, line, sized
from benchmarks.job import run_job
from voidps import ModelParameterServer, blocking

SIZE, WORKERS, SECONDS, RUNS = sized((25_000_000, 3, 15, 3), (10_000, 1, 0.2, 1))
TICK = 0.005


async def host(config, announce):
    lags = []

    async def tick():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(TICK)
            lags.append(1000 * (time.perf_counter() - before - TICK))

    async with ModelParameterServer(config, is_master=True) as master:
        ticking = asyncio.create_task(tick())
        await asyncio.to_thread(announce, master.address)
        summary = await master.finish()
        ticking.cancel()
    return *np.percentile(lags, [50, 99, 100]), summary["updates"]


def serve(config, announce):
    return asyncio.run(host(config, announce))


def work(config):
    step = np.random.default_rng(config.rank).standard_normal(SIZE, np.float32)
    params = {"w": np.zeros(SIZE, np.float32)}
    with blocking.ModelParameterServer(config, params) as server:
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            params["w"] += step
            server.sync()
        server.finish()


def lag(args):
    header("Lag", "Median, ms", "99th percentile, ms", "Worst, ms", "Updates")
    runs = []
    for number in range(RUNS):
        with tempfile.TemporaryDirectory() as output:
            runs.append(run_job({"workers": WORKERS, "output": output}, work, master=serve)[0])
        line(f"run {number}", *(f"{figure:.1f}" for figure in runs[-1]))
    line("median", *(f"{figure:.1f}" for figure in np.median(runs, axis=0)))


if __name__ == "__main__":
    harness.run_rows(harness.parser(__doc__), {"lag": lag})
