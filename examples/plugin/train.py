"""Each worker makes up click-like rows, with 10 features out of many, and learns their labels."""

import asyncio

import numpy as np
from voidps_logistic import Learn, Predict

from voidps import NodeRole, VoidConfiguration, VoidParameterServer


def make_batch(rng, truth, count=256, active=10):
    features = rng.integers(len(truth), size=(count, active))
    labels = (truth[features].sum(axis=1) > 0).astype(np.int8)
    rows = np.repeat(np.arange(count), active)
    return Learn(count, rows, features.ravel(), np.ones(rows.size, np.float32), labels)


async def main():
    config = VoidConfiguration.from_env()
    truth = np.random.default_rng(0).normal(size=config.drivers["logistic"]["features"])
    async with VoidParameterServer(config, NodeRole.WORKER) as node:
        rng = np.random.default_rng(1 + node.rank)
        for _ in range(200):
            node.report(loss=await node.request(make_batch(rng, truth)))
        test = make_batch(rng, truth, count=2000)
        chances = await node.request(Predict(test.count, test.rows, test.features, test.values))
        print(f"test accuracy {np.mean((chances > 0.5) == test.labels):.1%}")
        await node.finish()


if __name__ == "__main__":
    asyncio.run(main())
