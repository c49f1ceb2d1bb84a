"""torchft's streaming DiLoCo on gloo: each worker is a replica group of one process."""

import os
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

from benchmarks.ddp.methods import NEVER_FREED, Method, Trainer
from benchmarks.harness import require, sized
from benchmarks.network import require_namespaces

_PATIENCE = timedelta(minutes=10)


@dataclass(frozen=True)
class DiLoCo(Method):
    """The defaults are the best of four settings on Letters; docs/benchmarks has them all."""

    sync_every: int = sized(10, 4)
    """Steps between two exchanges of one fragment."""
    fragments: int = 2
    delay: int = 1
    """Steps that a worker trains on while a fragment is exchanged."""
    alpha: float = 0.5
    """The share of its own weights that a worker keeps at an exchange."""
    lr: float = 0.7
    momentum: float = 0.7

    timed_steps = 110
    cheapest_link = "unshaped"  # its servers listen on every interface, so never on the host's
    has_server = True

    def __str__(self) -> str:
        changed = [f.name for f in fields(self) if getattr(self, f.name) != f.default]
        return ",".join(["torchft DiLoCo", *(f"{name}={getattr(self, name)}" for name in changed)])

    def prepare(self) -> None:
        require("torchft")
        require_namespaces()
        os.environ.update(TORCHFT_USE_OTEL="false", RUST_LOG="error")
        import torchft.local_sgd  # noqa: F401

    def serve(self, meeting):
        from torchft.coordination import LighthouseServer

        lighthouse = LighthouseServer(
            f"{meeting.master.ip}:0", min_replicas=meeting.workers, heartbeat_timeout_ms=120_000
        )
        meeting.announce(lighthouse.address())
        meeting.is_over.wait()
        lighthouse.shutdown()

    @contextmanager
    def joined(self, meeting, host, rank, model, optimizer, batch):
        from torchft import Manager, ProcessGroupGloo, local_sgd
        from torchft.checkpointing.pg_transport import PGTransport

        os.environ["GLOO_SOCKET_IFNAME"] = host.interface
        store = dist.TCPStore(host.ip, 0, is_master=True, wait_for_workers=False)
        group = ProcessGroupGloo(_PATIENCE)
        manager = Manager(
            group,
            model.load_state_dict,
            model.state_dict,
            min_replica_size=meeting.workers,
            use_async_quorum=False,
            timeout=_PATIENCE,
            quorum_timeout=_PATIENCE,
            rank=0,
            world_size=1,
            store_addr=host.ip,
            store_port=store.port,
            lighthouse_addr=f"http://{meeting.address()}",
            replica_id=f"worker{rank}",
            hostname=host.ip,
            heartbeat_interval=timedelta(seconds=1),  # its default costs bytes and CPU for nothing
            checkpoint_transport=PGTransport(group, _PATIENCE, torch.device("cpu")),
            init_sync=False,
        )
        NEVER_FREED.extend([store, manager])
        parts = _cut(model, self.fragments)
        outer = [
            torch.optim.SGD(part.parameters(), self.lr, self.momentum, nesterov=True)
            for part in parts
        ]
        with local_sgd.DiLoCo(
            manager,
            parts,
            optimizer,
            outer,
            self.sync_every,
            use_bucketization=True,
            fragment_sync_delay=self.delay,
            fragment_update_alpha=self.alpha,
        ):
            steps = []
            optimizer.register_step_post_hook(lambda *_: steps.append(None))
            yield Trainer(model, optimizer)
        if manager.current_step() != len(steps) * self.fragments // self.sync_every:
            raise SystemExit("torchft dropped an exchange, so this run would not do it justice")
        meeting.barrier.wait()
        manager.shutdown()


def _cut(model: nn.Module, count: int) -> list[nn.Module]:
    """Runs of consecutive parameters, of about equal size."""
    total, before = sum(p.numel() for p in model.parameters()), 0
    parts = [nn.ParameterList() for _ in range(count)]
    for parameter in model.parameters():
        parts[(before + parameter.numel() // 2) * count // total].append(parameter)
        before += parameter.numel()
    return parts
