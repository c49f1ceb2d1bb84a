"""The Fashion example under `voidps run`, with one worker and then the master killed."""

import asyncio
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from statistics import mean

import psutil
from safetensors.torch import load_model

from benchmarks.ddp.job import VOIDPS
from benchmarks.ddp.quality import cells
from benchmarks.ddp.results import header, kept, row, verdict
from benchmarks.ddp.workloads import Fashion
from voidps import VoidConfiguration
from voidps.node import JobControl

JOB = "configs/torch_fashion.yaml"


def kills(repeats: int, reuse: Collection[str]) -> None:
    header(["voidps run, 4 workers", "Accuracy", "Seeds"])
    means = []
    for name, broken in (("unbroken", False), ("a worker and the master killed", True)):
        scores = [
            kept(f"{name} {seed}", lambda s=seed, b=broken: _score(s, b), reuse=VOIDPS in reuse)
            for seed in range(repeats)
        ]
        means.append(mean(scores))
        row(name, *cells(scores))
    gap = means[1] - means[0]
    print(f"\ndifference {gap:+.2f}, at least -0.5: {verdict(gap >= -0.5)}")


def _score(seed: int, broken: bool) -> float:
    workload = Fashion(seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        settings = ["--set", f"output={folder}", "--set", f"args=[--seed, {seed}]"]
        command = [sys.executable, "-m", "voidps", "run", JOB, *settings]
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
        model = workload.model()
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
                await asyncio.sleep(0.2)
            victim.kill()


async def _node(launcher: psutil.Process, names_it: Callable[[str], bool]) -> psutil.Process:
    while launcher.poll() is None:
        for child in launcher.children(recursive=True):
            if any(map(names_it, child.cmdline())):
                return child
        await asyncio.sleep(0.2)
    raise SystemExit("the launcher ended before its nodes had started")
