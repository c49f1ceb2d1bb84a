"""An event loop whose clock jumps to the next timer, so that waiting takes no time."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class DeadlockError(RuntimeError):
    """A simulation cannot end: no task can go on, or its time is up."""


def run_simulated(main: Coroutine[Any, Any, T], time_limit: float = 10_000) -> T:
    """Like `asyncio.run`, on virtual time that starts at 0, and with no thread.

    Work given to `to_thread` or `run_in_executor` runs in the loop. Heartbeats keep a stuck job
    ticking, so passing `time_limit` virtual seconds is a `DeadlockError` as well.
    """
    with asyncio.Runner(loop_factory=lambda: _VirtualLoop(time_limit)) as runner:
        return runner.run(main)


class _Clock(selectors.SelectSelector):
    """Stands where the loop would sleep."""

    def __init__(self, time_limit: float) -> None:
        super().__init__()
        self.now = 0.0
        self._time_limit = self._give_up_at = time_limit

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise DeadlockError(f"nothing can happen after {self.now:g} s.{_waiting_tasks()}")
        if self.now + timeout > self._give_up_at:
            self._give_up_at += self._time_limit  # cancelled tasks need time to clean up
            raise DeadlockError(f"not done in {self._time_limit:g} s.{_waiting_tasks()}")
        self.now += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, time_limit: float) -> None:
        self._virtual_clock = _Clock(time_limit)
        super().__init__(self._virtual_clock)

    def time(self) -> float:
        return self._virtual_clock.now

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, **keywords: Any
    ) -> asyncio.TimerHandle:
        """asyncio may be a rounding error early, and a timer that is set again would then spin."""

        def on_time() -> None:
            self._virtual_clock.now = max(self._virtual_clock.now, when)
            callback(*args)

        return super().call_at(when, on_time, **keywords)

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self.create_future()

        def run() -> None:
            if future.cancelled():
                return
            try:
                future.set_result(func(*args))
            except Exception as error:
                future.set_exception(error)

        self.call_soon(run)
        return future


def _waiting_tasks() -> str:
    lines = []
    for task in asyncio.all_tasks():
        calls = []
        coroutine: Any = task.get_coro()
        while frame := getattr(coroutine, "cr_frame", None):
            calls.append(f"{frame.f_code.co_qualname}:{frame.f_lineno}")
            coroutine = coroutine.cr_await
        lines.append("\n  " + " > ".join(calls))
    return " These tasks wait:" + "".join(sorted(lines))
