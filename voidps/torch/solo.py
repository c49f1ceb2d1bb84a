"""What stands in for the node and the module sync when a script is started without a job."""

import logging
from collections.abc import Collection
from contextlib import nullcontext
from functools import cache
from typing import Any, cast

from torch import Tensor, nn
from torch.optim import Optimizer

from voidps.blocking import ModelParameterServer
from voidps.config import VoidConfiguration
from voidps.torch.gradients import parameters_of
from voidps.torch.tensors import require_held

logger = logging.getLogger("voidps.torch")


class SoloSync:
    """`ModuleSync`'s interface. Nothing is shared, so a module may have any number of these."""

    has_loader = False

    def __init__(self, module: nn.Module, optimizer: Optimizer) -> None:
        self.module, self.config = module, VoidConfiguration()
        self.admit(parameters_of(optimizer))
        self.server = cast(ModelParameterServer, SingleProcess())
        self.sync = self.sync_after_skip = self.server.sync
        self.finish = self.server.finish
        self.shared_model = nullcontext

    def admit(self, parameters: Collection[Tensor]) -> None:
        require_held(parameters, set(self.module.parameters()))

    def before_step(self) -> None:
        """Alone, training may go on after `finish`."""

    def close(self, error: BaseException | None = None) -> None:
        """There is no job to leave."""


class SingleProcess:
    """The part of `ModelParameterServer` that a training loop uses, with nobody to talk to."""

    rank = 0
    start_position = (0, 0)

    def __init__(self) -> None:
        self.total_steps = 0
        self.should_stop = False
        say_there_is_no_job()

    @property
    def stats(self) -> dict[str, Any]:
        return {"rank": 0, "steps": self.total_steps, "bytes_sent": 0, "bytes_received": 0}

    def sync(self, samples: int = 1, iteration: int | None = None, epoch: int = 0) -> None:
        self.total_steps += 1

    def keep_state(self, name: str, provider: object) -> None:
        """Alone, nothing is saved."""

    def report(self, **figures: float) -> None:
        logger.debug("step %d: %s", self.total_steps, figures)

    def finish(self, stop: bool = False) -> None:
        self.should_stop |= stop


@cache
def say_there_is_no_job() -> None:
    logger.warning(
        "voidps: there is no job in the environment, so this script trains as a single process. "
        "To share its training, start it with `voidps run JOB` or torchrun."
    )
