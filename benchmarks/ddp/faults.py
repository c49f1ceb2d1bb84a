"""The Fashion example under `voidps run`, with one worker and then the master killed."""

import asyncio
import json
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fashion_model
import psutil
from safetensors.torch import load_model

from benchmarks import ROOT
from benchmarks.ddp.methods import Voidps
from benchmarks.ddp.quality import cells
from benchmarks.ddp.workloads import Fashion
from benchmarks.harness import header, line, sized
from voidps import VoidConfiguration
from voidps.node import JobControl

JOB = ROOT / "configs" / "torch_fashion.yaml"
POLL_SECONDS = sized(0.2, 0.02)


def kills(options: Namespace) -> None:
    header(f"voidps run, {options.driver}", "Accuracy", "Seeds")
    for broken in sized([False, True], [True]):
        name = "a worker and the master killed" if broken else "unbroken"
        scores = [
            options.results.kept(
                f"{name} {options.driver} {seed}",
                "voidps",
                partial(_score, options.driver, seed, broken),
            )
            for seed in options.seeds
        ]
        line(name, *cells(scores))


def _score(method: Voidps, seed: int, broken: bool) -> float:
    workload = Fashion(seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "output": folder,
            "workers": workload.workers,
            "args": f"--seed {seed}",
            "drivers": json.dumps(method.drivers),
        }
        command = [sys.executable, "-m", "voidps", "run", JOB]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as launcher:
            try:
                if broken:
                    asyncio.run(_kill_two(launcher, workload.steps * workload.workers))
            except BaseException:
                launcher.terminate()
                raise
        summary = json.loads(Path(folder, "summary.json").read_text())
        steps = [worker["steps"] for worker in summary["workers"]]
        if launcher.returncode or not summary["identical"] or min(steps) < workload.steps:
            raise SystemExit(f"the job did not end well: {summary}")
        model = fashion_model.perceptron()
        load_model(model, Path(folder, "model.safetensors"))
    return workload.score(model)


async def _kill_two(launcher: psutil.Process, steps: int) -> None:
    """SIGKILL for a worker a quarter of the way through the job, and for the master at half."""
    worker = await _node(launcher, lambda word: word.endswith("torch_fashion.py"))
    master = await _node(launcher, lambda word: word == "master")
    address = json.loads(worker.environ()["VOIDPS_CONFIG"])["settings"]["master"]
    async with JobControl(VoidConfiguration(master=address)) as job:
        for victim, share in ((worker, 0.25), (master, 0.5)):
            while sum(w["steps"] for w in (await job.status())["workers"]) < share * steps:
                await asyncio.sleep(POLL_SECONDS)
            victim.kill()


async def _node(launcher: psutil.Process, names_it: Callable[[str], bool]) -> psutil.Process:
    while launcher.poll() is None:
        for child in launcher.children(recursive=True):
            if any(map(names_it, child.cmdline())):
                return child
        await asyncio.sleep(POLL_SECONDS)
    raise SystemExit("the launcher ended before its nodes had started")
