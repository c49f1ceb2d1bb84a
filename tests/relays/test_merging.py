"""Merged parts do to the model what the parts would have done."""

import asyncio

import numpy as np
import pytest

from tests.relays.trees import behind
from tests.replica.jobs import finish
from tests.simulated import simulated
from tests.streaming.jobs import SIZE, drift, streaming
from voidps.streaming.combiner import PartCombiner
from voidps.streaming.merger import Merger
from voidps.testing import Cluster, MemoryNetwork


@pytest.fixture
def merged(monkeypatch):
    """The number of parts in each batch that a relay has sent."""
    sizes, take = [], PartCombiner.take

    def counting(*arguments):
        if combined := take(*arguments):
            sizes.append(len(combined.sources))
        return combined

    monkeypatch.setattr(PartCombiner, "take", counting)
    return sizes


async def final_model(train, places, size=SIZE, **options):
    """`places` has 0 for a worker at the master, 1 behind a relay, and 2 behind one more."""
    async with Cluster(drivers=streaming(**options), workers=len(places)) as cluster:
        outer = await cluster.relay()
        relays = None, outer, await cluster.relay(parent=outer.address)
        async with behind(cluster, *(relays[place] for place in places), size=size) as workers:
            await asyncio.gather(*map(train, workers))
            await finish(*workers)
        return workers[0].params["w"], await cluster.master.finish()


@pytest.mark.parametrize("bits", [1, 32])
@simulated
async def test_each_worker_weighs_by_its_samples_wherever_it_sits(bits, merged):
    def train(worker):
        return drift(worker, 30, by=worker.rank + 1.0, samples=[1, 8, 2, 5, 4][worker.rank])

    model, _ = await final_model(train, [0, 1, 1, 2, 2], bits=bits)
    assert max(merged) == 3
    assert model == pytest.approx(30 * (1 + 16 + 6 + 20 + 20) / 20, rel=1e-3)


@simulated
async def test_what_a_relay_still_owes_goes_up_with_the_rests(merged):
    moves = np.random.default_rng(0).normal(size=(4, 4096)).astype(np.float32)

    async def train(worker):
        await drift(worker, 12, by=moves[worker.rank])

    direct, _ = await final_model(train, [0] * 4, size=4096)
    assert not merged
    relayed, _ = await final_model(train, [1] * 4, size=4096)
    assert max(merged) == 4
    assert np.linalg.norm(relayed - direct) < 0.01 * np.linalg.norm(direct)


@simulated
async def test_the_guard_names_one_worker_behind_a_relay_and_none_of_it_gets_in(merged):
    async def train(worker):
        await drift(worker, 20)
        await drift(worker, 120, by=1000.0 if worker.rank == 2 else 1.0)

    model, summary = await final_model(train, [1, 1, 2, 2], size=100)
    assert summary["held_back"] == [2]
    assert model == pytest.approx(140, rel=0.05)
    assert merged[-100:].count(3) > 40  # the outer relay still merges the others


@simulated
async def test_a_slow_worker_does_not_hold_up_those_beside_it(merged):
    rounds = {}

    async def train(worker):
        await drift(worker, *((2, 1.0) if worker.rank == 3 else (100, 0.01)))
        rounds[worker.rank] = worker.stats["rounds"]

    await final_model(train, [1] * 4, size=100)
    assert rounds[0] > 90
    assert merged.count(3) > 80


@pytest.mark.parametrize(("delay", "is_far"), [(0.001, False), (0.05, True)])
@simulated
async def test_far_workers_train_on_their_sites_mean_until_the_round_comes(delay, is_far):
    network, pulled_back = MemoryNetwork(delay=delay), []

    async def train(worker):
        """The first rises faster, so only the other's progress can pull it back."""
        for _ in range(150):
            before, rounds = worker.params["w"][0], worker.stats["rounds"]
            await drift(worker, 1, by=3.0 - 2 * worker.rank)
            if worker.stats["rounds"] == rounds and worker.rank == 0:
                pulled_back.append(worker.params["w"][0] < before + 2.9)

    async with Cluster(drivers=streaming(bits=32), workers=2, network=network) as cluster:
        relay = await cluster.relay()
        async with behind(cluster, relay, relay) as workers:
            await asyncio.gather(*map(train, workers))
            await finish(*workers)
            assert workers[0].params["w"] == pytest.approx(300, rel=0.01)
    assert any(pulled_back) == is_far


@simulated
async def test_a_far_half_of_the_job_does_not_take_turns_with_the_near_half(monkeypatch):
    givers, merge = [], Merger.merge

    def counting(merger, closed, *arguments):
        givers.append(len(closed.parts))
        merge(merger, closed, *arguments)

    monkeypatch.setattr(Merger, "merge", counting)
    network = MemoryNetwork(delay=0.05)
    async with Cluster(drivers=streaming(), workers=4, network=network) as cluster:
        relay = await cluster.relay()
        async with behind(cluster, None, None, relay, relay) as workers:
            await asyncio.gather(*(drift(worker, 200, seconds=0.03) for worker in workers))
            await finish(*workers)
    assert givers[-20:] == [4] * 20
