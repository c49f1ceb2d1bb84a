"""Tasks, threads and cancelling, done once for the whole node."""

import asyncio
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


class Background:
    """A node's tasks and threads. None outlives `close`."""

    def __init__(self, on_done: Callable[[BaseException | None], None]) -> None:
        self._on_done = on_done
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
        self._on_done(None if task.cancelled() else task.exception())


def as_void_error(error: BaseException, kind: type[VoidError], culprit: str) -> VoidError:
    """`error` itself if it is one of ours, else a `kind` that has it as its cause."""
    if isinstance(error, VoidError):
        return error
    wrapped = kind(f"{culprit} raised {type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped
