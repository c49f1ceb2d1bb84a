"""`ParallelWrapper`: `fit(batches)` over several trainers on one machine.

Each call of `fit` is one stay in a job, with new trainers on the same replicas. Alone, the wrapper
hosts that job's master itself, on a network in memory.
"""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import Any

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError, JobFinishedError
from voidps.training import trainable
from voidps.training.model_server import ModelParameterServer
from voidps.training.pool import Batches, FitProgress, TrainerPool
from voidps.training.trainable import TrainableModel
from voidps.training.trainer import FittedBatch, ParameterServerTrainer
from voidps.transport import MemoryNetwork, Transport

RANK_STRIDE = 1000
"""In a job, trainer k of the script with rank r has the rank r + k * RANK_STRIDE."""

_SYNCHRONOUS = {"averaging": {"frequency": 1, "round_timeout": None}}
# Nodes on one loop cannot lose each other, however long a callback keeps that loop busy.
_NEVER = 1e7


class ParallelWrapper:
    """Trains `model` and `workers - 1` clones of it, each on a thread, and keeps them in sync.

    With `config`, or under a launcher, the trainers join that job; `transports` may supply a new
    transport for each node. Otherwise, and always with `drivers` (a job file's mapping), they
    train alone, by default averaging after every step.
    """

    def __init__(
        self,
        model: TrainableModel,
        workers: int = 2,
        config: VoidConfiguration | None = None,
        *,
        drivers: Mapping[str, Mapping[str, Any]] | str | None = None,
        queue_size: int = 2,
        transports: Callable[[], Transport] | None = None,
    ) -> None:
        trainable.require_trainable(model)
        if not isinstance(workers, int) or workers < 1:
            raise ConfigurationError(f"workers should be 1 or more, not {workers!r}")
        if config is not None and drivers is not None:
            raise ConfigurationError("give either a job's config, which has drivers, or drivers")
        if config is None and drivers is None and VoidConfiguration.in_env():
            config = VoidConfiguration.from_env()
        self.model = model
        self.trainers: list[ParameterServerTrainer] = []
        """Those of the present or the last `fit`. The first trains `model` itself."""
        self._is_alone = config is None
        self._config = config or VoidConfiguration(
            workers=workers, drivers=drivers or _SYNCHRONOUS, failure_timeout=_NEVER
        )
        self._replicas = [model, *(trainable.replicate(model) for _ in range(workers - 1))]
        self._queue_size = queue_size
        self._transports = transports
        self._pool = TrainerPool([], None)
        self._is_fitting = False
        self._job_is_finished = False

    async def fit(
        self,
        batches: Batches,
        on_progress: Callable[[FitProgress], object] | None = None,
        *,
        finish: bool = True,
    ) -> FitProgress:
        """Fit every batch once, on one of the trainers, and leave the result in `model`.

        `on_progress`, plain or async, is called on this loop after each batch. The first exception
        from a trainer, from it or from `batches` stops all trainers and is raised here.
        In a job, `finish=False` leaves the job running, so that `fit` can be called again.
        """
        self._check_can_fit(batches, finish)
        self._is_fitting = True
        try:
            self.trainers = [self._new_trainer(k) for k in range(len(self._replicas))]
            self._pool = TrainerPool(self.trainers, on_progress)
            if self._is_alone:
                await self._fit_alone(batches)
            else:
                await self._fit_in_job(batches, finish)
            return self._pool.progress
        finally:
            self._is_fitting = False

    def stop(self) -> None:
        """End the present `fit` early, as if the batches that are being fitted were the last."""
        for trainer in self.trainers:
            trainer.should_stop = True

    def trainer_is_idle(self) -> None:
        """For the trainers, as is `trainer_fitted`."""
        self._pool.trainer_is_idle()

    async def trainer_fitted(self, batch: FittedBatch) -> None:
        await self._pool.trainer_fitted(batch)

    def _check_can_fit(self, batches: Batches, finish: bool) -> None:
        if not isinstance(batches, Iterable | AsyncIterable):
            raise ConfigurationError(f"batches should be iterable, not a {type(batches).__name__}")
        if self._is_fitting:
            raise ConfigurationError("fit is already running on this wrapper")
        if self._job_is_finished:
            raise JobFinishedError("fit has finished the job; give all but the last finish=False")
        if self._config.hosts_master and not finish:
            raise ConfigurationError(
                "this process hosts the job's master, so it cannot leave with finish=False: "
                "chain the epochs into one fit"
            )

    def _new_trainer(self, thread_id: int) -> ParameterServerTrainer:
        rank = self._config.rank
        if self._is_alone:
            rank = thread_id
        elif rank is not None:
            rank += thread_id * RANK_STRIDE
        hosts_master = self._config.hosts_master and thread_id == 0
        return ParameterServerTrainer(
            self.model,
            self._config.replace(rank=rank, hosts_master=hosts_master),
            replicated_model=self._replicas[thread_id],
            on_root_model=thread_id == 0,
            thread_id=thread_id,
            parallel_wrapper=self,
            queue_size=self._queue_size,
        )

    async def _fit_alone(self, batches: Batches) -> None:
        network = MemoryNetwork()
        async with ModelParameterServer(
            self._config, is_master=True, transport=network.transport()
        ) as master:
            try:
                await self._pool.run(batches, network.transport, finish=True)
            except Exception:
                if self.trainers[0].server is not None:
                    # The first trainer may have stopped halfway through a step.
                    trainable.load(self.model, await master.snapshot())
                raise

    async def _fit_in_job(self, batches: Batches, finish: bool) -> None:
        def transport() -> Transport | None:
            return self._transports() if self._transports else None

        # Where scripts have ranks, `workers` counts scripts, so only the first trainer may count.
        has_rank = self._config.rank is not None
        await self._pool.run(batches, transport, finish=finish, first_joins_first=has_rank)
        self._job_is_finished = finish
        if not finish and len(self.trainers) > 1:
            # The first trainer may have left before the others handed in their last steps.
            async with ModelParameterServer(
                self._config.replace(rank=None), observer=True, transport=transport()
            ) as observer:
                trainable.load(self.model, await observer.snapshot())
