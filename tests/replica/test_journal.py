"""A restarted master that finds the workers' model on its own disk."""

import asyncio

import numpy as np
import pytest

from tests.disks import full_disk
from tests.replica.jobs import finish, together
from tests.simulated import simulated
from voidps.testing import Cluster

SIZE = 1_100_000
MODEL_BYTES = 4 * SIZE
DRIVERS = {"streaming": {}, "gradient_sharing": {}, "averaging": {"frequency": 4}}
NOISE = np.random.default_rng(0).standard_normal(SIZE + 100, np.float32)


def pair(cluster):
    models = ({"w": np.zeros(SIZE, np.float32)} for _ in range(2))
    return together(*(cluster.model_server(model, rank) for rank, model in enumerate(models)))


async def train(server, steps):
    for step in range(steps):
        await asyncio.sleep(0.1)
        server.params["w"] += NOISE[step + server.rank :][:SIZE]
        await server.sync()


def traffic(cluster):
    return cluster.network.counters["bytes"]


def files(output):
    return sorted(output.glob("checkpoints/journal/*"))


async def restart_and_finish(cluster, servers):
    """Gives the bytes that the recovery moved, and where the copy came from."""
    before = traffic(cluster)
    await cluster.restart_master()
    await asyncio.sleep(1)
    moved = traffic(cluster) - before
    await asyncio.gather(*(train(server, 4) for server in servers))
    await finish(*servers)
    summary = await cluster.finish()
    assert summary["identical"]
    assert [server.stats["updates_lost"] for server in servers] == [0, 0]
    return moved, summary["master"]["recovered"]["from"]


@pytest.mark.parametrize("driver", DRIVERS)
@simulated
async def test_nobody_moves_the_model_and_one_who_lags_gets_entries(driver, tmp_path):
    settings = {"drivers": {driver: DRIVERS[driver]}, "workers": 2, "output": tmp_path}
    async with Cluster(**settings) as cluster, pair(cluster) as (ahead, behind):
        await asyncio.gather(train(ahead, 4), train(behind, 4))
        await train(ahead, 3)
        assert driver == "averaging" or ahead.stats["updates"] > behind.stats["updates"]
        moved, source = await restart_and_finish(cluster, (ahead, behind))
    assert source == "the journal"
    assert moved < MODEL_BYTES / 5
    assert not files(tmp_path)


@simulated
async def test_it_leads_through_checkpoints_and_keeps_two_files(tmp_path):
    settings = {"drivers": {"streaming": {}}, "workers": 2, "checkpoint_every": 0.45}
    async with Cluster(output=tmp_path, **settings) as cluster, pair(cluster) as both:
        await asyncio.gather(*(train(server, 17) for server in both))
        assert len(files(tmp_path)) == 2
        moved, source = await restart_and_finish(cluster, both)
    assert (source, moved < MODEL_BYTES / 5) == ("the journal", True)


@simulated
async def test_it_leads_through_restarts_and_only_now_and_then_needs_a_checkpoint(tmp_path):
    settings = {"drivers": {"streaming": {}}, "workers": 2, "output": tmp_path}
    async with Cluster(**settings) as cluster, pair(cluster) as both:
        newest = []
        for _ in range(6):
            await asyncio.gather(*(train(server, 2) for server in both))
            await cluster.restart_master()
            await asyncio.sleep(1)
            assert cluster.master.stats["recovered"]["from"] == "the journal"
            newest.append(max(tmp_path.glob("checkpoints/0*")))
        await restart_and_finish(cluster, both)
    assert newest[0] == newest[3] != newest[5]


@pytest.mark.parametrize("fault", ["cut short", "a changed byte", "a full disk"])
@simulated
async def test_with_a_damaged_one_the_model_is_fetched(fault, tmp_path):
    settings = {"drivers": {"streaming": {}}, "workers": 2, "output": tmp_path}
    async with Cluster(**settings) as cluster, pair(cluster) as both:
        with full_disk(tmp_path, only="*.log" if fault == "a full disk" else "none") as refused:
            await asyncio.gather(*(train(server, 6) for server in both))
        if fault == "a full disk":
            assert refused
            assert not files(tmp_path)
        else:
            (path,) = files(tmp_path)
            data, middle = bytearray(path.read_bytes()), path.stat().st_size // 2
            data[middle] ^= 1
            path.write_bytes(data[:middle] if fault == "cut short" else data)
        moved, source = await restart_and_finish(cluster, both)
    assert source.startswith("worker")
    assert moved > MODEL_BYTES / 2


@simulated
async def test_when_all_died_the_run_goes_on_from_its_checkpoint(tmp_path):
    settings = {"drivers": {"streaming": {}}, "workers": 2, "output": tmp_path}
    async with Cluster(**settings) as cluster:
        async with pair(cluster) as both:
            await asyncio.gather(*(train(server, 6) for server in both))
            for rank, server in enumerate(both):
                cluster.network.kill(f"worker-{rank}")
                await server.__aexit__(RuntimeError, RuntimeError(), None)
        assert files(tmp_path)
        await cluster.restart_master()
        async with pair(cluster):
            assert cluster.master.stats["recovered"]["from"] == "the checkpoint"


def test_it_serves_over_real_sockets(tmp_path):
    async def story():
        settings = {"drivers": {"gradient_sharing": {}}, "workers": 2, "output": tmp_path}
        async with Cluster(sockets=True, **settings) as cluster, pair(cluster) as both:
            while not list(tmp_path.glob("checkpoints/*/master.xxh3")):
                await asyncio.gather(*(train(server, 1) for server in both))
            await asyncio.gather(*(train(server, 2) for server in both))
            _, source = await restart_and_finish(cluster, both)
            assert max(server.stats["bytes_received"] for server in both) < 1.5 * MODEL_BYTES
        assert source == "the journal"

    asyncio.run(story())
