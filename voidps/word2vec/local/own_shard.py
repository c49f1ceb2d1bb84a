"""A shard that a script has started for itself. It ends when its standard input does."""

import asyncio
import os
import sys
import threading

from voidps import NodeRole, VoidConfiguration, VoidParameterServer


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)  # it holds nothing that the script does not


async def _serve() -> None:
    async with VoidParameterServer(VoidConfiguration.from_env(), NodeRole.SHARD) as node:
        await node.finish()


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    asyncio.run(_serve())
