import pytest

from tests.node.drivers import TALLY, Count
from tests.replica.jobs import EXACT, add_ones, zeros
from tests.simulated import simulated
from voidps import DriverError
from voidps.testing import Cluster

MISLEADING = {"updates": "many", "steps": None, "state": 1, "workers": 2, "outcome": 3, "own": 4}


@simulated
async def test_a_drivers_statistics_are_shown_and_decide_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr("voidps.replica.ReplicaDriver.statistics", lambda _: MISLEADING)
    async with Cluster(drivers=EXACT, output=tmp_path) as cluster:
        async with cluster.model_server(zeros()) as server:
            await add_ones(server, 3)
            await server.finish()
        summary = await cluster.master.finish()
    [row] = summary["workers"]
    assert (summary["outcome"], summary["updates"], row["steps"]) == ("finished", 3, 3)
    assert (row["state"], row["own"]) == ("finished", 4)
    assert (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(("given", "outcome"), [({"updates": 5}, "finished"), ({}, "failed")])
@simulated
async def test_without_a_tally_updates_in_statistics_count(monkeypatch, tmp_path, given, outcome):
    monkeypatch.setattr("tests.node.drivers.Tally.statistics", lambda _: given)
    async with Cluster(drivers=TALLY, output=tmp_path) as cluster:
        await cluster.worker()
        summary = await cluster.finish()
    assert (summary["outcome"], summary["updates"]) == (outcome, given.get("updates", 0))
    assert (tmp_path / "model.safetensors").exists() == bool(given)


@simulated
async def test_a_tally_that_raises_is_named_as_the_reason(monkeypatch):
    monkeypatch.setattr("tests.node.drivers.Tally.tally", lambda _: 1 / 0)
    async with Cluster(drivers=TALLY) as cluster:
        worker = await cluster.worker()
        await worker.request(Count())
        with pytest.raises(DriverError, match=r"Tally\.tally raised ZeroDivisionError"):
            await worker.finish()
        assert (await cluster.master.finish())["outcome"] == "failed"


@simulated
async def test_compression_is_dense_bytes_over_those_sent():
    async with Cluster() as cluster:
        async with cluster.model_server(zeros(10_000)) as server:
            await add_ones(server, 5)
            own = server.stats
            await server.finish()
        summary = await cluster.master.finish()
    for row in (own, *summary["workers"]):
        assert row["compression"] == 5 * summary["model_bytes"] / row["bytes_sent"]
