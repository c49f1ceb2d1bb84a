"""Joining, leaving and failing, one story each."""

import asyncio

import numpy as np
import pytest

from tests.replica.jobs import EXACT, THRESHOLD, add_ones, finish, together, zeros
from tests.simulated import simulated
from voidps import ConfigurationError, JobFinishedError, PeerLostError, ProtocolError
from voidps.sharing.messages import DenseUpdate
from voidps.testing import Cluster, MemoryNetwork


def pair(cluster, size=100):
    return together(*(cluster.model_server(zeros(size), rank) for rank in (0, 1)))


@simulated
async def test_a_worker_that_leaves_hands_in_its_rest_and_the_job_goes_on():
    async with Cluster(drivers=THRESHOLD) as cluster:
        async with cluster.model_server(zeros(), 0) as first:
            await add_ones(first, 3)
            await first.sync(iteration=40, epoch=2)
        async with cluster.model_server(zeros(), 0) as second:
            assert second.params["w"] == pytest.approx(np.full(100, 3))
            assert (second.start_position, second.total_steps) == ((40, 2), 4)
            await second.sync(samples=10)
        assert cluster.master.provider.drivers[0].ledger.last_of_rank(0).samples == 14


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@simulated
async def test_the_others_go_on_without_a_dead_worker(fault):
    async with Cluster(drivers=EXACT, workers=2) as cluster, pair(cluster) as (dead, alive):
        await add_ones(dead, 2)
        getattr(cluster.network, fault)("worker-0")
        await dead.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)
        await add_ones(alive, 3)
        await alive.finish()
        assert set(alive.params["w"]) == {5}


@simulated
async def test_a_worker_that_was_cut_off_rejoins_and_hands_in_what_it_had():
    async with Cluster(drivers=EXACT, workers=2) as cluster, pair(cluster) as (away, home):
        cluster.network.partition("worker-0")
        stepping = asyncio.create_task(add_ones(away, 2))
        await add_ones(home, 30, pause=1)
        assert cluster.master.stats["workers"][0]["state"] == "lost"
        cluster.network.heal()
        await stepping
        await finish(away, home)
        assert set(away.params["w"]) == set(home.params["w"]) == {32}


@simulated
async def test_a_slow_reader_takes_a_snapshot_and_keeps_its_progress():
    settings = {"drivers": EXACT, "workers": 2, "buffer_bytes": 20_000}
    async with Cluster(**settings) as cluster, pair(cluster, 1000) as (slow, fast):
        snapshots = []
        slow.add_model_params_subscriber(snapshots.append)
        slow.params["w"] += 1000
        await add_ones(fast, 100)
        assert slow.stats["bytes_received"] < 40_000
        assert cluster.master.stats["log_bytes"] <= 20_000
        await slow.sync()
        assert set(slow.params["w"]) == {1100}
        assert len(snapshots) == 1


@simulated
async def test_a_joiner_on_a_slow_link_catches_up_while_nobody_stalls():
    network = MemoryNetwork(bandwidth=1e5)

    def model(frozen):
        return zeros() | {"big": np.full(500_000, frozen, np.float32)}

    async with Cluster(drivers=EXACT, network=network) as cluster:
        async with cluster.model_server(model(1)) as busy:
            joiner, clock = cluster.model_server(model(2)), asyncio.get_running_loop().time
            joining, began = asyncio.create_task(joiner.launch()), clock()
            await add_ones(busy, 100, pause=0.1)
            assert clock() - began < 12
            assert not joining.done()
            await joining
            await finish(busy, joiner)
        await joiner.shutdown()
    assert (set(joiner.params["w"]), set(joiner.params["big"])) == ({100}, {1})


@simulated
async def test_a_joiner_skips_the_tensors_that_it_has():
    async with Cluster(drivers=EXACT) as cluster, cluster.model_server(zeros(500_000)):
        async with cluster.model_server(zeros(500_000)) as joiner:
            assert joiner.stats["bytes_received"] < 5000


@simulated
async def test_a_new_master_goes_on_from_the_most_advanced_copy(tmp_path):
    settings = {"drivers": EXACT, "workers": 2, "output": tmp_path}
    async with Cluster(**settings) as cluster, pair(cluster) as (behind, ahead):
        await add_ones(ahead, 5)
        await cluster.restart_master()
        await asyncio.sleep(1)  # the link's loss discards what `behind` has not folded
        await add_ones(behind, 1)
        await finish(behind, ahead)
        summary = await cluster.finish()
    assert summary["master"]["recovered"] == {"from": "worker 1", "updates": 5, "absent": []}
    assert set(behind.params["w"]) == {6}


@simulated
async def test_a_worker_that_missed_the_recovery_sends_its_updates_again(tmp_path):
    settings = {"drivers": EXACT, "workers": 2, "output": tmp_path}
    async with Cluster(**settings) as cluster, pair(cluster) as (behind, ahead):
        await add_ones(ahead, 5)
        cluster.network.partition("worker-1")
        await cluster.restart_master()
        await asyncio.sleep(1)  # the link's loss discards what `behind` has not folded
        await add_ones(behind, 1)
        assert set(behind.params["w"]) == {1}
        cluster.network.heal()
        await ahead.sync()
        await finish(behind, ahead)
        assert set(behind.params["w"]) == {6}
        assert ahead.stats["updates_lost"] == 0


@simulated
async def test_updates_that_come_after_the_end_are_reported_as_lost(caplog):
    async with Cluster(drivers=EXACT, workers=2) as cluster, pair(cluster) as (away, home):
        cluster.network.partition("worker-0")
        stepping = asyncio.create_task(add_ones(away, 1))
        await add_ones(home, 2)
        await home.finish()
        cluster.network.heal()
        await stepping
        assert (set(away.params["w"]), away.stats["updates_lost"]) == ({2}, 1)
    assert "the job ended without 1 of this worker's updates" in caplog.text


@simulated
async def test_a_recovering_master_never_takes_a_fresh_workers_model(tmp_path):
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster:
        async with cluster.model_server(zeros()) as server:
            await add_ones(server, 1)
    for file in tmp_path.glob("checkpoints/*/*.safetensors"):
        file.write_bytes(b"")
    async with Cluster(drivers=EXACT, output=tmp_path, resume=True) as cluster:
        with pytest.raises(ConfigurationError, match="cannot be resumed"):
            await cluster.model_server(zeros()).launch()


@simulated
async def test_without_a_master_a_wait_ends_naming_it():
    async with Cluster(drivers=EXACT, rejoin_timeout=30) as cluster:
        async with cluster.model_server(zeros()) as server:
            cluster.network.kill("master")
            with pytest.raises(PeerLostError, match=f"lost the master at {cluster.config.master}"):
                await add_ones(server, 1)
            assert asyncio.get_running_loop().time() < 30 + 10 + 2


@simulated
async def test_after_the_end_a_known_rank_gets_the_model_and_a_new_one_an_error():
    async with Cluster(drivers=EXACT, workers=2) as cluster:
        async with pair(cluster) as (left, last):
            await left.shutdown()
            await add_ones(last, 2)
            await last.finish()
        async with cluster.model_server(zeros(), 0) as restarted:
            assert restarted.should_stop
            await add_ones(restarted, 1)
            await restarted.finish()
            assert set(restarted.params["w"]) == {2}
        with pytest.raises(JobFinishedError, match="rank 2"):
            await cluster.model_server(zeros(), 2).launch()


@simulated
async def test_a_slow_worker_is_waited_for_by_name_and_can_be_told_to_stop(caplog):
    async with Cluster(drivers=EXACT, workers=2) as cluster, pair(cluster) as (done, slow):
        await add_ones(done, 1)
        finishing = asyncio.create_task(done.finish(stop=True))
        await add_ones(slow, 1, pause=100)
        assert slow.should_stop
        await asyncio.gather(finishing, slow.finish())
    assert "worker 0 is waiting for worker 1" in caplog.text


@pytest.mark.parametrize("changes", [np.full(100, np.nan, np.float32), np.ones(5, np.float32)])
@simulated
async def test_a_malformed_update_is_refused_and_counted_and_changes_nothing(changes, monkeypatch):
    async with Cluster(drivers=EXACT) as cluster, cluster.model_server(zeros()) as server:
        with monkeypatch.context() as patch:
            patch.setattr(server.driver, "share", lambda *_: DenseUpdate({"w": changes}))
            with pytest.raises(ProtocolError, match="refused an update"):
                await server.sync()
        await add_ones(server, 1)
        assert set(server.params["w"]) == {1}
        assert cluster.master.stats["refused"] == 1


@simulated
async def test_a_cancelled_sync_loses_and_doubles_nothing():
    network = MemoryNetwork(delay=0.01)
    async with Cluster(drivers=EXACT, workers=2, network=network) as cluster, pair(cluster) as both:
        for step in range(30):
            server = both[step % 2]
            server.params["w"] += 1
            syncing = asyncio.create_task(server.sync())
            await asyncio.sleep(step * 0.001)
            syncing.cancel()
            await asyncio.wait([syncing])
        await finish(*both)
        assert set(both[0].params["w"]) == {30}


@simulated
async def test_a_cancelled_finish_hands_the_residual_in_once():
    async with Cluster(drivers=THRESHOLD, workers=2) as cluster, pair(cluster) as (hasty, other):
        hasty.params["w"] += 1
        other.params["w"] += 3
        await hasty.sync()
        await other.sync()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hasty.finish(), 1)
        with pytest.raises(JobFinishedError):
            await hasty.sync()
        await hasty.shutdown()
        await other.finish()
        assert np.median(other.params["w"]) == 2


@simulated
async def test_leaving_a_dead_job_says_that_progress_is_lost():
    async with Cluster(drivers=EXACT, rejoin_timeout=30) as cluster:
        with pytest.raises(PeerLostError):
            async with cluster.model_server(zeros()) as server:
                server.params["w"] += 1
                cluster.network.kill("master")
                await asyncio.sleep(60)


@simulated
async def test_a_frozen_observer_holds_no_worker_up():
    async with Cluster(drivers=EXACT, buffer_bytes=5000) as cluster:
        async with cluster.model_server(zeros(10_000)) as worker:
            async with cluster.model_server(observer=True) as observer:
                await observer.snapshot()
                cluster.network.freeze("worker-1")
                await asyncio.wait_for(add_ones(worker, 5), 5)
                cluster.network.thaw("worker-1")
                await finish(worker, observer)
                assert set((await observer.snapshot())["w"]) == {5}
