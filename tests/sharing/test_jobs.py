"""Whole jobs through `ModelParameterServer`, on the in-memory network with virtual time."""

import asyncio

import numpy as np
import pytest

from voidps import ModelParameterServer, NodeRole, VoidConfiguration, VoidParameterServer
from voidps.errors import NonFiniteUpdateError
from voidps.sharing import SilentTrainingDriver, StepFunction
from voidps.transport import MemoryNetwork, run_simulated


class Job:
    def __init__(self, workers, delay=0.001, **options):
        self.network = MemoryNetwork(delay=delay, jitter=delay)
        self.config = VoidConfiguration(workers=workers, drivers={"gradient_sharing": options})

    def worker(self, rank, params):
        transport = self.network.transport(f"worker{rank}")
        return ModelParameterServer(self.config.replace(rank=rank), params, transport=transport)

    def run(self, work):
        """What `work(rank)` returns for each rank, once the master has found all copies equal."""

        async def main():
            transport = self.network.transport("master")
            async with ModelParameterServer(
                self.config, is_master=True, transport=transport
            ) as master:
                results = await asyncio.gather(*map(work, range(self.config.workers)))
                self.summary = await master.finish()
            assert (self.summary["outcome"], self.summary["identical"]) == ("finished", True)
            return results

        return run_simulated(main())


def whole_steps(rank, count, size=300):
    return np.random.default_rng(rank).integers(-3, 4, (count, size)).astype(np.float32)


async def take_steps(server, steps, seconds=0.002):
    for step in steps:
        await asyncio.sleep(seconds)
        server.params["w"] += step
        await server.sync()


def test_lossless_sum_is_exact_and_leaves_params_equal_to_the_shared_model():
    job, counts = Job(3, compression="none", scale="sum"), (0, 3, 10)

    async def work(rank):
        async with job.worker(rank, {"w": np.zeros(300, np.float32)}) as server:
            for step in whole_steps(rank, counts[rank]):
                await take_steps(server, [step])
                np.testing.assert_array_equal(server.params["w"], (await server.snapshot())["w"])
            await server.finish()
            return server.params["w"]

    total = sum(whole_steps(rank, count).sum(axis=0) for rank, count in enumerate(counts))
    np.testing.assert_array_equal(job.run(work), [total] * 3)


@pytest.mark.parametrize("delay", [0.0001, 0.02])
def test_under_mean_the_model_is_the_mean_of_all_steps_however_few_were_sent(delay):
    job = Job(4, delay, threshold=2, scale="mean")

    async def work(rank):
        async with job.worker(rank, {"w": np.zeros(300, np.float32)}) as server:
            await take_steps(server, whole_steps(rank, 25))
            await server.finish()
            assert server.driver.updates_counter > 12
            return server.params["w"]

    mean = sum(whole_steps(rank, 25).sum(axis=0) for rank in range(4)) / 4
    np.testing.assert_array_equal(job.run(work), [mean] * 4)


def test_a_lone_worker_ends_where_it_would_alone():
    job = Job(1)

    async def work(rank):
        async with job.worker(rank, {"w": np.zeros(300)}) as server:
            await take_steps(server, whole_steps(0, 40))
            await server.finish()
            return server.params["w"]

    np.testing.assert_allclose(job.run(work)[0], whole_steps(0, 40).sum(axis=0), atol=1e-9)


def test_defaults_solve_least_squares_and_a_joiner_takes_over_the_heat():
    job, truth = Job(4), np.random.default_rng(9).normal(size=200)

    async def train(rank, steps):
        random, params = np.random.default_rng(rank), {"w": np.zeros(200, np.float32)}
        async with job.worker(rank, params) as server:
            for _ in range(steps):
                x = random.normal(size=(64, 200))
                await take_steps(server, [0.1 * x.T @ (x @ (truth - params["w"])) / 64])
            await server.finish()
            return params["w"]

    async def join_late():
        await asyncio.sleep(0.2)
        return await train(4, 100)

    async def work(rank):
        return await asyncio.gather(train(rank, 250), *([join_late()] if rank == 0 else []))

    models = [model for results in job.run(work) for model in results]
    np.testing.assert_array_equal(models, [models[0]] * 5)
    assert np.linalg.norm(models[0] - truth) < 0.01 * np.linalg.norm(truth)


def test_a_leaver_that_did_all_the_work_hands_in_its_whole_residual():
    job = Job(2, threshold=100, scale="sum")

    async def work(rank):
        async with job.worker(rank, {"w": np.zeros(4, np.float32)}) as server:
            if rank == 0:
                await take_steps(server, [np.float32([106, 6, 0, -8])], seconds=1)
            else:
                await server.finish()
                return server.params["w"].tolist()
        return None

    assert job.run(work)[1] == [106, 6, 0, -8]


@pytest.mark.parametrize("options", [{"threshold": 1}, {"threshold": 999}, {"compression": "none"}])
@pytest.mark.parametrize("max_staleness", [0, 3, None])
def test_max_staleness_holds_the_fast_worker_back(max_staleness, options):
    job, done, leads = Job(2, max_staleness=max_staleness, **options), [0, 0], []

    async def work(rank):
        async with job.worker(rank, {"w": np.zeros(4, np.float32)}) as server:
            for _ in range((30, 20)[rank]):
                await asyncio.sleep((0.01, 0.5)[rank])
                done[rank] += 1
                server.params["w"] += 1
                await server.sync()
                if done[1] < 20:
                    leads.append(done[0] - done[1] if rank == 0 else 0)
            await server.finish()

    job.run(work)
    assert max(leads) > 20 if max_staleness is None else max(leads) == max_staleness


def test_a_poisoned_step_is_undone_and_training_goes_on():
    job = Job(1, delay=0.05, threshold=1)

    async def work(rank):
        async with job.worker(rank, {"w": np.zeros(3, np.float32)}) as server:
            await take_steps(server, [np.float32([1.5, 0.5, 0])] * 2)
            with pytest.raises(NonFiniteUpdateError, match="'w'"):
                await take_steps(server, [np.float32([0, 0, np.nan])])
            assert server.params["w"].tolist() == [2, 1, 0]
            await take_steps(server, [np.float32([0, 0, 5])])
            await server.finish()
            return server.params["w"].tolist()

    assert job.run(work) == [[2, 1, 5]]


def test_half_precision_rounding_is_not_mistaken_for_progress():
    job = Job(2, threshold=0.0123, scale="sqrt")

    async def work(rank):
        params = {"w": np.linspace(-40, 40, 500).astype(np.float16)}
        async with job.worker(rank, params) as server:
            await take_steps(server, [np.float16(rank)] * 30)
            await server.finish()
            return {update.rank for update in server.get_updates()}

    assert job.run(work)[0] == {1, None}


def test_the_masters_form_holds_updates_back_in_bypass_mode_until_finish_training():
    job, params = Job(1, threshold=1, scale="sum"), {"w": np.full(3, 10, np.float32)}
    driver = SilentTrainingDriver(params=params, step_function=StepFunction.SUM, threshold=1)

    async def main():
        master = VoidParameterServer(job.config, NodeRole.MASTER, transport=job.network.transport())
        master.set_training_driver(driver)
        async with master, job.worker(0, {"w": np.zeros(3, np.float32)}) as server:
            driver.bypass_mode = True
            await take_steps(server, [np.float32([1, 0, -1])])
            await asyncio.sleep(1)
            assert (params["w"].tolist(), driver.updates_counter) == ([10, 10, 10], 0)
            await driver.finish_training()
            assert (params["w"].tolist(), driver.updates_counter) == ([11, 10, 9], 1)
            driver.bypass_mode = False

    run_simulated(main())
