"""Hosts a node that has no script in this process: a master, shard, relay or driver's worker.

A supervisor runs it as `python -m voidps.launch.host ROLE [--resume]`, with the job in the
environment.
"""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable
from dataclasses import replace

from voidps.config import Address, VoidConfiguration
from voidps.errors import ConfigurationError, VoidError
from voidps.launch.endings import BAD_USAGE, EXIT_CODES, Exit
from voidps.launch.master_link import another_run_begins
from voidps.launch.nodes import with_port
from voidps.launcher_reports import USAGE_ERRORS, report_line, send_report
from voidps.node import NodeRole, Outcome, Summary, VoidParameterServer


async def host_node(node: VoidParameterServer, on_listening: Callable[[str], None]) -> Exit:
    """Serve until the job ends. On SIGINT or SIGTERM, a master first writes a checkpoint.

    If that has to wait for room on the disk, a second signal ends the wait. A master whose run has
    finished stays until the scripts have exited, or one of them asks for another run.
    """
    signalled = asyncio.Event()
    joined = asyncio.Event()

    def on_signal() -> None:
        if signalled.is_set() and joined.is_set() and node.stats.get("waiting_for_room"):
            serving.cancel()
        signalled.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)

    async def serve() -> tuple[str, ...]:
        async with node:
            joined.set()
            if node.role is NodeRole.WORKER:
                await node.run_worker()
            else:
                on_listening(node.address)
                if node.role is NodeRole.RELAY:
                    await node._outstay_master()
                await node.finish()
            return await node._wait_for_scripts()

    async def stop_when_signalled() -> None:
        await signalled.wait()
        if joined.is_set() and node.role in (NodeRole.MASTER, NodeRole.SHARD):
            await node.interrupt()
        else:
            serving.cancel()

    serving = asyncio.create_task(serve())
    stopping = asyncio.create_task(stop_when_signalled())
    try:
        finished_runs = await serving
    except asyncio.CancelledError:
        # A relay that only lingers for the scripts has done its work.
        if not (joined.is_set() and node.role is NodeRole.RELAY and node.summary):
            return _ended(Outcome.INTERRUPTED)
    except USAGE_ERRORS as error:
        return Exit(BAD_USAGE, str(error), Outcome.FAILED, misconfigured=True)
    except VoidError as error:
        if not signalled.is_set():
            return _ended(Outcome.FAILED, str(error))
        return _ended(Outcome.INTERRUPTED)
    finally:
        stopping.cancel()
    if (summary := node.summary) and node.role is NodeRole.RELAY:
        return _ended(summary.outcome, summary.reason or f"the job has {summary.outcome.value}")
    if summary:
        ending = _ended(summary.outcome, summary.reason or "", summary)
        return replace(ending, finished_runs=finished_runs)
    return _ended(Outcome.INTERRUPTED if signalled.is_set() else Outcome.FINISHED)


async def host_relay(
    config: VoidConfiguration, on_listening: Callable[[str], None], patience: float
) -> Exit:
    """Serve each run of the job's scripts in turn, at one address.

    `patience` is how long the master of a finished run may take to be followed by another.
    """
    while True:
        relay = VoidParameterServer(config, NodeRole.RELAY)
        ending = await host_node(relay, on_listening)
        if ending.outcome is not Outcome.FINISHED:
            return ending
        config = with_port(config, Address.parse(relay.address).port, "relay")
        waiting = asyncio.create_task(another_run_begins(config, patience))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, waiting.cancel)
        await asyncio.wait([waiting])
        if waiting.cancelled() or not waiting.result():
            return ending


def log_to_stderr() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("voidps").setLevel(logging.INFO)


def _ended(outcome: Outcome, cause: str = "", summary: Summary | None = None) -> Exit:
    return Exit(EXIT_CODES[outcome], cause, outcome, summary=summary)


def _main(role: str, *flags: str) -> int:
    log_to_stderr()

    def announce(address: str) -> None:
        send_report(report_line(listening=address))

    try:
        config = VoidConfiguration.from_env()
        if role == "relay":
            hosting = host_relay(config, announce, config.connect_timeout)
        else:
            resume = "--resume" in flags
            node = VoidParameterServer(config, NodeRole(role), resume=resume, supervised=True)
            hosting = host_node(node, announce)
        ending = asyncio.run(hosting)
    except ConfigurationError as error:
        ending = Exit(BAD_USAGE, str(error), Outcome.FAILED, misconfigured=True)
    send_report(ending.report())
    return ending.code


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
