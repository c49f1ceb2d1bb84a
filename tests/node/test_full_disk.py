"""A full disk at each of the master's writes."""

import asyncio
import errno
import json
import signal

import pytest
from safetensors.numpy import load_file

from tests.disks import full_disk
from tests.node.drivers import TALLY, Count, Tally
from tests.replica.jobs import EXACT, add_ones, zeros
from tests.simulated import simulated
from voidps import DriverError, NodeRole, VoidConfiguration, VoidParameterServer
from voidps.launch.host import host_node
from voidps.node.storage.room import disk_fault
from voidps.testing import Cluster

LONGER_THAN_ANY_TIMEOUT = 40
SHORT_TIMEOUTS = {"connect_timeout": 15, "rejoin_timeout": 20}


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("drivers", "only", "named"),
    [
        (EXACT, "*", "a checkpoint"),
        (EXACT, "master.xxh3*", "a checkpoint"),
        (EXACT, "run.json*", "run.json"),
        (EXACT, "summary.json*", "summary.json"),
        *(({name: {}}, "model.*", "model.safetensors") for name in ("streaming", "averaging")),
    ],
)
@simulated
async def test_the_end_waits_for_room_and_says_so(tmp_path, caplog, drivers, only, named):
    async with Cluster(drivers=drivers, output=tmp_path, **SHORT_TIMEOUTS) as cluster:
        async with cluster.model_server(zeros()) as server:
            with full_disk(tmp_path, only) as refused:
                await add_ones(server, 30, pause=0.1)
                ending = asyncio.gather(cluster.master.finish(), server.finish())
                await asyncio.sleep(LONGER_THAN_ANY_TIMEOUT)
                assert refused
                assert not ending.done()
                assert named in cluster.master.stats["waiting_for_room"]
            summary, _ = await ending
        assert "waiting_for_room" not in cluster.master.stats
    assert caplog.text.count(f"{named}: No space left on device; waiting for room") == 1
    assert (summary["outcome"], summary["identical"]) == ("finished", True)
    assert read(tmp_path / "summary.json") == summary
    assert load_file(tmp_path / "model.safetensors")["w"] == pytest.approx(30)
    assert not list(tmp_path.rglob("*.partial"))
    assert all(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))


@simulated
async def test_training_goes_on_and_the_runs_record_follows_when_there_is_room(tmp_path):
    cluster = Cluster(drivers=EXACT, output=tmp_path)
    with full_disk(tmp_path):
        await cluster.__aenter__()
        server = await cluster.model_server(zeros()).__aenter__()
        await add_ones(server, 5, pause=1)
        problem = cluster.master.stats["waiting_for_room"]
        assert all(name in problem for name in ("run.json", "metrics.jsonl", "a checkpoint"))
        assert not (tmp_path / "run.json").exists()
    await asyncio.sleep(2)
    assert [seat["rank"] for seat in read(tmp_path / "run.json")["seats"]] == [0]
    await server.shutdown()
    await cluster.__aexit__(None, None, None)


@simulated
async def test_a_master_is_resumed_on_a_full_disk(tmp_path):
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster:
        async with cluster.model_server(zeros()) as server:
            await add_ones(server, 2, pause=1)
            with full_disk(tmp_path) as refused:
                await cluster.restart_master()
                await add_ones(server, 2)
            assert refused
            assert set(server.params["w"]) == {4}


@pytest.mark.parametrize(("shards", "only"), [(0, "*"), (2, "shard-1.*")])
@simulated
async def test_an_interruption_waits_for_room_for_its_checkpoint(tmp_path, shards, only):
    settings = {"drivers": TALLY, "shards": shards, "output": tmp_path}
    async with Cluster(**settings) as cluster:
        await (await cluster.worker()).request(Count())
        with full_disk(tmp_path, only):
            stopping = asyncio.create_task(cluster.master.interrupt())
            await asyncio.sleep(20)
            assert not stopping.done()
            assert ("shard 1" in cluster.master.stats["waiting_for_room"]) == bool(shards)
        await stopping
    async with Cluster(**settings, resume=True) as cluster:
        assert await (await cluster.worker()).request(Count()) == 2


@simulated
async def test_an_interruption_ends_the_wait_for_the_model_and_a_resumed_master_writes_it(tmp_path):
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster:
        async with cluster.model_server(zeros()) as server:
            await add_ones(server, 3)
            with full_disk(tmp_path, "model.*"):
                finishing = asyncio.create_task(server.finish())
                await asyncio.sleep(5)
                await cluster.master.interrupt()
            assert read(tmp_path / "summary.json")["outcome"] == "interrupted"
            await cluster.restart_master()
            assert await finishing == {"outcome": "finished"}
    assert set(load_file(tmp_path / "model.safetensors")["w"]) == {3}


@simulated
async def test_a_drivers_export_is_tried_again(tmp_path, monkeypatch):
    async def export(_, node):
        try:
            (tmp_path / "cells.txt").write_text(str((await node.get_vector("cells")).sum()))
        except OSError as error:
            raise DriverError(f"no cells: {error.strerror}") from None

    monkeypatch.setattr(Tally, "export", export)
    async with Cluster(drivers=TALLY, shards=2, output=tmp_path) as cluster:
        await (await cluster.worker()).request(Count())
        with full_disk(tmp_path, "cells.txt") as refused:
            ending = asyncio.create_task(cluster.finish())
            await asyncio.sleep(5)
        assert (await ending)["outcome"] == "finished"
    assert refused
    assert (tmp_path / "cells.txt").read_text() == "24.0"


@simulated
async def test_a_wrong_path_is_not_waited_out(tmp_path):
    async with Cluster(drivers=TALLY, output=tmp_path) as cluster:
        worker = await cluster.worker()
        await worker.request(Count())
        (tmp_path / "model.safetensors").mkdir()
        summary, _ = await asyncio.gather(
            cluster.master.finish(), worker.finish(), return_exceptions=True
        )
    assert summary["outcome"] == "failed"
    assert "model.safetensors" in summary["reason"]
    assert disk_fault(OSError(errno.EIO, "a failing disk is"))


async def test_a_second_signal_ends_a_hosted_masters_wait_for_room(tmp_path):
    config = VoidConfiguration(master="127.0.0.1:0", drivers=TALLY, output=tmp_path)
    node, listening = VoidParameterServer(config, NodeRole.MASTER), asyncio.Event()
    hosting = asyncio.create_task(host_node(node, lambda _: listening.set()))
    await listening.wait()
    with full_disk(tmp_path):
        signal.raise_signal(signal.SIGTERM)
        while "waiting_for_room" not in node.stats:
            assert not hosting.done()
            await asyncio.sleep(0.01)
        signal.raise_signal(signal.SIGTERM)
        assert (await hosting).code == 130
