"""`ModelParameterServer`: named arrays, kept in step with a job."""

import contextlib
import logging
from collections.abc import Callable, Collection, Mapping
from types import TracebackType
from typing import Any, NoReturn, Self, SupportsFloat

import numpy as np

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError, JobFinishedError, NonFiniteUpdateError
from voidps.node import NodeRole, VoidParameterServer
from voidps.replica import AppliedUpdate, Array, Arrays, LocalModel, ReplicaDriver, SharedModel
from voidps.replica.log.transfer import StateProvider
from voidps.replica.saved.moment import UPDATER
from voidps.replica.worker.calls import WorkerCalls
from voidps.replica.worker.role import LogWorker
from voidps.training.arguments import (
    local_model,
    plain,
    replica_driver,
    step_counts,
    subtract_update,
    twin_of,
)
from voidps.training.hosting import hosted_master
from voidps.training.runs import ScriptRuns
from voidps.training.stopping import STOPS, StopSignals, is_success, stop_worker
from voidps.transport import Transport

logger = logging.getLogger("voidps")


class ModelParameterServer:
    """A worker that trains `params`; or, with `is_master` or `observer`, a node that follows them.

    `params` maps names to NumPy arrays. voidps writes to them, and on a worker calls subscribers,
    only inside its own calls, and a write completes even if the call is cancelled. `buffers` names
    arrays that are statistics; whole-number arrays always count as such.

    A master's `params`, if it has any, are the job's first model; otherwise rank 0's are.
    With `resume`, a master, or the worker that hosts one, continues the run in `config.output`.
    With `adopt`, a master whose files are lost takes over the run that live workers hold.
    In a launched script, a worker that follows a finished one begins a new run.
    A `driver` stands in for the job file's. Each node needs an object of its own.
    """

    def __init__(
        self,
        config: VoidConfiguration,
        params: Mapping[str, Array] | LocalModel | None = None,
        *,
        buffers: Collection[str] = (),
        is_master: bool = False,
        observer: bool = False,
        resume: bool = False,
        adopt: bool = False,
        driver: ReplicaDriver | None = None,
        transport: Transport | None = None,
    ) -> None:
        if not isinstance(config, VoidConfiguration):
            raise ConfigurationError(
                "config is a VoidConfiguration: see its from_env and from_yaml"
            )
        if params is None and not (is_master or observer):
            raise ConfigurationError("a worker needs params: a mapping of names to NumPy arrays")
        self._trains = not (is_master or observer)
        self._runs = ScriptRuns.of(config)
        self.config = config = self._runs.next(config) if self._trains else config
        self._local = local_model(params, buffers)
        self.params = self._local.params if self._local else None
        self._driver = replica_driver(config, driver)
        self._resume, self._hosts_master = resume, self._trains and config.hosts_master
        self._masters_driver = twin_of(driver) if driver and self._hosts_master else None
        self._hosted_master: VoidParameterServer | None = None
        self._setup = self._driver.role_setup
        self._setup.is_taken, self._setup.is_observer = True, observer
        self._setup.observed_layout = self._local.layout if self._local else None
        self._setup.local = self._local if self._trains else None
        role = NodeRole.MASTER if is_master else NodeRole.WORKER
        self._node = VoidParameterServer(
            config, role, transport=transport, resume=resume, observer=observer, adopt=adopt
        )
        self._node.set_training_driver(self._driver)
        self._state_subscribers: list[Callable[[Arrays], object]] = []
        self._calls: WorkerCalls | None = None
        self._nodes: contextlib.AsyncExitStack | None = None
        self._ending: dict[str, Any] | None = None
        self._signals = StopSignals(self._on_signal, config.stop_timeout)
        self._takes_signals = self._trains and transport is None

    # Joining and leaving

    async def launch(self) -> None:
        """Join. A worker waits until training starts, and `params` become the job's model."""
        if self._nodes is not None:
            return
        async with contextlib.AsyncExitStack() as nodes:
            if self._hosts_master:
                master = hosted_master(self.config, self._masters_driver, self._resume)
                self._hosted_master = await nodes.enter_async_context(master)
            if self._node.role is NodeRole.MASTER and (local := self._local):
                self._setup.first_model = SharedModel.of(local.layout, local.params, copy=True)
            await nodes.enter_async_context(self._node)
            if isinstance(replica := self._driver.log_role, LogWorker):
                self._calls = WorkerCalls(replica)
                self._runs.joined(replica.context.run, self.rank)
                if state := await self._calls.enter(bool(self._state_subscribers)):
                    for subscriber in self._state_subscribers:
                        subscriber(state)
            self._nodes = nodes.pop_all()
        if self._takes_signals:
            self._signals.install()

    async def shutdown(self) -> None:
        """Leave. A worker first hands in what is unsent; the job goes on without it."""
        await self.__aexit__(None, None, None)

    def __enter__(self) -> NoReturn:
        raise ConfigurationError("use `async with`, or voidps.blocking.ModelParameterServer")

    def __exit__(self, *_: object) -> None:
        """Without it, `with` would fail before `__enter__` can say why."""

    async def __aenter__(self) -> Self:
        await self.launch()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """After an exception the step may be half done, so nothing more is handed in.

        A stop is no such exception: the worker saves its state, and a guest hands in.
        `sys.exit(0)` counts as the end of the block.
        """
        nodes, self._nodes, calls = self._nodes, None, self._calls
        if nodes is None:
            return
        if self._signals.pending is not None:
            kind = KeyboardInterrupt
        elif is_success(error):
            kind = None
        try:
            async with contextlib.AsyncExitStack() as leaving:
                leaving.push_async_exit(nodes)
                if calls is not None:
                    leaving.push_async_callback(calls.saver.wait_for_disk)
                has_left = calls and self._ending is None and await self._part(calls, kind)
                if kind is not None and not has_left:
                    await leaving.__aexit__(kind, error, traceback)
        finally:
            self._signals.uninstall()
            if self._signals.pending is not None:
                raise self._signals.take() from None

    async def _part(self, calls: WorkerCalls, kind: type[BaseException] | None) -> bool:
        """Says whether the worker has handed in, and can say goodbye."""
        if kind is not None and issubclass(kind, STOPS):
            is_signalled = issubclass(kind, KeyboardInterrupt)
            return await stop_worker(calls, self.config, self._hosted_master, is_signalled)
        if calls.has_raised_failure:
            await calls.stop()  # the caller knows that there is nobody to hand anything to
        elif kind is None:
            await self._leave(calls)
            return True
        return False

    def _on_signal(self, is_first: bool) -> None:
        if not (is_first and self._ask_to_stop(self._cancel_caller)):
            raise self._signals.take()

    def _cancel_caller(self) -> None:
        caller = self._calls.pauses.caller if self._calls else None
        if caller is None or not caller.cancel():
            raise self._signals.take()

    def _ask_to_stop(self, break_in: Callable[[], object]) -> bool:
        """On any thread. False if this worker is not training, so that there is nothing to save."""
        if self._calls is None or self._nodes is None or self._ending is not None:
            return False
        self._calls.pauses.ask_to_stop(break_in)
        return True

    async def _save_for_a_signal(self) -> None:
        """For the blocking API, which has signals of its own."""
        if self._calls is not None and self._nodes is not None:
            await self._calls.stop()

    async def _leave(self, calls: WorkerCalls) -> None:
        self._runs.left(self._driver.context.run)
        try:
            if not calls.is_finishing:
                await calls.leave()
        except NonFiniteUpdateError as error:
            logger.warning("%s", error)
            await calls.leave()
        except STOPS:
            await calls.stop()  # it may have come before the leaver had saved
            raise
        if self._hosted_master is not None:
            # The job's master lives in this process, so it has to stay for the others.
            await self._finish_as_worker(calls, stop=False)

    async def finish(self, stop: bool = False) -> dict[str, Any]:
        """Wait for the job's end. `params` are then the final model.

        With `stop`, every worker's `should_stop` turns true. The master returns what summary.json
        holds, whatever the outcome; others just the outcome.
        """
        if self._ending is None:
            self._require_launched()
            if self._calls is not None:
                self._ending = await self._finish_as_worker(self._calls, stop)
                self._runs.finished(self._driver.context.run, self._ending["outcome"])
            else:
                self._ending = await self._finish_as_follower()
        return self._ending

    async def _finish_as_worker(self, calls: WorkerCalls, stop: bool) -> dict[str, Any]:
        await self._node._send_reports()
        await calls.finish(stop)
        ending = await self._node.finish(stop)
        return await self._hosted_master.finish() if self._hosted_master else ending

    async def _finish_as_follower(self) -> dict[str, Any]:
        if self._setup.is_observer:
            self._driver.bypass_mode = False
            await self._driver.context.wait(lambda: self._driver.ledger.is_ended)
        ending = await self._node.finish()
        if self._local is not None and self._driver.ledger.is_ended:
            for name, array in self._driver.model_arrays().items():
                np.copyto(self._local.params[name], array)
        return ending

    # Training

    async def sync(self, samples: int = 1, iteration: int | None = None, epoch: int = 0) -> None:
        """Share the progress in `params`, and take in the others'.

        `samples` is how many this step saw. The position is logged for `start_position`; by default
        `iteration` counts this rank's syncs. Raises `NonFiniteUpdateError` if the step spoilt a
        weight, after undoing it.
        """
        await self._training_calls().sync(*step_counts(samples, iteration, epoch))

    def _sync_if_quiet(self, samples: int, iteration: int | None, epoch: int) -> bool:
        """For the blocking API, on the caller's thread."""
        return self._training_calls().sync_if_quiet(*step_counts(samples, iteration, epoch))

    async def send_update(
        self, update: Mapping[str, Array] | Array, iteration: int | None = None, epoch: int = 0
    ) -> None:
        """`params -= update`, then `sync`. A bare array covers all weights, flat and in order."""
        subtract_update(self._training_calls().local, update)
        await self.sync(iteration=iteration, epoch=epoch)

    def set_trainable(self, names: Collection[str]) -> None:
        """Look for progress only in these weights from now on. Others still follow the job."""
        if self._local is None:
            raise ConfigurationError("this node has no params")
        self._local.set_trainable(names)

    def report(self, **figures: SupportsFloat | str) -> None:
        """Publish figures, such as `loss=0.3`, to the status and the metrics."""
        step = self._calls.worker.work.iteration if self._calls else self.total_steps
        self._node._report_at(step, figures)

    async def snapshot(self) -> Arrays:
        """A consistent copy of the shared model; on a worker, as of its last call."""
        context = self._driver.log_role.context
        await context.wait(lambda: self._driver.shared_model)
        async with context.exclusive():
            return await context.offload(_copy_of_model, self._driver)

    # Watching

    def add_updates_subscriber(self, subscriber: Callable[[AppliedUpdate], object]) -> None:
        """Have it called with each update that this copy applies. A snapshot skips some."""
        self._setup.observation.update_subscribers.append(plain(subscriber))

    def get_updates(self) -> list[AppliedUpdate]:
        """With no subscriber: the latest updates applied since the last call, up to 16 MiB."""
        return self._setup.observation.take_backlog()

    def add_model_params_subscriber(self, subscriber: Callable[[Arrays], object]) -> None:
        """Have it called with a copy of the shared model whenever a whole one has been taken in."""
        driver, subscriber = self._driver, plain(subscriber)
        self._setup.observation.model_subscribers.append(lambda: subscriber(_copy_of_model(driver)))

    def add_updater_params_subscriber(self, subscriber: Callable[[Arrays], object]) -> None:
        """Before `launch`: have it called with this rank's updater state, or a live worker's."""
        self._state_subscribers.append(plain(subscriber))

    def set_updater_state_provider(self, provider: StateProvider) -> None:
        """Before `launch`: `provider()` gives this worker's optimizer state, to save or pass on."""
        if self._nodes is not None:
            raise ConfigurationError("the updater-state provider is set before launch()")
        self._setup.state_provider = plain(provider)

    def keep_state(self, name: str, provider: StateProvider) -> Arrays | None:
        """Save `provider()` with this worker's position and progress, from now on.

        Gives what was saved under `name` at `start_position`, if this disk has that moment.
        """
        if not isinstance(name, str) or not name.isidentifier() or name == UPDATER:
            raise ConfigurationError(
                f"keep_state takes a name like a variable's, other than {UPDATER!r}, not {name!r}"
            )
        saver = self._training_calls().saver
        saver.providers = saver.providers | {name: plain(provider)}
        return saver.kept.pop(name, None)

    @property
    def is_initialized(self) -> bool:
        return self._nodes is not None

    @property
    def driver(self) -> ReplicaDriver:
        return self._driver

    @property
    def address(self) -> str:
        """The master's `host:port`, with the real port."""
        return self._node.address

    @property
    def rank(self) -> int:
        if (rank := self._node.rank) is None:
            raise ConfigurationError("only a worker has a rank")
        return rank

    @property
    def start_position(self) -> tuple[int, int]:
        """The (iteration, epoch) from which this rank goes on, as saved or else as logged."""
        return self._calls.start_position if self._calls else (0, 0)

    @property
    def total_steps(self) -> int:
        """The syncs of the whole job, as far as this node knows of them."""
        return self._driver.ledger.total_steps + (self._calls.unlogged_steps if self._calls else 0)

    @property
    def should_stop(self) -> bool:
        """Whether a worker has called `finish(stop=True)`, or the job has ended."""
        return self._driver.ledger.should_stop or self._driver.ledger.is_ended

    @property
    def stats(self) -> dict[str, Any]:
        """This node's figures. The master's also hold the job's, as `voidps status` shows them."""
        return self._node.stats

    def _require_launched(self) -> None:
        if self._nodes is None:
            raise ConfigurationError(
                "the server is not running: use `async with`, or call launch()"
            )

    def _training_calls(self) -> WorkerCalls:
        self._require_launched()
        if self._calls is None:
            raise ConfigurationError("only a worker trains; a master or an observer cannot")
        if self._calls.is_finishing:
            raise JobFinishedError("this worker has called finish()")
        return self._calls


def _copy_of_model(driver: ReplicaDriver) -> Arrays:
    return {name: array.copy() for name, array in driver.model_arrays().items()}
