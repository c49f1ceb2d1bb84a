import asyncio

import pytest

from tests.node.drivers import LINEAR, TALLY, Count
from tests.simulated import simulated
from voidps import (
    ConfigurationError,
    HandshakeError,
    NodeRole,
    PeerLostError,
    VoidConfiguration,
    VoidParameterServer,
)
from voidps.node import JobControl
from voidps.testing import Cluster, MemoryNetwork


@simulated
async def test_ranks_are_the_lowest_free_and_a_live_duplicate_is_refused():
    async with Cluster(drivers=TALLY) as cluster:
        ranks = [(await cluster.worker(rank=wanted)).rank for wanted in (1, None, None)]
        assert ranks == [1, 0, 2]
        with pytest.raises(HandshakeError, match="rank 1 is taken"):
            await cluster.worker(rank=1)


@simulated
async def test_a_restarted_worker_gets_its_rank_before_its_predecessor_is_missed():
    async with Cluster(drivers=TALLY) as cluster:
        await cluster.worker(rank=0)
        cluster.network.kill("worker-0")
        assert (await cluster.worker(rank=0)).rank == 0


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"drivers": TALLY}, "runs the driver Tally"),
        ({"drivers": {next(iter(LINEAR)): {"features": 9}}}, "'features' is 9 there and 8"),
        ({"shards": 2}, "`shards` is 2 there and 0"),
    ],
)
@simulated
async def test_a_node_of_another_job_is_refused_and_counted(change, complaint):
    async with Cluster(drivers=LINEAR) as cluster:
        with pytest.raises(HandshakeError, match=complaint):
            await cluster.worker(**change)
        assert cluster.master.stats["refused"] == 1
        assert cluster.master.stats["workers"] == []


@simulated
async def test_a_worker_does_not_rejoin_another_run():
    async with Cluster(drivers=TALLY) as cluster:
        worker = await cluster.worker()
        cluster.network.kill("master", reset=True)
        transport = cluster.transport("master")
        async with VoidParameterServer(cluster.config, NodeRole.MASTER, transport=transport):
            with pytest.raises(HandshakeError, match="--resume"):
                await worker.finish()


@simulated
async def test_an_absent_master_gives_a_log_line_and_then_an_error(caplog):
    config = VoidConfiguration(master="127.0.0.1:7171", connect_timeout=20)
    worker = VoidParameterServer(config, NodeRole.WORKER, transport=MemoryNetwork().transport())
    with pytest.raises(PeerLostError, match=r"the master at 127\.0\.0\.1:7171"):
        await worker.__aenter__()
    assert "waiting up to 20 s for the master at 127.0.0.1:7171" in caplog.text
    assert asyncio.get_running_loop().time() == pytest.approx(20, abs=1)


@simulated
async def test_a_shard_that_never_comes_is_named():
    config = VoidConfiguration(drivers=TALLY, shards=1)
    transport = MemoryNetwork().transport()
    async with VoidParameterServer(config, NodeRole.MASTER, transport=transport) as master:
        assert "shard 0 did not join" in (await master.finish())["reason"]


@pytest.mark.parametrize("waiver", [{}, {"insecure": True}, {"secret_file": "job.secret"}])
@simulated
async def test_listening_beyond_loopback_needs_a_secret_or_a_waiver(waiver, tmp_path):
    (tmp_path / "job.secret").write_text("s3cret")
    cluster = Cluster(drivers=TALLY, bind="0.0.0.0:0", folder=tmp_path, **waiver)
    if waiver:
        async with cluster:
            assert await (await cluster.worker()).request(Count()) == 1
    else:
        with pytest.raises(ConfigurationError, match="insecure: true"):
            await cluster.__aenter__()


@simulated
async def test_endings_are_honest():
    async with Cluster(drivers=TALLY) as cluster:
        await cluster.worker()
        summary = await cluster.finish()
        assert (summary["outcome"], summary["reason"]) == ("failed", "nothing was trained")
    async with Cluster(drivers=TALLY, workers=2) as cluster:
        await (await cluster.worker()).request(Count())
        async with JobControl(cluster.config, transport=cluster.transport("launcher")) as job:
            await job.script_exited(1, 3)
        summary = await cluster.finish()
        assert summary["outcome"] == "failed"
        assert summary["reason"] == "worker 1 failed for good, with exit code 3"


@simulated
async def test_figures_reach_the_status_and_stay_valid_json():
    async with Cluster(drivers=TALLY) as cluster:
        worker = await cluster.worker()
        worker.report(loss=float("nan"), phase="warm-up")
        with pytest.raises(ConfigurationError, match="neither a number nor text"):
            worker.report(loss=[1, 2])
        await asyncio.sleep(2)
        [row] = cluster.master.stats["workers"]
        assert row["figures"] == {"loss": "nan", "phase": "warm-up"}


@simulated
async def test_a_drivers_broken_figures_do_not_end_the_job(monkeypatch):
    monkeypatch.setattr("tests.node.drivers.Tally.statistics", lambda _: 1 / 0)
    async with Cluster(drivers=TALLY) as cluster:
        await (await cluster.worker()).request(Count())
        summary = await cluster.finish()
    assert summary["outcome"] == "finished"
    assert "Tally.statistics raised ZeroDivisionError" in summary["master"]["error"]


@simulated
async def test_the_end_waits_for_word_of_a_script_that_has_just_crashed():
    async with Cluster(workers=2, drivers=TALLY) as cluster:
        done, crashing = await cluster.worker(), await cluster.worker(launch_token="token")
        await done.request(Count())
        ending = asyncio.create_task(done.finish())
        await crashing.__aexit__(RuntimeError)
        await asyncio.sleep(1)
        async with JobControl(cluster.config, transport=cluster.transport("launcher")) as job:
            await job.script_exited(None, 1, token="token")
        assert "worker 1 failed for good" in (await cluster.master.finish())["reason"]
        await ending
