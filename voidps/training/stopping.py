"""Ctrl-C and SIGTERM, put off until a worker can save its state.

A signal may come in the middle of a step, when the weights, the optimizer and the position do not
belong together. So it is only noted, and raised from the next call to the server.
"""

import asyncio
import contextlib
import logging
import math
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from voidps.config import VoidConfiguration
from voidps.errors import VoidError
from voidps.node import VoidParameterServer
from voidps.replica.worker.calls import WorkerCalls

logger = logging.getLogger("voidps")

STOPS = (KeyboardInterrupt, SystemExit, asyncio.CancelledError)
_ECHO_SECONDS = 1.0


class Stopped(KeyboardInterrupt, SystemExit):
    """Whoever catches Ctrl-C catches this. Uncaught, it ends the process without a traceback."""

    def __init__(self, number: int) -> None:
        SystemExit.__init__(self, 128 + number)


class StopSignals:
    """`on_signal(is_first)` runs on the main thread, between any two of its instructions."""

    def __init__(self, on_signal: Callable[[bool], None], stop_timeout: float) -> None:
        self.pending: int | None = None
        self._on_signal = on_signal
        # One stop often comes by several ways: from systemd or a terminal, and from a launcher.
        self._echoes = {signal.SIGINT.value: _ECHO_SECONDS, signal.SIGTERM.value: stop_timeout}
        self._heard_at = -math.inf
        self._process = os.getpid()
        self._replaced: dict[int, Any] = {}

    def install(self) -> None:
        """Only the main thread can, and a handler of the script's own stays."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if _is_default(signal.getsignal(number)):
                    self._replaced[number] = signal.signal(number, self._handle)

    def uninstall(self) -> None:
        while self._replaced and threading.current_thread() is threading.main_thread():
            number, handler = self._replaced.popitem()
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler)

    def take(self) -> Stopped:
        number, self.pending = self.pending, None
        return Stopped(number or signal.SIGINT)

    def repeat(self) -> None:
        """From any thread: break into whatever the main thread is doing."""
        if (number := self.pending) is not None:
            self._heard_at = -math.inf
            signal.pthread_kill(threading.main_thread().ident or 0, number)

    def _handle(self, number: int, _: object) -> None:
        if os.getpid() != self._process or not self._replaced:  # as in a DataLoader's process
            signal.signal(number, self._replaced.get(number, signal.SIG_DFL))
            signal.raise_signal(number)
            return
        if time.monotonic() > self._heard_at + self._echoes[number]:
            self._heard_at = time.monotonic()
            is_first, self.pending = self.pending is None, number
            self._on_signal(is_first)


async def stop_worker(
    calls: WorkerCalls,
    config: VoidConfiguration,
    hosted_master: VoidParameterServer | None,
    may_hand_in: bool,
) -> bool:
    """Save a worker's state. Says whether it has also handed in, and so has left the job.

    One of the job's own ranks is expected back, and keeps its progress, so that the stop leaves no
    trace in the training. A guest hands it in, as does a worker that has nowhere to keep it.
    """
    if hosted_master is not None:
        with contextlib.suppress(VoidError):
            await hosted_master.interrupt()
    is_saved, rank = await calls.stop(), calls.worker.work.rank
    wants_to = may_hand_in and hosted_master is None and (rank >= config.workers or not is_saved)
    if not wants_to or calls.is_finishing or not calls.is_whole:
        return False
    # An interrupted master takes nothing, but stays until it has room, perhaps on the same disk.
    patience = None if config.output and not is_saved else config.stop_timeout / 2
    # A direct link mostly ends because the whole job is stopped. A relay's can be got round.
    seconds_to_rejoin = config.stop_timeout / 4 if config.relay else 0
    try:
        async with asyncio.timeout(patience):
            if await calls.leave(seconds_to_rejoin=seconds_to_rejoin):
                return True
    except (TimeoutError, VoidError) as error:
        cause = str(error) or "it took more than half of `stop_timeout`"
        logger.warning("worker %d could not hand in its progress: %s", rank, cause)
    await calls.stop()
    return False


def is_success(error: BaseException | None) -> bool:
    """Whether it is `sys.exit(0)`. From a script's own signal handler, that is a stop."""
    if not isinstance(error, SystemExit) or error.code not in (0, None):
        return False
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return not any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _is_default(handler: object) -> bool:
    owner = getattr(getattr(handler, "func", None), "__self__", None)
    is_pythons = handler in (signal.SIG_DFL, signal.default_int_handler)
    return is_pythons or isinstance(owner, asyncio.Runner)
