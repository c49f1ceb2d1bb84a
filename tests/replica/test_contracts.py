"""The built-in drivers on the log, and the smallest plugin, pass the published contract."""

from dataclasses import dataclass

import numpy as np

from voidps.replica import ReplicaDriver, Update, dense
from voidps.testing import ReplicaDriverContract


@dataclass(frozen=True)
class HalfUpdate(Update):
    changes: dict[str, np.ndarray]


class HalfPrecision(ReplicaDriver):
    target_message_class = HalfUpdate

    def share(self, work, occasion):
        changes = dense.difference(work.local.weights, work.shared.weights, work.local.trainable)
        return HalfUpdate({name: change.astype(np.float16) for name, change in changes.items()})

    def add(self, update, weights, factor):
        dense.add(
            weights, {n: c.astype(weights[n].dtype) for n, c in update.changes.items()}, factor
        )

    def statistics(self):
        return {"largest": np.float32(65504)}

    def check(self, update, layout):
        widened = {name: change.astype(np.float32) for name, change in update.changes.items()}
        dense.check_changes(widened, layout.weights)


class TestThreshold(ReplicaDriverContract):
    drivers = {"gradient_sharing": {}}


class TestLossless(ReplicaDriverContract):
    drivers = {"gradient_sharing": {"compression": "none"}}


class TestAveraging(ReplicaDriverContract):
    drivers = {"averaging": {"frequency": 5}}


class TestPlugin(ReplicaDriverContract):
    drivers = {"tests.replica.test_contracts:HalfPrecision": {}}
