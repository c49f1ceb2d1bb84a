"""`TrainingArguments` for a worker: one process with one device, but with the job's rank."""

import copy

import torch
from transformers import TrainingArguments

from voidps.errors import ConfigurationError
from voidps.torch.fitting.seat import JobSeat

_CANNOT_APPLY = {
    "deepspeed": "every worker holds the whole model",
    "fsdp": "every worker holds the whole model",
    "auto_find_batch_size": "all workers need the same batch size",
}


def settle_arguments(args: TrainingArguments, seat: JobSeat) -> None:
    for name, reason in _CANNOT_APPLY.items():
        if getattr(args, name):
            raise ConfigurationError(f"`{name}` cannot be used in a voidps job: {reason}")
    if args.world_size > 1:
        raise ConfigurationError(
            "these TrainingArguments belong to a process group, which a voidps job does not use. "
            "Import voidps.transformers before making them"
        )
    set_rank(args, seat.likely_rank)
    if args.n_gpu > 1 and seat.number_on_machine is not None:
        # Left alone, every worker would spread its batches over all the machine's GPUs.
        device = torch.device("cuda", seat.device_index(args.n_gpu))
        torch.cuda.set_device(device)
        args._setup_devices, args._n_gpu = device, 1


def set_rank(args: TrainingArguments, rank: int) -> None:
    """The library and its loggers then save and log on rank 0 alone."""
    # A copy, since Accelerate has one state for the process, and must go on seeing no others.
    state = args.distributed_state = copy.copy(args.distributed_state)
    state.process_index = state.local_process_index = rank
