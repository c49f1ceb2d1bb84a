"""Stopping costs nothing: a worker's position, progress and optimizer state belong together.

Each step adds 1 to every weight and to the optimizer's count. So with one worker, whose progress no
driver scales, all three have to be the same number at every start.
"""

import asyncio
import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.disks import full_disk
from tests.replica.jobs import EXACT, add_ones
from tests.simulated import simulated
from voidps import ConfigurationError
from voidps.testing import Cluster, MemoryNetwork

SIZE = 40_000
DRIVERS = {name: {name: {}} for name in ("streaming", "gradient_sharing", "averaging")}
each_driver = pytest.mark.parametrize("drivers", DRIVERS.values(), ids=DRIVERS)
FIXTURE = Path(__file__).parents[1] / "fixtures" / "worker-state-v1"


class Script:
    """One life of one worker."""

    def __init__(self, cluster, rank=0, steps=10**6, *, size=SIZE, pause_at=None, by=1):
        self.by = by
        self.params = {"w": np.zeros(size, np.float32), "seen": np.array(0)}
        self.state = {"count": np.array(0)}
        self.server = cluster.model_server(self.params, rank)
        self.server.set_updater_state_provider(lambda: self.state)
        self.server.add_updater_params_subscriber(self.state.update)
        self.start, self.step, self.kept = None, 0, None
        self.task = asyncio.create_task(self._run(steps, pause_at))

    async def _run(self, steps, pause_at):
        async with self.server as server:
            self.kept = server.keep_state("note", lambda: {"step": np.array(self.step)})
            self.step, _ = server.start_position
            self.start = self.step, int(self.state["count"]), self.params["w"].copy()
            while self.step < steps:
                await asyncio.sleep(10**6 if self.step == pause_at else 0.01)
                self.params["w"] += self.by
                self.params["seen"] += 1
                self.state["count"] += 1
                self.step += 1
                await server.sync(samples=3)
            await server.finish()

    async def reach(self, step):
        while self.start is None or self.step < step:
            assert not self.task.done(), self.task.result()
            await asyncio.sleep(0.003)
        return self

    async def stop(self):
        self.task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self.task

    def assert_starts_at(self, step):
        position, count, weights = self.start
        assert (position, count) == (step, step)
        np.testing.assert_allclose(weights, step, atol=1e-3)


def job(output, drivers, life=0, delay=0.012, **settings):
    network = MemoryNetwork(seed=life)  # new processes must not draw the ids of the old ones
    network.delay = delay
    return Cluster(output=output, drivers=drivers, network=network, resume=life > 0, **settings)


@each_driver
@simulated
async def test_a_job_that_is_stopped_again_and_again_loses_no_step(drivers, tmp_path, caplog):
    stopped_at = 0
    for life, step in enumerate([7, 20, 21, 45]):
        async with job(tmp_path, drivers, life) as cluster:
            script = await Script(cluster).reach(step)
            script.assert_starts_at(stopped_at)
            assert script.kept == ({"step": stopped_at} if life else None)
            assert script.params["seen"] == script.step
            await cluster.master.interrupt()
            await script.stop()
            stopped_at = script.step
    async with job(tmp_path, drivers, 9) as cluster:
        await Script(cluster, steps=90).task
        summary = await cluster.master.finish()
        final = cluster.master.provider.drivers[0].model_arrays()
    np.testing.assert_allclose(final["w"], 90, atol=1e-3)
    assert (summary["workers"][0]["steps"], summary["identical"], final["seen"]) == (90, True, 90)
    assert "no saved state" not in caplog.text and "fresh optimizer" not in caplog.text


@pytest.mark.parametrize(
    "drivers", (DRIVERS | {"streaming": {"streaming": {"frequency": 9}}}).values()
)
@simulated
async def test_each_of_several_workers_gets_its_own_back(drivers, tmp_path):
    def unsent(script):
        return script.params["w"] - script.server.driver.shared_model.weights["w"]

    async with job(tmp_path, drivers, workers=3, delay=0) as cluster:
        scripts = [Script(cluster, rank, pause_at=43 + 5 * rank) for rank in range(3)]
        for rank, script in enumerate(scripts):
            await script.reach(43 + 5 * rank)
        await cluster.master.interrupt()
        for script in scripts:
            await script.stop()
        shared = cluster.master.provider.drivers[0].model_arrays()["w"]
    async with job(tmp_path, drivers, 1, workers=3) as cluster:
        resumed = [Script(cluster, rank, pause_at=43 + 5 * rank) for rank in range(3)]
        for before, script in zip(scripts, resumed, strict=True):
            await script.reach(0)
            assert script.start[:2] == (before.step, before.step)
            np.testing.assert_array_equal(script.server.driver.shared_model.weights["w"], shared)
            assert unsent(script).any()
        for script in resumed:
            await script.stop()


@each_driver
@simulated
async def test_a_power_cut_goes_back_to_one_recent_moment(drivers, tmp_path):
    """A copy of the folder is what a power cut at that instant would leave."""
    cuts = []
    async with job(tmp_path / "run", drivers, checkpoint_every=0.1) as cluster:
        script = Script(cluster)
        for step in range(36, 50, 2):
            await script.reach(step)
            cuts.append((step, shutil.copytree(tmp_path / "run", tmp_path / str(step))))
        await script.stop()
    for step, folder in cuts:
        async with job(folder, drivers, 1) as cluster:
            script = await Script(cluster).reach(0)
            assert step - 20 < script.start[0] <= step
            script.assert_starts_at(script.start[0])
            await script.stop()


@each_driver
@pytest.mark.parametrize("step", [20, 23, 41])
@simulated
async def test_a_worker_that_is_stopped_alone_counts_nothing_twice(drivers, step, tmp_path):
    """Its last updates are on their way as it saves, and reach the master afterwards."""
    async with job(tmp_path, drivers) as cluster:
        first = await Script(cluster).reach(step)
        await first.stop()
        second = Script(cluster, steps=60)
        await second.task
    assert second.start[:2] == (first.step, first.step)
    np.testing.assert_allclose(second.params["w"], 60, atol=1e-3)


@simulated
async def test_what_the_master_holds_for_a_round_is_not_sent_again(tmp_path):
    async with job(tmp_path, {"averaging": {"frequency": 5}}, workers=2) as cluster:
        other, first = Script(cluster, 1, pause_at=2), Script(cluster)
        await first.reach(5)
        await asyncio.sleep(0.5)
        await first.stop()
        second = await Script(cluster, pause_at=5).reach(0)
        assert second.server.driver.ledger.updates == 1  # published for the successor
        second.assert_starts_at(5)
        await asyncio.gather(other.stop(), second.stop())


@each_driver
@simulated
async def test_a_finished_worker_that_is_stopped_still_hands_in(drivers, tmp_path):
    finals = []
    for folder, lives in (("unbroken", 1), ("stopped", 2)):
        for life in range(lives):
            async with job(tmp_path / folder, drivers, life, workers=2) as cluster:
                is_stopped = life + 1 < lives
                worker = Script(cluster, 0, steps=15)
                other = Script(cluster, 1, steps=15, pause_at=8 if is_stopped else None, by=3)
                if is_stopped:
                    await worker.reach(15)
                    await asyncio.sleep(1)
                    await cluster.master.interrupt()
                    await asyncio.gather(worker.stop(), other.stop())
                await asyncio.wait([worker.task, other.task])
        finals.append(worker.params["w"].mean())
    assert finals == pytest.approx([30, 30], rel=0.25 if "streaming" in drivers else 0.05)


@each_driver
@pytest.mark.parametrize("lost", ["all files", "the later files", "the last file's bytes"])
@simulated
async def test_without_a_fitting_file_a_rank_starts_where_the_log_has_its_work(
    drivers, lost, tmp_path, caplog
):
    async with job(tmp_path, drivers, checkpoint_every=0.2) as cluster:
        script = await Script(cluster).reach(70)
        await cluster.master.interrupt()
        await script.stop()
    files = sorted(tmp_path.glob("workers/0/*/*/*.safetensors"))
    assert len(files) == 3
    for path in files if lost == "all files" else files[1:]:
        path.write_bytes(b"torn") if "bytes" in lost else shutil.rmtree(path.parent)
    async with job(tmp_path, drivers, 1) as cluster:
        script = await Script(cluster).reach(0)
        await script.stop()
    position, count, weights = script.start
    assert 40 <= position <= 70
    if "gradient_sharing" not in drivers:  # whose residual holds a little of every step
        assert position <= weights.min() <= weights.max() <= 70
    assert (count == 0) == (lost == "all files")
    assert "worker 0 has no saved state that fits" in caplog.text
    assert f"goes on from step {position}," in caplog.text
    assert ("worker 0 starts with a fresh optimizer" in caplog.text) == (count == 0)


@simulated
async def test_a_file_is_not_used_again_after_a_later_process_has_sent_its_progress(tmp_path):
    async with job(tmp_path, {"averaging": {"frequency": 10}}) as cluster:
        await (await Script(cluster, pause_at=7).reach(7)).stop()
        with full_disk(tmp_path / "workers") as refused:
            second = await Script(cluster, pause_at=12).reach(12)
            await second.stop()
        assert refused
        third = await Script(cluster, pause_at=10).reach(0)
        await third.stop()
    second.assert_starts_at(7)
    assert third.start[0] == third.start[2].mean() == 10


@simulated
async def test_a_full_disk_fails_nothing_and_holds_no_checkpoint_back(tmp_path, caplog):
    with full_disk(tmp_path / "workers") as refused:
        async with job(tmp_path, EXACT, checkpoint_every=0.1) as cluster:
            await Script(cluster, steps=20).task
            summary = await cluster.master.finish()
    assert len(refused) > 3
    assert (summary["outcome"], summary["checkpoints_failed"]) == ("finished", 0)
    assert "worker 0 could not save its own state" in caplog.text
    assert not [path for path in (tmp_path / "workers").rglob("*") if path.is_file()]


@simulated
async def test_a_stop_on_a_full_disk_waits_with_the_master_for_room(tmp_path):
    async with job(tmp_path, DRIVERS["averaging"]) as cluster:
        server = cluster.model_server({"w": np.zeros(SIZE, np.float32), "seen": np.array(0)})
        await server.launch()
        await add_ones(server, 7)
        with full_disk(tmp_path) as refused:
            stopping = [asyncio.create_task(cluster.master.interrupt())]
            await asyncio.sleep(0.01)
            stopping.append(asyncio.create_task(server.__aexit__(KeyboardInterrupt, None, None)))
            await asyncio.sleep(100)
        assert any("worker" in path.name for path in refused)
        await stopping[0]
    await stopping[1]
    async with job(tmp_path, DRIVERS["averaging"], 1) as cluster:
        script = await Script(cluster).reach(0)
        await script.stop()
    assert script.start[0] == script.start[2].min() == script.start[2].max() == 7


@simulated
async def test_a_step_that_is_half_done_is_not_saved(tmp_path):
    async with job(tmp_path, {"averaging": {}}) as cluster:
        script = await Script(cluster, pause_at=25).reach(25)
        await asyncio.sleep(1)
        script.params["w"][: SIZE // 2] += 1
        await script.stop()
        script = await Script(cluster, pause_at=20).reach(0)
        await script.stop()
    assert script.start[0] == script.start[2].min() == script.start[2].max() == 20


@simulated
async def test_a_finished_run_trains_on_with_its_optimizers_state(tmp_path):
    for life, steps in enumerate([30, 50]):
        async with job(tmp_path, DRIVERS["gradient_sharing"], life) as cluster:
            script = Script(cluster, steps=steps)
            await script.task
            await cluster.master.finish()
    script.assert_starts_at(30)


@simulated
async def test_the_master_keeps_what_it_owes_and_its_reservoir(tmp_path):
    async def noise(server):
        chance = np.random.default_rng(server.config.rank)
        async with server:
            while True:
                await asyncio.sleep(0.01)
                server.params["w"] += chance.normal(size=SIZE)
                await server.sync()

    async with job(tmp_path, DRIVERS["streaming"], workers=2) as cluster:
        servers = [cluster.model_server({"w": np.zeros(SIZE, "f4")}, rank) for rank in (0, 1)]
        tasks = [asyncio.create_task(noise(server)) for server in servers]
        while cluster.master.stats["updates"] < 50:
            await asyncio.sleep(0.1)
        await cluster.master.interrupt()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        before = cluster.master.provider.drivers[0]
    assert before._merger.owed["w"].any()
    assert before._merger.reservoir["w"].any()
    async with job(tmp_path, DRIVERS["streaming"], 1, workers=2) as cluster:
        servers = [cluster.model_server({"w": np.zeros(SIZE, "f4")}, rank) for rank in (0, 1)]
        await asyncio.gather(*(server.launch() for server in servers))
        after = cluster.master.provider.drivers[0]
        after._begin_to_lead(after.shared_model)
        for name in ("owed", "reservoir"):
            kept, saved = (getattr(driver._merger, name)["w"] for driver in (after, before))
            np.testing.assert_array_equal(kept, saved)
        await asyncio.gather(*(server.shutdown() for server in servers))


@simulated
async def test_version_1_of_a_workers_state(tmp_path):
    """Never write this fixture again. Its log lacks updates that were on their way."""
    output = shutil.copytree(FIXTURE, tmp_path / "run")
    async with job(output, DRIVERS["gradient_sharing"], 1) as cluster:
        script = await Script(cluster, size=600).reach(0)
        await script.stop()
    script.assert_starts_at(12)
    assert script.kept == {"step": 12}


@simulated
async def test_keep_state_refuses_a_name_that_is_taken_or_odd():
    async with Cluster() as cluster, cluster.model_server({"w": np.zeros(2)}) as server:
        assert server.keep_state("loader", dict) is None
        for name in ("updater", "a/b", 3):
            with pytest.raises(ConfigurationError, match="name"):
                server.keep_state(name, dict)
