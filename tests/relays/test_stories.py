"""Jobs behind relays, in memory, one story each."""

import asyncio

import numpy as np
import pytest

from tests.replica.jobs import EXACT, add_ones, finish, together, zeros
from tests.simulated import simulated
from voidps.testing import Cluster, MemoryNetwork


def behind(cluster, *relays, size=100):
    """A worker for each of the relays, where None stands for the master."""
    addresses = [relay and relay.address for relay in relays]
    servers = (cluster.model_server(zeros(size), n, relay=a) for n, a in enumerate(addresses))
    return together(*servers)


def relay_numbers(cluster):
    return [row.get("relay") for row in cluster.master.stats["workers"]]


async def all_add_ones(workers, steps, pause=0.0):
    await asyncio.gather(*(add_ones(worker, steps, pause) for worker in workers))


@pytest.mark.parametrize("drivers", [EXACT, {"streaming": {}}, {"averaging": {}}])
@simulated
async def test_workers_at_every_depth_end_with_one_model(drivers):
    async with Cluster(drivers=drivers, workers=5) as cluster:
        outer = await cluster.relay(rank=0)
        inner = await cluster.relay(rank=1, parent=outer.address)
        async with behind(cluster, None, outer, outer, inner, inner) as workers:
            await all_add_ones(workers, 40, 0.01)
            assert relay_numbers(cluster) == [None, 0, 0, 1, 1]
            await finish(*workers)
        summary, *ends = await asyncio.gather(*(n.finish() for n in (cluster.master, outer, inner)))
        assert summary["identical"]
        assert ends == [{"outcome": "finished"}] * 2
        assert [row.get("relay") for row in summary["relays"]] == [None, 0]
        expected = 200 if drivers is EXACT else pytest.approx(40, rel=0.05)
        assert workers[0].params["w"].mean() == expected


@pytest.mark.parametrize("fault", ["kill", "freeze", "cut off"])
@simulated
async def test_workers_fall_back_on_the_parent_and_return(fault):
    async with Cluster(drivers=EXACT, workers=3, network=MemoryNetwork(delay=0.01)) as cluster:
        network, outer = cluster.network, await cluster.relay(rank=0)
        inner = await cluster.relay(rank=1, parent=outer.address)
        async with behind(cluster, None, inner, inner) as workers:
            training = asyncio.create_task(all_add_ones(workers, 400, 0.25))
            await asyncio.sleep(5.013)
            if fault == "cut off":
                network.partition("relay-1", "relay-0")
                network.partition("relay-1", "master")
            else:
                getattr(network, fault)("relay-1")
            await asyncio.sleep(30)
            assert relay_numbers(cluster) == [None, 0, 0]
            network.heal()
            network.thaw("relay-1")
            if fault == "kill":
                await inner.__aexit__(asyncio.CancelledError)
                await cluster.relay(rank=1, relay=inner.address, parent=outer.address)
            await asyncio.sleep(30)
            assert relay_numbers(cluster) == [None, 1, 1]
            await training
            await finish(*workers)
            assert {*np.concatenate([worker.params["w"] for worker in workers])} == {1200}
