"""Waiting and cancelling, done once for the whole node."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from voidps.errors import VoidError

_Result = TypeVar("_Result")


def now() -> float:
    return asyncio.get_running_loop().time()


async def uninterrupted(work: Awaitable[_Result]) -> _Result:
    """Await `work` to its end. If the caller is cancelled meanwhile, that is raised afterwards."""
    future = asyncio.ensure_future(work)
    cancelled = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        if not future.cancelled():
            future.exception()
        raise cancelled
    return future.result()


class Pulse:
    """Wakes those who wait for a condition, whenever it may have changed."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def notify(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for `condition()`. False if the time ran out first."""
        if condition():
            return True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    waiter = asyncio.get_running_loop().create_future()
                    self._waiters = [*(w for w in self._waiters if not w.done()), waiter]
                    await waiter
        return bool(condition())


class Background:
    """A node's tasks and threads. None outlives `close`."""

    def __init__(self, on_error: Callable[[VoidError], None]) -> None:
        self._on_error = on_error
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._threads = ThreadPoolExecutor(3, thread_name_prefix="voidps")
        self._is_closed = False
        self._has_ended = False

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run `work` in the background. If it raises, the node fails."""
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._reap)
        if self._is_closed:
            task.cancel()
        return task

    async def offload(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """Run `function` on a thread. It is never abandoned halfway, even if cancelled."""
        if self._has_ended:
            return function(*args)
        loop = asyncio.get_running_loop()
        return await uninterrupted(loop.run_in_executor(self._threads, function, *args))

    async def close(self) -> None:
        self._is_closed = True
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        self._has_ended = True
        self._threads.shutdown()

    def _reap(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self._on_error(as_void_error(error, VoidError, "the node"))


def as_void_error(error: BaseException, kind: type[VoidError], culprit: str) -> VoidError:
    """`error` itself if it is one of ours, else a `kind` that has it as its cause."""
    if isinstance(error, VoidError):
        return error
    wrapped = kind(f"{culprit} raised {type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped
