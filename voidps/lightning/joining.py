"""What a Lightning `Trainer` has been asked to do, as a job's plan."""

import math
import os

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from torch.utils.data import DataLoader, IterableDataset

from voidps.errors import ConfigurationError
from voidps.torch.fitting.fit import JobFit
from voidps.torch.fitting.groups import NominalShare, SampledGroups
from voidps.torch.fitting.seat import JobSeat

_ENDLESS_EPOCHS = 10**6


def nominal_share(loader: object, workers: int) -> NominalShare:
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        kind = type(getattr(loader, "dataset", loader)).__name__
        raise ConfigurationError(
            "to share out the training data, VoidStrategy needs a DataLoader whose data set has "
            f"len(dataset) and dataset[i], and {kind} is not such a one"
        )
    return NominalShare(loader, workers)


def join_job(trainer: Trainer, seat: JobSeat) -> JobFit:
    _refuse_what_cannot_be_shared(trainer)
    share, accumulation = trainer.train_dataloader, trainer.accumulate_grad_batches
    batches = min(len(share.whole), trainer.num_training_batches * share.workers)
    seed = int(os.environ.get("PL_GLOBAL_SEED", 0))  # as for DDP's sampler
    groups = SampledGroups(share, batches, accumulation, seed)
    first, per_epoch = steps_done(trainer), steps_per_epoch(trainer)
    last = per_epoch * (_ENDLESS_EPOCHS if trainer.max_epochs == -1 else trainer.max_epochs)
    if trainer.max_steps != -1 and trainer.lightning_module.automatic_optimization:
        last = min(last, first + trainer.max_steps - trainer.global_step)
    return JobFit(seat, trainer.lightning_module, trainer.optimizers[0], groups, first, last)


def steps_per_epoch(trainer: Trainer) -> int:
    return math.ceil(int(trainer.num_training_batches) / int(trainer.accumulate_grad_batches))


def steps_done(trainer: Trainer) -> int:
    """By epochs and not by `global_step`, since a checkpoint may be from a job of another size."""
    epochs = trainer.fit_loop.epoch_progress.current
    batches, per_epoch = trainer.fit_loop.epoch_loop.batch_progress, steps_per_epoch(trainer)
    if epochs.started == 0 or batches.is_last_batch:
        return int(epochs.started * per_epoch)
    within = min(batches.current.ready // trainer.accumulate_grad_batches, per_epoch - 1)
    return int((epochs.started - 1) * per_epoch + within)


def _refuse_what_cannot_be_shared(trainer: Trainer) -> None:
    step = trainer.lightning_module.training_step
    found = {
        "several training loaders; join their data sets with ConcatDataset or StackDataset": (
            not isinstance(trainer.train_dataloader, NominalShare)
        ),
        "reload_dataloaders_every_n_epochs": trainer.reload_dataloaders_every_n_epochs,
        "GradientAccumulationScheduler; set accumulate_grad_batches": any(
            isinstance(callback, GradientAccumulationScheduler) for callback in trainer.callbacks
        ),
        "a training_step that takes dataloader_iter": is_param_in_hook_signature(
            step, "dataloader_iter", explicit=True
        ),
        "a module without an optimizer": not trainer.optimizers,
    }
    if cause := next((cause for cause, applies in found.items() if applies), None):
        raise ConfigurationError(f"VoidStrategy cannot share out the training with {cause}")
