"""`DistributedOptimizer`: any PyTorch optimizer, whose steps are shared with a job."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.torch.foreign_loops import warn_of_unsplit_data
from voidps.torch.gradients import first_non_finite, parameters_of
from voidps.torch.schedules import without_order_warning
from voidps.torch.sync import open_sync
from voidps.transport import Transport


class _SkippedStepError(Exception):
    """Carries the spoilt parameter and a closure's loss out of a step that has changed nothing."""


class DistributedOptimizer(Optimizer):
    """Wraps `optimizer` so that each `step()` also shares `module`'s progress with a job.

    Constructing it joins the job: it waits for the other workers, and sets `module` to the job's
    model and, for a late joiner, `optimizer`'s state to a live worker's. Leaving the `with` block
    leaves the job. `config` defaults to the job in the environment; where there is none, this is
    the plain optimizer in a single process. `resume` is for torchrun, where rank 0 hosts the
    master: that master then continues the run in `config.output`.

    `share_frozen=False` leaves the parameters that are frozen now out of the job. They are never
    sent, copied or saved, and a worker whose frozen parameters differ from the job's is refused.

    Groups, state and hooks are the wrapped optimizer's own, so a scheduler may be given either.
    """

    # GradScaler then unscales, and skips a step itself, even if the wrapped optimizer is fused.
    _step_supports_amp_scaling = False

    def __init__(
        self,
        optimizer: Optimizer,
        module: nn.Module,
        config: VoidConfiguration | None = None,
        *,
        share_frozen: bool = True,
        resume: bool = False,
        transport: Transport | None = None,
    ) -> None:
        # Optimizer.__init__ is left out: it would make groups and state beside the wrapped ones.
        self.optimizer = optimizer
        self._sync = open_sync(
            module, optimizer, config, share_frozen=share_frozen, resume=resume, transport=transport
        )
        self.config, self.server = self._sync.config, self._sync.server
        self.skipped_steps = 0
        self._entered = False
        self._has_stepped = False

    def __enter__(self) -> Self:
        self._entered = True
        return self

    def __exit__(self, *exception: Any) -> None:
        self._sync.close(exception[1])

    def close(self) -> None:
        """Leave the job, as the end of the `with` block does."""
        self._sync.close()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        samples: int = 1,
        iteration: int | None = None,
        epoch: int = 0,
    ) -> Any:
        """The wrapped optimizer's step, then the server's `sync`, which gets the keywords.

        A NaN or an infinity in a gradient skips the step, with a warning; the position moves on.
        """
        self._sync.before_step()
        is_first, self._has_stepped = not self._has_stepped, True
        if is_first and self.config.workers > 1 and not self._sync.has_loader:
            warn_of_unsplit_data()
        try:
            loss = self._step_if_finite(closure)
        except _SkippedStepError as skipped:
            spoilt, loss = skipped.args
            self._sync.sync_after_skip(samples, iteration, epoch)
            self._warn_of_skip(spoilt)
            return loss
        self._sync.sync(samples, iteration, epoch)
        return loss

    def finish(self, stop: bool = False) -> None:
        """Wait for the other workers. The module is then the job's final model, bit for bit."""
        self._sync.finish(stop)
        if not self._entered:
            self.close()

    def shared_model(self) -> AbstractContextManager[None]:
        """A block in which the module holds the job's model, as of this worker's last step.

        It is for evaluating or saving, and waits for nobody. Afterwards the module has its own
        weights and buffers back.
        """
        return self._sync.shared_model()

    def fast_forward(self, scheduler: LRScheduler, steps: int | None = None) -> None:
        """Step a new scheduler on to this worker's `start_position`, or else `steps` times."""
        if isinstance(scheduler, ReduceLROnPlateau):
            raise ConfigurationError(
                "ReduceLROnPlateau follows past losses, not the position: load its state_dict"
            )
        with without_order_warning():
            for _ in range(self.server.start_position[0] if steps is None else steps):
                scheduler.step()

    # The rest of Optimizer's interface

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self.optimizer.param_groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        self.optimizer.param_groups = groups

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        self.optimizer.zero_grad(*args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state_dict)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)
        try:
            self._sync.admit(self.param_groups[-1]["params"])
        except ConfigurationError:
            self.param_groups.pop()
            raise

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __getstate__(self) -> NoReturn:
        raise TypeError("a DistributedOptimizer holds connections: save its state_dict() instead")

    def __repr__(self) -> str:
        return f"DistributedOptimizer({self.optimizer!r})"

    def _step_if_finite(self, closure: Callable[[], Any] | None) -> Any:
        if closure is None:
            self._check_gradients(None)
            return self.optimizer.step()
        evaluations = 0

        def checked_closure() -> Any:
            # Later evaluations are trial points of a line search, which the optimizer judges.
            nonlocal evaluations
            loss, evaluations = closure(), evaluations + 1
            if evaluations == 1:
                self._check_gradients(loss)
            return loss

        return self.optimizer.step(checked_closure)

    def _check_gradients(self, loss: Any) -> None:
        if (spoilt := first_non_finite(parameters_of(self.optimizer))) is not None:
            raise _SkippedStepError(spoilt, loss)

    def _warn_of_skip(self, spoilt: Tensor) -> None:
        self.skipped_steps += 1
        named = self._sync.module.named_parameters()
        name = next((n for n, p in named if p is spoilt), "a parameter")
        warnings.warn(
            f"the gradient of {name!r} is NaN or infinite, so this step was skipped "
            f"({self.skipped_steps} so far)",
            RuntimeWarning,
            stacklevel=4,
        )
