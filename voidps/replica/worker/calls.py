"""A worker's calls: entering, syncing, leaving and finishing.

Each opens the caller's arrays, folds until its condition holds, and closes them again, even when
it fails or is cancelled. Waits end only with the node: a slow peer is named in the log.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from voidps.errors import HandshakeError, VoidError
from voidps.node import uninterrupted
from voidps.replica.layout import Arrays
from voidps.replica.log.algorithm import Occasion
from voidps.replica.log.copy import model_checksum
from voidps.replica.log.protocol import LARGE, FinalChecksum
from voidps.replica.saved.moment import UPDATER
from voidps.replica.worker.pauses import Pauses
from voidps.replica.worker.role import LogWorker
from voidps.replica.worker.waiting import awaited_by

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
        self.saver = role.saver
        self.pauses = Pauses(self.local, role.context.configuration.stop_timeout)
        self._uncounted_step: tuple[int, float, int | None, int] | None = None
        """Of a `sync` that was cut short before it got to its step."""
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
        """Take the job's model and this rank's own state, once training has started.

        Gives the optimizer's state if it is wanted: the rank's own, or else a live worker's.
        """
        worker, work, saver = self.worker, self.worker.work, self.saver
        async with self._call():
            await self._fold_until(
                lambda: work.member and (work.ledger.is_started or worker.is_ended)
            )
            async with self._context.exclusive():
                was_saved = await self._context.offload(saver.restore)
            self.start_position = work.iteration, work.epoch
            state = saver.kept.pop(UPDATER, None)
            if wants_state and state is None and work.ledger.total_steps and not worker.is_ended:
                state = await self._fetch_state()
                state = state or await self._context.offload(saver.stale_updater_state)
                if work.iteration and not (state or was_saved):
                    logger.warning("worker %d starts with a fresh optimizer", work.rank)
        return state

    async def sync(self, samples: int, iteration: int | None, epoch: int) -> None:
        worker, work, now = self.worker, self.worker.work, self._context.now
        seconds = self.pauses.step_seconds = now() - self._step_began
        self._uncounted_step = samples, seconds, iteration, epoch

        def step() -> bool:
            has_news, self._uncounted_step = worker.has_news, None
            worker.open_call()
            worker.absorb()
            worker.step(samples, seconds, iteration, epoch)
            if not (worker.must_wait or self.saver.is_wanted):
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
        is_wanted = self.saver.is_wanted or self.pauses.is_stop_wanted
        if is_wanted or not is_free or not worker.is_next_step_quiet(samples, seconds):
            return False
        self.pauses.step_seconds, self._uncounted_step = seconds, None
        worker.open_call()
        try:
            worker.step(samples, seconds, iteration, epoch)
        finally:
            worker.close_call()
            self.pauses.call_ends()
            self._step_began = self._context.now()
        return True

    async def fetch_lease(self) -> None:
        """Wait until there are samples in stock, or the job has none to give at present."""
        tenant = self.worker.work.tenant
        async with self._call():
            self._role.bypass = False
            await self._fold_until(lambda: tenant.is_served or self.worker.is_ended)
        if tenant.refusal is not None:
            raise HandshakeError(
                f"this worker's loader has {tenant.refusal}. All workers need the same, and a "
                "resumed run can only change its epochs"
            )

    async def wait_for_lease(self) -> None:
        """Having run dry: share all work, and wait until samples are given back or none can be."""
        worker, work, tenant = self.worker, self.worker.work, self.worker.work.tenant

        def is_decided() -> bool:
            return tenant.has_stock or tenant.is_over or work.ledger.should_stop or worker.is_ended

        async with self._call():
            if not is_decided():
                await self._share_last(Occasion.FINISH)
                tenant.is_dry = not tenant.has_stock
                await self._fold_until(is_decided)
                await self._fold_until(lambda: not (tenant.has_stock and work.on_their_way))

    @property
    def is_whole(self) -> bool:
        """Outside a call: whether the weights are still those of the last step that was synced."""
        return not self.worker.is_in_call and self.pauses.is_between_steps

    async def stop(self) -> bool:
        """Outside a call: save this worker's state if it is whole. Says whether the disk has it."""
        self.pauses.is_stop_wanted = False
        async with self._one_call:
            if self.is_whole:
                await uninterrupted(self._save_for_a_stop())
        return self.saver.is_up_to_date

    async def leave(self, *, seconds_to_rejoin: float | None = None) -> bool:
        """Hand in what is unsent. Says whether the master has it."""
        worker, role = self.worker, self._role
        async with self._call():
            await self._share(Occasion.LEAVE)
            await self._save()
            while True:
                await self._fold_until(
                    lambda: worker.is_delivered or not (seconds_to_rejoin is None or role.master_id)
                )
                if not worker.is_delivered:
                    await self._context.wait(lambda: role.master_id, seconds_to_rejoin)
                if worker.is_delivered or not role.master_id:
                    return worker.is_delivered

    async def finish(self, stop: bool) -> None:
        worker = self.worker
        async with self._call():
            if not self.is_finishing:
                await self._share_last(Occasion.FINISH)
            self.is_finishing = True
            while not worker.is_ended:
                await self._fold_until(lambda: worker.is_delivered)
                await self._hand_in(stop)
            await self._save()  # so that the run can be trained further
        checksum = await self._run(model_checksum, self.local.params)
        self._context.send(self._role.master_id or (), FinalChecksum(checksum))

    async def _share_last(self, occasion: Occasion) -> None:
        await self._share(occasion)
        await self._fold_until(lambda: self.worker.is_delivered)

    async def _share(self, occasion: Occasion) -> None:
        self._role.bypass = False
        await self._fold_until(lambda: True)
        await self._run(self.worker.share, occasion)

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

    async def _fetch_state(self) -> Arrays | None:
        """A live worker gives it between two of its steps, however long they take."""
        states, links_lost = self.worker.states, None
        while states.received is None and links_lost != self._reader.links_lost:
            await self._fold_until(lambda: self._reader.is_in_step)
            links_lost = self._reader.links_lost
            await self._run(states.fetch)
            await self._fold_until(lambda: not states.is_fetching)
        state, states.received = states.received, None
        return state

    async def _save(self) -> None:
        if not self.worker.is_in_call:
            await self._run(self.worker.open_call)
        await self.saver.save()

    async def _save_for_a_stop(self) -> None:
        step, self._uncounted_step = self._uncounted_step, None
        if step is not None:
            self.worker.work.count_step(*step)
        await self.saver.wait_for_disk()
        if self.saver.is_up_to_date or self.worker.is_ended:
            return
        with contextlib.suppress(VoidError):  # params that no longer fit the job
            await self._save()
            await self._run(self.worker.close_call)
        self.pauses.call_ends()
        await self.saver.wait_for_disk()

    @contextlib.asynccontextmanager
    async def _call(self) -> AsyncIterator[None]:
        async with self._one_call:
            try:
                self.pauses.call_begins()
                self._context.check()
                yield
            except VoidError:
                self.has_raised_failure = self._context.failure is not None
                raise
            finally:
                try:
                    if self.worker.is_in_call:
                        await uninterrupted(self._run(self.worker.close_call))
                finally:
                    self.pauses.call_ends()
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

        def is_worth_folding() -> object:
            return worker.has_news or worker.wants_lease or self.saver.is_wanted or condition()

        while True:
            if self.saver.is_wanted:
                await self._save()
            if await self._run(fold):
                return
            # Left to pile up during a long wait, the notes would keep every update alive.
            self._role.observation.notify_of_updates()
            await context.wait(is_worth_folding, reminder - context.now())
            if context.now() >= reminder:
                is_linked = self._role.master_id is not None
                awaited = awaited_by(worker, context.configuration, is_linked=is_linked)
                logger.warning("worker %d is waiting for %s", worker.work.rank, awaited)
                patience *= 2
                reminder = context.now() + patience

    async def _run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        async with self._context.exclusive():
            return await self._role.run(work, *args)
