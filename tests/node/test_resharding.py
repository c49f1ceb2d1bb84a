"""Resuming with another number of shards."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.node.drivers import TALLY, Count, Tally
from tests.simulated import simulated
from voidps import ConfigurationError
from voidps.node.roles.master.checkpointing import KEPT
from voidps.testing import Cluster

ODD = {"tests.node.test_resharding:OddTables": {}}
RANDOM = np.random.default_rng(0)
TABLES = {
    "cells": RANDOM.normal(size=(4, 6)),
    "uneven": RANDOM.normal(size=(2, 3, 7)) + 1j,
    "triples": np.arange(15),
    "on_the_last": np.arange(4),
    "late": RANDOM.normal(size=(3, 5)),
}


class OddTables(Tally):
    """It splits its arrays in every way that `get_vector` can join."""

    async def init(self, context):
        await super().init(context)
        index, count, add = context.shard_index, context.shard_count, context.storage.add
        add("uneven", np.array_split(np.zeros((2, 3, 7), complex), count, -1)[index].copy())
        add("triples", np.zeros(3 * len(range(5)[context.my_slice(5)]), int))
        if index == count - 1:
            add("on_the_last", np.zeros(4, int))
        self.copied = add("copied", np.zeros(2), export=False)
        self.scalar = add("scalar", np.zeros(()), export=False)

    async def pick_training(self, count):
        self.copied += (1, 2)
        self.scalar += 1
        if self.requests == 0:
            self.context.storage.add("late", np.zeros((3, 5))[:, self.context.my_slice(5)].copy())
        await super().pick_training(count)


async def count(output, shards, times=1, drivers=TALLY, **settings):
    async with Cluster(drivers=drivers, shards=shards, output=output, **settings) as cluster:
        worker = await cluster.worker()
        return [await worker.request(Count()) for _ in range(times)][-1]


@pytest.mark.parametrize("counts", [(0, 3, 2, 0), (2, 5, 1, 4, 4)])
@simulated
async def test_the_tables_and_the_counts_are_the_same_with_any_number(tmp_path, counts):
    async with Cluster(drivers=ODD, shards=counts[0], output=tmp_path) as cluster:
        worker = await cluster.worker()
        for _ in range(5):
            await worker.request(Count())
        for name, table in TABLES.items():
            await worker.assign(name, table)
    for shards in counts[1:]:
        async with Cluster(drivers=ODD, shards=shards, output=tmp_path, resume=True) as cluster:
            worker = await cluster.worker()
            for name, table in TABLES.items():
                assert np.array_equal(await worker.get_vector(name), table), name
            for holder in cluster.shards or [cluster.master]:
                driver = holder.provider.drivers[0]
                assert (driver.copied.tolist(), driver.scalar, driver.requests) == ([5, 10], 5, 5)
            assert bool(len(cluster.master.storage)) == (not shards)
            assert (await cluster.finish())["updates"] == 5
        model = load_file(tmp_path / "model.safetensors")
        assert model.keys() == TABLES.keys()
        assert np.array_equal(model["late"], TABLES["late"])


@simulated
async def test_the_files_of_shards_that_are_gone_are_pruned(tmp_path):
    await count(tmp_path, 3)
    for _ in range(KEPT):
        await count(tmp_path, 1, resume=True)
    assert {path.stem for path in tmp_path.glob("checkpoints/*/*")} == {"master", "shard-0"}


@pytest.mark.parametrize(("shards", "needer"), [(0, "the master"), (3, "every shard")])
@simulated
async def test_files_on_another_machine_are_asked_for_and_not_skipped(tmp_path, shards, needer):
    output, elsewhere = tmp_path / "output", tmp_path / "elsewhere"
    await count(output, 2)
    await count(output, 2, resume=True)
    newest = max(output.glob("checkpoints/*"))
    shutil.copytree(newest, elsewhere)
    for path in newest.glob("shard-1.*"):
        path.unlink()
    with pytest.raises(ConfigurationError, match=rf"`shards: 2`.*{needer} needs.*{newest}.*Copy"):
        async with Cluster(drivers=TALLY, shards=shards, output=output, resume=True) as cluster:
            await cluster.master.get_vector("cells")
    shutil.copytree(elsewhere, newest, dirs_exist_ok=True)
    assert await count(output, shards, resume=True) == 3


@pytest.mark.parametrize(
    ("shards", "words"), [(0, "4 columns, and they ask for 2"), (3, "ask for 6 or more")]
)
@simulated
async def test_an_array_that_is_neither_a_share_nor_a_copy_is_refused(
    tmp_path, monkeypatch, shards, words
):
    init = Tally.init

    async def init_with_own_array(self, context):
        await init(self, context)
        context.storage.add("own", np.full(2, context.shard_index))

    monkeypatch.setattr(Tally, "init", init_with_own_array)
    await count(tmp_path, 2)
    with pytest.raises(ConfigurationError, match=f"'own' cannot be split.*{words}"):
        async with Cluster(drivers=TALLY, shards=shards, output=tmp_path, resume=True) as cluster:
            await cluster.master.get_vector("cells")
    assert await count(tmp_path, 2, resume=True) == 2
