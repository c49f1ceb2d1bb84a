"""Jobs of many real nodes behind relays, on the simulated network.

    thousand   streaming's bytes, lateness and CPU time a round, from 4 workers to 1,000
    fan-out    the master's bytes under gradient sharing, with and without relays

Time is virtual and a step is a sleep, so the machine's speed changes only the CPU times.
Bytes are as the links count them, with heartbeats and reports, and without TCP's.
"""

import asyncio
import contextlib
import contextvars
import time
from collections import Counter
from statistics import mean
from unittest import mock

import numpy as np

from benchmarks.harness import header, line, parser, run_rows, sized
from voidps.testing import Cluster, MemoryNetwork, run_simulated

LETTERS_SIZE, SHARING_SIZE = 241_000, 10_000
STEP_SECONDS, HOP_SECONDS = 0.03, 0.005
MOST_LINKS = sized(32, 3)
COUNTS = "bytes_sent", "bytes_received", "rounds"

_NODE = contextvars.ContextVar("node", default="nobody")


@contextlib.contextmanager
def cpu_by_node():
    """Each callback's CPU time goes to the node from which it stems."""
    spent, run = Counter(), asyncio.Handle._run

    def timed(handle):
        node, began = handle._context.get(_NODE, "nobody"), time.thread_time()
        run(handle)
        spent[node] += time.thread_time() - began

    with mock.patch.object(asyncio.Handle, "_run", timed):
        yield spent


async def as_node(name, work):
    context = contextvars.copy_context()
    context.run(_NODE.set, name)
    return await asyncio.create_task(work, context=context)


async def plant(cluster, relays, most_links):
    """The relays, and each worker's. Those for which the master has no link go behind the first."""
    planted, places = [], []
    for number in range(relays):
        parent = planted[0].address if number >= most_links else None
        planted.append(await as_node("relay", cluster.relay(parent=parent)))
    for link in range(most_links - 1):
        places += [r.address for n, r in enumerate(planted) if n or link >= relays - most_links]
    return planted, places[: cluster.config.workers] or [None] * cluster.config.workers


async def job(drivers, workers, relays, size, steps, spent):
    """What grew over the second of two stretches of `steps`, for the master and a mean worker."""
    noise = np.random.default_rng(0).standard_normal(2 * size, np.float32) / 1000
    everyone, marks, lateness, servers = asyncio.Barrier(workers), [], [], []

    async def mark():
        """Nobody steps on before all are here, and on virtual time all are here at once."""
        if await everyone.wait() == 0:
            await as_node("nobody", take_figures())
        await everyone.wait()

    async def take_figures():
        each = [[server.stats.get(count, 0) for count in COUNTS] for server in servers]
        master = [cluster.master.stats.get(count, 0) for count in COUNTS]
        marks.append((np.array(master), np.mean(each, axis=0), spent.copy()))

    async def step(params, random):
        start = random.integers(size)
        params["w"] += noise[start : start + size]

    async def work(rank, relay):
        params, random = {"w": np.zeros(size, np.float32)}, np.random.default_rng(rank)
        async with cluster.model_server(params, rank, relay=relay) as server:
            servers.append(server)
            await everyone.wait()
            for stretch in steps:
                for _ in range(stretch):
                    await asyncio.sleep(STEP_SECONDS)
                    await as_node("nobody", step(params, random))
                    await server.sync()
                await mark()
            lateness.append(server.stats.get("lateness", 0))
            await server.finish()
        return hash(params["w"].tobytes())

    network = MemoryNetwork(delay=HOP_SECONDS)
    async with contextlib.AsyncExitStack() as stack:
        cluster = Cluster(network=network, workers=workers, drivers=drivers)
        await as_node("master", stack.enter_async_context(cluster))
        _, places = await plant(cluster, relays, MOST_LINKS)
        models = await asyncio.gather(*(as_node("worker", work(*p)) for p in enumerate(places)))
        summary = await cluster.finish()
    master, worker, cpu = (after - before for before, after in zip(*marks, strict=True))
    is_identical = summary["identical"] and len(models) == workers and len(set(models)) == 1
    return master, worker, cpu, mean(lateness), "identical" if is_identical else "DIFFERENT"


def thousand(_):
    drivers, steps, rows = {"streaming": {"frequency": 1}}, sized((8, 34), (4, 6)), []
    columns = "Relays", "A worker's KB", "Times line 1", "The master's KB", "Times line 2"
    cpu_columns = "CPU ms: worker", "relay", "master"
    header("Each round", *columns, "Lateness in steps", *cpu_columns, "Copies")
    for workers, relays in sized([(4, 0), (32, 0), (1000, 33)], [(2, 0), (3, 0), (7, 4)]):
        with cpu_by_node() as spent:
            run = job(drivers, workers, relays, LETTERS_SIZE, steps, spent)
            master, worker, cpu, lateness, copies = run_simulated(run)
        rows.append([sum(each[:2]) / each[2] / 1e3 for each in (worker, master)])
        (own, masters), rounds = rows[-1], master[2]
        nodes = {"worker": workers, "relay": relays, "master": 1}
        line(
            f"{workers:,} workers",
            *(relays, f"{own:,.1f}", f"{own / rows[0][0]:.3f}", f"{masters:,.0f}"),
            f"{masters / rows[1][1]:.3f}" if rows[1:] else "",
            f"{lateness:.2f}",
            *(f"{1e3 * cpu[kind] / n / rounds:.1f}" if n else "" for kind, n in nodes.items()),
            copies,
        )


def fan_out(_):
    (workers, relays), steps, rows = sized((256, 16), (4, 2)), (1, 2), []
    header(f"{workers} workers", "The master's KB sent a step", "Times fewer", "Copies")
    for count in (0, relays):
        run = job({"gradient_sharing": {}}, workers, count, SHARING_SIZE, steps, Counter())
        master, *_, copies = run_simulated(run)
        rows.append(master[0] / steps[1] / 1e3)
        line(f"{count} relays", f"{rows[-1]:,.1f}", f"{rows[0] / rows[-1]:.1f}", copies)


if __name__ == "__main__":
    run_rows(parser(__doc__), {"thousand": thousand, "fan-out": fan_out})
