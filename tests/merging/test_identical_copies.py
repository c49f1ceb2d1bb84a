"""What a plugin can do to make copies differ."""

import asyncio
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from tests.replica.jobs import finish, together
from tests.simulated import simulated
from voidps import ModelParameterServer, VoidConfiguration
from voidps.replica import ReplicaDriver, Update, Verdict, dense
from voidps.testing import MemoryNetwork


@dataclass(frozen=True)
class Scaled(Update):
    changes: dict[str, np.ndarray]
    notes: dict[str, Any]


class ScalesByANumPyScalar(ReplicaDriver):
    """Arithmetic on a float32 scalar rounds otherwise than on the float that it arrives as."""

    target_message_class = Scaled

    def share(self, work, occasion):
        changes = dense.difference(work.local.weights, work.shared.weights, work.local.weights)
        return Scaled(changes, {"scale": np.float32(0.1)})

    def add(self, update, weights, factor):
        dense.add(weights, update.changes, factor * float(update.notes["scale"] / 3))

    def check(self, update, layout):
        dense.check_changes(update.changes, layout.weights)


class PublishesANumPyScalar(ScalesByANumPyScalar):
    held = None

    def gather(self, update, giver, shared, now):
        self.held = Scaled(update.changes, {"scale": np.float32(0.1)})
        return Verdict.HOLD

    def publish(self, shared, ledger, now, last):
        held, self.held = self.held, None
        return held


class FoldsByRank(ScalesByANumPyScalar):
    def fold(self, update, shared, local, workers):
        super().fold(update, shared, local, workers + (self.context.rank or 0))


async def summary_of(driver):
    config, network = VoidConfiguration(workers=2), MemoryNetwork()

    def node(config, *params, **keywords):
        transport = network.transport()
        return ModelParameterServer(
            config, *params, driver=driver(), transport=transport, **keywords
        )

    async with node(config, is_master=True) as master:
        workers = [node(config.replace(rank=rank), {"w": np.zeros(5)}) for rank in range(2)]
        async with together(*workers):
            for worker in workers:
                worker.params["w"] += 1 + worker.rank
            await asyncio.gather(*(worker.sync() for worker in workers))
            await finish(*workers)
        return await master.finish()


@pytest.mark.parametrize("driver", [ScalesByANumPyScalar, PublishesANumPyScalar])
@simulated
async def test_the_maker_of_an_update_folds_what_the_others_decode(driver):
    summary = await summary_of(driver)
    assert (summary["outcome"], summary["identical"]) == ("finished", True)


@simulated
async def test_copies_that_differ_fail_the_job():
    summary = await summary_of(FoldsByRank)
    assert (summary["outcome"], summary["identical"]) == ("failed", False)
    assert "another model than the master's" in summary["reason"]
