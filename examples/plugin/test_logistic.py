import numpy as np
from voidps_logistic import Learn

from voidps.testing import ShardedDriverContract


class TestLogisticRegression(ShardedDriverContract):
    drivers = {"voidps_logistic:LogisticRegression": {"features": 50}}

    async def train(self, worker):
        rng = np.random.default_rng(0)
        for _ in range(20):
            rows, features = np.repeat(np.arange(8), 3), rng.integers(50, size=24)
            await worker.request(Learn(8, rows, features, rng.random(24), rng.integers(2, size=8)))
