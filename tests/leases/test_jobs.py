"""Stories of whole jobs, under each driver's defaults."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.leases.jobs import DRIVERS, PLAN, LeasingJob, now
from tests.simulated import simulated
from voidps import HandshakeError
from voidps.testing import MemoryNetwork

each_driver = pytest.mark.parametrize("driver", DRIVERS)


@each_driver
@simulated
async def test_each_sample_once_through_a_join_a_leave_and_a_new_master(tmp_path, driver):
    async with LeasingJob(tmp_path, DRIVERS[driver]) as job:
        job.start(0, 0.05)
        job.start(1, 0.11)
        leaver = job.start(2, 0.07, leaves_after=60)
        await asyncio.wait([leaver.task])
        await job.until(lambda: len(job.driver.ledger.leases.holdings) == 2)
        joiner = job.start(3, 0.05)
        await job.reaches(0.6)
        await job.cluster.restart_master()
        cells = await job.finish()
    job.assert_each_once()
    assert len(joiner.stepped) > 100
    assert job.driver.tally().details["recovered"]
    assert cells.min() > 0 or driver in ("sharing", "streaming")
    assert (cells == 1).all() or driver != "exact"


@each_driver
@pytest.mark.parametrize("moment", ["midway", "when the others have run dry"])
@simulated
async def test_a_dead_workers_samples_go_to_the_others(tmp_path, driver, moment):
    async with LeasingJob(tmp_path, DRIVERS[driver]) as job:
        others = [job.start(rank) for rank in range(2)]
        victim = job.start(2, 0.07)
        await job.reaches(0.5 if moment == "midway" else 0.9)
        if moment != "midway":
            # Its script stands still, while its node goes on answering.
            victim.server.sync = lambda samples: asyncio.Event().wait()
            await job.until(lambda: all(life.is_dry for life in others))
            await asyncio.sleep(1)
        job.kill(victim)
        cells = await job.finish()
    logged = job.driver.ledger.last_of_rank(2).lease_mark
    assert 0 < logged <= len(victim.stepped)
    assert set(job.counts) == set(range(PLAN.total))
    assert {place for place, n in job.counts.items() if n > 1} == set(victim.stepped[logged:])
    assert cells.min() > 0 or driver in ("sharing", "streaming")
    assert (cells == 1).all() or driver != "exact"


@pytest.mark.parametrize(
    "drivers",
    [DRIVERS["sharing"], DRIVERS["streaming"], {"averaging": {"round_timeout": 0.001}}],
    ids=str,
)
@simulated
async def test_a_slow_worker_does_not_hold_up_the_end(tmp_path, drivers):
    plan, seconds = replace(PLAN, samples=1100), [0.1, 0.1, 0.1, 0.5]
    async with LeasingJob(tmp_path, drivers, 4, plan) as job:
        for rank, each in enumerate(seconds):
            job.start(rank, each)
        began = now()
        await job.finish()
        ideal = plan.total / 8 / sum(1 / each for each in seconds)
        assert now() - began < 1.1 * ideal
    job.assert_each_once()


@pytest.mark.parametrize("accumulates", [1, 8])
@simulated
async def test_a_step_does_not_wait_for_a_distant_master(tmp_path, accumulates):
    plan, network = replace(PLAN, samples=1500), MemoryNetwork(0, 0.1)
    async with LeasingJob(tmp_path, DRIVERS["streaming"], 2, plan, network) as job:
        lives = [job.start(rank, 0.02, accumulates=accumulates) for rank in range(2)]
        await job.reaches(0.3)
        while_learning = [life.waits for life in lives]
        await job.reaches(0.9)
        assert [life.waits for life in lives] == while_learning
        await job.finish()
    job.assert_each_once()


@pytest.mark.parametrize("driver", ["averaging", "streaming"])
@simulated
async def test_workers_may_differ_in_batch_size_and_accumulation(tmp_path, driver):
    async with LeasingJob(tmp_path, DRIVERS[driver]) as job:
        for rank, (batch_size, accumulates) in enumerate([(5, 7), (8, 5), (16, 3)]):
            job.start(rank, batch_size=batch_size, accumulates=accumulates)
        await job.finish()
    job.assert_each_once()
    assert job.driver.ledger.leases.untrained == 0


@pytest.mark.parametrize("driver", ["sharing", "averaging", "streaming"])
@simulated
async def test_the_samples_of_a_wild_worker_go_to_the_others(tmp_path, driver):
    async with LeasingJob(tmp_path, DRIVERS[driver], 4) as job:
        wild = job.start(0, size=1e6)
        honest = [job.start(rank) for rank in (1, 2, 3)]
        await job.finish()
    assert job.cluster.master.stats["held_back"] == [0]
    missed = set(range(PLAN.total)).difference(*(life.stepped for life in honest))
    # Gradient sharing hands in the last few steps only when the data has run out.
    assert len(missed) <= (driver == "sharing") * 0.1 * len(wild.stepped)


@pytest.mark.parametrize("driver", ["exact", "streaming"])
@simulated
async def test_a_master_without_files_adopts_the_leases(tmp_path, driver):
    async with LeasingJob(tmp_path / "run", DRIVERS[driver], 2) as job:
        job.start(0, 0.05)
        job.start(1, 0.08)
        await job.reaches(0.5)
        await job.lose_the_master()
        await job.finish()
    job.assert_each_once()
    assert job.driver.tally().details["recovered"]["from"].startswith("worker")


@simulated
async def test_waiting_for_the_slowest_does_not_wait_for_one_that_has_run_dry(tmp_path):
    async with LeasingJob(tmp_path, {"gradient_sharing": {"max_staleness": 1}}, 2) as job:
        job.start(0, batch_size=3)
        job.start(1, batch_size=50)
        await job.finish()
    job.assert_each_once()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"samples": 400}, "400 samples where the job has 403 samples"),
        ({"epochs": 4}, "epochs=4 where the job has epochs=3"),
        ({"seed": 1}, "seed=1 where the job has seed=0"),
        ({"seed": None}, "shuffle=False where the job has seed=0"),
        ({"multiple": 4}, "drop_last with batch_size=4 where the job has no drop_last"),
    ],
)
@simulated
async def test_a_worker_with_other_data_is_refused_and_harms_nobody(tmp_path, change, words):
    async with LeasingJob(tmp_path, workers=1) as job:
        job.start(0, batch_size=50)
        await job.reaches(0.1)
        stranger = job.start(1, plan=replace(PLAN, **change))
        with pytest.raises(HandshakeError, match=words):
            await job.lives.pop().task
        await job.finish()
    assert not stranger.stepped
    job.assert_each_once()


@each_driver
@simulated
async def test_a_stopped_run_repeats_nothing_whichever_worker_is_back_first(tmp_path, driver):
    async with LeasingJob(tmp_path, DRIVERS[driver], 2) as stopped:
        stopped.start(0, 0.05)
        stopped.start(1, 0.08)
        await stopped.reaches(0.45)
        await stopped.stop()
    counted = PLAN.total - stopped.driver.ledger.leases.untrained
    assert counted < len(stopped.counts) or driver == "exact"
    async with LeasingJob(tmp_path, DRIVERS[driver], 2, resume=True) as job:
        job.lives += stopped.lives
        job.start(1, batch_size=11)
        await asyncio.sleep(3)
        job.start(0, batch_size=11)
        cells = await job.finish()
    job.assert_each_once()
    assert cells.min() > 0 or driver in ("sharing", "streaming")
    assert (cells == 1).all() or driver != "exact"


@simulated
async def test_a_resumed_run_does_not_wait_for_ever_for_a_rank_that_stays_away(tmp_path):
    async with LeasingJob(tmp_path, workers=2) as stopped:
        stopped.start(0, batch_size=32)
        stopped.start(1, batch_size=32)
        await stopped.reaches(0.8)
        await stopped.stop()
    async with LeasingJob(tmp_path, workers=2, resume=True) as job:
        job.start(0)
        assert (await job.finish()).min() == 1


@simulated
async def test_a_run_that_was_stopped_in_the_first_format_goes_on(tmp_path):
    """Never write this fixture again. Its log counts 38 samples, and its workers' files 16 more."""
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "leases-v1", tmp_path / "run")
    drivers, plan = {"averaging": {"frequency": 5}}, replace(PLAN, samples=50)
    async with LeasingJob(folder, drivers, 2, plan, resume=True) as job:
        job.start(0, batch_size=4)
        job.start(1, batch_size=4)
        assert (await job.finish()).min() > 0
    assert job.counts.total() == plan.total - 54


@simulated
async def test_a_finished_run_is_resumed_with_more_epochs(tmp_path):
    async with LeasingJob(tmp_path, workers=1) as job:
        job.start(0, batch_size=50)
        await job.finish()
    async with LeasingJob(tmp_path, workers=1, resume=True) as job:
        life = job.start(0, plan=replace(PLAN, epochs=4), batch_size=64)
        await job.finish()
    assert life.stepped == list(range(PLAN.total, PLAN.total + PLAN.samples))
