"""What a joiner and the finish move, and what one slow link costs, under each driver's defaults."""

import asyncio

import numpy as np
import pytest

from tests.replica.jobs import together, zeros
from tests.replica.test_slow_links import now
from tests.simulated import simulated
from voidps.sharing import rounding
from voidps.testing import Cluster

NOISE = np.random.default_rng(0).standard_normal(700_000, np.float32)
MBIT = 125_000


async def train(server, until, seconds):
    """Gives the steps, and their sum."""
    weights, steps = server.params["w"], 0
    total = np.zeros_like(weights)
    while not until():
        await asyncio.sleep(seconds)
        step = NOISE[(997 * steps + 13 * server.rank) % 50_000 :][: weights.size]
        weights += step
        total += step
        steps += 1
        await server.sync()
    return steps, total


def moved(server):
    return np.array([server.stats["bytes_sent"], server.stats["bytes_received"]])


@pytest.mark.parametrize(("driver", "share"), [("streaming", 0.25), ("gradient_sharing", 0.27)])
@simulated
async def test_the_finish_moves_a_part_of_the_model(driver, share, monkeypatch):
    monkeypatch.setattr(rounding, "MOST_EXACT_BYTES", 1 << 20)
    async with Cluster(drivers={driver: {}}) as job, job.model_server(zeros(600_000)) as server:
        _, total = await train(server, lambda: now() > 1, 0.1)
        before, unfinished = moved(server), server.params["w"].copy()
        await server.finish()
        assert max(moved(server) - before) < share * total.nbytes
        assert (await job.finish())["identical"]
    expected = total if driver == "streaming" else unfinished
    assert np.std(server.params["w"] - expected) < 0.1 * np.std(total)


@simulated
async def test_a_joiner_moves_little_more_than_it_needs_though_streaming_fills_the_link():
    async with Cluster(drivers={"streaming": {}}) as job, job.model_server(zeros(600_000)) as busy:
        for host in ("master", "worker-1"):
            job.network.throttle(host, 5 * MBIT, 5 * MBIT)
        joiner, laps = job.model_server(zeros(600_000), 1), []
        training = asyncio.create_task(train(busy, lambda: len(laps) == 2, 0.05))
        await asyncio.sleep(2)
        laps.append(busy.stats["frequency"])
        await joiner.launch()
        joining = asyncio.create_task(train(joiner, training.done, 0.05))
        while job.master.stats["workers"][1]["lag"] > 2:
            await asyncio.sleep(0.05)
        assert moved(joiner)[1] < 1.2 * busy.params["w"].nbytes
        await asyncio.sleep(6)
        laps.append(busy.stats["frequency"])
        await joining
        await joiner.shutdown()
    assert laps[1] < 3 * laps[0], "rounds are back to what two workers' share of the link allows"


async def steps_beside(driver, workers, size, seconds):
    """Each worker's steps and figures. A fourth has a link of 1 Mbit/s."""
    async with Cluster(drivers={driver: {}}, workers=workers) as job:
        async with together(*(job.model_server(zeros(size), r) for r in range(workers))) as team:
            job.network.throttle("worker-3", MBIT, MBIT)
            end = now() + seconds
            results = await asyncio.gather(*(train(s, lambda: now() > end, 0.1) for s in team))
            job.network.throttle("worker-3")
            return [steps for steps, _ in results], [server.stats for server in team]


@simulated
async def test_streaming_slows_its_rounds_for_a_slow_link_and_nobodys_steps(caplog):
    steps, stats = await steps_beside("streaming", 4, 600_000, 20)
    assert min(steps) >= 199
    assert 5 < stats[0]["frequency"] <= 32, "the link carries a lap in 6.4 steps"
    assert stats[0]["rounds"] - stats[3]["rounds"] < 8
    assert "cannot keep up" not in caplog.text


@simulated
async def test_under_gradient_sharing_a_slow_link_slows_only_its_own_worker():
    (*others, slow), _ = await steps_beside("gradient_sharing", 4, 600_000, 3)
    assert min(others) >= 29 > slow
