"""Drivers that were written for the release pass today's contracts."""

import numpy as np

from tests.release.plugins.centre import Rows
from voidps.testing import ReplicaDriverContract, ShardedDriverContract


class TestCentre(ShardedDriverContract):
    drivers = {"tests.release.plugins.centre:Centre": {"width": 9}}

    async def train(self, worker):
        for x in np.random.default_rng(0).normal(size=(20, 3, 9)):
            await worker.request(Rows(x))


class TestTopTenth(ReplicaDriverContract):
    drivers = {"tests.release.plugins.largest:TopTenth": {}}
