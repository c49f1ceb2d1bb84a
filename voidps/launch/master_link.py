"""The launcher's line to one life of the master: notices go out, status comes back."""

import asyncio
import collections
import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from voidps.config import VoidConfiguration
from voidps.errors import VoidError
from voidps.launch.policy import Notice, TellExit
from voidps.node import JobControl, JobStatus
from voidps.node.concurrency import now

_POLL_SECONDS = 0.5


@dataclass
class MasterLink:
    config: VoidConfiguration
    on_status: Callable[[JobStatus], None]
    on_heard: Callable[[TellExit, bool], None]
    _unsent: collections.deque[Notice] = field(default_factory=collections.deque)
    _wake: asyncio.Event = field(default_factory=asyncio.Event)

    def tell(self, notice: Notice) -> None:
        self._unsent.append(notice)
        self._wake.set()

    async def run(self) -> None:
        """Returns once the master has not answered a whole `connect_timeout` of dialling."""
        answered = now()
        while now() - answered < self.config.connect_timeout:
            with contextlib.suppress(VoidError):
                async with JobControl(self.config) as job:
                    try:
                        await self._converse(job)
                    finally:
                        answered = now()
            await asyncio.sleep(_POLL_SECONDS)

    async def _converse(self, job: JobControl) -> None:
        while True:
            self._wake.clear()
            while self._unsent:
                await self._deliver(job, self._unsent[0])
                self._unsent.popleft()
            self.on_status(await job.typed_status())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._wake.wait()

    async def _deliver(self, job: JobControl, notice: Notice) -> None:
        if not isinstance(notice, TellExit):
            await job.fail(notice.reason)
            return
        await job.script_exited(notice.rank, notice.code, restarting=notice.restarting)
        if notice.restarting:
            self.on_heard(notice, (await job.typed_status()).is_over)


async def another_run_begins(config: VoidConfiguration, patience: float) -> bool:
    """After a run: wait for a master that is at work, until none has answered for `patience`."""
    with dialling_quietly():
        while True:
            try:
                async with JobControl(config.replace(connect_timeout=patience)) as job:
                    with contextlib.suppress(VoidError):
                        if not (await job.typed_status()).is_over:
                            return True
                        await job.stay_linked()
            except VoidError:
                return False


@contextlib.contextmanager
def dialling_quietly() -> Iterator[None]:
    """A launcher also dials masters whose job has ended. Waiting for those is no news."""
    logger = logging.getLogger("voidps")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
