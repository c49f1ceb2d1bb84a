import asyncio
from dataclasses import dataclass

import numpy as np
import pytest

from tests.node.drivers import LINEAR, TALLY, Count, Word
from tests.node.linear import Batch
from tests.simulated import simulated
from voidps import ConfigurationError, DriverError, Frame, PeerLostError, TrainingMessage
from voidps.testing import Cluster, MemoryNetwork, ShardedDriverContract


def batches(count):
    rng = np.random.default_rng(0)
    return [Batch(x, x @ np.arange(8.0)) for x in rng.normal(size=(count, 16, 8))]


class TestLeastSquares(ShardedDriverContract):
    drivers = LINEAR

    async def train(self, worker):
        for batch in batches(20):
            await worker.request(batch)


@pytest.mark.parametrize("sockets", [False, True])
@pytest.mark.parametrize("shards", [0, 1, 3])
async def test_the_plugin_matches_plain_numpy(shards, sockets):
    w, expected = np.zeros(8), []
    for batch in batches(3):
        error = batch.x @ w - batch.y
        w -= 0.1 * error @ batch.x / len(error)
        expected.append(error @ error)
    first, *rest = batches(3)
    async with Cluster(drivers=LINEAR, shards=shards, sockets=sockets) as cluster:
        worker = await cluster.worker()
        losses = [await worker.request(first), *await worker.request(Frame(rest))]
        assert losses == pytest.approx(expected)
        assert await worker.get_vector("w") == pytest.approx(w)
        assert await worker.request(Frame([])) == []
        assert (await cluster.finish())["updates"] == 3


@simulated
async def test_a_failing_hook_fails_its_request_and_nothing_else():
    async with Cluster(drivers=TALLY, shards=3) as cluster:
        worker = await cluster.worker()
        with pytest.raises(
            DriverError, match="pick_training on shard 1 raised ValueError: told to"
        ):
            await worker.request(Count("raise"))
        assert await worker.request(Count()) == 1
        with pytest.raises(DriverError, match="cannot send"):
            await worker.request(Count("unsendable"))
        assert not any(len(shard.clipboard) for shard in cluster.shards)


@simulated
async def test_a_piece_that_never_comes_expires_naming_its_shard():
    async with Cluster(drivers=TALLY, shards=3) as cluster:
        worker = await cluster.worker()
        with pytest.raises(DriverError, match="Count expired waiting for shard 1,"):
            await worker.request(Count("forget"))
        assert not any(len(shard.clipboard) for shard in cluster.shards)


@simulated
async def test_a_slow_shard_is_waited_for_with_a_log_line(caplog):
    async with Cluster(drivers=TALLY, shards=2) as cluster:
        assert await (await cluster.worker()).request(Count("dawdle")) == 1
    assert "still waiting for shard" in caplog.text


@simulated
async def test_a_dead_shard_is_named_to_the_worker_and_in_the_summary():
    async with Cluster(drivers=TALLY, shards=3) as cluster:
        worker = await cluster.worker()
        cluster.network.kill("shard-1")
        with pytest.raises(PeerLostError, match="shard 1 at"):
            await worker.request(Count())
        summary = await cluster.master.finish()
    assert summary["outcome"] == "failed"
    assert "shard 1 at" in summary["reason"]


@simulated
async def test_shards_go_on_while_the_master_is_restarted(tmp_path):
    async with Cluster(drivers=TALLY, shards=2, output=tmp_path) as cluster:
        worker = await cluster.worker()
        await worker.request(Count())
        await cluster.restart_master()
        assert await worker.request(Count()) == 2
        assert (await cluster.finish())["outcome"] == "finished"


@simulated
async def test_overlapping_requests_stay_within_the_budget():
    network, budget = MemoryNetwork(delay=0.01), 100_000
    async with Cluster(drivers=TALLY, network=network, buffer_bytes=budget) as cluster:
        worker = await cluster.worker()
        asked = [worker.request(Count(ballast=np.zeros(4000))) for _ in range(50)]
        assert sorted(await asyncio.gather(*asked)) == list(range(1, 51))
        assert budget / 2 < network.peak_queued_bytes < 2 * budget
        assert await worker.request(Count(ballast=np.zeros(budget))) == 51


@simulated
async def test_drivers_share_a_node_and_one_may_take_frames_whole():
    async with Cluster(drivers=TALLY | {"tests.node.drivers:Joiner": {}}, shards=2) as cluster:
        worker = await cluster.worker()
        assert await worker.request(Frame([Word("a"), Word("b")])) == "a b"
        assert await worker.request(Frame([Word("a"), Count(), Count()])) == ["a", 1, 2]
        hooked = [shard.provider.get_trainer(Count()).completed for shard in cluster.shards]
        assert sorted(hooked) == [[], [1, 2]]


@simulated
async def test_bad_requests_are_refused_at_the_sender():
    @dataclass(frozen=True)
    class Stray(TrainingMessage):
        pass

    async with Cluster(drivers=LINEAR) as cluster:
        worker = await cluster.worker()
        with pytest.raises(DriverError, match="no driver takes Stray"):
            await worker.request(Stray())
        with pytest.raises(ConfigurationError, match="not a str"):
            await worker.request("hello")
        with pytest.raises(ConfigurationError, match="x"):
            await worker.request(Batch("text", np.zeros(1)))


@pytest.mark.parametrize("shards", [0, 4])
@simulated
async def test_vectors_are_read_and_assigned_across_shards(shards):
    table = np.arange(24.0).reshape(4, 6)
    async with Cluster(drivers=TALLY, shards=shards) as cluster:
        worker = await cluster.worker()
        await worker.assign("cells", table)
        await worker.assign("cells", -1, row=2)
        table[2] = -1
        for row in (None, 1, slice(1, 3), [3, 0]):
            got = await worker.get_vector("cells", row)
            assert np.array_equal(got, table if row is None else table[row])
        with pytest.raises(DriverError, match=r"shape \(5,\)"):
            await worker.assign("cells", np.zeros(5), row=0)
        with pytest.raises(DriverError, match="has 4 rows"):
            await worker.get_vector("cells", 9)
        with pytest.raises(DriverError, match=r"no array is named 'w'; there are \['cells'\]"):
            await worker.get_vector("w")
        (await cluster.master.get_vector("cells"))[:] = 0
        assert np.array_equal(await worker.get_vector("cells"), table)
