"""Jobs behind relays, in memory, one story each."""

import asyncio

import numpy as np
import pytest

from tests.relays.trees import all_add_ones, behind, relay_numbers
from tests.replica.jobs import EXACT, finish
from tests.simulated import simulated
from voidps import ConfigurationError, HandshakeError
from voidps.testing import Cluster, MemoryNetwork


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
        expected = 200 if drivers is EXACT else pytest.approx(40, rel=0.001)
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


@simulated
async def test_the_end_waits_for_workers_whose_relay_has_died():
    async with Cluster(drivers=EXACT, workers=2) as cluster:
        relay = await cluster.relay()
        async with behind(cluster, None, relay) as (direct, relayed):
            await all_add_ones([direct], 1)
            finishing = asyncio.create_task(direct.finish())
            cluster.network.kill("relay-0")
            await all_add_ones([relayed], 3)
            await asyncio.gather(relayed.finish(), finishing)
            await relay.__aexit__(asyncio.CancelledError)
            assert set(direct.params["w"]) == {4}


@simulated
async def test_workers_behind_a_relay_outlive_their_master(tmp_path):
    async with Cluster(drivers=EXACT, workers=2, output=tmp_path) as cluster:
        relay = await cluster.relay()
        async with behind(cluster, relay, relay) as workers:
            training = asyncio.create_task(all_add_ones(workers, 40, 0.1))
            await asyncio.sleep(1.05)
            await cluster.restart_master()
            await training
            assert relay_numbers(cluster) == [0, 0]
            await finish(*workers)
            assert set(workers[0].params["w"]) == {80}


@simulated
async def test_a_relay_with_other_options_is_refused_by_name():
    async with Cluster(drivers={"streaming": {"bits": 4}}) as cluster:
        relay = await cluster.relay(drivers={"streaming": {}})
        with pytest.raises(HandshakeError, match="option 'bits' is 1 there and 4 in the job"):
            await relay.finish()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"relay": None}, "relay: is needed"),
        ({"shards": 1}, "shards: rule out relays"),
        ({"relay": "10.0.0.1:7071"}, "relay: listening on 10.0.0.1:7071 lets anyone"),
        ({"relay": "127.0.0.1:7071", "parent": "127.0.0.1:7071"}, "own parent"),
    ],
)
@simulated
async def test_a_relay_that_cannot_work_says_why(changes, cause):
    async with Cluster() as cluster:
        with pytest.raises(ConfigurationError, match=cause):
            await cluster.relay(**changes)


async def test_relays_carry_an_encrypted_job_over_real_sockets(tmp_path):
    (secret := tmp_path / "secret").write_text("a long enough secret, for a test only")
    async with Cluster(sockets=True, workers=2, secret_file=secret) as cluster:
        outer = await cluster.relay()
        inner = await cluster.relay(parent=outer.address)
        async with behind(cluster, outer, inner) as workers:
            await all_add_ones(workers, 5)
            await finish(*workers)
        assert (await cluster.master.finish())["identical"]
        assert workers[0].params["w"].min() > 0


@pytest.mark.parametrize(("size", "gap"), [(1, 0), (2, 0), (3, 3)])
@simulated
async def test_relays_whose_parents_form_a_ring_settle_and_say_so(size, gap, caplog):
    async with Cluster(drivers=EXACT, workers=size, network=MemoryNetwork(delay=0.01)) as cluster:
        relays = []
        for rank in range(size):
            address, parent = f"127.0.0.1:{7100 + rank}", f"localhost:{7100 + (rank + 1) % size}"
            relays.append(await cluster.relay(rank=rank, relay=address, parent=parent))
            await asyncio.sleep(gap)
        await asyncio.sleep(60)
        assert "Check each relay's `parent`" in caplog.text
        caplog.clear()
        async with behind(cluster, *relays) as workers:
            await all_add_ones(workers, 25, 1.0)
            assert relay_numbers(cluster) == list(range(size))
            assert caplog.text == ""
            await finish(*workers)


@simulated
async def test_a_relay_of_another_driver_is_refused():
    async with Cluster(drivers={"streaming": {}}) as cluster:
        with pytest.raises(HandshakeError, match="AveragingDriver, and the job runs Streaming"):
            await (await cluster.relay(drivers={"averaging": {}})).finish()


@simulated
async def test_a_worker_behind_a_relay_says_how_long_it_waits_for_the_master(caplog):
    async with Cluster(drivers=EXACT) as cluster:
        async with behind(cluster, await cluster.relay()) as workers:
            await all_add_ones(workers, 1)
            cluster.network.partition("worker-0", "relay-0")
            cluster.network.partition("worker-0", "master")
            await asyncio.sleep(30)
            assert "waiting up to 899 s for the master" in caplog.text
            cluster.network.heal()
            await finish(*workers)
