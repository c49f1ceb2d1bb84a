"""A worker's calls: entering, syncing, leaving and finishing.

Each opens the caller's arrays, folds until its condition holds, and closes them again, even when
it fails or is cancelled. Waits end only with the node: a slow peer is named in the log.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from voidps.errors import VoidError
from voidps.node import uninterrupted
from voidps.replica.layout import Arrays
from voidps.replica.log.algorithm import Occasion
from voidps.replica.log.copy import model_checksum
from voidps.replica.log.protocol import LARGE, FinalChecksum
from voidps.replica.worker.role import LogWorker

logger = logging.getLogger("voidps")

_Result = TypeVar("_Result")

_TURNS_OF_THE_LOOP_TO_RECEIVE = 3


class WorkerCalls:
    def __init__(self, role: LogWorker) -> None:
        self.worker = role.worker
        self.local = role.worker.work.local
        self.start_position = (0, 0)
        self.is_finishing = False
        """Once it has begun to hand in, a worker can only finish: its residual is spoken for."""
        self.has_raised_failure = False
        self._role = role
        self._reader = role.worker.reader
        self._context = role.context
        self._one_call = asyncio.Lock()
        self._step_began = 0.0
        self._loop_has_turned = False

    @property
    def unlogged_steps(self) -> int:
        work = self.worker.work
        return work.steps - (work.member.steps if work.member else 0)

    async def enter(self, wants_state: bool) -> Arrays | None:
        """Take the job's model once training has started; if wanted, also a live worker's state."""
        worker, work = self.worker, self.worker.work
        async with self._call():
            await self._fold_until(
                lambda: work.member and (work.ledger.is_started or worker.is_ended)
            )
            self.start_position = work.take_up_position()
            if wants_state and work.ledger.total_steps and not worker.is_ended:
                await self._fetch_state()
        state, worker.states.received = worker.states.received, None
        return state

    async def sync(self, samples: int, iteration: int | None, epoch: int) -> None:
        worker, work, now = self.worker, self.worker.work, self._context.now
        seconds = now() - self._step_began

        def step() -> bool:
            has_news = worker.has_news
            worker.open_call()
            worker.absorb()
            worker.step(samples, seconds, iteration, epoch)
            if not worker.must_wait:
                worker.close_call()
            return has_news or not work.unshared_steps

        async with self._call():
            # A script that awaits nothing else gives the links no turn of the loop but these.
            hogs_loop = not self._loop_has_turned
            for _ in range(_TURNS_OF_THE_LOOP_TO_RECEIVE * hogs_loop):
                if worker.outbox.on_their_way and not worker.has_news:
                    await asyncio.sleep(0)
            began = now()
            has_exchanged = await self._run(step)
            stepped = now()
            work.exchange_seconds += has_exchanged * (stepped - began)
            if worker.is_in_call:
                await self._fold_until(lambda: not worker.must_wait, closes_call=True)
                work.waiting_seconds += now() - stepped
            elif hogs_loop:
                await asyncio.sleep(0)
            self._loop_has_turned = False
            asyncio.get_running_loop().call_soon(setattr, self, "_loop_has_turned", True)

    def sync_if_quiet(self, samples: int, iteration: int | None, epoch: int) -> bool:
        """On any thread: do `sync` if it touches nothing that a hook does, and say if it did."""
        worker, seconds = self.worker, self._context.now() - self._step_began
        is_free = not self._one_call.locked() and self._context.failure is None
        if not is_free or not worker.is_next_step_quiet(samples, seconds):
            return False
        worker.open_call()
        try:
            worker.step(samples, seconds, iteration, epoch)
        finally:
            worker.close_call()
            self._step_began = self._context.now()
        return True

    async def leave(self) -> None:
        async with self._call():
            await self._share_last(Occasion.LEAVE)

    async def finish(self, stop: bool) -> None:
        worker = self.worker
        async with self._call():
            if not self.is_finishing:
                await self._share_last(Occasion.FINISH)
            self.is_finishing = True
            while not worker.is_ended:
                await self._fold_until(lambda: worker.is_delivered)
                await self._hand_in(stop)
        checksum = await self._run(model_checksum, self.local.params)
        self._context.send(self._role.master_id or (), FinalChecksum(checksum))

    async def _share_last(self, occasion: Occasion) -> None:
        worker = self.worker
        self._role.bypass = False
        await self._fold_until(lambda: True)
        await self._run(worker.share, occasion)
        await self._fold_until(lambda: worker.is_delivered)

    async def _hand_in(self, stop: bool) -> None:
        """Say that we have finished, and wait for the end, or for the loss of this link."""
        worker, context = self.worker, self._context
        link, master = self._reader.links_lost, self._role.master_id or ""
        parts = worker.hand_in()
        while self._reader.links_lost == link and (part := await self._run(next, parts, None)):
            if self._reader.links_lost == link:
                context.send(master, part)
            await context.drain(master, LARGE)
        if self._reader.links_lost == link:
            context.announce_finished(master, stop)
        await self._fold_until(lambda: worker.is_ended or self._reader.links_lost != link)

    async def _fetch_state(self) -> None:
        states, patience = self.worker.states, self._context.configuration.failure_timeout
        await self._run(states.fetch)
        while states.is_fetching:
            heard = states.messages
            if not await self._context.wait(
                lambda: not states.is_fetching or states.messages != heard,  # noqa: B023
                patience,
            ):
                logger.warning(
                    "no worker sent its optimizer's state in %g s; going without", patience
                )
                await self._run(states.give_up)
        await self._fold_until(lambda: True)

    @contextlib.asynccontextmanager
    async def _call(self) -> AsyncIterator[None]:
        async with self._one_call:
            try:
                self._context.check()
                yield
            except VoidError:
                self.has_raised_failure = self._context.failure is not None
                raise
            finally:
                if self.worker.is_in_call:
                    await uninterrupted(self._run(self.worker.close_call))
                self._step_began = self._context.now()
            self._role.observation.notify()

    async def _fold_until(
        self, condition: Callable[[], object], *, closes_call: bool = False
    ) -> None:
        worker, context = self.worker, self._context
        patience = context.configuration.failure_timeout
        reminder = context.now() + patience

        def fold() -> object:
            if not worker.is_in_call:
                worker.open_call()
            worker.absorb()
            if (is_met := condition()) and closes_call:
                worker.close_call()  # left to `_call`, it would cost a task and turns of the loop
            return is_met

        while not await self._run(fold):
            # Left to pile up during a long wait, the notes would keep every update alive.
            self._role.observation.notify_of_updates()
            await context.wait(lambda: worker.has_news or condition(), reminder - context.now())
            if context.now() >= reminder:
                logger.warning("worker %d is waiting for %s", worker.work.rank, self._awaited())
                patience *= 2
                reminder = context.now() + patience

    def _awaited(self) -> str:
        worker, config = self.worker, self._context.configuration
        ledger = worker.work.ledger
        if not self._reader.is_in_step or self._reader.inbox.is_downloading:
            return f"the model from the master at {config.master}"
        if not ledger.is_started:
            return f"{config.workers} workers to join; {len(ledger.live)} have"
        others = [m for m in ledger.training if m.worker != worker.work.worker]
        if not others or not worker.is_delivered:
            return f"the master at {config.master}"
        slowest = sorted(others, key=lambda member: member.clock)[:8]
        return ", ".join(f"worker {member.rank} (at step {member.steps})" for member in slowest)

    async def _run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        async with self._context.exclusive():
            return await self._role.run(work, *args)
