"""The trainers of one `ParallelWrapper.fit`: starting them, dealing batches, ending them."""

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from voidps.training.batches import read_batches
from voidps.training.trainer import FittedBatch, ParameterServerTrainer
from voidps.transport import Transport

Batches = Iterable[Any] | AsyncIterable[Any]


@dataclass(frozen=True)
class FitProgress:
    """How far a call of `fit` has come. `thread_id` and `loss` are those of the latest batch."""

    batches: int = 0
    samples: int = 0
    thread_id: int = 0
    loss: float | None = None


class TrainerPool:
    """Runs `trainers`, once. When `run` returns or raises, none of them is running."""

    def __init__(
        self,
        trainers: list[ParameterServerTrainer],
        on_progress: Callable[[FitProgress], object] | None,
    ) -> None:
        self.progress = FitProgress()
        self._trainers = trainers
        self._on_progress = on_progress
        self._changed = asyncio.Event()

    async def run(
        self,
        batches: Batches,
        new_transport: Callable[[], Transport | None],
        *,
        finish: bool,
        first_joins_first: bool = False,
    ) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                runs = []
                for trainer in self._trainers:
                    runs.append(
                        tasks.create_task(trainer.run(finish=finish, transport=new_transport()))
                    )
                    runs[-1].add_done_callback(lambda _: self._changed.set())
                    if first_joins_first:
                        await self._until(lambda: self._trainers[0].server is not None)
                await self._until(lambda: all(t.server is not None for t in self._trainers))
                dealing = tasks.create_task(self._deal(batches))
                await asyncio.wait(runs)
                dealing.cancel()
        except ExceptionGroup as failures:
            first = failures.exceptions[0]
            raise first from first.__cause__

    def trainer_is_idle(self) -> None:
        self._changed.set()

    async def trainer_fitted(self, batch: FittedBatch) -> None:
        so_far = self.progress
        self.progress = FitProgress(
            so_far.batches + 1, so_far.samples + batch.samples, batch.thread_id, batch.loss
        )
        if self._on_progress and inspect.isawaitable(called := self._on_progress(self.progress)):
            await called
        self._changed.set()

    async def _deal(self, batches: Batches) -> None:
        in_turn = deque(self._trainers)
        async with aclosing(read_batches(batches)) as source:
            async for batch in source:
                while not _offer(batch, in_turn):
                    await self._change()
        for trainer in self._trainers:
            trainer.end_input()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._change()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()


def _offer(batch: Any, in_turn: deque[ParameterServerTrainer]) -> bool:
    """Give the batch to the trainer whose turn it is or, if that has no room, to an idle one.

    Strict turns would starve a trainer that the one with the full queue is waiting for.
    """
    willing = [trainer for trainer in in_turn if not trainer.should_stop]
    if willing and not willing[0].queue.full():
        willing[0].queue.put_nowait(batch)
        in_turn.rotate(-1 - in_turn.index(willing[0]))
        return True
    for trainer in willing:
        if trainer.is_idle:
            trainer.queue.put_nowait(batch)
            return True
    return False
