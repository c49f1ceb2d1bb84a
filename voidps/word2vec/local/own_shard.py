"""A shard that a script has started for itself. It ends when its standard input does."""

import asyncio
import os
import sys
import threading
from contextlib import suppress

from voidps import NodeRole, VoidConfiguration, VoidError, VoidParameterServer


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)  # it holds nothing that the script does not


async def _serve() -> None:
    async with VoidParameterServer(VoidConfiguration.from_env(), NodeRole.SHARD) as node:
        with suppress(VoidError):  # the script is told too, and raises it
            await node.finish()


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    asyncio.run(_serve())
