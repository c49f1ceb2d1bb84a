"""What a streaming job computes."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from tests.replica.jobs import finish, together
from tests.simulated import simulated
from tests.streaming.jobs import SIZE, drift, streaming, work, zeros
from voidps import ProtocolError
from voidps.streaming import merger
from voidps.streaming.fragments import Stretch
from voidps.testing import Cluster, MemoryNetwork, ReplicaDriverContract


class TestDefaults(ReplicaDriverContract):
    drivers = streaming()


class TestExact(ReplicaDriverContract):
    drivers = streaming(bits=32, frequency=4)


class TestFourBitsAtACappedRate(ReplicaDriverContract):
    drivers = streaming(bits=4, max_rate="200kbit")


@pytest.fixture
def plain_mean(monkeypatch):
    """Without the reservoir, progress is conserved."""
    monkeypatch.setattr(merger, "_GAIN_A_DOUBLING", 0)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 32])
@pytest.mark.parametrize(("size", "tolerance"), [(10, 1e-4), (SIZE, 0.15)])
@simulated
async def test_one_worker_ends_with_the_sum_of_its_steps(bits, size, tolerance):
    random, total = np.random.default_rng(0), np.zeros(size)
    async with Cluster(drivers=streaming(bits=bits), network=MemoryNetwork(delay=0.004)) as cluster:
        async with cluster.model_server(zeros(size)) as server:
            for _ in range(30):
                total += (step := random.standard_normal(size, np.float32))
                server.params["w"] += step
                await asyncio.sleep(0.01)
                await server.sync()
                assert np.abs(server.params["w"] - total).max() < (1.5 if bits == 2 else 0.15)
            assert server.stats["rounds"] > 10
            await server.finish()
    assert np.abs(server.params["w"] - total).max() < (1e-4 if bits == 32 else tolerance)


@pytest.mark.parametrize("bits", [1, 32])
@simulated
async def test_the_model_moves_by_the_mean_of_the_workers_progress(bits, plain_mean):
    network = MemoryNetwork(delay=0.004, jitter=0.01)
    async with Cluster(drivers=streaming(bits=bits), workers=3, network=network) as cluster:
        results = await asyncio.gather(*(work(cluster, r, 100, by=1 + r) for r in range(3)))
    assert np.abs(results[0][0] - 200).max() < 6


@pytest.mark.parametrize(("noise", "least", "most"), [(0, 0.99, 1.01), (10, 1.5, 4)])
@simulated
async def test_a_direction_that_lasts_through_noise_is_taken_further(noise, least, most):
    async def train(rank):
        random = np.random.default_rng(rank)
        async with cluster.model_server(zeros(1000), rank) as server:
            for _ in range(500):
                await drift(server, 1, by=1 + noise * random.standard_normal(1000, np.float32))
            await server.finish()
        return server.params["w"].mean()

    async with Cluster(drivers=streaming(frequency=4), workers=4) as cluster:
        distance, *_ = await asyncio.gather(*map(train, range(4)))
    assert least < distance / 500 < most


@simulated
async def test_a_part_weighs_as_much_as_its_samples(plain_mean):
    async with Cluster(drivers=streaming(), workers=2) as cluster:
        heavy = work(cluster, 0, 100, size=10, by=1, samples=30)
        (weights, _), _ = await asyncio.gather(
            heavy, work(cluster, 1, 100, size=10, by=-1, samples=10)
        )
    assert weights == pytest.approx(np.full(10, 50), abs=2)


@simulated
async def test_a_worker_that_does_nothing_dilutes_nobody():
    async with Cluster(drivers=streaming(), workers=2) as cluster:
        busy, idle = work(cluster, 0, 50, size=10), work(cluster, 1, 50, size=10, by=0)
        (weights, _), _ = await asyncio.gather(busy, idle)
    assert weights == pytest.approx(np.full(10, 50))


@simulated
async def test_a_very_slow_worker_holds_nobody_up_and_all_its_fragments_count():
    async def slow():
        async with cluster.model_server(zeros(), 2) as server:
            await drift(server, 6, seconds=0.32, by=1)
            shared = await server.snapshot()
            await server.finish()
        return shared["w"]

    async def fast(rank):
        async with cluster.model_server(zeros(), rank) as server:
            await drift(server, 200, by=-0.001)
            stats = server.stats
            await server.finish()
        return stats

    # Its steps are a thousand times the others', so that they show.
    async with Cluster(drivers=streaming(frequency=4), workers=3, guard=False) as cluster:
        shared, stats, _ = await asyncio.gather(slow(), fast(0), fast(1))
    assert stats["frequency"] == pytest.approx(4, rel=0.15)
    assert -0.15 < shared.min() <= shared.max() < 1, "without it they would be near -0.2"


@pytest.mark.parametrize("size", [10, SIZE])
@simulated
async def test_rounds_go_on_for_a_late_worker_when_the_punctual_one_has_left(size):
    async with Cluster(drivers=streaming(), workers=2, network=MemoryNetwork(delay=0.001)) as job:
        async with together(*(job.model_server(zeros(size), r) for r in (0, 1))) as (early, late):
            await asyncio.gather(drift(early, 5), drift(late, 5))
            job.network.freeze("worker-1")
            await asyncio.gather(drift(early, 30), drift(late, 30))
            await early.shutdown()
            job.network.thaw("worker-1")
            await drift(late, 10)
            before = late.stats["rounds"]
            await drift(late, 50)
            assert late.stats["rounds"] > before + 20


@simulated
async def test_progress_that_two_workers_made_before_either_heard_of_the_other_counts_once():
    async with Cluster(drivers=streaming(), workers=2) as cluster:
        async with together(*(cluster.model_server(zeros(10), r) for r in (0, 1))) as workers:
            for server in workers:
                server.params["w"] += 1
                await server.sync(samples=100)
                await asyncio.sleep(1)
            await finish(*workers)
    assert workers[0].params["w"] == pytest.approx(np.ones(10), abs=0.2)


@simulated
async def test_a_run_resumed_with_another_frequency_takes_it_up_at_once(tmp_path):
    for frequency in (1000, 2):
        settings = {"drivers": streaming(frequency=frequency), "resume": frequency == 2}
        async with Cluster(output=tmp_path, **settings) as cluster:
            _, stats = await work(cluster, 0, 60)
    assert stats["frequency"] == pytest.approx(2, rel=0.1)


@simulated
async def test_a_leavers_rest_reaches_its_successor():
    async with Cluster(drivers=streaming(frequency=1000)) as cluster:
        async with cluster.model_server(zeros()) as first:
            await drift(first, 5)
        async with cluster.model_server(zeros()) as second:
            assert second.start_position == (5, 0)
            await drift(second, 5)
            await second.finish()
    assert np.abs(second.params["w"] - 10).max() < 0.1


@pytest.mark.parametrize("moment", np.linspace(0.1, 0.14, 5))
@simulated
async def test_an_exact_job_loses_nothing_with_its_master(tmp_path, moment):
    network = MemoryNetwork(delay=0.007)
    async with Cluster(drivers=streaming(bits=32), output=tmp_path, network=network) as cluster:
        async with cluster.model_server(zeros(70_000)) as server:
            training = asyncio.create_task(drift(server, 200))
            await asyncio.sleep(moment)
            await cluster.restart_master()
            await training
            await server.finish()
        assert (await cluster.finish())["master"]["recovered"]["from"] == "worker 0"
    assert set(server.params["w"]) == {200}


@simulated
async def test_frozen_tensors_cost_no_bytes_and_other_types_and_buffers_are_shared():
    def model():
        kinds = {"half": np.float16, "double": np.float64, "w": np.float32, "seen": np.int64}
        return {"base": np.ones(SIZE, np.float32)} | {n: np.zeros(9, t) for n, t in kinds.items()}

    async with Cluster(drivers=streaming(), workers=2) as cluster:
        async with together(*(cluster.model_server(model()) for _ in range(2))) as (busy, other):
            busy.set_trainable(["half", "double", "w"])
            other.set_trainable([])
            before = busy.stats["bytes_sent"]
            for _ in range(40):
                for name in ("half", "double", "seen"):
                    busy.params[name] += 1
                await asyncio.gather(drift(busy, 1), drift(other, 1, by=0))
            assert other.params["double"].min() > 30
            await finish(busy, other)
            assert busy.stats["bytes_sent"] - before < SIZE / 8
    assert set(other.params["base"]) == {1}
    for name in ("half", "double", "w", "seen"):
        np.testing.assert_allclose(other.params[name], 40, rtol=1e-5)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda part: replace(part, payload=part.payload[:-1]),
        lambda part: replace(part, payload=np.full_like(part.payload, 255)),
        lambda part: replace(part, bits=3),
        lambda part: replace(part, effort=replace(part.effort, lateness=1e308)),
        lambda part: replace(part, stretch=Stretch(0, 17)),
        lambda part: replace(part, effort=replace(part.effort, training_seconds=np.nan)),
    ],
)
@simulated
async def test_a_malformed_part_is_refused_and_the_job_goes_on(spoil, monkeypatch):
    async with Cluster(drivers=streaming()) as cluster, cluster.model_server(zeros()) as server:
        check = (master := cluster.master.provider.drivers[0]).check
        with monkeypatch.context() as patch:
            patch.setattr(master, "check", lambda part, layout: check(spoil(part), layout))
            with pytest.raises(ProtocolError, match="refused an update"):
                await drift(server, 2, by=0)
        await drift(server, 10)
        await server.finish()
    assert np.abs(server.params["w"] - 10).max() < 0.1


async def test_a_loop_that_awaits_nothing_else_still_has_its_rounds():
    async with Cluster(drivers=streaming(frequency=2), sockets=True) as cluster:
        async with cluster.model_server(zeros(10)) as server:
            for _ in range(100_000):
                server.params["w"] += 1
                await server.sync()
                if server.stats["rounds"] == 20:
                    break
            assert server.stats["rounds"] == 20
