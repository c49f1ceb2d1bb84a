"""Hosts a node that has no script in this process: a master, a shard, or a driver's own worker.

A supervisor runs it as `python -m voidps.launch.host ROLE [--resume]`, with the job in the
environment.
"""

import asyncio
import contextlib
import dataclasses
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError, VoidError
from voidps.launch.nodes import BAD_USAGE, EXIT_CODES, USAGE_ERRORS, Exit, Outcome
from voidps.launch.output import ending_report, listening_report
from voidps.node import NodeRole, VoidParameterServer


async def host_node(node: VoidParameterServer, on_listening: Callable[[str], None]) -> Exit:
    """Serve until the job ends. On SIGINT or SIGTERM, a master first writes a checkpoint."""
    signalled = asyncio.Event()
    joined = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)

    async def serve() -> Any:
        async with node:
            joined.set()
            if node.role is NodeRole.WORKER:
                return await node.run_worker()
            on_listening(node.address)
            return await node.finish()

    async def stop_when_signalled() -> None:
        await signalled.wait()
        if joined.is_set() and node.role is not NodeRole.WORKER:
            await node.interrupt()
        else:
            serving.cancel()

    serving = asyncio.create_task(serve())
    stopping = asyncio.create_task(stop_when_signalled())
    try:
        summary = await serving
    except asyncio.CancelledError:
        return _ended("interrupted")
    except USAGE_ERRORS as error:
        return Exit(BAD_USAGE, str(error), "failed", misconfigured=True)
    except VoidError as error:
        return _ended("interrupted") if signalled.is_set() else _ended("failed", str(error))
    finally:
        stopping.cancel()
    if node.role is NodeRole.MASTER:
        ending = _ended(summary["outcome"], summary["reason"] or "")
        return dataclasses.replace(ending, summary=summary)
    return _ended("interrupted" if signalled.is_set() else "finished")


def log_to_stderr() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("voidps").setLevel(logging.INFO)


def _ended(outcome: Outcome, cause: str = "") -> Exit:
    return Exit(EXIT_CODES[outcome], cause, outcome)


def _report(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):  # the launcher was killed
        os.write(sys.stdout.fileno(), line.encode())


def _main(role: str, *flags: str) -> int:
    log_to_stderr()
    try:
        node = VoidParameterServer(
            VoidConfiguration.from_env(),
            NodeRole[role.upper()],
            resume="--resume" in flags,
            supervised=True,
        )
    except ConfigurationError as error:
        ending = Exit(BAD_USAGE, str(error), "failed", misconfigured=True)
    else:
        ending = asyncio.run(host_node(node, lambda address: _report(listening_report(address))))
    _report(ending_report(ending))
    return ending.code


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
