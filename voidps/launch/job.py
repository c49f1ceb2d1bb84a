"""A whole job from first check to last word, as `voidps run` does it."""

import asyncio
import contextlib
import signal
from dataclasses import dataclass
from typing import Any

from voidps.config import VoidConfiguration
from voidps.launch import preflight, run_folder
from voidps.launch.backend import Backend
from voidps.launch.master_link import dialling_quietly
from voidps.launch.nodes import Exit, Node
from voidps.launch.policy import Verdict
from voidps.launch.supervisor import Observer, Supervisor


@dataclass(frozen=True)
class JobResult:
    verdict: Verdict
    summary: dict[str, Any]
    failures: dict[Node, Exit]


def launch(
    config: VoidConfiguration, backend: Backend, observer: Observer, *, resume: bool = False
) -> JobResult:
    """Run every node until the job ends. It takes over SIGINT and SIGTERM meanwhile."""
    provider = preflight.check_job(config, gets_secret=backend.makes_secret)
    preflight.check_workers_have_work(config, provider)
    with run_folder.claim(config, resume), contextlib.closing(backend):
        supervisor = Supervisor(backend.prepare(config), backend, observer, resume)
        verdict = asyncio.run(_supervise(supervisor))
        summary = run_folder.settle_summary(config, supervisor.summary, verdict)
    return JobResult(verdict, summary, supervisor.policy.failures)


async def _supervise(supervisor: Supervisor) -> Verdict:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, supervisor.interrupt)
    with dialling_quietly():
        return await supervisor.run()
