"""Faults behind relays, written out so that no change of timing can hide them."""

import asyncio

import numpy as np
import pytest

from tests.replica.jobs import EXACT, add_ones, finish, together, zeros
from tests.simulated import simulated
from voidps import NodeRole, PeerLostError
from voidps.compression import BlockQuantiser
from voidps.node.protocol import Digest
from voidps.replica import Layout
from voidps.streaming import fragments
from voidps.streaming.fragments import Fragments, Stretch
from voidps.streaming.messages import Effort, Limit, MergedParts, PartDetails, Plan, StreamingRest
from voidps.streaming.rounds import Rounds
from voidps.testing import Cluster, MemoryNetwork


@pytest.mark.parametrize("rejoin_timeout", [6, 8])
@simulated
async def test_a_worker_that_gives_up_names_the_master_though_its_relay_answers(rejoin_timeout):
    async with Cluster(drivers=EXACT, failure_timeout=2) as cluster:
        relay = await cluster.relay()
        cluster.config = cluster.config.replace(rejoin_timeout=rejoin_timeout)
        with pytest.raises(PeerLostError) as error:
            async with cluster.model_server(zeros(), 0, relay=relay.address) as worker:
                cluster.network.kill("master")
                await add_ones(worker, 1000, 0.1)
    assert f"lost the master, through the relay at {relay.address}" in str(error.value)
    assert f"the master at {cluster.config.master}" in str(error.value).partition("rejoin")[2]


def test_a_round_that_takes_a_leavers_merged_part_early_takes_those_merged_with_it():
    """Or a new master would be sent the other's part again, of which the log has a share."""
    rounds = Rounds(Fragments(Layout.of(zeros()), BlockQuantiser(32)))
    plan, effort = Plan(0, 1, 1, 0.1, 0, Limit.STEPS), Effort(1, 1, 0.1, 0, 0)
    for slots in Stretch(0, 1), Stretch(0, 1), Stretch(1, 2):
        details = (PartDetails(0, effort),) * 2
        merged = MergedParts(slots, 32, np.zeros(400, np.uint8), 1, None, 1, details)
        for worker, part in zip(["leaver", "other"], merged.stand_ins(), strict=True):
            rounds.add(worker, part, Plan(slots.start, 1, 1, 0.1, 0, Limit.STEPS), 0)
    rounds.add("leaver", StreamingRest(Stretch(0, 1), 32, np.zeros(0), 0, effort), plan, 0)
    closed = rounds.close_if_due(["leaver", "other"], plan, 0, 1)
    assert closed.slots == range(1)
    assert [len(closed.parts[worker]) for worker in ("leaver", "other")] == [4, 3]


@simulated
async def test_what_follows_a_wild_update_stays_out_of_the_others_merged_parts(monkeypatch):
    monkeypatch.setattr(fragments, "_LEAST_BLOCKS", 1)  # so that several parts are on their way

    async def train(worker, block, wild_at=None):
        blocks = worker.params["w"].reshape(4, 256)
        for step in range(30):
            await asyncio.sleep(0.2)
            if step == wild_at:
                blocks[2] += 1024
                block = 3
            blocks[block] += 1
            await worker.sync()

    async with Cluster(drivers={"streaming": {"frequency": 4}}, workers=3) as cluster:
        relay = await cluster.relay()
        servers = (cluster.model_server(zeros(1024), n, relay=relay.address) for n in range(3))
        async with together(*servers) as workers:
            await asyncio.gather(
                train(workers[0], 0), train(workers[1], 0), train(workers[2], 1, 18)
            )
            await finish(*workers)
        assert (await cluster.master.finish())["held_back"] == [2]
    assert workers[0].params["w"][:512].all()
    assert not workers[0].params["w"][512:].any()


@simulated
async def test_a_restarted_worker_hears_its_position_before_its_relay_gives_it_the_model():
    async with Cluster(drivers=EXACT, workers=2) as cluster:
        relay = await cluster.relay()
        stayer, leaver = (cluster.model_server(zeros(), n, relay=relay.address) for n in (0, 1))
        await asyncio.gather(stayer.launch(), leaver.launch())
        await add_ones(leaver, 3)
        await leaver.shutdown()
        cluster.network.throttle("master", up=2e3)  # each message takes its time
        async with cluster.model_server(zeros(), 1, relay=relay.address) as successor:
            assert successor.start_position == (3, 0)
            await finish(stayer, successor)
        await stayer.shutdown()


@simulated
async def test_a_relay_that_dials_again_while_a_busy_master_admits_it_is_admitted_once():
    async with Cluster(drivers=EXACT, network=MemoryNetwork(delay=0.01)) as cluster:
        async with cluster.master.provider.drivers[0].context.exclusive():
            relay = await cluster.relay(rank=0)
            await asyncio.sleep(1)
            context = relay.provider.drivers[0].context
            context.hang_up(next(iter(context.peers)).id, "it has found a nearer way")
            await asyncio.sleep(1)
        async with cluster.model_server(zeros(), 0, relay=relay.address) as worker:
            await add_ones(worker, 3, 1)
            await worker.finish()
        summary = await cluster.master.finish()
    assert summary["outcome"] == "finished"
    assert [row["rank"] for row in summary["relays"]] == [0]


@simulated
async def test_a_worker_that_returns_is_not_taken_back_to_the_snapshot_that_it_left_unfetched():
    network, model = MemoryNetwork(delay=0.01), zeros(1 << 16)
    model["w"] += 1
    drivers = {"gradient_sharing": {"threshold": 1, "scale": "sum"}}  # small entries, a long log
    async with Cluster(drivers=drivers, network=network, failure_timeout=2) as cluster:
        relay = await cluster.relay()
        async with cluster.model_server(model, 0, relay=relay.address) as first:
            network.throttle("worker-1", down=1e5)
            second = cluster.model_server(zeros(1 << 16), 1, relay=relay.address)
            joining = asyncio.create_task(second.launch())
            await asyncio.sleep(1)
            network.partition("worker-1", "relay-0")
            network.throttle("worker-1")
            await joining
            for step in range(40):
                if step == 10:
                    network.heal()
                for worker in first, second:
                    worker.params["w"][0] += 1
                    await worker.sync()
                await asyncio.sleep(0.25)
            assert [row["relay"] for row in cluster.master.stats["workers"]] == [0, 0]
            await finish(first, second)
            await second.shutdown()
    assert (second.stats["updates_lost"], model["w"][0]) == (0, 81)


@simulated
async def test_a_new_master_waits_for_the_workers_whose_relay_died_with_the_last(tmp_path):
    async with Cluster(drivers=EXACT, output=tmp_path, buffer_bytes=1024) as cluster:
        relay = await cluster.relay()
        async with cluster.model_server(zeros(), 0, relay=relay.address) as worker:
            await add_ones(worker, 20, 0.1)
            await asyncio.sleep(1)
            cluster.network.kill("relay-0")
            await cluster.restart_master()
            await worker.finish()
        await relay.__aexit__(asyncio.CancelledError)
    assert (worker.params["w"] == 20).all()


@simulated
async def test_a_new_master_waits_for_the_copy_of_a_worker_whose_relay_dies_under_it(tmp_path):
    async with Cluster(drivers=EXACT, output=tmp_path, buffer_bytes=1024) as cluster:
        relay = await cluster.relay()
        async with cluster.model_server(zeros(1 << 14), 0, relay=relay.address) as worker:
            await add_ones(worker, 5, 0.1)
            await asyncio.sleep(1)
            cluster.network.throttle("worker-0", up=1e4)
            await cluster.restart_master()
            await asyncio.sleep(3)
            assert cluster.master.stats["updates"] == 0  # it is still fetching
            cluster.network.kill("relay-0", reset=True)
            await worker.finish()
        await relay.__aexit__(asyncio.CancelledError)
    assert (worker.params["w"] == 5).all()


@pytest.mark.parametrize("row", [(1, 0.0, ["text"]), (1, 0.0, [7]), (float("inf"), 0.0, []), (1,)])
@simulated
async def test_a_malformed_digest_is_refused_and_the_job_goes_on(row):
    async with Cluster(drivers=EXACT) as cluster:
        relay = await cluster.relay()
        async with cluster.model_server(zeros(), 0, relay=relay.address) as worker:
            context = relay.provider.drivers[0].context
            master = next(peer for peer in context.peers if peer.role is NodeRole.MASTER)
            context.send(master.id, Digest.of([row]))
            await add_ones(worker, 3, 1)
            assert cluster.master.stats["refused"] == 1
            await worker.finish()
        assert (await cluster.master.finish())["outcome"] == "finished"


@simulated
async def test_a_rest_that_is_too_large_to_be_merged_still_takes_up_what_the_relay_owes():
    async def train(worker, seed):
        steps = np.random.default_rng(seed).standard_normal((12, 512), np.float32)
        steps[-1] *= 100
        for step in steps[:-1]:
            await asyncio.sleep(0.2)
            worker.params["w"] += step
            await worker.sync()
        worker.params["w"] += steps[-1]
        await worker.finish()
        return steps.sum(axis=0)

    async with Cluster(drivers={"streaming": {}}, workers=2) as cluster:
        relay = await cluster.relay()
        servers = (cluster.model_server(zeros(512), n, relay=relay.address) for n in range(2))
        async with together(*servers) as workers:
            totals = await asyncio.gather(*map(train, workers, range(2)))
    assert np.std(workers[0].params["w"] - np.mean(totals, axis=0)) < 0.1  # amplification adds 0.02
