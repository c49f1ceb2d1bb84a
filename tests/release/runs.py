"""A small job for each driver: how it was interrupted, and what is observed as it resumes.

Workers take turns on virtual time and draw no random numbers, so a run repeats bit for bit.
"""

import asyncio
import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

from voidps.testing import Cluster, MemoryNetwork
from voidps.word2vec import WordVectors

FIXTURES = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"
WORDS = {"corpus": FIXTURES / "corpus.txt", "dimensions": 8, "sample": 0, "epochs": 2}
JOBS = {
    "gradient_sharing": {"drivers": {"gradient_sharing": {}}},
    "exact": {"drivers": {"gradient_sharing": {"compression": "none"}}},
    "averaging": {"drivers": {"averaging": {"frequency": 4, "strategy": "outer_nesterov"}}},
    "skipgram": {"drivers": {"skipgram": WORDS | {"hs": True}}, "shards": 2},
    "cbow": {"drivers": {"cbow": WORDS}},
}
WORD2VEC = ("skipgram", "cbow")
STEPS, INTERRUPTED_AT, FRAMES_BEFORE_INTERRUPT = 90, 43, 15
A_MOMENT = 0.01


async def interrupt(name, output):
    """Train for a while, and stop the master under the workers' feet."""
    async with Cluster(workers=2, output=output, **JOBS[name]) as cluster:
        if name in WORD2VEC:
            cluster.network.delay = A_MOMENT
            nodes = await asyncio.gather(cluster.worker(rank=0), cluster.worker(rank=1))
            training = [asyncio.create_task(WordVectors(node).train()) for node in nodes]
            while min(node.stats["steps"] for node in nodes) < FRAMES_BEFORE_INTERRUPT:
                await asyncio.sleep(A_MOMENT)
            assert not any(task.done() for task in training)
            await cluster.master.interrupt()
            await asyncio.gather(*training, return_exceptions=True)
        else:
            async with _model_servers(cluster) as servers:
                await _train(servers, INTERRUPTED_AT)
                await cluster.master.interrupt()


async def save_again(name, folder):
    """Resume and stop at once. Returns the arrays and the data of the checkpoint that leaves."""
    output = shutil.copytree(FIXTURES / name / "run", folder / "saved-again")
    before = max((output / "checkpoints").iterdir())
    async with _resumed(name, output) as cluster:
        if name in WORD2VEC:
            await asyncio.gather(cluster.worker(rank=0), cluster.worker(rank=1))
            await cluster.master.interrupt()
        else:
            async with _model_servers(cluster):
                await cluster.master.interrupt()
    newest = max((output / "checkpoints").iterdir())
    assert newest != before
    arrays, data = {}, {}
    for path in sorted(newest.glob("*.safetensors")):
        arrays |= {f"{path.stem}/{key}": array for key, array in load_file(path).items()}
        with safe_open(path, "numpy") as file:
            data[path.stem] = json.loads(file.metadata()["data"])
        drivers = {name: state for name, state in data[path.stem]["drivers"].items() if state}
        data[path.stem]["drivers"] = drivers
        for driver in drivers.values():
            if header := driver.get("header"):  # these name processes, and count the log's entries
                driver["header"] = {"layout": header["layout"]}
    return arrays, data


async def resume(name, folder):
    """Resume and train to the end. Returns the arrays and the facts seen on the way."""
    output = shutil.copytree(FIXTURES / name / "run", folder / "resumed")
    async with _resumed(name, output) as cluster:
        arrays, facts = await (_resume_tables if name in WORD2VEC else _resume_model)(cluster)
    summary = json.loads((output / "summary.json").read_text())
    run = json.loads((output / "run.json").read_text())
    facts["summary"] = {key: summary[key] for key in ("outcome", "updates", "identical")}
    facts["summary"]["steps"] = [worker["steps"] for worker in summary["workers"]]
    facts["summary.json"] = _keys(summary) | {"worker": _keys(summary["workers"][0])}
    facts["run.json"] = _keys(run) | {"generation": run["generation"], "run": run["run"]}
    return arrays | _under("final", load_file(output / "model.safetensors")), facts


@contextlib.asynccontextmanager
async def _resumed(name, output):
    network = MemoryNetwork(seed=1)  # new processes must not draw the ids of the old ones
    cluster = Cluster(workers=2, output=output, network=network, resume=True, **JOBS[name])
    async with asyncio.timeout(200), cluster:
        yield cluster


async def _resume_tables(cluster):
    nodes = await asyncio.gather(cluster.worker(rank=0), cluster.worker(rank=1))
    tables = {table: await nodes[0].get_vector(table) for table in ("syn0", "syn1neg")}
    for node in nodes:
        await WordVectors(node).train()
    facts = {"frames left": [node.stats["steps"] for node in nodes]} | _status(cluster)
    await cluster.finish()
    return _under("resumed", tables), facts


async def _resume_model(cluster):
    arrays, facts = {}, {}
    async with _model_servers(cluster) as servers:
        for server in servers:
            name = f"worker {server.rank}"
            arrays |= _under(f"resumed/{name}/params", server.params)
            arrays |= _under(f"resumed/{name}/state", server.driver.shared_model.state)
            facts[name] = {
                "start_position": list(server.start_position),
                "total_steps": server.total_steps,
                "samples": server.driver.ledger.last_of_rank(server.rank).samples,
                "updates": server.stats["updates"],
                "rounds": server.stats.get("rounds") if "averaging" in server.config.drivers else 0,
            }
        await _train(servers, STEPS)
        facts |= _status(cluster)
        finishing = []
        for server in servers:
            finishing.append(asyncio.create_task(server.finish()))
            await asyncio.sleep(A_MOMENT)
        await asyncio.gather(cluster.master.finish(), *finishing)
    return arrays, facts


@contextlib.asynccontextmanager
async def _model_servers(cluster):
    servers = [cluster.model_server(_model(), rank, buffers=["mean"]) for rank in range(2)]
    await asyncio.gather(*(server.launch() for server in servers))
    async with contextlib.AsyncExitStack() as stack:
        for server in servers:
            stack.push_async_exit(server)
        await asyncio.sleep(A_MOMENT)
        yield servers


def _model():
    return {
        "w": np.zeros((30, 20), np.float32),
        "double": np.ones(7, np.float64),
        "half": np.zeros(9, np.float16),
        "mean": np.zeros(5, np.float32),
        "batches": np.array(0),
    }


async def _train(servers, steps):
    """Each worker goes from its own position to `steps`. A sync that blocks yields its turn."""
    positions = {server: server.start_position[0] for server in servers}
    syncs = {}
    while any(position < steps for position in positions.values()):
        for server in servers:
            if positions[server] < steps and (server not in syncs or syncs[server].done()):
                if server in syncs:
                    syncs[server].result()
                positions[server] = step = positions[server] + 1
                _step(server.params, server.rank, step)
                sync = server.sync(samples=3 + server.rank, iteration=step, epoch=step // 20)
                syncs[server] = asyncio.create_task(sync)
            await asyncio.sleep(A_MOMENT)
    await asyncio.gather(*syncs.values())


def _step(params, rank, step):
    for name in ("w", "double", "half", "mean"):
        array = params[name]
        places = np.arange(array.size).reshape(array.shape)
        target = (places**2 % 101 - 50) / 16 + (places * (7 + rank) + step * 13) % 31 / 32
        array += ((target - array) / 8).astype(array.dtype)
    params["batches"] += 1


def _status(cluster):
    status = cluster.master.stats
    return {"status": _keys(status) | {"worker": _keys(status["workers"][0])}}


def _keys(mapping):
    return {"keys": sorted(mapping)}


def _under(prefix, arrays):
    return {f"{prefix}/{name}": np.array(array) for name, array in arrays.items()}
