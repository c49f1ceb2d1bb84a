"""The rest of what `ModelParameterServer` offers."""

import asyncio

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.replica.jobs import EXACT, add_ones, finish, together, zeros
from tests.replica.test_contracts import HalfPrecision
from tests.simulated import simulated
from voidps import (
    ConfigurationError,
    HandshakeError,
    JobFinishedError,
    ModelParameterServer,
    NodeRole,
    VoidConfiguration,
    VoidParameterServer,
)
from voidps.sharing import SilentTrainingDriver
from voidps.testing import Cluster, MemoryNetwork


@simulated
async def test_subscribers_and_the_backlog_observe_what_was_applied():
    async with Cluster(drivers=EXACT, workers=2) as cluster:
        servers = [cluster.model_server(zeros(2), rank) for rank in (0, 1)]
        async with together(*servers) as (sender, watcher):
            seen = []
            watcher.add_updates_subscriber(seen.append)
            await sender.send_update({"w": np.float32([1, 2])}, iteration=7, epoch=1)
            await sender.send_update(np.float32([1, 1]))
            await asyncio.sleep(1)
            assert seen == []
            await watcher.sync()
            assert list(watcher.params["w"]) == [-2, -3]
            assert [(u.rank, u.iteration, u.epoch) for u in seen[:2]] == [(0, 7, 1), (0, 8, 0)]
            assert watcher.get_updates() == []
            assert [list(u.arrays()["w"]) for u in sender.get_updates()] == [[-1, -2], [-1, -1]]
            assert sender.get_updates() == []
            with pytest.raises(ConfigurationError, match="3 values for 2 weights"):
                await sender.send_update(np.ones(3))


@simulated
async def test_an_observer_follows_without_counting_as_a_worker():
    async with Cluster(drivers={"gradient_sharing": {"compression": "none"}}) as cluster:
        async with cluster.model_server(observer=True) as observer:
            first_sight = asyncio.create_task(observer.snapshot())
            async with cluster.model_server(zeros()) as worker:
                await add_ones(worker, 3)
                await finish(worker, observer)
            assert (await first_sight)["w"].shape == (100,)
            assert set((await observer.snapshot())["w"]) == {3}
        assert len((await cluster.finish())["workers"]) == 1


@simulated
async def test_a_joiner_gets_a_live_workers_updater_state():
    state = {"moment": np.arange(600_000, dtype=np.float32), "step": np.array(5)}
    async with Cluster(drivers=EXACT) as cluster:
        donor, joiner, got = cluster.model_server(zeros()), cluster.model_server(zeros()), []
        donor.set_updater_state_provider(lambda: state)
        joiner.add_updater_params_subscriber(got.append)
        async with donor:
            await add_ones(donor, 1)
            stepping = asyncio.create_task(add_ones(donor, 5, pause=1))
            async with joiner:
                await stepping
    assert got[0]["step"].shape == ()
    assert np.array_equal(got[0]["moment"], state["moment"])


@simulated
async def test_a_master_gives_the_first_model_and_holds_updates_back_in_bypass():
    network, config = MemoryNetwork(), VoidConfiguration(drivers=EXACT)
    first = {"w": np.full(100, 5, np.float32)}
    master = ModelParameterServer(config, first, is_master=True, transport=network.transport())
    worker = ModelParameterServer(config, zeros(), transport=network.transport())
    async with master, worker:
        master.driver.bypass_mode = True
        stepping = asyncio.create_task(add_ones(worker, 2))
        await asyncio.sleep(1)
        assert set((await master.snapshot())["w"]) == {5}
        await master.driver.finish_training()
        await asyncio.sleep(1)
        assert set((await master.snapshot())["w"]) == {6}
        master.driver.bypass_mode = False
        await stepping
        await finish(worker, master)
        with pytest.raises(JobFinishedError):
            await worker.sync()
    assert set(first["w"]) == {7}
    assert not worker.is_initialized


@simulated
async def test_a_worker_in_bypass_takes_nothing_in_until_it_ends():
    async with Cluster(drivers=EXACT, workers=2) as cluster:
        async with together(*(cluster.model_server(zeros()) for _ in range(2))) as (deaf, other):
            deaf.driver.bypass_mode = True
            await add_ones(other, 10)
            await add_ones(deaf, 3)
            assert set(deaf.params["w"]) == {3}
            deaf.driver.bypass_mode = False
            await deaf.sync()
            assert set(deaf.params["w"]) == {13}


@simulated
async def test_an_observer_with_another_model_is_refused():
    async with Cluster() as cluster, cluster.model_server(zeros(4)):
        with pytest.raises(HandshakeError, match="'w' is"):
            await cluster.model_server(zeros((3, 4)), observer=True).launch()


@simulated
async def test_the_master_forms_params_are_updated_in_place_after_a_resume(tmp_path):
    network, config = MemoryNetwork(), VoidConfiguration(drivers=EXACT, output=tmp_path)
    for run in (1, 2):
        params, transport = zeros(), network.transport()
        master = VoidParameterServer(config, NodeRole.MASTER, transport=transport, resume=run > 1)
        driver = SilentTrainingDriver(params=params, **EXACT["gradient_sharing"])
        master.set_training_driver(driver)
        async with (
            master,
            ModelParameterServer(config, zeros(), transport=network.transport()) as w,
        ):
            await add_ones(w, 1)
        assert set(params["w"]) == {run}


class Unconfigured(HalfPrecision):
    """It keeps its own figures, and says nothing of updates."""

    def __init__(self):
        self.tally = {"mood": np.float32(0.5)}

    def statistics(self):
        return self.tally


@simulated
async def test_a_driver_object_stands_in_for_the_job_files(tmp_path):
    network, config = MemoryNetwork(), VoidConfiguration(output=tmp_path)
    driver = Unconfigured()
    master = ModelParameterServer(
        config, is_master=True, driver=Unconfigured(), transport=network.transport()
    )
    worker = ModelParameterServer(config, zeros(), driver=driver, transport=network.transport())
    async with master, worker:
        await add_ones(worker, 3)
        summary, _ = await asyncio.gather(master.finish(), worker.finish())
    assert worker.driver is driver
    assert (summary["outcome"], summary["master"]["mood"]) == ("finished", 0.5)
    assert summary["workers"][0]["updates_lost"] == 0
    assert set(load_file(tmp_path / "model.safetensors")["w"]) == {3}
    with pytest.raises(ConfigurationError, match="its own object"):
        ModelParameterServer(config, zeros(), driver=driver)
    with pytest.raises(ConfigurationError, match="instance of a ReplicaDriver"):
        ModelParameterServer(config, zeros(), driver=Unconfigured)


@simulated
async def test_compression_counts_only_the_steps_whose_bytes_it_counts(tmp_path):
    for steps in (50, 5):
        async with Cluster(drivers=EXACT, output=tmp_path, resume=steps == 5) as cluster:
            async with cluster.model_server(zeros(10_000)) as server:
                await add_ones(server, steps)
                await server.finish()
            [row] = (await cluster.finish())["workers"]
        assert 0.9 < row["compression"] < 1
    assert row["steps"] == 55
