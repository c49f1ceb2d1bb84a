"""`VoidStrategy`: to Lightning, one process on one device, which has the job's rank."""

import contextlib
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.model_helpers import is_overridden

from voidps.config import VoidConfiguration
from voidps.lightning.joining import join_job, nominal_share
from voidps.lightning.loop import JobEpochLoop
from voidps.torch.fitting.seat import find_seat

logger = logging.getLogger("voidps.torch")


class VoidStrategy(SingleDeviceStrategy):
    """Makes `Trainer.fit` a worker of `config`'s job or the environment's.

    With no job it trains alone. `share_frozen` and `resume` are `DistributedOptimizer`'s.
    """

    strategy_name = "voidps"

    def __init__(
        self,
        config: VoidConfiguration | None = None,
        *,
        share_frozen: bool = False,
        resume: bool = False,
    ) -> None:
        super().__init__()
        self.parallel_devices: list[torch.device] = []  # the Trainer fills it in
        self._seat = find_seat(config, share_frozen, resume)
        self._loop: JobEpochLoop | None = None
        self._left_to_rank_zero: set[str] = set()
        self._preparing = contextlib.ExitStack()
        if self._seat is not None:
            self.world_size = self._seat.config.workers
            self._take_rank(self._seat.likely_rank)

    @property
    def root_device(self) -> torch.device:
        devices = self.parallel_devices
        return devices[self._seat.device_index(len(devices)) if self._seat else 0]

    @property
    def is_global_zero(self) -> bool:
        return self.global_rank == 0

    @property
    def _trainer(self) -> Trainer:
        return self.lightning_module.trainer

    def _take_rank(self, rank: int) -> None:
        self.global_rank = rank_zero_only.rank = rank

    # Before training

    def setup_environment(self) -> None:
        """With no barrier to wait at, all workers prepare the data: on one machine, in turns."""
        super().setup_environment()
        owners = filter(None, (self.lightning_module, self._trainer.datamodule))
        if self._seat and any(is_overridden("prepare_data", owner) for owner in owners):
            lock = Path(tempfile.gettempdir(), f"voidps-{os.getuid()}-prepare-data.lock")
            self._preparing.enter_context(FileLock(lock))

    def barrier(self, *args: Any, **keywords: Any) -> None:
        """Workers wait for nobody. Lightning's first call comes after `prepare_data`."""
        self._preparing.close()

    def process_dataloader(self, dataloader: object) -> object:
        if self._seat is None or not self._trainer.training:
            return dataloader
        return nominal_share(dataloader, self.world_size)

    # Training

    def on_train_start(self) -> None:
        if self._seat is None:
            return
        trainer = self._trainer
        loop = self._loop = JobEpochLoop(trainer.fit_loop.epoch_loop, join_job(trainer, self._seat))
        self._take_rank(loop.fit.rank)
        trainer.fit_loop.epoch_loop = loop
        trainer.callbacks.insert(0, _Finishing(loop))
        loop.catch_up()

    def on_exception(self, exception: BaseException) -> None:
        self._preparing.close()
        if self._loop is not None:
            self._loop.fit.sync.close(exception)

    def teardown(self) -> None:
        if (loop := self._loop) is not None:
            self._loop, trainer = None, self._trainer
            loop.fit.sync.close()
            trainer.fit_loop.epoch_loop = loop.plain
            trainer.callbacks = [c for c in trainer.callbacks if not isinstance(c, _Finishing)]
        super().teardown()

    # Checkpoints

    def save_checkpoint(self, checkpoint: Any, filepath: Any, *args: Any, **keywords: Any) -> None:
        if not self.is_global_zero:
            self._left_to_rank_zero.add(str(filepath))
            return
        # The checkpoint's tensors are the module's own, so they change with it.
        with self._loop.fit.sync.shared_model() if self._loop else contextlib.nullcontext():
            super().save_checkpoint(checkpoint, filepath, *args, **keywords)

    def load_checkpoint(self, checkpoint_path: Any, *args: Any, **keywords: Any) -> Any:
        """Rank 0 may have found another checkpoint best, and have it on another machine."""
        if str(checkpoint_path) not in self._left_to_rank_zero:
            return super().load_checkpoint(checkpoint_path, *args, **keywords)
        logger.warning("only rank 0 saves checkpoints, so this worker keeps the model that it has")
        return self._trainer._checkpoint_connector.dump_checkpoint()


class _Finishing(Callback):
    """It goes first, so that every other `on_train_end` finds the final model."""

    def __init__(self, loop: JobEpochLoop) -> None:
        self._loop = loop

    def on_train_end(self, *_: object) -> None:
        self._loop.report()
        self._loop.fit.finish()
