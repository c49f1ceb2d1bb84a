"""`ModelParameterServer` without `async` and `await`.

The node gets a loop on a thread of its own, so this also works where a loop is running already, as
in Jupyter. Subscribers run on that thread.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Collection, Coroutine, Mapping
from concurrent.futures import Future
from types import TracebackType
from typing import Any, NoReturn, Self, SupportsFloat, TypeVar

from voidps import training
from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.replica import AppliedUpdate, Array, Arrays, LocalModel, ReplicaDriver
from voidps.replica.log.transfer import StateProvider
from voidps.replica.worker.calls import WorkerCalls
from voidps.training.stopping import StopSignals
from voidps.transport import Transport

__all__ = ["ModelParameterServer"]

_Result = TypeVar("_Result")


class _LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="voidps-loop", daemon=True)
        self._thread.start()
        self.is_awaited = False

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def run(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        """On Ctrl-C it cancels `work`, and waits for it, so that no write is left half done."""
        if self.is_current:
            work.close()
            raise ConfigurationError("a subscriber runs inside the server, and cannot wait for it")
        ended: Future[asyncio.Task[_Result]] = Future()
        tasks: list[asyncio.Task[_Result]] = []

        def begin() -> None:
            tasks.append(self._loop.create_task(work))
            tasks[0].add_done_callback(ended.set_result)

        self._loop.call_soon_threadsafe(begin)
        self.is_awaited = True
        try:
            task = ended.result()
        except BaseException:
            self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            with contextlib.suppress(BaseException):
                ended.result().exception()
            raise
        finally:
            self.is_awaited = False
        return task.result()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _serve(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_forever()
            self._loop.run_until_complete(self._loop.shutdown_default_executor())


class ModelParameterServer:
    """See `voidps.ModelParameterServer`, whose arguments and methods these are."""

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
        self._server = training.ModelParameterServer(
            config,
            params,
            buffers=buffers,
            is_master=is_master,
            observer=observer,
            resume=resume,
            adopt=adopt,
            driver=driver,
            transport=transport,
        )
        self.config, self.params = self._server.config, self._server.params
        self._thread: _LoopThread | None = None
        self._signals = StopSignals(self._on_signal, config.stop_timeout)
        self._trains = not (is_master or observer)

    def launch(self) -> None:
        self._thread = self._thread or _LoopThread()
        if self._trains:
            self._signals.install()
        try:
            self._run(self._server.launch())
        except BaseException as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise

    def shutdown(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        self.launch()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if (thread := self._thread) is None:
            return
        stopped = None if self._signals.pending is None else self._signals.take()
        try:
            thread.run(self._server.__aexit__(type(stopped) if stopped else kind, error, traceback))
        finally:
            self._thread = None
            self._signals.uninstall()
            thread.stop()
        if stopped is not None:
            raise stopped from None

    def sync(self, samples: int = 1, iteration: int | None = None, epoch: int = 0) -> None:
        is_subscriber = self._thread is not None and self._thread.is_current
        if is_subscriber or not self._server._sync_if_quiet(samples, iteration, epoch):
            self._run(self._server.sync(samples, iteration, epoch))

    def send_update(
        self, update: Mapping[str, Array] | Array, iteration: int | None = None, epoch: int = 0
    ) -> None:
        self._run(self._server.send_update(update, iteration, epoch))

    def finish(self, stop: bool = False) -> dict[str, Any]:
        return self._run(self._server.finish(stop))

    def snapshot(self) -> Arrays:
        return self._run(self._server.snapshot())

    def set_trainable(self, names: Collection[str]) -> None:
        self._server.set_trainable(names)

    def report(self, **figures: SupportsFloat | str) -> None:
        self._server.report(**figures)

    def add_updates_subscriber(self, subscriber: Callable[[AppliedUpdate], object]) -> None:
        self._server.add_updates_subscriber(subscriber)

    def get_updates(self) -> list[AppliedUpdate]:
        return self._read(self._server.get_updates)

    def add_model_params_subscriber(self, subscriber: Callable[[Arrays], object]) -> None:
        self._server.add_model_params_subscriber(subscriber)

    def add_updater_params_subscriber(self, subscriber: Callable[[Arrays], object]) -> None:
        self._server.add_updater_params_subscriber(subscriber)

    def set_updater_state_provider(self, provider: StateProvider) -> None:
        self._server.set_updater_state_provider(provider)

    def keep_state(self, name: str, provider: StateProvider) -> Arrays | None:
        return self._server.keep_state(name, provider)

    @property
    def is_initialized(self) -> bool:
        return self._server.is_initialized

    @property
    def driver(self) -> ReplicaDriver:
        return self._server.driver

    @property
    def address(self) -> str:
        return self._server.address

    @property
    def rank(self) -> int:
        return self._server.rank

    @property
    def start_position(self) -> tuple[int, int]:
        return self._server.start_position

    @property
    def total_steps(self) -> int:
        return self._server.total_steps

    @property
    def should_stop(self) -> bool:
        return self._server.should_stop

    @property
    def stats(self) -> dict[str, Any]:
        return self._read(lambda: self._server.stats)

    def _on_signal(self, is_first: bool) -> None:
        if is_first and self._server._ask_to_stop(self._signals.repeat):
            return
        if self._thread is None or self._thread.is_awaited:
            raise self._signals.take()
        self._stop()

    def _stop(self) -> NoReturn:
        """It saves at once, since the script may have no `with` block to leave."""
        stopped = self._signals.take()
        self._run(self._server._save_for_a_signal())
        raise stopped

    @property
    def _calls(self) -> WorkerCalls:
        """For the module sync, which gives their coroutines to `_run`."""
        return self._server._training_calls()

    def _read(self, function: Callable[[], _Result]) -> _Result:
        async def read() -> _Result:
            return function()

        return function() if self._thread and self._thread.is_current else self._run(read())

    def _run(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        if self._thread is not None:
            try:
                return self._thread.run(work)
            except asyncio.CancelledError:
                if self._signals.pending is None:
                    raise
            self._stop()
        # Outside the block: what needs a running node says so, and the rest still answers.
        with contextlib.ExitStack() as stack:
            thread = _LoopThread()
            stack.callback(thread.stop)
            return thread.run(work)
