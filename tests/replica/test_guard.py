"""The guard holds a wild worker back and names it, and lets every honest difference pass."""

import asyncio
import logging

import numpy as np
import pytest

from tests.replica.jobs import EXACT, together, zeros
from tests.simulated import simulated
from voidps.replica import Ledger, UpdateSize
from voidps.replica.log.entries import Joined
from voidps.replica.master.guard import Arrival, Guard
from voidps.testing import Cluster, MemoryNetwork

SIZE = 2000
DEFAULTS = [{"streaming": {}}, {"gradient_sharing": {}}, {"averaging": {}}]
every_driver = pytest.mark.parametrize("drivers", DEFAULTS, ids=lambda drivers: next(iter(drivers)))


async def descend(cluster, rank, rate=lambda step: 0.02, steps=150, seconds=0.02, after=0, goal=1):
    """Noisy steps of the size `rate` towards `goal`. It gives the final mean error."""
    await asyncio.sleep(after)
    random = np.random.default_rng(rank)
    async with cluster.model_server(zeros(SIZE), rank) as server:
        w = server.params["w"]
        for step in range(steps):
            await asyncio.sleep(seconds)
            w -= rate(step) * np.tanh(w - goal + random.normal(size=SIZE)) * random.random(SIZE) * 2
            await server.sync()
        await server.finish()
    return float(np.abs(w - goal).mean())


async def job(drivers, *workers, guests=0, **settings):
    async with Cluster(workers=len(workers) - guests, drivers=drivers, **settings) as cluster:
        errors = await asyncio.gather(*(descend(cluster, r, **w) for r, w in enumerate(workers)))
        return errors[0], await cluster.finish()


WILD = {"rate": lambda step: 20}


@every_driver
@pytest.mark.parametrize(("honest", "seconds"), [(2, 0.01), (3, 0.03)], ids=["first", "last"])
@simulated
async def test_a_wild_worker_is_named_and_spoils_nothing(drivers, honest, seconds, caplog):
    error, summary = await job(drivers, *[{}] * honest, WILD | {"seconds": seconds})
    assert error < 0.2
    assert summary["outcome"] == "finished" and summary["identical"]
    assert summary["held_back"] == [honest]
    assert summary["workers"][honest]["updates_held_back"] > 0
    assert f"worker {honest} is held back" in caplog.text


@every_driver
@simulated
async def test_a_wild_guest_is_held_back_however_late_it_comes(drivers):
    error, summary = await job(drivers, {}, {}, WILD | {"after": 2, "steps": 40}, guests=1)
    assert error < 0.2 and summary["held_back"] == [2]


@every_driver
@simulated
async def test_without_the_guard_it_spoils_the_model(drivers):
    error, summary = await job(drivers, {}, {}, WILD, guard=False)
    assert error > 0.5 and summary["held_back"] == []


@every_driver
@simulated
async def test_a_worker_that_calms_down_counts_again(drivers, caplog):
    spike = {"rate": lambda step: 500 if step == 30 else 0.02, "steps": 280}
    with caplog.at_level(logging.WARNING):
        error, summary = await job(drivers, {"steps": 300}, {"steps": 300}, spike)
    assert error < 0.2 and summary["held_back"] == [2]
    assert "worker 2 is in line again" in caplog.text


HONEST = {
    "a joiner with the first rate": (
        [{"rate": lambda step: 0.05 * 0.9**step, "steps": 120, "seconds": 0.05}] * 3
        + [{"rate": lambda step: 0.05, "after": 5, "steps": 25}]
    ),
    "a fast worker in a warm-up": (
        [{"rate": lambda step: 1e-4 * step, "seconds": 0.2, "steps": 25}] * 3
        + [{"rate": lambda step: 1e-4 * step, "seconds": 0.005}]
    ),
    "a slow worker": [{}, {}, {}, {"seconds": 0.3, "steps": 10}],
    "a rate that jumps for all": [
        {
            "rate": lambda step: 1e-6 if step < 30 else 0.02,
            "seconds": 0.02 + rank / 500,
            "steps": 60,
        }
        for rank in range(4)
    ],
    "a site with other data": [{"goal": 0}, {"goal": 0}, {"goal": 0}, {"goal": 50}],
    "idle workers": [{"rate": lambda step: 0}] * 3 + [{}],
}


@every_driver
@pytest.mark.parametrize("case", HONEST)
@simulated
async def test_honest_differences_pass(drivers, case):
    _, summary = await job(drivers, *HONEST[case], guests="joiner" in case)
    assert summary["held_back"] == []


@simulated
async def test_two_workers_cannot_tell_which_is_wild():
    _, summary = await job(DEFAULTS[0], {}, WILD)
    assert summary["held_back"] == []


@pytest.mark.parametrize("drivers", [EXACT, {"streaming": {"bits": 32}}])
@simulated
async def test_an_exact_job_is_never_touched(drivers):
    error, summary = await job(drivers, {}, {}, WILD)
    assert error > 0.5 and summary["held_back"] == []


@simulated
async def test_a_new_master_remembers_how_large_early_steps_were(tmp_path):
    drivers, workers = DEFAULTS[0], HONEST["a joiner with the first rate"]
    async with Cluster(workers=3, drivers=drivers, output=tmp_path, checkpoint_every=1) as cluster:
        training = asyncio.gather(*(descend(cluster, r, **w) for r, w in enumerate(workers)))
        await asyncio.sleep(3.5)
        await cluster.restart_master()
        await training
        summary = await cluster.finish()
    assert summary["master"]["recovered"] and summary["held_back"] == []


def test_a_master_without_a_history_does_not_judge_by_one_small_update_of_each():
    ledger, rulings = Ledger(), []
    for rank in range(3):
        ledger.apply(Joined(str(rank), rank))
    guard = Guard(ledger, {}, ledger.apply)

    def arrive(worker, size, samples):
        arrival = Arrival(UpdateSize(size), samples, lambda counts, now: rulings.append(counts))
        guard.add(worker, arrival, now=0)

    arrive("0", 0.001, 5000)
    arrive("1", 0.001, 5000)
    arrive("2", 1, 100)
    assert rulings == [True, True]
    arrive("0", 1, 5001)
    guard.advance(0)
    assert rulings == [True] * 4


@every_driver
@simulated
async def test_after_a_stop_a_mended_worker_brings_no_wild_progress_back(drivers, tmp_path):
    settings = {"workers": 3, "drivers": drivers, "output": tmp_path}
    async with Cluster(**settings) as cluster:
        workers = enumerate([{}, {}, WILD | {"seconds": 0.007}])
        tasks = [asyncio.create_task(descend(cluster, r, steps=10**6, **w)) for r, w in workers]
        await asyncio.sleep(5.1)
        assert cluster.master.stats["held_back"] == [2]
        await cluster.master.interrupt()
        await asyncio.sleep(0.05)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    async with (
        Cluster(**settings, network=MemoryNetwork(seed=1), resume=True) as cluster,
        together(*(cluster.model_server(zeros(SIZE), rank) for rank in range(3))) as servers,
    ):
        assert servers[2].start_position[0] > 200
        assert np.abs(servers[2].params["w"] - 1).max() < 1


@simulated
async def test_a_joiner_never_gets_the_optimizers_state_of_a_wild_worker():
    async def train(cluster, rank, rate, seconds):
        server = cluster.model_server(zeros(SIZE), rank)
        server.set_updater_state_provider(lambda: {"velocity": np.array(rate)})
        async with server:
            for _ in range(round(6 / seconds)):
                await asyncio.sleep(seconds)
                server.params["w"] += rate
                await server.sync()

    async with Cluster(workers=3, drivers=DEFAULTS[0]) as cluster:
        workers = enumerate([(1, 0.05), (1, 0.05), (1000, 0.02)])
        training = asyncio.gather(*(train(cluster, rank, *worker) for rank, worker in workers))
        await asyncio.sleep(5)
        assert cluster.master.stats["held_back"] == [2]
        joiner, got = cluster.model_server(zeros(SIZE), 3), []
        joiner.add_updater_params_subscriber(got.append)
        async with joiner:
            assert got == [{"velocity": 1}]
        await training


def test_a_worker_that_was_let_back_in_has_a_lower_limit_and_a_longer_way_back():
    ledger, rulings = Ledger(), []
    for rank in range(3):
        ledger.apply(Joined(str(rank), rank))
    guard = Guard(ledger, {}, ledger.apply)

    def counted(worker, sizes):
        rulings.clear()
        for size in sizes:
            guard.add(worker, Arrival(UpdateSize(size), 1, lambda ok, _: rulings.append(ok)), 0)
            guard.advance(0, is_last=True)
        return sum(rulings)

    assert counted("0", [1]) == counted("1", [1]) == counted("2", [10]) == 1
    assert counted("2", [1000] + [1] * 11) == 1
    assert counted("2", [10] + [1] * 101) == 1
