"""The relay that `voidps node --count` keeps running in front of its machine's workers."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from typing import Any

from voidps.config import VoidConfiguration
from voidps.launch.backends.child import Child
from voidps.launch.nodes import NodeName, NodeSpec, thread_limits
from voidps.launch.output import NodeOutput

# A scheduler signals the relay with its workers, which have mostly gone after this long.
_SECONDS_BEFORE_A_RESTART = 1.0


@contextlib.asynccontextmanager
async def own_relay(
    config: VoidConfiguration, show: Callable[[str, str], None]
) -> AsyncIterator[VoidConfiguration]:
    """Gives the job as the workers are to have it. They do without a relay that cannot start."""
    if config.shards:
        yield config
        return
    parent = config.relay or config.parent
    relay = config.replace(relay="127.0.0.1:0", parent=parent, rank=None, bind=None, advertise=None)
    workers: asyncio.Future[VoidConfiguration] = asyncio.get_running_loop().create_future()

    def on_listening(address: str) -> None:
        nonlocal relay
        relay = relay.replace(relay=address)
        if not workers.done():
            workers.set_result(config.replace(relay=address))

    async def keep_running() -> None:
        for restarts in range(config.max_restarts + 1):
            node = NodeSpec(NodeName("relay"), relay)
            output = NodeOutput(None, functools.partial(show, "relay"), on_listening)
            child = Child(node.command(), node.environment(thread_limits(1)), output.feed)
            ending = output.close(await child.run())
            if ending.code == 0:
                return
            await asyncio.sleep(_SECONDS_BEFORE_A_RESTART)
            if ending.misconfigured or restarts == config.max_restarts:
                show("voidps", f"the relay failed ({ending}); the workers go on without it")
                return
            count = f"{restarts + 1} of {config.max_restarts}"
            show("voidps", f"the relay died ({ending}); restarting it ({count})")

    running = asyncio.create_task(keep_running())
    try:
        either: list[asyncio.Future[Any]] = [workers, running]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        yield workers.result() if workers.done() else config
    finally:
        running.cancel()
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()
