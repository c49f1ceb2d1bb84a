"""Subclass a contract under a name that starts with `Test`, and pytest runs it on your driver.

The tests run on virtual time, in memory, and need no pytest plugin.
"""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from voidps.errors import NonFiniteUpdateError
from voidps.node import VoidParameterServer
from voidps.replica import Arrays
from voidps.testing.cluster import Cluster
from voidps.transport import MemoryNetwork, run_simulated

_Contract = TypeVar("_Contract")


def _simulated(
    test: Callable[[_Contract, Path], Coroutine[Any, Any, None]],
) -> Callable[[_Contract, Path], None]:
    @functools.wraps(test)
    def run(self: _Contract, tmp_path: Path) -> None:
        run_simulated(test(self, tmp_path))

    return run


class ShardedDriverContract:
    """For a driver whose tables are split by column. Set `drivers`, and define `train`."""

    drivers: dict[str, dict[str, Any]]
    """As in a job file."""
    tolerance: ClassVar[float] = 1e-5
    """Partial sums round differently with the number of shards."""

    async def train(self, worker: VoidParameterServer) -> None:
        """Make the same few requests each time, awaiting one before the next."""
        raise NotImplementedError

    @_simulated
    async def test_the_number_of_shards_does_not_matter(self, tmp_path: Path) -> None:
        alone = await self._trained(shards=0)
        assert any(table.any() for table in alone.values()), "training left the storage empty"
        for shards in (1, 3):
            self._assert_same(await self._trained(shards=shards), alone)

    @_simulated
    async def test_a_request_is_trained_once_across_lost_connections(self, tmp_path: Path) -> None:
        network = MemoryNetwork(delay=0.01)

        async def cut_now_and_then() -> None:
            for number in range(40):
                await asyncio.sleep(0.137)
                network.cut(f"shard-{number % 2}")

        cutting = asyncio.create_task(cut_now_and_then())
        tables = await self._trained(shards=2, network=network)
        cutting.cancel()
        assert network.counters["packets_lost"], "no cut hit a request: let `train` make more"
        self._assert_same(tables, await self._trained(shards=2))

    @_simulated
    async def test_a_resumed_run_goes_on_as_an_unbroken_one(self, tmp_path: Path) -> None:
        await self._trained(shards=2, output=tmp_path)
        resumed = await self._trained(shards=2, output=tmp_path, resume=True)
        self._assert_same(resumed, await self._trained(shards=2, times=2), "is all state saved?")

    @_simulated
    async def test_the_model_file_holds_the_joined_tables(self, tmp_path: Path) -> None:
        async with Cluster(drivers=self.drivers, shards=3, output=tmp_path) as cluster:
            worker = await cluster.worker()
            await self.train(worker)
            tables = await _tables(cluster)
            storage = cluster.shards[0].storage
            assert (await cluster.finish())["outcome"] == "finished"
        exported = {name: table for name, table in tables.items() if storage.is_exported(name)}
        path = tmp_path / "model.safetensors"
        self._assert_same(load_file(path) if exported else {}, exported)

    async def _trained(self, times: int = 1, **settings: Any) -> Arrays:
        async with Cluster(drivers=self.drivers, **settings) as cluster:
            worker = await cluster.worker()
            for _ in range(times):
                await self.train(worker)
            return await _tables(cluster)

    def _assert_same(self, tables: Arrays, expected: Arrays, hint: str = "") -> None:
        assert tables.keys() == expected.keys()
        for name, table in tables.items():
            assert_allclose(
                table, expected[name], self.tolerance, self.tolerance, err_msg=f"{name} {hint}"
            )


async def _tables(cluster: Cluster) -> Arrays:
    holder = cluster.shards[0] if cluster.shards else cluster.master
    return {name: await cluster.master.get_vector(name) for name in holder.storage}


class ReplicaDriverContract:
    """For a driver on the log, which `ModelParameterServer` drives. Set `drivers`."""

    drivers: dict[str, dict[str, Any]]
    steps: ClassVar[int] = 100
    """Enough for the workers to go nine tenths of the way to the optimum of a quadratic."""

    _START = 2.0
    _OPTIMUM = np.linspace(-1, 1, 1000, dtype=np.float32)

    @_simulated
    async def test_workers_learn_and_end_with_identical_copies(self, tmp_path: Path) -> None:
        async with Cluster(drivers=self.drivers, workers=3, output=tmp_path) as cluster:
            assert await self._distance_after(cluster, [self.steps] * 3) < 0.1, "they did not learn"

    @_simulated
    async def test_workers_with_few_batches_or_none_hold_nobody_up(self, tmp_path: Path) -> None:
        async with Cluster(drivers=self.drivers, workers=3, output=tmp_path) as cluster:
            assert await self._distance_after(cluster, [0, 3, 10]) < 1, "they did not learn"

    @_simulated
    async def test_the_job_outlives_its_master(self, tmp_path: Path) -> None:
        async with Cluster(drivers=self.drivers, workers=2, output=tmp_path) as cluster:
            workers = [
                asyncio.create_task(self._work(cluster, rank, self.steps)) for rank in (0, 1)
            ]
            await asyncio.sleep(self.steps * 0.005)
            await cluster.restart_master()
            summary = await self._check_copies(cluster, workers)
        assert summary["master"]["recovered"]["from"].startswith("worker")
        assert [worker["steps"] for worker in summary["workers"]] == [self.steps] * 2

    @_simulated
    async def test_a_resumed_run_has_the_model_and_the_position(self, tmp_path: Path) -> None:
        async with Cluster(drivers=self.drivers, output=tmp_path) as cluster:
            final = await self._work(cluster, 0, self.steps)
            await cluster.finish()
        params = {"w": np.zeros_like(self._OPTIMUM)}
        async with (
            Cluster(drivers=self.drivers, output=tmp_path, resume=True) as cluster,
            cluster.model_server(params, 0) as server,
        ):
            assert server.start_position == (self.steps, 0)
            assert_array_equal(params["w"], final["w"])

    @_simulated
    async def test_a_spoilt_step_never_leaves_its_worker(self, tmp_path: Path) -> None:
        params = {"w": np.zeros_like(self._OPTIMUM)}
        async with Cluster(drivers=self.drivers) as cluster, cluster.model_server(params) as server:
            for step in range(30):
                params["w"] += 1
                await server.sync()
                params["w"][step] = (np.nan, np.inf)[step % 2]
                try:
                    await server.sync()
                except NonFiniteUpdateError:
                    assert np.isfinite(params["w"]).all()
                else:
                    raise AssertionError("sync() let a weight of NaN or infinity pass")
            await server.finish()
        assert np.isfinite(params["w"]).all()

    async def _work(self, cluster: Cluster, rank: int, steps: int) -> Arrays:
        params = {"w": np.full_like(self._OPTIMUM, self._START)}
        async with cluster.model_server(params, rank) as server:
            for _ in range(steps):
                params["w"] -= 0.1 * (params["w"] - self._OPTIMUM)
                await asyncio.sleep(0.01)
                await server.sync()
            await server.finish()
        return params

    async def _distance_after(self, cluster: Cluster, steps: list[int]) -> float:
        """How far the final model is from the optimum, as a share of how far the first one was."""
        workers = [asyncio.create_task(self._work(cluster, *job)) for job in enumerate(steps)]
        summary = await self._check_copies(cluster, workers)
        assert [worker["steps"] for worker in summary["workers"]] == steps
        return float(np.abs(workers[0].result()["w"] - self._OPTIMUM).mean() / self._START)

    async def _check_copies(
        self, cluster: Cluster, workers: list[asyncio.Task[Arrays]]
    ) -> dict[str, Any]:
        copies = await asyncio.gather(*workers)
        summary = await cluster.finish()
        assert (summary["outcome"], summary["identical"]) == ("finished", True)
        assert cluster.config.output is not None
        saved = load_file(cluster.config.output / "model.safetensors")["w"]
        assert all(params["w"].tobytes() == saved.tobytes() for params in copies)
        return summary
