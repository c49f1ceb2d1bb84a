"""A node's tasks, those who wait on it, and the failure that ends them all.

Whoever changes something wakes nobody. Instead, the waiters' conditions are tried again after each
message, each release of the hook lock and each background task, so state that is waited for must
change in one of those. That includes every request, so a lasting condition must take constant time.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from voidps.errors import VoidError
from voidps.node.concurrency import Background, as_void_error

logger = logging.getLogger("voidps")


class Lifecycle:
    def __init__(self) -> None:
        self.background = Background(self._task_ended)
        self.failure: VoidError | None = None
        self.is_closed = False
        self.on_failure: list[Callable[[VoidError], None]] = []
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._retry: asyncio.Handle | None = None

    def fail(self, error: VoidError) -> None:
        """The node cannot go on. All who wait, now or later, get the first such error."""
        if self.failure is None:
            self.failure = error
            if error.__cause__ is not None and not isinstance(error.__cause__, VoidError | OSError):
                logger.error("%s", error, exc_info=error.__cause__)
            for listener in self.on_failure:
                listener(error)
        self.wake()

    def check(self) -> None:
        if self.failure is not None:
            raise type(self.failure)(str(self.failure)) from self.failure.__cause__

    async def close(self) -> None:
        self.is_closed = True
        self.fail(VoidError("this node has been closed"))
        await self.background.close()

    async def wait(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Like `until`, but raises the node's error if it fails first."""
        if condition():
            return True
        await self.until(lambda: condition() or self.failure, timeout)
        if condition():
            return True
        self.check()
        return False

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for `condition()`. False if the time ran out first."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    waiter = asyncio.get_running_loop().create_future()
                    self._waiters[waiter] = condition
                    try:
                        await waiter
                    finally:
                        del self._waiters[waiter]
        return bool(condition())

    def wake(self) -> None:
        """Try the conditions once the running task has yielded, and once for many calls."""
        if self._waiters and self._retry is None:
            self._retry = asyncio.get_running_loop().call_soon(self._try_conditions)

    def _try_conditions(self) -> None:
        self._retry = None
        for waiter, condition in self._waiters.items():
            try:
                if not waiter.done() and condition():
                    waiter.set_result(None)
            except Exception as error:  # a driver's condition; the error is its waiter's
                waiter.set_exception(error)

    def _task_ended(self, error: BaseException | None) -> None:
        if error is not None:
            self.fail(as_void_error(error, VoidError, "the node"))
        self.wake()
