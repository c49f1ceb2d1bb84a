import asyncio
import itertools
import threading

import numpy as np
import pytest

from tests.training.models import TRUTH, Linear, batches, failing
from voidps import (
    ConfigurationError,
    JobFinishedError,
    ModelParameterServer,
    ParallelWrapper,
    VoidConfiguration,
)

DRIVERS = [
    {"averaging": {"frequency": 4}},
    {"gradient_sharing": {"compression": "none"}},
    {"gradient_sharing": {"density": 0.5}},
]


async def asynchronously(items):
    for item in items:
        yield item


async def test_by_default_it_equals_one_model_on_the_joined_batches():
    model, alone, data = Linear(), Linear(), batches(12)
    await ParallelWrapper(model, workers=3).fit(data)
    for start in range(0, 12, 3):
        alone.fit_batch(
            [np.concatenate(part) for part in zip(*data[start : start + 3], strict=True)]
        )
    np.testing.assert_allclose(model.w, alone.w, atol=1e-14)


@pytest.mark.parametrize("source", [iter, asynchronously])
@pytest.mark.parametrize("drivers", DRIVERS)
async def test_every_batch_is_fitted_once_and_reported(drivers, source):
    model, reports = Linear(), []
    wrapper = ParallelWrapper(model, workers=3, drivers=drivers)
    last = await wrapper.fit(source(batches(151)), reports.append)
    assert [report.batches for report in reports] == list(range(1, 152))
    assert (last, last.samples) == (reports[-1], 151 * 8)
    assert {report.thread_id for report in reports} == {0, 1, 2}
    assert last.loss < reports[0].loss / 10
    assert sum(trainer.replicated_model.batches for trainer in wrapper.trainers) == 151
    np.testing.assert_allclose(model.w, TRUTH, atol=0.2)
    for trainer in wrapper.trainers:
        assert trainer.parallel_wrapper is wrapper
        assert trainer.replicated_model.w.tolist() == model.w.tolist()


@pytest.mark.parametrize("count", [0, 1])
async def test_fewer_batches_than_trainers(count):
    model, alone = Linear(), Linear()
    assert (await ParallelWrapper(model, workers=3).fit(batches(count))).batches == count
    for batch in batches(count):
        alone.fit_batch(batch)
    assert model.w.tolist() == alone.w.tolist()


def broken_source():
    yield from batches(7)
    raise ZeroDivisionError


def broken_callback(progress):
    return 1 / (5 - progress.batches)


@pytest.mark.parametrize("drivers", DRIVERS[:2])
@pytest.mark.parametrize(
    ("source", "callback"),
    [
        (lambda: itertools.chain([failing], itertools.cycle(batches(5))), None),
        (lambda: itertools.chain(batches(10), [failing], itertools.cycle(batches(5))), None),
        (broken_source, None),
        (lambda: itertools.cycle(batches(5)), broken_callback),
    ],
)
async def test_an_exception_stops_all_and_fit_can_be_called_again(source, callback, drivers):
    model, tasks = Linear(), asyncio.all_tasks()
    wrapper = ParallelWrapper(model, workers=3, drivers=drivers)
    with pytest.raises(ZeroDivisionError):
        await wrapper.fit(source(), callback)
    assert not any(trainer.running for trainer in wrapper.trainers)
    assert asyncio.all_tasks() == tasks
    assert np.abs(model.w).max() < 10
    await wrapper.fit(batches(150))
    np.testing.assert_allclose(model.w, TRUTH, atol=0.05)


async def test_a_later_fit_starts_from_the_callers_model():
    model = Linear()
    wrapper = ParallelWrapper(model, workers=2)
    await wrapper.fit(batches(4))
    model.w[:] = 50
    await wrapper.fit([lambda replica: None] * 4)
    assert model.w.tolist() == [50, 50, 50]


async def test_an_async_callback_can_stop_an_endless_fit():
    wrapper = ParallelWrapper(Linear(), workers=2)

    async def stop_at_ten(progress):
        with pytest.raises(ConfigurationError, match="already running"):
            await wrapper.fit([])
        if progress.batches == 10:
            wrapper.stop()

    assert (await wrapper.fit(itertools.cycle(batches(5)), stop_at_ten)).batches in (10, 11)


async def test_a_cancelled_fit_leaves_nothing_running():
    wrapper, tasks = ParallelWrapper(Linear(), workers=2), asyncio.all_tasks()
    fit = asyncio.create_task(wrapper.fit(itertools.cycle(batches(5)), lambda _: fit.cancel()))
    await asyncio.wait([fit])
    assert fit.cancelled()
    assert asyncio.all_tasks() == tasks
    assert (await wrapper.fit(batches(4))).batches == 4


async def test_the_trainers_work_at_the_same_time():
    meeting = threading.Barrier(3, timeout=60)
    progress = await ParallelWrapper(Linear(), workers=3).fit([lambda _: meeting.wait()] * 6)
    assert progress.batches == 6


@pytest.mark.parametrize("drivers", DRIVERS[:2])
async def test_two_wrappers_share_a_job_and_fit_twice(drivers):
    config = VoidConfiguration(master="127.0.0.1:0", workers=2, drivers=drivers)
    models, meeting = [Linear(), Linear()], asyncio.Barrier(2)

    async def script(rank, address):
        wrapper = ParallelWrapper(models[rank], 2, config.replace(master=address, rank=rank))
        await wrapper.fit(batches(40 + rank, seed=rank), finish=False)
        assert np.abs(models[rank].w - TRUTH).max() < 1

        async def once_both_are_back():
            await meeting.wait()
            for batch in batches(60, seed=rank):
                yield batch

        await wrapper.fit(once_both_are_back())
        with pytest.raises(JobFinishedError, match="finish=False"):
            await wrapper.fit(batches(1))
        return [trainer.server.rank for trainer in wrapper.trainers]

    async with ModelParameterServer(config, is_master=True) as master:
        ranks = await asyncio.gather(*(script(rank, master.address) for rank in range(2)))
    assert ranks == [[0, 1000], [1, 1001]]
    assert models[0].w.tolist() == models[1].w.tolist()
    np.testing.assert_allclose(models[0].w, TRUTH, atol=0.01)


async def test_trainers_without_ranks_each_count_as_a_worker():
    config, model = (
        VoidConfiguration(master="127.0.0.1:0", workers=3, drivers="averaging"),
        Linear(),
    )
    async with ModelParameterServer(config, is_master=True) as master:
        await ParallelWrapper(model, 3, config.replace(master=master.address)).fit(batches(150))
    np.testing.assert_allclose(model.w, TRUTH, atol=0.01)


async def test_wrong_arguments():
    for keywords in ({"workers": 0}, {"config": VoidConfiguration(), "drivers": "averaging"}):
        with pytest.raises(ConfigurationError):
            ParallelWrapper(Linear(), **keywords)
    with pytest.raises(ConfigurationError, match="iterable"):
        await ParallelWrapper(Linear()).fit(batches)
    with pytest.raises(ConfigurationError, match="frequency"):
        await ParallelWrapper(Linear(), drivers={"averaging": {"frequency": 0}}).fit([])
