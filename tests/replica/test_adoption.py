"""A master that has lost its files takes the run over from the workers."""

import asyncio
import contextlib
import json
import shutil

import pytest
from safetensors.numpy import load_file

from tests.disks import full_disk
from tests.node.drivers import TALLY
from tests.replica.jobs import EXACT, THRESHOLD, add_ones, finish, together, zeros
from tests.simulated import simulated
from voidps import (
    ConfigurationError,
    HandshakeError,
    ModelParameterServer,
    NodeRole,
    PeerLostError,
    VoidConfiguration,
    VoidParameterServer,
)
from voidps.testing import Cluster

DRIVERS = {
    "exact": EXACT,
    "threshold": {"gradient_sharing": {"scale": "mean"}},
    "streaming": {"streaming": {}},
    "averaging": {"averaging": {}},
}


async def lose_master(cluster):
    cluster.network.kill("master", reset=True)
    await cluster.master.__aexit__(asyncio.CancelledError)
    shutil.rmtree(cluster.config.output)


async def start_master(cluster, config=None, **keywords):
    transport = cluster.transport("master")
    config = config or cluster.config
    master = VoidParameterServer(config, NodeRole.MASTER, transport=transport, **keywords)
    cluster.master = await master.__aenter__()


def workers(cluster, *ranks):
    return together(*(cluster.model_server(zeros(), rank) for rank in ranks))


async def train(servers, steps):
    await asyncio.gather(*(add_ones(server, steps, pause=0.1) for server in servers))


async def adopt_and_finish(cluster, server, total):
    """The worker has come to no harm."""
    await start_master(cluster, adopt=True)
    await server.finish()
    assert (await cluster.finish())["outcome"] == "finished"
    assert set(load_file(cluster.config.output / "model.safetensors")["w"]) == {total}


@pytest.mark.parametrize("driver", DRIVERS)
@simulated
async def test_under_every_driver_the_run_goes_on_with_all_of_its_steps(tmp_path, driver):
    async with Cluster(drivers=DRIVERS[driver], workers=2, output=tmp_path) as cluster:
        async with workers(cluster, 0, 1) as both:
            await train(both, 20)
            run = cluster.master.stats["run"]
            await lose_master(cluster)
            await asyncio.gather(train(both, 20), start_master(cluster, adopt=True))
            await finish(*both)
        summary = await cluster.finish()
    assert (summary["outcome"], summary["run"], summary["identical"]) == ("finished", run, True)
    assert summary["master"]["recovered"]["from"].startswith("worker")
    assert [worker["steps"] for worker in summary["workers"]] == [40, 40]
    model = load_file(tmp_path / "model.safetensors")["w"]
    assert model == pytest.approx(80 if driver == "exact" else 40, rel=0.02)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["generation"], record["is_started"]) == (2, True)


@pytest.mark.parametrize("driver", DRIVERS)
@simulated
async def test_a_run_whose_model_no_disk_would_take_is_ended_by_another_master(tmp_path, driver):
    async with Cluster(drivers=DRIVERS[driver], workers=2, output=tmp_path) as cluster:
        async with workers(cluster, 0, 1) as both:
            await train(both, 5)
            with full_disk(tmp_path) as refused:
                finishing = asyncio.create_task(finish(*both))
                await asyncio.sleep(5)
                final = cluster.master.provider.drivers[0].model_arrays()["w"].copy()
                await lose_master(cluster)
            assert refused
            await start_master(cluster, adopt=True)
            await finishing
        assert (await cluster.finish())["identical"]
    assert load_file(tmp_path / "model.safetensors")["w"].tolist() == final.tolist()
    assert final == pytest.approx(10 if driver == "exact" else 5, rel=0.02)


@simulated
async def test_one_survivor_is_enough_and_a_newcomers_model_is_not_taken(tmp_path):
    async with Cluster(drivers=EXACT, workers=3, output=tmp_path) as cluster:
        async with workers(cluster, 0, 1, 2) as (first, second, survivor):
            await train([first, second, survivor], 2)
            await add_ones(survivor, 1, pause=1)
            await lose_master(cluster)
            for dead in (first, second):
                cluster.network.kill(f"worker-{dead.rank}")
                await dead.__aexit__(RuntimeError, RuntimeError(), None)
            newcomer = cluster.model_server({"w": zeros()["w"] + 100}, 5)
            await asyncio.gather(newcomer.launch(), start_master(cluster, adopt=True))
            await finish(newcomer, survivor)
            await newcomer.shutdown()
        assert (await cluster.finish())["master"]["recovered"]["absent"] == [0, 1]
    assert set(newcomer.params["w"]) == {7}


@simulated
async def test_an_adopted_run_that_had_not_started_still_waits_for_its_workers(tmp_path):
    async with Cluster(drivers=EXACT, workers=2, output=tmp_path) as cluster:
        early = cluster.model_server(zeros(), 0)
        joining = asyncio.create_task(early.launch())
        await asyncio.sleep(2)
        await lose_master(cluster)
        await start_master(cluster, adopt=True)
        await asyncio.sleep(60)
        assert (joining.done(), cluster.master.stats["state"]) == (False, "waiting")
        async with cluster.model_server(zeros(), 1):
            await joining
        await early.shutdown()


@simulated
async def test_a_launchers_master_adopts_by_itself_if_its_files_are_gone(tmp_path):
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster, workers(cluster, 0) as [server]:
        await add_ones(server, 3)
        await lose_master(cluster)
        await start_master(cluster, resume=True, supervised=True)
        await add_ones(server, 1)
        assert set(server.params["w"]) == {4}


@simulated
async def test_a_master_started_without_the_flag_ends_no_worker(tmp_path, caplog):
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster, workers(cluster, 0) as [server]:
        await add_ones(server, 3)
        await lose_master(cluster)
        with pytest.raises(ConfigurationError, match=r"no run to resume.*--adopt"):
            await start_master(cluster, resume=True)
        await start_master(cluster)
        await asyncio.sleep(30)
        assert caplog.text.count("--adopt if the run's files are lost. This node keeps") == 1
        await cluster.master.__aexit__()
        await adopt_and_finish(cluster, server, 3)


@simulated
async def test_a_worker_without_a_master_says_so_while_it_waits(tmp_path, caplog):
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster, workers(cluster, 0) as [server]:
        await add_ones(server, 3)
        await lose_master(cluster)
        finishing = asyncio.create_task(server.finish())
        await asyncio.sleep(60)
        assert f"waiting for the master at {cluster.config.master} to come back" in caplog.text
        assert "waiting for the model" not in caplog.text
        await start_master(cluster, adopt=True)
        await finishing


@pytest.mark.parametrize("is_lost", [False, True])
@simulated
async def test_a_worker_of_another_run_is_refused_for_good_only_if_that_is_saved(tmp_path, is_lost):
    async with Cluster(drivers=EXACT, output=tmp_path, rejoin_timeout=100) as cluster:
        async with workers(cluster, 0) as [server]:
            await add_ones(server, 1, pause=1)
            cluster.network.kill("master", reset=True)
            await cluster.master.__aexit__(asyncio.CancelledError)
            if is_lost:
                shutil.rmtree(tmp_path)
            await start_master(cluster)
            with pytest.raises(HandshakeError, match="it belongs to run"):
                await add_ones(server, 1)
            assert (asyncio.get_running_loop().time() > 100) == is_lost


@simulated
async def test_a_master_with_other_options_or_another_model_ends_no_worker(tmp_path):
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster, workers(cluster, 0) as [server]:
        await add_ones(server, 3)
        await lose_master(cluster)
        with pytest.raises(ConfigurationError, match=r"cannot adopt.*worker 0.*'compression'"):
            await start_master(cluster, cluster.config.replace(drivers=THRESHOLD), adopt=True)
        arguments = {"is_master": True, "adopt": True, "transport": cluster.transport("master")}
        async with ModelParameterServer(cluster.config, zeros(7), **arguments) as master:
            assert "'w'" in (await master.finish())["reason"]
        shutil.rmtree(tmp_path)
        await adopt_and_finish(cluster, server, 3)


@simulated
async def test_workers_of_two_runs_are_named_and_both_keep_their_models(tmp_path):
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster, workers(cluster, 0) as [old]:
        await add_ones(old, 3)
        runs = [cluster.master.stats["run"]]
        await lose_master(cluster)
        await start_master(cluster)
        with contextlib.suppress(RuntimeError):
            async with workers(cluster, 1):
                runs.append(cluster.master.stats["run"])
                await lose_master(cluster)
                with pytest.raises(ConfigurationError, match="workers of 2 runs") as raised:
                    await start_master(cluster, adopt=True)
                raise RuntimeError("the newer run's worker is stopped")
        assert all(f"run {run}: worker {n}" in str(raised.value) for n, run in enumerate(runs))
        await adopt_and_finish(cluster, old, 3)


@simulated
async def test_a_folder_with_a_run_is_left_as_it_is(tmp_path):
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster, workers(cluster, 0) as [server]:
        await add_ones(server, 1)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(ConfigurationError, match=r"holds a run's files.*--resume"):
        await start_master(cluster, adopt=True)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({}, PeerLostError, "no worker that holds one dialled .* in 60 s"),
        ({"shards": 2}, ConfigurationError, "it has shards"),
        ({"drivers": TALLY}, ConfigurationError, "no worker holds the tables of Tally"),
    ],
)
@simulated
async def test_without_a_run_to_adopt_the_master_says_why(tmp_path, settings, error, words):
    with pytest.raises(error, match=words):
        await start_master(Cluster(output=tmp_path, **settings), adopt=True)
    assert not list(tmp_path.iterdir())


def test_only_a_master_that_does_not_resume_adopts():
    with pytest.raises(ConfigurationError, match="only one of them"):
        VoidParameterServer(VoidConfiguration(), NodeRole.MASTER, adopt=True, resume=True)
    with pytest.raises(ConfigurationError, match="only a master"):
        ModelParameterServer(VoidConfiguration(), zeros(), adopt=True)
