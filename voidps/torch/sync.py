"""A module's part in a job: which tensors are shared, when they changed, and the optimizer's state.

An integration with a training loop calls `open_sync` once, `before_step` and `sync` round each of
its optimizer's steps, and then `finish` and `close`.
"""

import threading
import warnings
import weakref
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from voidps.blocking import ModelParameterServer
from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError, JobFinishedError, NonFiniteUpdateError
from voidps.replica import Array
from voidps.replica.leases.tenant import Tenant
from voidps.replica.worker.calls import WorkerCalls
from voidps.torch.anchors import Anchors
from voidps.torch.changes.loads import Loads
from voidps.torch.device.model import ModuleModel
from voidps.torch.gradients import parameters_of
from voidps.torch.solo import SoloSync
from voidps.torch.state import adopt_state, pack_state, unpack_state
from voidps.torch.tensors import ModuleArrays, as_tensor, require_held, require_kinds
from voidps.training.stopping import is_success
from voidps.transport import Transport

_LOADED = (
    "load_state_dict changed {!r} in the middle of the run, which would set every worker's model "
    "back, so it has been undone. Load a checkpoint before wrapping, and the best weights after "
    "finish(); freeze a layer that is only ever loaded into"
)

_joined: "weakref.WeakSet[ModuleSync]" = weakref.WeakSet()
_joined_lock = threading.Lock()


def open_sync(
    module: nn.Module, optimizer: Optimizer, config: VoidConfiguration | None = None, **node: Any
) -> "ModuleSync | SoloSync":
    """Join `config`'s job or the environment's, with `ModuleSync`'s keywords; or train alone."""
    require_kinds(module, optimizer)
    if config is None and not VoidConfiguration.in_env():
        return SoloSync(module, optimizer)
    return ModuleSync(module, optimizer, config or VoidConfiguration.from_env(), **node)


class ModuleSync:
    """Constructing it joins the job, and gives `module` and `optimizer` the job's state."""

    def __init__(
        self,
        module: nn.Module,
        optimizer: Optimizer,
        config: VoidConfiguration,
        *,
        share_frozen: bool = True,
        resume: bool = False,
        transport: Transport | None = None,
    ) -> None:
        self.module, self.config, self._optimizer = module, config, optimizer
        self._arrays = ModuleArrays(module, share_frozen=share_frozen)
        self._local = ModuleModel(self._arrays)
        self._thread = threading.current_thread()
        self._inherited: dict[str, Any] = {}
        """A peer's optimizer state for the parameters that this optimizer does not hold yet."""
        self._finished = self._closed = self._is_checked = self._shows_shared = False
        self.admit(parameters_of(optimizer))
        with ExitStack() as on_failure:
            self._claim_seat()
            on_failure.callback(self._give_up_seat)
            self._anchors = Anchors(optimizer, self._arrays.tensors())
            on_failure.callback(self._anchors.close)
            self._loads = Loads(module, self._arrays.places.values())
            on_failure.callback(self._loads.close)
            self.server = ModelParameterServer(
                config, self._local, resume=resume, transport=transport
            )
            self.config = self.server.config
            on_failure.callback(self.server.shutdown)
            with self._anchors.following():
                self._launch()
            on_failure.pop_all()

    def admit(self, parameters: Collection[Tensor]) -> None:
        """Take note of parameters that the optimizer has gained, or refuse them."""
        names = self._arrays.parameter_names()
        require_held(parameters, names)
        if self._inherited:
            adopt_state(self._optimizer, names, self._inherited)

    def require_open(self) -> None:
        if self._finished or self._closed:
            raise JobFinishedError("this worker has finished or left its job, and cannot step")

    def before_step(self) -> None:
        """Raise what `sync` would, while the optimizer has not changed anything yet."""
        self.require_open()
        self._check_module()
        self._is_checked = True

    @contextmanager
    def shared_model(self) -> Iterator[None]:
        if self._finished or self._closed or self._shows_shared:
            yield
            return
        shared = self.server.snapshot()
        with self._local.loan as restore:
            for name, place in self._arrays.places.items():
                restore.callback(place.write, place.read())
                place.write(as_tensor(shared.pop(name)))
            self._shows_shared = True
            restore.callback(setattr, self, "_shows_shared", False)
            with self._loads.ignored():
                yield

    def sync(self, samples: int, iteration: int | None, epoch: int) -> None:
        self._exchange(self.server.sync, samples, iteration, epoch)

    def sync_after_skip(self, samples: int, iteration: int | None, epoch: int) -> None:
        """For a batch whose step was skipped, since its gradients were not finite."""
        try:
            self.sync(samples, iteration, epoch)
        except NonFiniteUpdateError:
            # The same batch reached a running statistic, which sync has now put back.
            self.sync(samples, iteration, epoch)

    @property
    def tenant(self) -> Tenant:
        return self.server._calls.worker.work.tenant

    @property
    def has_loader(self) -> bool:
        return self.tenant.plan is not None

    def fetch_lease(self) -> None:
        self._wait_in(WorkerCalls.fetch_lease)

    def wait_for_lease(self) -> None:
        self._wait_in(WorkerCalls.wait_for_lease)

    def finish(self, stop: bool) -> None:
        if not self._finished:
            self._undo_last_load()
            self._exchange(self.server.finish, stop)
            self._finished = True

    def close(self, error: BaseException | None = None) -> None:
        """Leave the job, handing in unsent progress unless `error` has ended the training."""
        if self._closed:
            return
        self._closed = True
        self._give_up_seat()
        self._anchors.close()
        self._loads.close()
        try:
            if error is not None and not is_success(error):
                self.server.__exit__(type(error), error, error.__traceback__)
            # Whatever the caller has loaded into the module since finish() is the caller's own.
            elif not self._finished:
                self._undo_last_load()
                self._exchange(self.server.shutdown)
        finally:
            self.server.shutdown()  # also if the module cannot be read
            self._local.on_device.look_at({})  # frees its memory on the devices

    def _launch(self) -> None:
        server, names = self.server, self._arrays.parameter_names
        server.set_updater_state_provider(self._packed_state)
        received: dict[str, Array] = {}
        server.add_updater_params_subscriber(received.update)
        server.launch()
        self._inherited = unpack_state(self._optimizer, names(), received)
        adopt_state(self._optimizer, names(), self._inherited)
        received.clear()

    def _packed_state(self) -> dict[str, Array]:
        with self._local.as_caller():
            return pack_state(self._optimizer, self._arrays.parameter_names())

    def _wait_in(self, call: Callable[[WorkerCalls], Coroutine[Any, Any, None]]) -> None:
        self.require_open()
        self._exchange(lambda: self.server._run(call(self.server._calls)))

    def _exchange(self, call: Callable[..., object], *arguments: object) -> None:
        """The server reads and writes the module's arrays only inside `call`."""
        if not self._is_checked:
            self._check_module()
        self._is_checked = False
        self._local.look()
        with self._anchors.following():
            call(*arguments)

    def _check_module(self) -> None:
        if self._shows_shared:
            raise ConfigurationError(
                "the module holds the shared model: leave the block of shared_model() first"
            )
        self._arrays.require_unchanged()
        if name := self._loads.undo():
            raise ConfigurationError(_LOADED.format(name))

    def _undo_last_load(self) -> None:
        """At the end, an error would cost the progress that is yet to be handed in."""
        if name := self._loads.undo():
            warnings.warn(_LOADED.format(name), RuntimeWarning, stacklevel=4)

    def _claim_seat(self) -> None:
        with _joined_lock:
            if any(map(self._is_same_worker_as, _joined)):
                raise ConfigurationError(
                    "this worker already has a DistributedOptimizer, and a second one is not "
                    "needed. With two optimizers, as in a GAN, wrap only one, with a module that "
                    "holds both networks, such as nn.ModuleDict: the other's steps are shared too"
                )
            _joined.add(self)

    def _give_up_seat(self) -> None:
        with _joined_lock:
            _joined.discard(self)

    def _is_same_worker_as(self, other: "ModuleSync") -> bool:
        if not set(self.module.parameters()).isdisjoint(other.module.parameters()):
            return True
        ours, theirs = self.config, other.config
        same_seat = (ours.master, ours.rank) == (theirs.master, theirs.rank)
        return same_seat and (ours.rank is not None or self._thread is other._thread)
