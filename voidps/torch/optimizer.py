"""`DistributedOptimizer`: any PyTorch optimizer, whose steps are shared with a job."""

import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, Self, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from voidps.blocking import ModelParameterServer
from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError, JobFinishedError, NonFiniteUpdateError
from voidps.replica import Array
from voidps.torch.gradients import first_non_finite, parameters_of
from voidps.torch.solo import SingleProcess
from voidps.torch.state import adopt_state, pack_state, unpack_state
from voidps.torch.tensors import ModuleArrays, require_kinds
from voidps.transport import Transport

_open_wrappers: "weakref.WeakSet[DistributedOptimizer]" = weakref.WeakSet()
_open_wrappers_lock = threading.Lock()


class _SkippedStepError(Exception):
    """Carries the spoilt parameter and a closure's loss out of a step that has changed nothing."""


class DistributedOptimizer(Optimizer):
    """Wraps `optimizer` so that each `step()` also shares `module`'s progress with a job.

    Constructing it joins the job: it waits for the other workers, and sets `module` to the job's
    model and, for a late joiner, `optimizer`'s state to a live worker's. Leaving the `with` block
    leaves the job. `config` defaults to the job in the environment; where there is none, this is
    the plain optimizer in a single process. `resume` is for torchrun, where rank 0 hosts the
    master: that master then continues the run in `config.output`.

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
        resume: bool = False,
        transport: Transport | None = None,
    ) -> None:
        # Optimizer.__init__ is left out: it would make groups and state beside the wrapped ones.
        require_kinds(module, optimizer)
        alone = config is None and not VoidConfiguration.in_env()
        self.optimizer = optimizer
        self.config = config or (VoidConfiguration() if alone else VoidConfiguration.from_env())
        self.skipped_steps = 0
        self._module = module
        self._arrays = None if alone else ModuleArrays(module)
        self._thread = threading.current_thread()
        self._inherited: dict[str, Any] = {}
        self._entered = self._finished = self._closed = False
        self._require_in_module(parameters_of(self.optimizer))
        self._claim_place()
        try:
            self._join(resume, transport)
        except BaseException:
            self._give_up_place()
            raise

    def __enter__(self) -> Self:
        self._entered = True
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._closed:
            return
        self._closed = True
        self._give_up_place()
        if self._arrays is None:
            return
        with ExitStack() as stack:
            # Whatever the caller has loaded into the module since finish() is the caller's own.
            if exception[0] is None and not self._finished:
                stack.callback(self.server.shutdown)  # in case the module cannot be read
                stack.enter_context(self._exchange())
            self.server.__exit__(*exception)

    def close(self) -> None:
        """Leave the job, as the end of the `with` block does."""
        self.__exit__(None, None, None)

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
        if self._arrays is not None and (self._finished or self._closed):
            raise JobFinishedError("this worker has finished or left its job, and cannot step")
        try:
            loss = self._step_if_finite(closure)
        except _SkippedStepError as skipped:
            spoilt, loss = skipped.args
            self._sync_after_skip(samples, iteration, epoch)
            self._warn_of_skip(spoilt)
            return loss
        with self._exchange():
            self.server.sync(samples=samples, iteration=iteration, epoch=epoch)
        return loss

    def finish(self, stop: bool = False) -> None:
        """Wait for the other workers. The module is then the job's final model, bit for bit."""
        if not self._finished:
            with self._exchange():
                self.server.finish(stop=stop)
            self._finished = True
        if not self._entered:
            self.close()

    def fast_forward(self, scheduler: LRScheduler, steps: int | None = None) -> None:
        """Step a new scheduler on to this worker's `start_position`, or else `steps` times."""
        if isinstance(scheduler, ReduceLROnPlateau):
            raise ConfigurationError(
                "ReduceLROnPlateau follows past losses, not the position: load its state_dict"
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step")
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
            self._require_in_module(self.param_groups[-1]["params"])
        except ConfigurationError:
            self.param_groups.pop()
            raise
        self._adopt_inherited()

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __getstate__(self) -> NoReturn:
        raise TypeError("a DistributedOptimizer holds connections: save its state_dict() instead")

    def __repr__(self) -> str:
        return f"DistributedOptimizer({self.optimizer!r})"

    # Joining

    def _join(self, resume: bool, transport: Transport | None) -> None:
        if (arrays := self._arrays) is None:
            self.server = cast(ModelParameterServer, SingleProcess())
            return
        self.server = ModelParameterServer(
            self.config, arrays.params, buffers=arrays.buffers, resume=resume, transport=transport
        )
        self.server.set_trainable(arrays.trainable)
        self.server.set_updater_state_provider(
            lambda: pack_state(self.optimizer, arrays.parameter_names())
        )
        received: dict[str, Array] = {}
        self.server.add_updater_params_subscriber(received.update)
        self.server.launch()
        try:
            arrays.push()
            self._inherited = unpack_state(self.optimizer, arrays.parameter_names(), received)
            self._adopt_inherited()
        except BaseException:
            self.server.shutdown()
            raise
        received.clear()

    def _adopt_inherited(self) -> None:
        if self._arrays is not None and self._inherited:
            adopt_state(self.optimizer, self._arrays.parameter_names(), self._inherited)

    def _claim_place(self) -> None:
        with _open_wrappers_lock:
            if any(self._is_same_worker_as(other) for other in _open_wrappers):
                raise ConfigurationError(
                    "this worker already has a DistributedOptimizer, and a second one is not "
                    "needed. With two optimizers, as in a GAN, wrap only one, with a module that "
                    "holds both networks, such as nn.ModuleDict: the other's steps are shared too"
                )
            _open_wrappers.add(self)

    def _give_up_place(self) -> None:
        with _open_wrappers_lock:
            _open_wrappers.discard(self)

    def _is_same_worker_as(self, other: "DistributedOptimizer") -> bool:
        if self._arrays is None or other._arrays is None:
            return False  # without a job nothing is shared, as when a notebook's cell is run again
        if not set(self._module.parameters()).isdisjoint(other._module.parameters()):
            return True
        ours, theirs = self.config, other.config
        same_seat = (ours.master, ours.rank) == (theirs.master, theirs.rank)
        return same_seat and (ours.rank is not None or self._thread is other._thread)

    def _require_in_module(self, parameters: list[Tensor]) -> None:
        shared = self._arrays.parameter_names() if self._arrays else set(self._module.parameters())
        if strays := [tuple(p.shape) for p in parameters if p not in shared]:
            raise ConfigurationError(
                f"the optimizer trains tensors of shapes {strays} that the module did not hold "
                "when it was wrapped, so they would not be shared. Wrap a module that holds them "
                "all; a layer that is needed only later can wait in it, frozen"
            )

    # Stepping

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
        name = next((n for n, p in self._module.named_parameters() if p is spoilt), "a parameter")
        warnings.warn(
            f"the gradient of {name!r} is NaN or infinite, so this step was skipped "
            f"({self.skipped_steps} so far)",
            RuntimeWarning,
            stacklevel=4,
        )

    def _sync_after_skip(self, samples: int, iteration: int | None, epoch: int) -> None:
        with self._exchange():
            try:
                self.server.sync(samples=samples, iteration=iteration, epoch=epoch)
            except NonFiniteUpdateError:
                # The same batch reached a running statistic, which sync has now put back.
                self.server.sync(samples=samples, iteration=iteration, epoch=epoch)

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """The server reads and writes the module's arrays only inside this block."""
        if self._arrays is None:
            yield
            return
        if self._arrays.pull():
            self.server.set_trainable(self._arrays.trainable)
        try:
            yield
        finally:
            self._arrays.push()
