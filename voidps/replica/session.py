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
from voidps.replica.algorithm import Occasion
from voidps.replica.copy import model_checksum
from voidps.replica.driver import ReplicaDriver
from voidps.replica.layout import Arrays
from voidps.replica.protocol import LARGE, FinalChecksum
from voidps.replica.trainee import Trainee

logger = logging.getLogger("voidps")

_Result = TypeVar("_Result")


class Session:
    def __init__(self, driver: ReplicaDriver, trainee: Trainee) -> None:
        self.trainee = trainee
        self.start_position = (0, 0)
        self.is_finishing = False
        """Once it has begun to hand in, a worker can only finish: its residual is spoken for."""
        self.has_raised_failure = False
        self._driver = driver
        self._context = driver.context
        self._one_call = asyncio.Lock()
        self._step_began = 0.0

    @property
    def unlogged_steps(self) -> int:
        member = self.trainee.member
        return self.trainee.steps - (member.steps if member else 0)

    async def enter(self, wants_state: bool) -> Arrays | None:
        """Take the job's model once training has started; if wanted, also a live worker's state."""
        trainee = self.trainee
        async with self._call():
            await self._fold_until(
                lambda: trainee.member and (trainee.ledger.is_started or trainee.is_ended)
            )
            assert trainee.member is not None
            self.start_position = (trainee.member.iteration, trainee.member.epoch)
            trainee.iteration, trainee.epoch = self.start_position
            trainee.samples = trainee.member.samples
            if wants_state and trainee.ledger.total_steps and not trainee.is_ended:
                await self._fetch_state()
        state, trainee.states.received = trainee.states.received, None
        return state

    async def sync(self, samples: int, iteration: int | None, epoch: int) -> None:
        trainee, seconds = self.trainee, self._context.now() - self._step_began

        def step() -> None:
            trainee.open_call()
            trainee.absorb()
            trainee.step(samples, seconds, iteration, epoch)
            if not trainee.must_wait:
                trainee.close_call()

        async with self._call():
            await self._run(step)
            if trainee.is_in_call:
                await self._fold_until(lambda: not trainee.must_wait, closes_call=True)

    async def leave(self) -> None:
        async with self._call():
            await self._share_last(Occasion.LEAVE)

    async def finish(self, stop: bool) -> None:
        trainee = self.trainee
        async with self._call():
            if not self.is_finishing:
                await self._share_last(Occasion.FINISH)
            self.is_finishing = True
            while not trainee.is_ended:
                await self._fold_until(lambda: trainee.is_delivered)
                await self._hand_in(stop)
        checksum = await self._run(model_checksum, trainee.local.params)
        self._context.send(self._driver.master_id or (), FinalChecksum(checksum))

    async def _share_last(self, occasion: Occasion) -> None:
        trainee = self.trainee
        self._driver.bypass_mode = False
        await self._fold_until(lambda: True)
        await self._run(trainee.share, occasion)
        await self._fold_until(lambda: trainee.is_delivered)

    async def _hand_in(self, stop: bool) -> None:
        """Say that we have finished, and wait for the end, or for the loss of this link."""
        trainee, context = self.trainee, self._context
        link, master = trainee.links_lost, self._driver.master_id or ""
        parts = trainee.hand_in()
        while trainee.links_lost == link and (part := await self._run(next, parts, None)):
            if trainee.links_lost == link:
                context.send(master, part)
            await context.drain(master, LARGE)
        if trainee.links_lost == link:
            context.announce_finished(master, stop)
        await self._fold_until(lambda: trainee.is_ended or trainee.links_lost != link)

    async def _fetch_state(self) -> None:
        states, patience = self.trainee.states, self._context.configuration.failure_timeout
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
                if self.trainee.is_in_call:
                    await uninterrupted(self._run(self.trainee.close_call))
                self._step_began = self._context.now()
            self._driver.observation.notify()

    async def _fold_until(
        self, condition: Callable[[], object], *, closes_call: bool = False
    ) -> None:
        trainee, context = self.trainee, self._context
        patience = context.configuration.failure_timeout
        reminder = context.now() + patience

        def fold() -> object:
            if not trainee.is_in_call:
                trainee.open_call()
            trainee.absorb()
            if (is_met := condition()) and closes_call:
                trainee.close_call()  # left to `_call`, it would cost a task and turns of the loop
            return is_met

        while not await self._run(fold):
            # Left to pile up during a long wait, the notes would keep every update alive.
            self._driver.observation.notify_of_updates()
            await context.wait(lambda: trainee.has_news or condition(), reminder - context.now())
            if context.now() >= reminder:
                logger.warning("worker %d is waiting for %s", trainee.rank, self._awaited())
                patience *= 2
                reminder = context.now() + patience

    def _awaited(self) -> str:
        trainee, config = self.trainee, self._context.configuration
        if not trainee.is_in_step or trainee.inbox.is_downloading:
            return f"the model from the master at {config.master}"
        if not trainee.ledger.is_started:
            return f"{config.workers} workers to join; {len(trainee.ledger.live)} have"
        others = [m for m in trainee.ledger.training if m.worker != trainee.worker]
        if not others or not trainee.is_delivered:
            return f"the master at {config.master}"
        slowest = sorted(others, key=lambda member: member.clock)[:8]
        return ", ".join(f"worker {member.rank} (at step {member.steps})" for member in slowest)

    async def _run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        async with self._context.exclusive():
            return await self._driver.run(work, *args)
