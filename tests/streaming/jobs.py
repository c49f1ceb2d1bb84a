import asyncio

import numpy as np

SIZE = 300_000  # 16 fragments


def streaming(**options):
    return {"streaming": options}


def zeros(size=SIZE):
    return {"w": np.zeros(size, np.float32)}


async def drift(server, steps, seconds=0.01, by=1.0, samples=1):
    """Move every weight alike, which one bit carries without loss."""
    for _ in range(steps):
        await asyncio.sleep(seconds)
        server.params["w"] += by
        await server.sync(samples)


async def work(cluster, rank, steps, seconds=0.01, size=SIZE, **keywords):
    """A worker's final weights, and its figures from just before it finished."""
    async with cluster.model_server(zeros(size), rank) as server:
        began, before = asyncio.get_running_loop().time(), server.stats
        await drift(server, steps, seconds, **keywords)
        stats = server.stats | {"seconds": asyncio.get_running_loop().time() - began}
        stats |= {key: stats[key] - before[key] for key in ("bytes_sent", "bytes_received")}
        await server.finish()
    return server.params["w"], stats


async def team(cluster, steps, **keywords):
    ranks = range(cluster.config.workers)
    results = await asyncio.gather(*(work(cluster, rank, steps, **keywords) for rank in ranks))
    return results[0][0], [stats for _, stats in results]
