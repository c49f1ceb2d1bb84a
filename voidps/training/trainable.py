"""What `ParameterServerTrainer` and `ParallelWrapper` ask of a model."""

import copy
from collections.abc import Collection, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from voidps.errors import ConfigurationError
from voidps.replica import Array, Layout


@runtime_checkable
class TrainableModel(Protocol):
    """Named parameters, and a way to fit one batch.

    A model may also have these methods:

    - `clone()` makes a replica with arrays and optimizer state of its own. The default is
      `copy.deepcopy`.
    - `buffer_names()` names the parameters that are statistics, not weights.
    - `trainable_names()` names the weights that are not frozen. It is asked after every batch.
    - `batch_size(batch)` counts a batch's samples. The default is the length of its first array.
    - `parameters_written()` is called after a reload, and once the arrays hold the result. It is
      for a model whose arrays only mirror its weights, as on a GPU.
    """

    def named_parameters(self) -> Mapping[str, Array]:
        """The model's own arrays, not copies: voidps writes to them between batches."""

    def fit_batch(self, batch: Any) -> float | None:
        """Take one step, and return the loss if there is one. It runs on a trainer's thread."""


def require_trainable(model: object) -> None:
    if not isinstance(model, TrainableModel):
        raise ConfigurationError(
            f"a model needs the methods named_parameters() and fit_batch(batch), "
            f"and {type(model).__name__} lacks at least one. A PyTorch module goes in a "
            "voidps.torch.ModuleAdapter"
        )


def buffer_names(model: TrainableModel) -> Collection[str]:
    names = model.buffer_names() if hasattr(model, "buffer_names") else ()
    return names if isinstance(names, Mapping) else tuple(names)


def replicate(model: TrainableModel) -> TrainableModel:
    replica: TrainableModel = model.clone() if hasattr(model, "clone") else copy.deepcopy(model)
    return replica


def require_replica(replica: TrainableModel, original: TrainableModel) -> None:
    """Raise `ConfigurationError` unless `replica` has arrays like the original's, of its own."""
    require_trainable(replica)
    ours, theirs = original.named_parameters(), replica.named_parameters()
    if difference := Layout.of(ours).difference(Layout.of(theirs)):
        raise ConfigurationError(f"the replica differs from the original model: {difference}")
    for name, array in ours.items():
        if np.may_share_memory(array, theirs[name]):
            raise ConfigurationError(
                f"the replica shares {name!r} with the original model: clone() must copy it"
            )


def load(model: TrainableModel, params: Mapping[str, Array]) -> None:
    for name, array in model.named_parameters().items():
        np.copyto(array, params[name])
    note_written(model)


def note_written(model: TrainableModel) -> None:
    if hasattr(model, "parameters_written"):
        model.parameters_written()
