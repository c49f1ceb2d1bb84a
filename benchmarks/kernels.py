"""Loading a driver's compiled kernels once, before a benchmark forks its nodes."""

import numpy as np

from voidps.testing import Cluster, run_simulated


def load_kernels(drivers):
    async def tiny_job():
        params = {"w": np.zeros(1000, np.float32)}
        async with Cluster(drivers=drivers) as cluster, cluster.model_server(params) as server:
            params["w"] += np.arange(1000)
            await server.sync()
            await server.finish()

    run_simulated(tiny_job())
