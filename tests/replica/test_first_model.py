"""Whose model a job starts from."""

import asyncio

import pytest

from tests.replica.jobs import EXACT, zeros
from tests.simulated import simulated
from voidps.testing import Cluster


@pytest.mark.parametrize(("arrivals", "giver"), [((2, 1, 0), 0), ((0, 2, 1), 0), ((3, 1, 2), 1)])
@simulated
async def test_the_lowest_rank_gives_the_first_model_whoever_comes_first(arrivals, giver):
    async def start_of(rank, delay):
        await asyncio.sleep(delay)
        params = {"w": zeros()["w"] + rank}
        async with cluster.model_server(params, rank):
            return set(params["w"])

    async with Cluster(workers=3, drivers=EXACT) as cluster:
        starts = await asyncio.gather(*map(start_of, arrivals, (0, 20, 40)))
    assert starts == [{giver}] * 3
