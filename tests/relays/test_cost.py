"""What crosses a relay's link up, however many workers are behind it."""

import asyncio

import numpy as np
import pytest

from tests.relays.trees import all_add_ones, behind
from tests.replica.jobs import EXACT, finish, zeros
from tests.simulated import simulated
from tests.streaming.jobs import SIZE, drift
from voidps.testing import Cluster


async def growth(server, key, work):
    before = server.stats[key]
    await work
    await asyncio.sleep(0.1)
    return server.stats[key] - before


@simulated
async def test_under_streaming_a_site_costs_what_one_worker_does():
    async with Cluster(drivers={"streaming": {"frequency": 1}}, workers=6) as cluster:
        outer = await cluster.relay()
        inner = await cluster.relay(parent=outer.address)
        async with behind(cluster, *[outer, inner] * 3, size=SIZE) as workers:

            def train():
                return asyncio.gather(*(drift(worker, 10) for worker in workers))

            await train()
            for sent, received in (
                ("bytes_sent", "bytes_received"),
                ("bytes_received", "bytes_sent"),
            ):
                own = await growth(workers[0], sent, train())
                assert await growth(cluster.master, received, train()) == pytest.approx(
                    own, rel=0.1
                )
            await finish(*workers)


@pytest.mark.parametrize("relays_drivers", [EXACT, {"some.plugin:Driver": {}}])
@simulated
async def test_an_entry_goes_down_once_whether_or_not_the_relay_has_the_driver(relays_drivers):
    async with Cluster(drivers=EXACT, workers=4) as cluster:
        relay = await cluster.relay(drivers=relays_drivers)
        async with behind(cluster, *[relay] * 4, size=10_000) as workers:
            sent = await growth(cluster.master, "bytes_sent", all_add_ones(workers, 3))
            assert sent == pytest.approx(4 * 3 * 40_000, rel=0.03)
            await finish(*workers)
            assert set(workers[0].params["w"]) == {12}


@simulated
async def test_a_joiner_gets_the_model_from_its_relay():
    model = {"w": np.random.default_rng(0).random(100_000, np.float32)}
    async with Cluster(drivers=EXACT) as cluster:
        relay = await cluster.relay()
        async with cluster.model_server(model, 0) as first:
            await all_add_ones([first], 1)
            await asyncio.sleep(1)
            joiner = cluster.model_server(zeros(100_000), 1, relay=relay.address)
            assert await growth(cluster.master, "bytes_sent", joiner.launch()) < 5_000
            assert (joiner.params["w"] == model["w"]).all()
            await finish(first, joiner)
            await joiner.__aexit__(None, None, None)


@simulated
async def test_reports_go_up_together_and_none_is_lost():
    async with Cluster(drivers=EXACT, workers=12) as cluster:
        relay = await cluster.relay()
        async with behind(cluster, *[relay] * 12) as workers:
            for worker in workers:
                worker.report(loss=worker.rank)
            await asyncio.sleep(2.5)
            assert [row["figures"] for row in cluster.master.stats["workers"]] == [
                {"loss": rank} for rank in range(12)
            ]
            own = await growth(workers[0], "bytes_sent", asyncio.sleep(10))
            assert await growth(cluster.master, "bytes_received", asyncio.sleep(10)) < 4 * own
            await finish(*workers)
