import asyncio
import contextlib

import numpy as np

EXACT = {"gradient_sharing": {"compression": "none", "scale": "sum"}}
MEAN = {"gradient_sharing": {"compression": "none"}}
THRESHOLD = {"gradient_sharing": {}}


def zeros(size=100):
    return {"w": np.zeros(size, np.float32)}


@contextlib.asynccontextmanager
async def together(*servers):
    """Enter servers that wait for each other."""
    await asyncio.gather(*(server.launch() for server in servers))
    async with contextlib.AsyncExitStack() as stack:
        for server in servers:
            stack.push_async_exit(server)
        yield servers


async def add_ones(server, steps, pause=0.0):
    for _ in range(steps):
        await asyncio.sleep(pause)
        server.params["w"] += 1
        await server.sync()


async def finish(*servers):
    await asyncio.gather(*(server.finish() for server in servers))
