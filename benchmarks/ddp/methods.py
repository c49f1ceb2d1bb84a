"""The ways in which workers can train together: a voidps driver, or one of its peers."""

import multiprocessing
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch._dynamo  # every optimizer imports it, which takes seconds
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

from benchmarks.delay import delaying_proxy
from benchmarks.harness import seconds_of
from benchmarks.network import Host
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer
from voidps.torch import DistributedOptimizer

FORK = multiprocessing.get_context("fork")
# Freeing a process group can hang on one of gloo's threads, so it ends with its process.
NEVER_FREED: list[object] = []


class Listener:
    """How one forked node tells the others which port it got."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._port, self._listening = FORK.Value("i", 0), FORK.Event()

    def announce(self, address: str) -> None:
        self._port.value = int(address.rpartition(":")[2])
        self._listening.set()

    def address(self) -> str:
        """It waits until the node listens."""
        self._listening.wait()
        return f"{self.host.ip}:{self._port.value}"


class Meeting(Listener):
    """What the nodes of a run have in common, made before the fork. Its address is the server's."""

    def __init__(self, folder: Path, master: Host, workers: int) -> None:
        super().__init__(master)
        self.folder, self.master, self.workers = folder, master, workers
        self.secret = folder / "job.secret"
        self.secret.write_text(secrets.token_hex(32))
        self.barrier, self.is_over = FORK.Barrier(workers), FORK.Event()
        self.workers_ended = FORK.Value("i", 0)


@dataclass
class Trainer:
    """One worker's part in a method."""

    module: nn.Module
    optimizer: torch.optim.Optimizer
    step_keywords: dict[str, Any] = field(default_factory=dict)
    stats: Callable[[], dict[str, Any]] = dict


class Method:
    """Its `str` names it in tables and in the file of results."""

    timed_steps: ClassVar[int | None] = None
    """A peer's steps are all alike and its result is the same on any link, so it is timed on this
    many. None for a method that has to run whole."""
    cheapest_link: ClassVar[str] = "loopback"
    has_server: ClassVar[bool] = False

    def prepare(self) -> None:
        """Load what the forked nodes should not each load."""

    def serve(self, meeting: Meeting) -> None:
        """The program of the master's host, if `has_server`."""

    @contextmanager
    def joined(
        self, meeting: Meeting, host: Host, rank: int, model: nn.Module, optimizer: Any, batch: int
    ) -> Iterator[Trainer]:
        yield Trainer(model, optimizer)


@dataclass(frozen=True)
class Alone(Method):
    timed_steps = 150

    def __str__(self) -> str:
        return "no communication"


@dataclass(frozen=True)
class Ddp(Method):
    timed_steps = 20

    def __str__(self) -> str:
        return "DDP"

    @contextmanager
    def joined(self, meeting, host, rank, model, optimizer, batch):
        os.environ["GLOO_SOCKET_IFNAME"] = host.interface
        store = (meeting.folder / "store").as_uri()
        dist.init_process_group("gloo", store, rank=rank, world_size=meeting.workers)
        NEVER_FREED.append(module := self.wrap(model))
        yield Trainer(module, optimizer)
        dist.barrier()

    def wrap(self, model: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(model)


@dataclass(frozen=True)
class PowerSgd(Ddp):
    rank: int = 4

    timed_steps = 60

    def __str__(self) -> str:
        return f"PowerSGD rank {self.rank}"

    def wrap(self, model: nn.Module) -> nn.Module:
        # On gloo, PowerSGD aborts if there is more than one bucket.
        module = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=100)
        state = powerSGD_hook.PowerSGDState(None, self.rank, start_powerSGD_iter=2)
        module.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        return module


@dataclass(frozen=True)
class Voidps(Method):
    driver: str
    options: dict[str, Any] = field(default_factory=dict)
    delay: float = 0
    """Seconds that are added each way between a worker and the master."""

    has_server = True
    _warm: ClassVar[set[str]] = set()

    def __str__(self) -> str:
        return ",".join([self.driver, *(f"{key}={value}" for key, value in self.options.items())])

    @property
    def drivers(self) -> dict[str, Any]:
        return {self.driver: self.options}

    def prepare(self) -> None:
        if str(self) not in self._warm:
            self.cold_start()

    def cold_start(self) -> float:
        """Run a tiny job here, which loads or compiles the kernels. Returns its seconds."""
        self._warm.add(str(self))
        return seconds_of(self._run_tiny_job)

    def serve(self, meeting):
        config = self.configuration(meeting, f"{meeting.master.ip}:0")
        with ExitStack() as proxy, ModelParameterServer(config, is_master=True) as master:
            address = master.address
            if self.delay:
                address = proxy.enter_context(delaying_proxy(address, self.delay))
            meeting.announce(address)
            summary = master.finish()
            meeting.is_over.wait()  # the last bytes may still be in the proxy
        if summary["outcome"] != "finished" or not summary["identical"]:
            raise SystemExit(f"the job did not end well: {summary}")

    @contextmanager
    def joined(self, meeting, host, rank, model, optimizer, batch):
        config = self.configuration(meeting, meeting.address()).replace(rank=rank)
        with DistributedOptimizer(optimizer, model, config) as ours:
            yield Trainer(model, ours, {"samples": batch}, lambda: ours.server.stats)
            ours.finish()

    def configuration(self, meeting: Meeting, master: str) -> VoidConfiguration:
        return VoidConfiguration(
            master=master,
            workers=meeting.workers,
            drivers=self.drivers,
            secret_file=meeting.secret,
            connect_timeout=600,
            failure_timeout=120,  # so that a busy machine does not pass for a dead one
        )

    def _run_tiny_job(self) -> None:
        config = VoidConfiguration(master="127.0.0.1:0", drivers=self.drivers)
        model = nn.Linear(64, 64)
        plain = torch.optim.SGD(model.parameters(), lr=0.1)
        with (
            ModelParameterServer(config, is_master=True) as master,
            DistributedOptimizer(plain, model, config.replace(master=master.address)) as optimizer,
        ):
            for _ in range(40):
                for parameter in model.parameters():
                    parameter.grad = torch.randn_like(parameter)  # autograd's threads do not fork
                optimizer.step()
            optimizer.finish()


ALONE, DDP, POWERSGD = Alone(), Ddp(), PowerSgd()
