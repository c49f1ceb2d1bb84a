"""A whole job from first check to last word, as `voidps run` does it."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from voidps.config import VoidConfiguration
from voidps.launch import preflight, run_folder
from voidps.launch.backends.backend import Backend
from voidps.launch.endings import Exit, JobEnding
from voidps.launch.master_link import dialling_quietly
from voidps.launch.nodes import NodeName
from voidps.launch.supervisor import JobView, Supervisor
from voidps.node import Summary


@dataclass(frozen=True)
class JobResult:
    ending: JobEnding
    summary: Summary
    failures: dict[NodeName, Exit]
    output: Path | None
    """That of the last run."""


def launch(
    config: VoidConfiguration, backend: Backend, view: JobView, *, resume: bool = False
) -> JobResult:
    provider = preflight.check_job(config, gets_secret=backend.makes_secret)
    preflight.check_workers_have_work(config, provider)
    with run_folder.claim(config, resume), backend:
        supervisor = Supervisor(backend.prepare(config), backend, view, resume)
        if not resume:  # only now, so that a job that cannot start leaves the last run in place
            run_folder.move_earlier_run(config)
        with dialling_quietly():
            ending = asyncio.run(supervisor.run())
        summary = run_folder.settle_summary(supervisor.run_config, supervisor.summary, ending)
    return JobResult(ending, summary, supervisor.policy.failures, supervisor.run_config.output)
