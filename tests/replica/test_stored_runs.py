"""Runs that were saved in a released format resume whole. Never write these fixtures again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.node.drivers import TALLY, Count
from tests.simulated import simulated
from voidps.testing import Cluster

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints-v1"


def resumed(name, folder, **settings):
    return Cluster(output=shutil.copytree(FIXTURES / name, folder / name), resume=True, **settings)


def model():
    return {"w": np.zeros(2, np.float32), "half": np.zeros(2, np.float16), "seen": np.array(0)}


@simulated
async def test_version_1_of_a_sharded_run(tmp_path):
    async with resumed("sharded", tmp_path, drivers=TALLY, shards=2) as cluster:
        worker = await cluster.worker()
        assert await worker.request(Count()) == 4
        assert np.array_equal(await worker.get_vector("cells"), np.full((4, 6), 4))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("shards", [0, 3])
@simulated
async def test_each_version_with_another_number_of_shards(tmp_path, version, shards):
    output = shutil.copytree(FIXTURES.parent / f"checkpoints-v{version}/sharded", tmp_path / "run")
    async with Cluster(output=output, resume=True, drivers=TALLY, shards=shards) as cluster:
        worker = await cluster.worker()
        assert await worker.request(Count()) == 4
        assert np.array_equal(await worker.get_vector("cells"), np.full((4, 6), 4))


@simulated
async def test_version_1_of_gradient_sharing(tmp_path):
    drivers = {"gradient_sharing": {"threshold": 1}}
    async with resumed("sharing", tmp_path, drivers=drivers) as cluster:
        async with cluster.model_server(model()) as server:
            params = {name: array.tolist() for name, array in server.params.items()}
            assert params == {"w": [2, 3], "half": [-1, -1], "seen": 5}
            assert (server.rank, server.start_position, server.total_steps) == (0, (7, 1), 1)


@simulated
async def test_version_1_of_averaging_with_its_momentum(tmp_path):
    drivers = {"averaging": {"frequency": 1, "strategy": "outer_nesterov"}}
    async with resumed("averaging", tmp_path, drivers=drivers) as cluster:
        async with cluster.model_server(model()) as server:
            assert server.params["w"] == pytest.approx([2.33, 3.33])
            await server.sync()
            assert server.params["w"] == pytest.approx(np.add([2.33, 3.33], 0.7 * 0.9 * 0.9))
