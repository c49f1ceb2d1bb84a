"""One run of one method. Nodes are forked, so PyTorch and the data are loaded only once."""

import multiprocessing
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # every optimizer imports it, which takes seconds
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

from benchmarks.ddp.network import Host, hosts
from benchmarks.ddp.workloads import Workload
from examples.fashion_data import decay
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer
from voidps.torch import DistributedOptimizer

VOIDPS, DDP, POWERSGD, ALONE = "voidps", "DDP", "PowerSGD rank 4", "no communication"
WARM_UP = 10
_FORK = multiprocessing.get_context("fork")
# Freeing a process group can hang on one of gloo's threads, so it ends with its process.
_NEVER_FREED: list[nn.Module] = []


@dataclass(frozen=True)
class Job:
    method: str
    workload: Workload
    link: str = "loopback"
    steps: int | None = None
    """Where to stop, if not at the workload's end."""
    sleeper: float = 0
    """Seconds that the last worker sleeps in each step. It stops when the others have ended."""
    keep_every: int | None = None
    """Steps between the copies of rank 0's weights that are scored afterwards."""


@dataclass
class Figures:
    """One node's. Those for a step leave out the first WARM_UP steps."""

    seconds_a_step: float = 0
    bytes_a_step: float = 0
    seconds: float = 0
    bytes: int = 0
    score: float = 0
    curve: list[tuple[float, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    workers: list[Figures]
    master: Figures | None

    def worst(self, figure: str) -> float:
        return max(getattr(worker, figure) for worker in self.workers)

    @property
    def score(self) -> float:
        return self.workers[0].score


def run(job: Job) -> Outcome:
    model, count = job.workload.model(), job.workload.workers
    with tempfile.TemporaryDirectory() as folder, hosts(count + 1, job.link) as machines:
        shared = _Shared(Path(folder), machines[-1], _FORK.Barrier(count))
        shared.secret.write_text(secrets.token_hex(32))
        nodes = [(_work, job, shared, machines[rank], rank, model) for rank in range(count)]
        if job.method == VOIDPS:
            nodes.append((_serve, job, shared, shared.master))
        figures = _fork_all(nodes)
    return Outcome(figures[:count], figures[count] if job.method == VOIDPS else None)


def compile_kernels() -> float:
    """Run a tiny job here, so that forked nodes start warm. Returns the seconds that it took."""
    began = time.perf_counter()
    config, model = VoidConfiguration(master="127.0.0.1:0"), nn.Linear(64, 64)
    with ModelParameterServer(config, is_master=True) as master:
        plain = torch.optim.SGD(model.parameters(), lr=0.1)
        with DistributedOptimizer(plain, model, config.replace(master=master.address)) as optimizer:
            for _ in range(40):
                for parameter in model.parameters():
                    parameter.grad = torch.randn_like(parameter)  # autograd's threads do not fork
                optimizer.step()
            optimizer.finish()
    return time.perf_counter() - began


class _Shared:
    """What the nodes of a run have in common, made before the fork."""

    def __init__(self, folder: Path, master: Host, barrier: Any) -> None:
        self.folder, self.master, self.barrier = folder, master, barrier
        self.secret = folder / "job.secret"
        self.port, self.listening = _FORK.Value("i", 0), _FORK.Event()
        self.ended = _FORK.Value("i", 0)

    def config(self, job: Job, rank: int | None = None) -> VoidConfiguration:
        return VoidConfiguration(
            master=f"{self.master.ip}:{self.port.value}",
            workers=job.workload.workers,
            rank=rank,
            secret_file=self.secret,
            connect_timeout=600,
            failure_timeout=120,  # so that a busy machine does not pass for a dead one
        )


def _fork_all(nodes: list[tuple[Any, ...]]) -> list[Figures]:
    def node(results: Any, function: Callable[..., Figures], *args: Any) -> None:
        results.send(function(*args))

    pipes = [_FORK.Pipe(duplex=False) for _ in nodes]
    processes = [
        _FORK.Process(target=node, args=(pipe[1], *args), daemon=True)
        for pipe, args in zip(pipes, nodes, strict=True)
    ]
    try:
        for process in processes:
            process.start()
        running = {process.sentinel: process for process in processes}
        while running:
            for sentinel in wait(list(running)):
                ended = running.pop(sentinel)
                ended.join()
                if ended.exitcode:
                    raise SystemExit(f"a node failed with exit code {ended.exitcode}")
        return [pipe[0].recv() for pipe in pipes]
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()


def _serve(job: Job, shared: _Shared, host: Host) -> Figures:
    host.enter()
    with ModelParameterServer(shared.config(job), is_master=True) as master:
        shared.port.value = int(str(master.address).rpartition(":")[2])
        shared.listening.set()
        master.finish()
    return Figures(bytes=host.bytes_both_ways())


def _work(job: Job, shared: _Shared, host: Host, rank: int, model: nn.Module) -> Figures:
    host.enter()
    os.nice(10)  # the master stands for a machine of its own, and should not queue for a core
    workload, figures, kept = job.workload, Figures(), []
    torch.manual_seed(1000 * workload.seed + rank)
    steps = job.steps or workload.steps
    sleeps = job.sleeper and rank == workload.workers - 1
    optimizer = workload.optimizer(model.train())
    shared.barrier.wait()
    began = time.perf_counter()
    with _distributed(job, shared, host, rank, model, optimizer) as (forward, optimizer):
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: decay(i, workload.steps))
        for step, batch in enumerate(islice(workload.batches(rank), steps)):
            if step == WARM_UP:
                warm, warm_bytes = time.perf_counter(), host.bytes_both_ways()
            if job.keep_every and rank == 0 and step % job.keep_every == 0:
                kept.append((time.perf_counter() - began, _weights(model)))
            optimizer.zero_grad()
            workload.loss(forward, batch).backward()
            if sleeps:
                time.sleep(job.sleeper)
            optimizer.step()
            schedule.step()
            if sleeps and step > WARM_UP and shared.ended.value == rank:
                steps = step + 1
                break
        with shared.ended.get_lock():
            shared.ended.value += 1
        figures.seconds_a_step = (time.perf_counter() - warm) / (steps - WARM_UP)
        figures.bytes_a_step = (host.bytes_both_ways() - warm_bytes) / (steps - WARM_UP)
    figures.seconds, figures.bytes = time.perf_counter() - began, host.bytes_both_ways()
    shared.barrier.wait()  # scoring must not slow a worker that is still timed
    if rank == 0:
        figures.score = workload.score(model)
        for seconds, weights in kept:
            model.load_state_dict(weights)
            figures.curve.append((seconds, workload.score(model)))
        figures.curve.append((figures.seconds, figures.score))
    return figures


def _weights(model: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


@contextmanager
def _distributed(
    job: Job, shared: _Shared, host: Host, rank: int, model: nn.Module, optimizer: Any
) -> Iterator[tuple[nn.Module, Any]]:
    """The module to call and the optimizer to step under the job's method."""
    if job.method == ALONE:
        yield model, optimizer
    elif job.method == VOIDPS:
        shared.listening.wait()
        with DistributedOptimizer(optimizer, model, shared.config(job, rank)) as wrapped:
            yield model, wrapped
            wrapped.finish()
    else:
        os.environ["GLOO_SOCKET_IFNAME"] = host.interface
        store = (shared.folder / "store").as_uri()
        dist.init_process_group("gloo", store, rank=rank, world_size=job.workload.workers)
        _NEVER_FREED.append(_ddp(model, compress=job.method == POWERSGD))
        yield _NEVER_FREED[-1], optimizer
        dist.barrier()


def _ddp(model: nn.Module, *, compress: bool) -> nn.Module:
    # On gloo, PowerSGD aborts if there is more than one bucket.
    ddp = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=100 if compress else None)
    if compress:
        state = powerSGD_hook.PowerSGDState(
            None, matrix_approximation_rank=4, start_powerSGD_iter=2
        )
        ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return ddp
