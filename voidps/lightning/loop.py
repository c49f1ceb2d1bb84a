"""Lightning's loop over an epoch, driven by the job's moves.

A batch goes through the library's own `advance`, so every hook sees each batch once. The counters
are then put where the job's ticks have them.
"""

from collections import deque
from contextlib import nullcontext
from typing import Any

from lightning.pytorch.loops import _TrainingEpochLoop

from voidps.lightning.joining import steps_done
from voidps.torch.fitting.fit import FitMove, JobFit
from voidps.torch.schedules import without_order_warning


class _MoveFetcher:
    """Stands in for the library's data fetcher."""

    done = False

    def __init__(self, move: FitMove) -> None:
        self.move, self.left = move, deque(move.batches)
        self.is_stepped = not move.batches

    def __next__(self) -> tuple[Any, int, int]:
        return self.left.popleft(), 0, 0


class JobEpochLoop(_TrainingEpochLoop):
    # Slots keep these out of the state that it shares with `plain`, which is put back afterwards.
    __slots__ = ("_fetcher", "_is_validation_due", "_reported", "fit", "plain")

    def __init__(self, plain: _TrainingEpochLoop, fit: JobFit) -> None:
        self.__dict__ = vars(plain)  # type: ignore[misc]
        self.plain, self.fit = plain, fit
        self._fetcher = _MoveFetcher(FitMove())
        self._is_validation_due = False
        self._reported: dict[str, Any] = {}

    def catch_up(self) -> None:
        """Bring counters and schedules to the job's step. It replaces the library's restarting."""
        fit_loop, clock = self.trainer.fit_loop, self.fit.clock
        for step in range(steps_done(self.trainer), clock.step):
            self._count_epochs(step // clock.steps_per_epoch)
            self._tick_without_training(step + 1)
            self.plain._batches_that_stepped += 1
        self._count_epochs(clock.step // clock.steps_per_epoch)
        if self._resuming_from_checkpoint and self._is_automatic:
            self.plain._batches_that_stepped = self.global_step
        for loop in (fit_loop, self, self.val_loop):
            loop.on_iteration_done()

    def run(self, data_fetcher: object) -> None:
        trainer, fit = self.trainer, self.fit
        if fit.is_stopped or fit.clock.step >= fit.clock.last_step:
            raise StopIteration  # ends the fit, whatever `min_epochs` says
        self.report()
        self.reset()
        self._is_validation_due = False
        for move in fit.moves(trainer.current_epoch):
            self._fetcher, self._is_validation_due = _MoveFetcher(move), False
            if move.batches and not self._train():
                break
            if move.ticks:
                self._end_tick(move)
            if self.done and not self.batch_progress.is_last_batch:
                fit.finish()
                break
        if fit.is_stopped:
            trainer.should_stop = True
            if not self._is_validation_due and self._should_check_val_epoch():
                # As the library does on a stop: callbacks at the epoch's end count on its figures.
                self._fetcher, self._is_validation_due = _MoveFetcher(FitMove()), True
                self.on_advance_end(self._fetcher)

    def report(self) -> None:
        """Whatever has been logged anew."""
        logged, before = dict(self.trainer.logged_metrics), self._reported
        self._reported = logged
        news = {name: value for name, value in logged.items() if value is not before.get(name)}
        if news:
            self.fit.report(news, self.global_step)

    def _train(self) -> bool:
        """False if the module has skipped the rest of the epoch."""
        fetcher = self._fetcher
        self._count_batches(self.fit.clock.step - fetcher.move.ticks)
        try:
            while fetcher.left:
                self.advance(fetcher)
        except StopIteration:
            return False
        return True

    def _end_tick(self, move: FitMove) -> None:
        trainer, step = self.trainer, self.fit.clock.step
        if not move.batches:
            self._tick_without_training(step)
            for callback in trainer.checkpoint_callbacks if self._is_automatic else ():
                callback.on_train_batch_end(
                    trainer, trainer.lightning_module, None, None, self.batch_idx
                )
            if trainer._logger_connector._first_loop_iter is not None:  # this epoch has had a batch
                trainer._logger_connector.update_train_step_metrics()
        self._is_validation_due = self._validates_at(step) and not (
            # To early stopping, one model that is validated twice has failed to improve.
            move.ticks_to_follow * trainer.accumulate_grad_batches >= (trainer.val_check_batch or 1)
        )
        with self.fit.sync.shared_model() if self._is_validation_due else nullcontext():
            self.on_advance_end(self._fetcher)
        every = trainer.log_every_n_steps
        if self._is_validation_due or (every and self.plain._batches_that_stepped % every == 0):
            self.report()

    def _tick_without_training(self, step: int) -> None:
        self._count_batches(step, is_end=True)
        self.automatic_optimization.optim_progress.optimizer.step.increment_by(self._is_automatic)
        with without_order_warning():
            self.update_lr_schedulers("step", update_plateau_schedulers=False)
            if self.batch_progress.is_last_batch:
                self.update_lr_schedulers("epoch", update_plateau_schedulers=False)

    def _validates_at(self, step: int) -> bool:
        """Whether the library would, after any of the batches that this step stands for."""
        self._count_batches(step, is_end=True)
        progress, is_due = self.batch_progress, False
        end, is_last = progress.current.ready, progress.is_last_batch
        self._count_batches(step - 1)
        while progress.current.ready < end:
            progress.increment_by(1, is_last and progress.current.ready + 1 == end)
            is_due |= super()._should_check_val_fx(self._fetcher)
        return is_due

    def _count_batches(self, step: int, is_end: bool = False) -> None:
        """As after `step` steps. Between two epochs, `is_end` picks the earlier one."""
        trainer, per_epoch = self.trainer, self.fit.clock.steps_per_epoch
        epoch = (step - is_end) // per_epoch
        within, most = step - epoch * per_epoch, trainer.num_training_batches
        batches, progress = min(within * trainer.accumulate_grad_batches, most), self.batch_progress
        progress.current.increment_by(batches - progress.current.ready)
        progress.total.increment_by(epoch * most + batches - progress.total.ready)
        progress.is_last_batch = within == per_epoch

    def _count_epochs(self, epochs: int) -> None:
        progress = self.trainer.fit_loop.epoch_progress
        progress.reset()
        progress.increment_by(epochs)

    @property
    def _is_automatic(self) -> bool:
        return bool(self.trainer.lightning_module.automatic_optimization)

    # The library's own questions and steps

    def update_lr_schedulers(self, interval: str, update_plateau_schedulers: bool) -> None:
        """`advance` calls it straight after the optimizer's step, before any hook."""
        fetcher = self._fetcher
        if not fetcher.left and not fetcher.is_stepped:
            fetcher.is_stepped = True
            self.fit.stepped(getattr(self.trainer.precision_plugin, "scaler", None) is not None)
            if self._is_automatic and not fetcher.move.ticks:
                self.automatic_optimization.optim_progress.optimizer.step.increment_by(-1)
        super().update_lr_schedulers(interval, update_plateau_schedulers)

    def _should_accumulate(self) -> bool:
        """While it is true, the library neither steps its schedules nor logs."""
        fetcher = self._fetcher
        return bool(fetcher.left) or (fetcher.is_stepped and not fetcher.move.ticks)

    def _num_ready_batches_reached(self) -> bool:
        return bool(self.batch_progress.is_last_batch)

    def _should_check_val_fx(self, data_fetcher: object) -> bool:
        return self._is_validation_due
