"""Joiners and readers on links that are slow, or go down, on virtual time."""

import asyncio
import contextlib
import re

import numpy as np
import pytest

from tests.replica.jobs import EXACT, add_ones, finish, together, zeros
from tests.simulated import simulated
from voidps.testing import Cluster

MB = 1_000_000
TOLD = r"cannot keep up: it receives ([\d.]+) Mbit/s, and the job's updates take ([\d.]+) Mbit/s"


def now():
    return asyncio.get_running_loop().time()


def model(frozen, megabytes=8):
    """An update of `w` takes 0.1 MB, and a snapshot so many more."""
    return zeros(25_000) | {"big": np.full(megabytes * MB // 4, frozen, np.float32)}


def worker(cluster, rank, params):
    server = cluster.model_server(params, rank)
    server.set_trainable(["w"])
    return server


@contextlib.asynccontextmanager
async def training(server, pause):
    """Step until the block ends. The list gets an item for each step."""
    steps, is_over = [], False

    async def train():
        while not is_over:
            await add_ones(server, 1, pause)
            steps.append(now())

    task = asyncio.create_task(train())
    try:
        yield steps
    finally:
        is_over = True
        await task


@pytest.mark.parametrize("pause", [2, 0.2], ids=["the same snapshot", "a newer one"])
@simulated
async def test_a_snapshot_goes_on_after_the_link_was_down_for_long(pause):
    async with Cluster(drivers=EXACT) as cluster, worker(cluster, 0, model(1)) as busy:
        cluster.network.throttle("worker-1", down=MB)
        joiner = worker(cluster, 1, model(2))
        async with training(busy, pause) as steps:
            joining = asyncio.create_task(joiner.launch())
            await asyncio.sleep(6.6)
            cluster.network.partition("worker-1")
            await asyncio.sleep(40)
            assert cluster.master.stats["workers"][1]["state"] == "lost"
            cluster.network.heal()
            await joining
            assert joiner.stats["bytes_received"] < 11.5 * MB, "from zero it would be over 14"
        await finish(busy, joiner)
        await joiner.shutdown()
    assert (set(joiner.params["w"]), set(joiner.params["big"])) == ({len(steps)}, {1})


@simulated
async def test_an_optimizers_state_goes_on_too_and_from_the_same_donor():
    async with Cluster(drivers=EXACT, workers=2) as cluster:
        first, second, joiner = (cluster.model_server(zeros(), rank) for rank in range(3))
        for donor in (first, second):
            donor.set_updater_state_provider(lambda: {"m": np.full(MB, now())})
        taken = []
        joiner.add_updater_params_subscriber(taken.append)
        cluster.network.throttle("worker-2", down=MB)
        async with together(first, second), training(first, 2):
            await asyncio.sleep(3)
            joining = asyncio.create_task(joiner.launch())
            await asyncio.sleep(7)
            cluster.network.partition("worker-2")
            async with training(second, 0.5):
                await asyncio.sleep(30)
                cluster.network.heal()
                await joining
            assert joiner.stats["bytes_received"] < 9.5 * MB, "from zero it would be 14"
            await joiner.shutdown()
    assert np.unique(taken[0]["m"]) == pytest.approx([4], abs=0.1)


@simulated
async def test_a_joiner_catches_up_though_its_snapshot_outlasts_the_budget(caplog):
    async with Cluster(drivers=EXACT, buffer_bytes=MB) as cluster:
        async with worker(cluster, 0, model(1, 4)) as busy:
            cluster.network.throttle("worker-1", down=MB / 4)
            joiner, snapshots = worker(cluster, 1, model(2, 4)), []
            joiner.add_model_params_subscriber(lambda _: snapshots.append(now()))
            async with training(busy, 0.6), joiner:
                assert cluster.master.stats["log_bytes"] > 2 * MB
                async with training(joiner, 1):
                    await asyncio.sleep(60)
                assert cluster.master.stats["log_bytes"] <= MB
                assert cluster.master.stats["workers"][1]["lag"] < 5
    assert len(snapshots) == 1
    assert "cannot keep up" not in caplog.text


@pytest.mark.parametrize("from_the_start", [True, False], ids=["a joiner", "a member"])
@simulated
async def test_a_link_slower_than_the_log_is_told_and_stalls_no_longer_each_time(
    from_the_start, caplog
):
    async with Cluster(drivers=EXACT) as cluster:
        async with cluster.model_server(zeros(25_000), 0) as busy:
            if from_the_start:
                cluster.network.throttle("worker-1", down=50_000)
            async with training(busy, 0.5) as fast, cluster.model_server(zeros(25_000), 1) as slow:
                cluster.network.throttle("worker-1", down=50_000)
                began = now()
                async with training(slow, 1) as steps:
                    await asyncio.sleep(200)
                    (shown,) = cluster.master.stats["cannot_keep_up"]
                    cluster.network.throttle("worker-1")
                    await asyncio.sleep(10)
                    assert "cannot_keep_up" not in cluster.master.stats
        assert set(cluster.master.provider.drivers[0].model_arrays()["w"]) == {len(fast + steps)}
    assert max(np.diff([began, *steps])) < 20
    assert max(np.diff(fast)) == pytest.approx(0.5)
    assert shown["rank"] == 1
    for who in ("this node's link", "the link to worker 1.*"):
        link, log = map(float, re.search(f"{who} {TOLD}", caplog.text).groups())
        assert (link, log) == pytest.approx((0.4, 1.6), rel=0.15)


@simulated
async def test_a_slow_joiner_does_not_keep_a_fast_one_waiting():
    async with Cluster(drivers=EXACT) as cluster, worker(cluster, 0, model(1, 2)) as busy:
        cluster.network.throttle("worker-1", down=20_000)
        slow = worker(cluster, 1, model(2, 2))
        async with training(busy, 0.5):
            joining = asyncio.create_task(slow.launch())
            await asyncio.sleep(30)
            began = now()
            async with worker(cluster, 2, model(3, 2)):
                assert now() - began < 1
            assert not joining.done()
            await joining
        await slow.shutdown()
    assert set(slow.params["big"]) == {1}


@simulated
async def test_a_slow_downlink_holds_up_nobodys_large_updates():
    async with Cluster(drivers=EXACT, workers=3, buffer_bytes=50_000) as cluster:
        servers = [cluster.model_server(zeros(100_000), rank) for rank in range(3)]
        async with together(*servers) as (first, second, _):
            cluster.network.throttle("worker-2", down=10_000)
            began = now()
            await asyncio.gather(add_ones(first, 20, 1), add_ones(second, 20, 1))
            assert now() - began < 25
            assert cluster.network.counters["packets_throttled"]
