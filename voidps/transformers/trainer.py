"""`Trainer`: the library's own, with the job's data and the job's count of steps."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
import transformers
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.data import IterableDataset
from transformers.optimization import GreedyLR
from transformers.trainer_utils import has_length

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.torch.fitting.fit import FitMove, JobFit
from voidps.torch.fitting.groups import NominalShare, SampledGroups, StreamedGroups
from voidps.torch.fitting.seat import find_seat
from voidps.torch.schedules import without_order_warning
from voidps.transformers.arguments import set_rank, settle_arguments
from voidps.transformers.checkpoints import mark_checkpoint, recall_history

logger = logging.getLogger("voidps.torch")

_HOOKS = (
    "set_initial_training_values",
    "_prepare_for_training",
    "_run_epoch",
    "_finalize_training",
)
"""If a release dropped one, its override would never run, and workers would train alone."""


class Trainer(transformers.Trainer):
    """`transformers.Trainer`, whose `train` is a worker of `config`'s job or the environment's.

    With no job it is the library's own. `share_frozen` and `resume` are `DistributedOptimizer`'s.
    """

    control: transformers.TrainerControl

    def __init__(
        self,
        *args: Any,
        config: VoidConfiguration | None = None,
        share_frozen: bool = False,
        resume: bool = False,
        **keywords: Any,
    ) -> None:
        self._seat = find_seat(config, share_frozen, resume)
        self._fit: JobFit | None = None
        if self._seat is not None:
            _require_hooks()
        super().__init__(*args, **keywords)

    def train(self, *args: Any, **keywords: Any) -> Any:
        self._fit = None
        try:
            return super().train(*args, **keywords)
        except BaseException as error:
            if self._fit is not None:
                self._fit.sync.close(error)
            raise

    # Before training

    def create_accelerator_and_postprocess(self) -> None:
        if self._seat is not None:
            settle_arguments(self.args, self._seat)
        super().create_accelerator_and_postprocess()
        if self._seat is not None:
            # That sampler's seed is the process's own, and all workers need the same order.
            self.accelerator.dataloader_config.use_seedable_sampler = False

    def get_total_train_batch_size(self, args: Any) -> int:
        workers = self._seat.config.workers if self._seat else 1
        return int(super().get_total_train_batch_size(args)) * workers

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        share = self._share_of(dataloader) if self._seat else dataloader
        return super().set_initial_training_values(args, share)

    def _share_of(self, loader: Any) -> NominalShare:
        assert self._seat is not None
        return NominalShare(getattr(loader, "base_dataloader", loader), self._seat.config.workers)

    def _prepare_for_training(self, max_steps: int, loader: Any, checkpoint: str | None) -> Any:
        prepared = super()._prepare_for_training(max_steps, loader, checkpoint)
        if self._seat is None:
            return prepared
        groups, first = self._groups_of(loader, max_steps), self.state.global_step
        optimizer = self.optimizer.optimizer  # within Accelerate's
        fit = self._fit = JobFit(self._seat, self.model, optimizer, groups, first, max_steps)
        set_rank(self.args, fit.rank)
        self.state.is_world_process_zero = self.state.is_local_process_zero = fit.rank == 0
        if self.args.push_to_hub and self.hub_model_id is None:
            self.init_hf_repo()
        self._load_rng_state(checkpoint)
        self._own_losses: list[torch.Tensor] = []
        self._loss: torch.Tensor | None = None
        self._grad_norm = None
        for _ in range(first, fit.clock.step):
            self._step_schedule()
        self.state.global_step = fit.clock.step
        self.state.epoch = fit.clock.step / fit.clock.steps_per_epoch
        if self.args.should_save:
            recall_history(self.state, self.args.output_dir, fit.run)
        return prepared

    def _groups_of(self, loader: Any, max_steps: int) -> SampledGroups | StreamedGroups:
        args, share = self.args, self._share_of(loader)
        accumulation = args.gradient_accumulation_steps
        if not isinstance(share.dataset, IterableDataset) and has_length(share):
            seed = args.seed if args.data_seed is None else args.data_seed
            return SampledGroups(share, len(share.whole), accumulation, seed)
        endless = max_steps * accumulation * share.workers
        batches = len(share.whole) if has_length(share) else endless
        return StreamedGroups(share.whole, batches, accumulation)

    # Training

    def _run_epoch(self, **loop: Any) -> None:
        if self._fit is None:
            super()._run_epoch(**loop)
        elif self._fit.clock.step < self._fit.clock.end_of(loop["epoch"]):  # not so for a joiner
            passed_on = ("model", "trial", "epoch", "ignore_keys_for_eval", "start_time")
            given = {name: loop[name] for name in passed_on}
            log_save_evaluate = partial(self._maybe_log_save_evaluate, **given)
            self._make_moves(self._fit, loop["model"], loop["epoch"], log_save_evaluate)

    def _make_moves(
        self, fit: JobFit, model: nn.Module, epoch: int, log_save_evaluate: Callable[..., None]
    ) -> None:
        first_step = self.state.global_step
        for move in fit.moves(epoch):
            self._call_back("on_step_begin")
            if move.batches:
                self._train_on(model, move.batches)
                fit.stepped(self.accelerator.optimizer_step_was_skipped)
            if move.ticks:
                self._tick(fit, move, log_save_evaluate)
            else:
                self._call_back("on_substep_end")
            if self.control.should_epoch_stop or self.control.should_training_stop:
                break
        if self.control.should_training_stop or fit.is_stopped:
            self.control.should_training_stop = True
            fit.finish()
        self._call_back("on_epoch_end")
        if 0 < first_step == self.state.global_step:
            # Stopped before any tick. This step's checkpoint is there, and may be the best one.
            self.control.should_evaluate = self.control.should_save = False
        log_save_evaluate(self._tr_loss, self._grad_norm)

    def _train_on(self, model: nn.Module, batches: list[Any]) -> None:
        batches, items = self.get_batch_samples(iter(batches), len(batches), self.args.device)
        self.current_gradient_accumulation_steps = len(batches)
        loss = torch.zeros_like(self._tr_loss)
        for number, inputs in enumerate(batches):
            if number:
                self._call_back("on_substep_end")
            loss += self.training_step(model, inputs, items)
            self.current_flos += float(self.floating_point_ops(inputs))
            self._track_num_input_tokens(inputs)
        clipped = self._clip_grad_norm(model) if self.args.max_grad_norm > 0 else None
        self._grad_norm = self._get_grad_norm(model, grad_norm=clipped)
        self._call_back("on_pre_optimizer_step")
        self.optimizer.step()
        self._call_back("on_optimizer_step")
        model.zero_grad()
        if not self.args.logging_nan_inf_filter or loss.isfinite():
            self._own_losses.append(loss)

    def _tick(self, fit: JobFit, move: FitMove, log_save_evaluate: Callable[..., None]) -> None:
        state, rate = self.state, self._get_learning_rate()
        self._step_schedule()
        state.global_step = fit.clock.step
        state.epoch = fit.clock.step / fit.clock.steps_per_epoch
        self._count_loss()
        self._call_back("on_step_end")
        if state.eval_steps and move.ticks_to_follow >= state.eval_steps:
            # To early stopping, one model that is evaluated twice has failed to improve.
            self.control.should_evaluate = False
        log_save_evaluate(self._tr_loss, self._grad_norm, learning_rate=rate)

    def _count_loss(self) -> None:
        """The library logs a mean over the ticks, so each adds one loss: that of the last steps."""
        if self._own_losses:
            self._own_losses, self._loss = [], torch.stack(self._own_losses).mean()
        if self._loss is None:
            self._globalstep_last_logged = self._initial_global_step = self.state.global_step
        else:
            self._tr_loss += self._loss

    def _step_schedule(self) -> None:
        if not isinstance(self.lr_scheduler, ReduceLROnPlateau | GreedyLR):
            with without_order_warning():
                self.lr_scheduler.step()

    def _call_back(self, event: str) -> None:
        self.control = getattr(self.callback_handler, event)(self.args, self.state, self.control)

    def _finalize_training(self, *args: Any, **keywords: Any) -> Any:
        if self._fit is not None:
            self._fit.finish()
            self._fit.sync.close()
            if self.args.load_best_model_at_end and not self.args.should_save:
                logger.warning(
                    "only rank 0 loads the best model, and this worker keeps the last. So save "
                    "with trainer.save_model(), or under `if trainer.is_world_process_zero()`"
                )
        return super()._finalize_training(*args, **keywords)

    # Evaluating, saving and logging

    def evaluation_loop(self, *args: Any, **keywords: Any) -> Any:
        with self._shared_model():
            return super().evaluation_loop(*args, **keywords)

    def save_model(self, *args: Any, **keywords: Any) -> None:
        with self._shared_model():
            super().save_model(*args, **keywords)

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        # Under DDP every rank adds its random state, but workers are not at one step together.
        if self._seat is None or self.args.should_save:
            super()._save_checkpoint(model, trial)
        if self._fit is not None and self.args.should_save:
            mark_checkpoint(self._get_output_dir(trial), self.state.global_step, self._fit.run)

    def log(self, logs: dict[str, float], *args: Any, **keywords: Any) -> None:
        if self._fit is not None:
            self._fit.report(logs | {"epoch": self.state.epoch}, self.state.global_step)
        super().log(logs, *args, **keywords)

    def _shared_model(self) -> AbstractContextManager[None]:
        return self._fit.sync.shared_model() if self._fit else nullcontext()


def _require_hooks() -> None:
    if missing := [name for name in _HOOKS if not hasattr(transformers.Trainer, name)]:
        raise ConfigurationError(
            f"the Trainer of Transformers {transformers.__version__} has no {missing[0]}, which "
            "voidps needs in a job: pip install 'transformers==5.27.*'"
        )
