"""Rounds in whole jobs, on virtual time."""

import asyncio

import numpy as np
import pytest

from tests.averaging.jobs import adding, averaging_job, new_job, zeros
from tests.averaging.reference import STRATEGIES, Reference
from tests.simulated import simulated
from voidps import NonFiniteUpdateError
from voidps.averaging import OuterNesterov


def now():
    return asyncio.get_running_loop().time()


def lateness(job):
    keys = ("carried_submissions", "late_submissions", "dropped_steps")
    return tuple(job.master.stats[key] for key in keys)


@simulated
async def test_averaging_after_each_sgd_step_equals_one_process_on_the_joined_batch():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 3, 8, 5)), rng.normal(size=(30, 3, 8))

    def step(w, x, y):
        w -= 0.1 * (np.tanh(x @ w) - y) @ x / len(y)

    async def script(server, params):
        for inputs, targets in zip(x[:, server.rank], y[:, server.rank], strict=True):
            step(params["w"], inputs, targets)
            await server.sync(samples=8)

    async with averaging_job(3, frequency=1) as job:
        final = await job.run(script, script, script, params=lambda: {"w": np.zeros(5)})
    alone = np.zeros(5)
    for inputs, targets in zip(x, y, strict=True):
        step(alone, inputs.reshape(-1, 5), targets.reshape(-1))
    np.testing.assert_allclose(final["w"], alone, atol=1e-14)


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda strategy: strategy.name)
@simulated
async def test_every_strategy_follows_its_formula_and_finish_closes_with_a_last_average(strategy):
    steps, samples, seconds = np.array([1.0, -3.0]), np.array([3, 1]), np.array([1, 4])
    async with averaging_job(2, frequency=2, strategy=strategy) as job:
        final = await job.run(
            *(adding(steps[k], 7, samples=samples[k], seconds=seconds[k]) for k in range(2))
        )
        assert job.master.stats["rounds"] == 4
    reference = Reference(strategy, np.zeros(3))
    for length in (2, 2, 2, 1):
        sets = [reference.result + length * step for step in steps]
        reference.step(sets, seconds if strategy.weighting == "seconds" else samples)
    np.testing.assert_allclose(final["w"], reference.result, atol=1e-5)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("arithmetic", (3 * 3 * 7 + 4 * 4) / 7 + 6),
        ("weighted_by_data", (3 * 3 * 7 + 4 * 4) / 7 + 6),
        ("federated", (3 * 3 * 7 + 4 * 4) / 7 + 6),
    ],
)
@simulated
async def test_workers_with_0_3_and_10_batches(strategy, expected):
    async with averaging_job(3, frequency=4, strategy=strategy) as job:
        final = await job.run(adding(99, 0), adding(7, 3), adding(1, 10))
    np.testing.assert_allclose(final["w"], expected, rtol=1e-6)
    assert now() < 5


@pytest.mark.parametrize(("strategy", "second"), [("weighted_by_data", 2), ("federated", 1.4)])
@simulated
async def test_federated_remembers_the_samples_of_earlier_rounds(strategy, second):
    async def rich_at_first(server, params):
        await adding(0, 1, samples=7)(server, params)
        await adding(1, 1, samples=1)(server, params)

    async def poor(server, params):
        await adding(0, 1)(server, params)
        await adding(3, 1)(server, params)

    async with averaging_job(2, frequency=1, strategy=strategy) as job:
        np.testing.assert_allclose((await job.run(rich_at_first, poor))["w"], second, rtol=1e-6)


@simulated
async def test_a_round_without_any_weight_changes_nothing():
    async def script(server, params):
        await adding(5, 1, samples=0)(server, params)
        assert not params["w"].any()
        await adding(1, 1)(server, params)

    async with averaging_job(2, frequency=1, strategy="weighted_by_data") as job:
        assert (await job.run(script, script))["w"].tolist() == [1, 1, 1]


@simulated
async def test_a_late_submission_is_carried_into_the_next_round(caplog):
    async def punctual(server, params):
        await adding(1, 1)(server, params)
        assert now() == pytest.approx(5, abs=0.5)
        await adding(2, 1, seconds=4)(server, params)

    async def late(server, params):
        await adding(100, 1, seconds=8)(server, params)
        assert params["w"].tolist() == [52, 52, 52]
        await adding(4, 1)(server, params)

    async with averaging_job(2, frequency=1, round_timeout=5) as job:
        assert (await job.run(punctual, late))["w"].tolist() == [56, 56, 56]
        assert lateness(job) == (1, 0, 0)
    assert "round 0 closes without the workers [1]" in caplog.text


@pytest.mark.parametrize(("rounds", "final", "counts"), [(10, 114, (1, 0, 0)), (11, 15, (0, 1, 1))])
@simulated
async def test_a_submission_that_is_over_ten_rounds_late_is_dropped_and_counted(
    rounds, final, counts
):
    async def late(server, params):
        await adding(100, 1, seconds=100)(server, params)
        await adding(4, 1)(server, params)

    async with averaging_job(2, frequency=1, round_timeout=5) as job:
        assert (await job.run(adding(1, rounds), late))["w"].tolist() == [final] * 3
        assert lateness(job) == counts


@simulated
async def test_a_late_worker_does_not_time_out_those_whose_rounds_are_long():
    async def late_once(server, params):
        await adding(1, 1, seconds=27)(server, params)
        await adding(1, 2, seconds=20)(server, params)

    async with averaging_job(2, frequency=1, round_timeout=5) as job:
        await job.run(adding(1, 4, seconds=20), late_once)
        assert (job.master.stats["rounds"], lateness(job)) == (4, (1, 0, 0))


@simulated
async def test_a_worker_that_misses_a_round_halfway_gives_what_it_has_and_starts_a_whole_one():
    async def punctual(server, params):
        await adding(1, 3)(server, params)
        await adding(1, 3, seconds=1)(server, params)

    async def late(server, params):
        await adding(100, 1, seconds=6)(server, params)
        assert params["w"] == pytest.approx(3 + (3 * 3 + 100) / 4)
        await adding(3, 3)(server, params)

    async with averaging_job(2, frequency=3, round_timeout=5) as job:
        assert (await job.run(punctual, late))["w"] == pytest.approx(30.25 + 9)


@simulated
async def test_a_finished_workers_last_steps_do_not_time_out_a_slow_one():
    async with averaging_job(2, frequency=4, round_timeout=5) as job:
        final = await job.run(adding(2, 1), adding(1, 4, seconds=30))
    assert final["w"] == pytest.approx((2 + 4 * 4) / 5)


@simulated
async def test_a_dead_worker_holds_a_round_only_until_it_counts_as_gone():
    async with averaging_job(2, frequency=1, round_timeout=None) as job:
        params = zeros()
        server, doomed = job.worker(0, params), job.worker(1, zeros())
        await asyncio.gather(server.launch(), doomed.launch())
        job.network.partition("worker1")
        await adding(1, 3)(server, params)
        assert job.config.failure_timeout / 2 < now() < 2 * job.config.failure_timeout
        await server.finish()
        await asyncio.gather(server.shutdown(), doomed.shutdown(), return_exceptions=True)
    assert params["w"].tolist() == [3, 3, 3]


@simulated
async def test_a_leaver_hands_in_its_steps_and_waits_for_nobody():
    async def leaver(job):
        async with job.worker(1, params := zeros()) as server:
            await adding(6, 1)(server, params)
        assert now() < 5

    async with averaging_job(2, frequency=2, round_timeout=None) as job:
        final, _ = await asyncio.gather(job.run(adding(1, 4, seconds=20)), leaver(job))
    assert final["w"] == pytest.approx((6 + 2 * 2) / 3 + 2)


@simulated
async def test_a_joiner_does_not_hold_up_the_open_round_and_gives_to_the_next():
    async def joiner(job):
        await asyncio.sleep(15)
        async with job.worker(1, params := zeros()) as server:
            assert params["w"].tolist() == [1, 1, 1]
            await adding(100, 1, seconds=8)(server, params)
            await adding(3, 1)(server, params)
            await server.finish()

    async with averaging_job(1, frequency=1) as job:
        final, _ = await asyncio.gather(job.run(adding(1, 3, seconds=10)), joiner(job))
    assert final["w"].tolist() == [2 + (1 + 100) / 2 + 3] * 3
    assert now() < 32


@simulated
async def test_momentum_and_an_open_round_outlive_the_master(tmp_path):
    strategy = {"name": "outer_nesterov", "lr": 0.5, "momentum": 0.5}
    job = new_job(2, output=tmp_path, frequency=1, strategy=strategy)

    async def masters():
        first = job.new_master()
        await first.launch()
        await asyncio.sleep(25)  # two rounds have closed, and the third holds one contribution
        assert first.stats["rounds"] == 2
        job.network.kill("master", reset=True)
        async with job.new_master(resume=True) as second:
            await second.finish()
        await first.shutdown()

    final, _ = await asyncio.gather(job.run(adding(1, 5), adding(3, 5, seconds=10)), masters())
    reference = Reference(OuterNesterov(0.5, 0.5), np.zeros(3))
    for _ in range(5):
        reference.step([reference.result + 1, reference.result + 3])
    np.testing.assert_allclose(final["w"], reference.result, rtol=1e-6)


@simulated
async def test_a_spoilt_step_between_rounds_is_undone_at_once():
    async def script(server, params):
        await adding(1, 2)(server, params)
        with pytest.raises(NonFiniteUpdateError):
            await adding(np.inf, 1)(server, params)
        assert params["w"].tolist() == [2, 2, 2]
        await adding(1, 2)(server, params)

    async with averaging_job(1, frequency=2) as job:
        assert (await job.run(script))["w"].tolist() == [4, 4, 4]


@simulated
async def test_momentum_spares_masks_frozen_weights_and_statistics_and_never_overflows():
    def model():
        return {
            "w": np.array([0, -np.inf], np.float32),
            "half": np.zeros(1, np.float16),
            "frozen_later": np.zeros(1, np.float32),
            "variance": np.ones(1, np.float32),
        }

    async def script(server, params):
        params["frozen_later"] += 1
        await server.sync()
        server.set_trainable(["w", "half"])
        params["half"] += 60_000
        for _ in range(7):
            params["variance"] *= 0.1
            await adding(1, 1)(server, params)

    async with averaging_job(2, frequency=2, strategy="outer_nesterov") as job:
        final = await job.run(script, script, params=model, buffers=["variance"])
    assert final["w"][0] > 7
    assert final["w"][1] == -np.inf
    assert np.isfinite(final["half"]).all()
    assert final["frozen_later"] == pytest.approx(1.33)
    assert 0 < final["variance"] < 1e-6


@simulated
async def test_a_step_that_was_never_synced_is_in_the_last_average():
    async def script(server, params):
        await adding(1, 2)(server, params)
        params["w"] += 5

    async with averaging_job(1, frequency=2) as job:
        assert (await job.run(script))["w"].tolist() == [7, 7, 7]


@simulated
async def test_a_resumed_run_may_change_its_strategy(tmp_path):
    for resume, strategy in enumerate(["arithmetic", "outer_nesterov"]):
        job = new_job(1, output=tmp_path, frequency=1, strategy=strategy)
        async with job.new_master(resume=bool(resume)) as master:
            final, _ = await asyncio.gather(job.run(adding(1, 1)), master.finish())
    np.testing.assert_allclose(final["w"], 2.33, rtol=1e-6)


@simulated
async def test_a_joiner_gets_the_momentum_and_its_first_step_is_carried_if_the_round_has_closed():
    async def joiner(job):
        await asyncio.sleep(15)
        async with job.worker(1, params := zeros()) as server:
            await adding(100, 1, seconds=8)(server, params)
            await server.finish()
        return params

    async with averaging_job(1, frequency=1, strategy="outer_nesterov") as job:
        final, joined = await asyncio.gather(job.run(adding(1, 3, seconds=10)), joiner(job))
        assert lateness(job) == (1, 0, 0)
    assert joined["w"].tolist() == final["w"].tolist()
    np.testing.assert_allclose(final["w"], 0.7 * (1.9 + 2.71 + 3.439 + 1.9 * 49.5), rtol=1e-6)


@simulated
async def test_a_sync_that_is_cancelled_while_it_waits_still_counts_once():
    async def impatient(server, params):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(adding(2, 1)(server, params), 1)
        await server.sync(samples=0)
        assert params["w"].tolist() == [3, 3, 3]
        await adding(2, 1)(server, params)

    async with averaging_job(2, frequency=1) as job:
        assert (await job.run(impatient, adding(4, 2, seconds=5)))["w"].tolist() == [6, 6, 6]


@simulated
async def test_steps_after_a_cancelled_sync_are_handed_in_too():
    async def impatient(server, params):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(adding(2, 1)(server, params), 1)
        params["w"] += 6

    async with averaging_job(2, frequency=1) as job:
        final = await job.run(impatient, adding(4, 1, seconds=5))
    assert final["w"].tolist() == [(2 + 6 + 4) / 2] * 3


@simulated
async def test_a_worker_that_is_held_back_after_the_others_have_finished_is_not_left_waiting():
    def model():
        return {"w": np.zeros(20_000, np.float32)}

    async with asyncio.timeout(200), averaging_job(3, frequency=1, round_timeout=5) as job:
        scripts = adding(1, 2), adding(1, 2), adding(1000, 1, seconds=30)
        assert ((await job.run(*scripts, params=model))["w"] == 2).all()
