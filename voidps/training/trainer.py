"""`ParameterServerTrainer`: one worker whose training loop voidps runs."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.node import uninterrupted
from voidps.replica import Arrays
from voidps.training import trainable
from voidps.training.batches import BatchQueue, count_samples
from voidps.training.model_server import ModelParameterServer
from voidps.training.trainable import TrainableModel
from voidps.transport import Transport

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class FittedBatch:
    """A batch that a trainer has fitted and synced."""

    thread_id: int
    samples: int
    loss: float | None


class TrainerOwner(Protocol):
    """What a trainer tells its `parallel_wrapper`."""

    def trainer_is_idle(self) -> None:
        """It is in the job, and its queue is empty."""

    async def trainer_fitted(self, batch: FittedBatch) -> None:
        """It takes no further batch until this returns, and fails if this raises."""


class ParameterServerTrainer:
    """Takes batches from `queue`, fits a model to them on a thread of its own, and syncs.

    Start `run()` as a task, `feed` it, and call `end_input()`. It trains `replicated_model`,
    which is the original itself with `on_root_model`, else the model given or a clone.
    A `config` of None means `VoidConfiguration.from_env()`.
    """

    def __init__(
        self,
        original_model: TrainableModel,
        config: VoidConfiguration | None = None,
        *,
        replicated_model: TrainableModel | None = None,
        on_root_model: bool = False,
        thread_id: int = 0,
        parallel_wrapper: TrainerOwner | None = None,
        queue_size: int = 2,
    ) -> None:
        trainable.require_trainable(original_model)
        if not isinstance(queue_size, int) or queue_size < 1:
            raise ConfigurationError(f"queue_size should be 1 or more, not {queue_size!r}")
        if on_root_model:
            if replicated_model is not None and replicated_model is not original_model:
                raise ConfigurationError("give either on_root_model or a replicated_model")
            replicated_model = original_model
        else:
            if replicated_model is None:
                replicated_model = trainable.replicate(original_model)
            trainable.require_replica(replicated_model, original_model)
        self.original_model = original_model
        self.replicated_model = replicated_model
        self.config = VoidConfiguration.from_env() if config is None else config
        self.thread_id = thread_id
        self.parallel_wrapper = parallel_wrapper
        self.queue = BatchQueue(queue_size, self.config.buffer_bytes)
        self.should_update = False
        """Set it to reload the replica from the original before the next batch. What that changes
        is shared with the job like a step."""
        self.thrown_exception: Exception | None = None
        """What ended the last run, if it failed."""
        self.server: ModelParameterServer | None = None
        """This trainer's node, from when it has joined the job."""
        self._running = False
        self._is_idle = False
        self._should_stop = False
        self._input_ended = False

    @property
    def on_root_model(self) -> bool:
        return self.replicated_model is self.original_model

    @property
    def running(self) -> bool:
        return self._running

    @property
    def is_idle(self) -> bool:
        """Whether it is in the job and waiting for a batch."""
        return self._is_idle and self.queue.empty()

    @property
    def should_stop(self) -> bool:
        """Set it to end the run after the present batch. Another worker's
        `finish(stop=True)` sets it too, and so does the end of a run.
        """
        return self._should_stop

    @should_stop.setter
    def should_stop(self, value: bool) -> None:
        self._should_stop = value
        self.queue.changed.set()

    async def feed(self, batch: Any) -> bool:
        """Queue a batch once there is room, or return False if the trainer takes no more.

        Raises `thrown_exception`, if there is one. Leave the batch unchanged afterwards.
        """
        while self.queue.full() and not (self._should_stop or self._input_ended):
            await self._queue_changes()
        if self.thrown_exception is not None:
            raise self.thrown_exception
        if self._should_stop or self._input_ended:
            return False
        self.queue.put_nowait(batch)
        return True

    def end_input(self) -> None:
        """End the run once the queue is empty."""
        self._input_ended = True
        self.queue.changed.set()

    async def run(self, *, finish: bool = True, transport: Transport | None = None) -> None:
        """Join the job, train until the input ends or `should_stop`, and wait for the final model.

        Without `finish` it hands in its progress and leaves the job running. A trainer runs once.
        """
        if self._running or self.server is not None or self.thrown_exception is not None:
            raise ConfigurationError(
                "a trainer runs once; to go on, give its replicated_model to a new one"
            )
        self._running = True
        thread = ThreadPoolExecutor(1, f"voidps-trainer-{self.thread_id}")
        try:
            await self._take_part(thread, finish, transport)
        except Exception as error:
            self.thrown_exception = error
            raise
        finally:
            thread.shutdown(wait=False)
            self._running, self._is_idle, self.should_stop = False, False, True
            self.queue.clear()

    async def _take_part(
        self, thread: ThreadPoolExecutor, finish: bool, transport: Transport | None
    ) -> None:
        model = self.replicated_model
        # Any worker's model may become the job's.
        await _complete(thread, self._reload)
        params = dict(model.named_parameters())
        async with ModelParameterServer(
            self.config, params, buffers=trainable.buffer_names(model), transport=transport
        ) as server:
            self.server = server
            while await self._has_batch(server):
                batch = self.queue.get_nowait()
                try:
                    await self._sync(server, await self._fit(thread, batch, params))
                finally:
                    self.queue.task_done()
            if finish:
                await server.finish()
        trainable.note_written(model)

    async def _has_batch(self, server: ModelParameterServer) -> bool:
        if server.should_stop:
            self.should_stop = True
        while self.queue.empty() and not (self._should_stop or self._input_ended):
            self._is_idle = True
            if self.parallel_wrapper is not None:
                self.parallel_wrapper.trainer_is_idle()
            await self._queue_changes()
        self._is_idle = False
        return not (self._should_stop or self.queue.empty())

    async def _fit(self, thread: ThreadPoolExecutor, batch: Any, params: Arrays) -> FittedBatch:
        model = self.replicated_model
        reload, self.should_update = self.should_update, False

        def fit() -> FittedBatch:
            if reload:
                self._reload()
            samples = getattr(model, "batch_size", count_samples)(batch)
            loss = model.fit_batch(batch)
            for name, array in model.named_parameters().items():
                if name not in params or not np.may_share_memory(array, params[name]):
                    params[name] = array  # the step replaced it instead of writing to it
            return FittedBatch(self.thread_id, samples, None if loss is None else float(loss))

        return await _complete(thread, fit)

    async def _sync(self, server: ModelParameterServer, fitted: FittedBatch) -> None:
        if hasattr(self.replicated_model, "trainable_names"):
            server.set_trainable(self.replicated_model.trainable_names())
        if fitted.loss is not None:
            server.report(loss=fitted.loss)
        await server.sync(samples=fitted.samples)
        if self.parallel_wrapper is not None:
            await self.parallel_wrapper.trainer_fitted(fitted)

    def _reload(self) -> None:
        if not self.on_root_model:
            trainable.load(self.replicated_model, self.original_model.named_parameters())

    async def _queue_changes(self) -> None:
        self.queue.changed.clear()
        await self.queue.changed.wait()


async def _complete(thread: ThreadPoolExecutor, function: Callable[[], _Result]) -> _Result:
    """Run `function` on `thread`. A cancellation waits for it, since it writes to the model."""
    loop = asyncio.get_running_loop()
    return await uninterrupted(loop.run_in_executor(thread, _guarded, function))


def _guarded(function: Callable[[], _Result]) -> _Result:
    try:
        return function()
    except StopIteration as error:  # no future can carry it, so its waiter would hang
        raise RuntimeError("the model raised StopIteration") from error
