import asyncio
import threading
from contextlib import asynccontextmanager

import numpy as np
import pytest

from tests.training.models import TRUTH, Linear, batches, failing
from voidps import (
    ConfigurationError,
    ModelParameterServer,
    ParameterServerTrainer,
    VoidConfiguration,
)
from voidps.training.batches import BatchQueue, count_samples

AVERAGING = {"averaging": {"frequency": 3}}
LOSSLESS = {"gradient_sharing": {"compression": "none"}}


@asynccontextmanager
async def running(model, drivers=AVERAGING, **keywords):
    """A trainer and the task that runs it, in a job of its own on real sockets."""
    config = VoidConfiguration(master="127.0.0.1:0", drivers=drivers)
    async with ModelParameterServer(config, is_master=True) as master:
        trainer = ParameterServerTrainer(model, config.replace(master=master.address), **keywords)
        task = asyncio.create_task(trainer.run())
        try:
            yield trainer, task
        finally:
            trainer.end_input()
            await asyncio.wait([task])


class Gate:
    """A batch that holds its trainer's thread until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, model):
        self.reached.set()
        assert self.opened.wait(60)


@pytest.mark.parametrize("drivers", [AVERAGING, LOSSLESS])
@pytest.mark.parametrize("on_root_model", [True, False])
async def test_it_trains_off_the_loop_on_single_and_multi_input_batches(drivers, on_root_model):
    model = Linear()
    async with running(model, drivers, on_root_model=on_root_model, thread_id=7) as (trainer, task):
        for index, (x, y) in enumerate(batches(50)):
            assert await trainer.feed(((x[:, :1], x[:, 1:]) if index % 2 else x, y))
        assert trainer.running
    await task
    assert not trainer.running
    assert not await trainer.feed(batches(1)[0])
    np.testing.assert_allclose(trainer.replicated_model.w, TRUTH, atol=1e-3)
    assert trainer.replicated_model.threads == {"voidps-trainer-7_0"}
    assert (trainer.replicated_model is model) == on_root_model == model.w.any()


async def test_should_update_reloads_the_replica_once():
    model, seen = Linear(), []

    def add_one(replica):
        seen.append(replica.w[0])
        replica.w += 1

    async with running(model) as (trainer, task):
        await trainer.feed(add_one)
        await trainer.queue.join()
        model.w[:] = 10
        trainer.should_update = True
        await trainer.feed(add_one)
        await trainer.feed(add_one)
    await task
    assert (seen, trainer.should_update) == ([0, 10, 11], False)
    assert trainer.replicated_model.w.tolist() == [12, 12, 12]


async def test_a_full_queue_holds_the_feeder_and_should_stop_ends_after_the_present_batch():
    gate, (first, second, third) = Gate(), batches(3)
    async with running(Linear(), queue_size=1) as (trainer, task):
        for batch in (first, gate, second):
            await trainer.feed(batch)
        await asyncio.to_thread(gate.reached.wait)
        feeding = asyncio.create_task(trainer.feed(third))
        await asyncio.sleep(0)
        assert not feeding.done()
        trainer.should_stop = True
        assert not await feeding
        gate.opened.set()
        await task
    assert trainer.replicated_model.batches == 1


async def test_a_cancellation_waits_for_the_step():
    gate = Gate()
    async with running(Linear()) as (trainer, task):
        await trainer.feed(gate)
        await asyncio.to_thread(gate.reached.wait)
        task.cancel()
        assert not (await asyncio.wait([task], timeout=0.05))[0]
        gate.opened.set()
    assert task.cancelled()


@pytest.mark.parametrize(
    ("batch", "error"), [(failing, ZeroDivisionError), (lambda _: next(iter(())), RuntimeError)]
)
async def test_an_exception_is_kept_and_raised_to_the_feeder(batch, error):
    async with running(Linear()) as (trainer, task):
        await trainer.feed(batch)
        with pytest.raises(error):
            for good in batches(5):
                await trainer.feed(good)
    assert task.exception() is trainer.thrown_exception
    with pytest.raises(ConfigurationError, match="runs once"):
        await trainer.run()


async def test_a_step_may_replace_an_array():
    def replace(model):
        model.w = model.w + 1

    async with running(Linear(), {"averaging": {"frequency": 1, "strategy": "outer_nesterov"}}) as (
        trainer,
        task,
    ):
        await trainer.feed(replace)
    await task
    np.testing.assert_allclose(trainer.replicated_model.w, 1.33)


def test_unfit_models_are_refused():
    config, model, shallow, other = VoidConfiguration(), Linear(), Linear(), Linear()
    shallow.w, other.w = model.w, np.zeros(4)
    for original, keywords, cause in [
        (object(), {}, "fit_batch"),
        (model, {"replicated_model": shallow}, "shares 'w'"),
        (model, {"replicated_model": other}, "differs"),
        (model, {"replicated_model": Linear(), "on_root_model": True}, "either"),
        (model, {"queue_size": 0}, "queue_size"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            ParameterServerTrainer(original, config, **keywords)


async def test_the_queue_has_a_budget_in_bytes_and_an_empty_one_admits_any_batch():
    queue = BatchQueue(maxsize=9, max_bytes=100)
    queue.put_nowait({"inputs": [np.zeros(50), np.zeros(50)]})
    assert queue.full()
    await queue.get()
    assert not queue.full()


def test_samples_are_counted_on_the_first_array():
    assert count_samples({"scale": np.float32(2), "x": (np.zeros((5, 2)), np.zeros(9))}) == 5
    assert count_samples("no arrays") == 1
