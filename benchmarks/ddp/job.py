"""One run of one method. Nodes are forked, so PyTorch and the data are loaded only once."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.ddp.methods import FORK, Meeting, Method
from benchmarks.ddp.workloads import Workload
from benchmarks.harness import sized
from benchmarks.network import Host, hosts

WARM_UP = sized(10, 2)
CURVE_POINTS = sized(20, 2)


@dataclass(frozen=True)
class Job:
    method: Method
    workload: Workload
    link: str = "loopback"
    steps: int | None = None
    """Where to stop, if not at the workload's end. Such a run is not scored."""
    sleeper: float = 0
    """Seconds that the last worker sleeps in each step. It stops when the others have ended."""
    wildness: float = 1
    """The factor on the last worker's learning rate."""
    only_first: bool = False
    """Start no worker but rank 0."""
    curve: bool = False
    """Keep copies of rank 0's weights on the way, and score them afterwards."""


@dataclass
class Figures:
    """One node's. Those for a step leave out the first WARM_UP steps."""

    seconds_a_step: float = 0
    bytes_a_step: float = 0
    seconds: float = 0
    bytes: float = 0
    score: float = 0
    curve: list[tuple[int, float, float]] = field(default_factory=list)
    """Steps, seconds and score."""
    first_stats: dict[str, Any] = field(default_factory=dict)
    last_stats: dict[str, Any] = field(default_factory=dict)
    """`server.stats` after the warm-up, and after the last step."""


@dataclass(frozen=True)
class Outcome:
    workers: list[Figures]
    master_bytes: int = 0

    def worst(self, figure: str) -> float:
        return max(getattr(worker, figure) for worker in self.workers)

    @property
    def score(self) -> float:
        return self.workers[0].score


def run(job: Job) -> Outcome:
    job.method.prepare()
    model, count = job.workload.model(), 1 if job.only_first else job.workload.workers
    with tempfile.TemporaryDirectory() as folder, hosts(count + 1, job.link) as machines:
        meeting = Meeting(Path(folder), machines[-1], count)
        nodes = [(work, job, meeting, machines[rank], rank, model) for rank in range(count)]
        figures = fork_all(nodes + [(serve, job, meeting)] * job.method.has_server)
    return Outcome(figures[:count], *figures[count:])


def fork_all(nodes: list[tuple[Any, ...]]) -> list[Any]:
    def node(results: Any, function: Callable[..., Any], *args: Any) -> None:
        results.send(function(*args))

    pipes = [FORK.Pipe(duplex=False) for _ in nodes]
    processes = [
        FORK.Process(target=node, args=(pipe[1], *args), daemon=True)
        for pipe, args in zip(pipes, nodes, strict=True)
    ]
    try:
        for process in processes:
            process.start()
        running = {process.sentinel: process for process in processes}
        results = {}
        while running:
            # A node whose result fills its pipe cannot end until that is read.
            for ready in wait([*running, *(pipe for pipe, _ in pipes if pipe not in results)]):
                if ready not in running:
                    results[ready] = ready.recv()
                    continue
                ended = running.pop(ready)
                ended.join()
                if ended.exitcode:
                    raise SystemExit(f"a node failed with exit code {ended.exitcode}")
        return [results[pipe] if pipe in results else pipe.recv() for pipe, _ in pipes]
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()


def serve(job: Job, meeting: Meeting) -> int:
    meeting.master.enter()
    job.method.serve(meeting)
    return meeting.master.bytes_both_ways()


def work(job: Job, meeting: Meeting, host: Host, rank: int, model: nn.Module) -> Figures:
    host.enter()
    os.nice(sized(10, 0))  # the master stands for a machine of its own, and should not queue
    workload, figures, kept = job.workload, Figures(), []
    torch.manual_seed(1000 * workload.seed + rank)
    steps = min(job.steps or workload.steps, workload.steps)
    sleeps = job.sleeper and rank == workload.workers - 1
    optimizer = workload.optimizer(model.train())
    if rank == workload.workers - 1:
        for group in optimizer.param_groups:
            group["lr"] *= job.wildness
    meeting.barrier.wait()
    began = time.perf_counter()
    with job.method.joined(meeting, host, rank, model, optimizer, workload.batch_size) as trainer:
        schedule = torch.optim.lr_scheduler.LambdaLR(trainer.optimizer, workload.decay)
        for step, batch in enumerate(islice(workload.batches(rank), steps)):
            if step == WARM_UP:
                figures.first_stats = trainer.stats()
                warm, warm_bytes = time.perf_counter(), host.bytes_both_ways()
            if job.curve and rank == 0 and step % (steps // CURVE_POINTS) == 0:
                kept.append((step, time.perf_counter() - began, _weights(model)))
            trainer.optimizer.zero_grad()
            workload.loss(trainer.module, batch).backward()
            if sleeps:
                time.sleep(job.sleeper)
            trainer.optimizer.step(**trainer.step_keywords)
            schedule.step()
            if sleeps and step > WARM_UP and meeting.workers_ended.value == rank:
                steps = step + 1
                break
        with meeting.workers_ended.get_lock():
            meeting.workers_ended.value += 1
        figures.seconds_a_step = (time.perf_counter() - warm) / (steps - WARM_UP)
        figures.bytes_a_step = (host.bytes_both_ways() - warm_bytes) / (steps - WARM_UP)
        figures.last_stats = trainer.stats()
    figures.seconds, figures.bytes = time.perf_counter() - began, host.bytes_both_ways()
    meeting.barrier.wait()  # scoring must not slow a worker that is still timed
    meeting.is_over.set()
    if rank == 0 and job.steps is None:
        figures.score = workload.score(model)
        for step, seconds, weights in kept:
            model.load_state_dict(weights)
            figures.curve.append((step, seconds, workload.score(model)))
        figures.curve.append((steps, figures.seconds, figures.score))
    return figures


def _weights(model: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}
