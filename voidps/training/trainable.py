"""What `ParameterServerTrainer` and `ParallelWrapper` ask of a model."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol, runtime_checkable

from voidps.errors import ConfigurationError
from voidps.replica.layout import Array


@runtime_checkable
class TrainableModel(Protocol):
    """Named parameters, and a way to fit one batch.

    A model may also have these methods:

    - `clone()` makes a replica with arrays and optimizer state of its own. The default is
      `copy.deepcopy`.
    - `buffer_names()` names the parameters that are statistics, not weights.
    - `trainable_names()` names the weights that are not frozen. It is asked after every batch.
    - `batch_size(batch)` counts a batch's samples. The default is the length of its first array.
    """

    def named_parameters(self) -> Mapping[str, Array]:
        """The model's own arrays, not copies: voidps writes to them between batches."""

    def fit_batch(self, batch: Any) -> float | None:
        """Take one step, and return the loss if there is one. It runs on a trainer's thread."""


def require_trainable(model: object) -> None:
    if not isinstance(model, TrainableModel):
        raise ConfigurationError(
            f"a model needs the methods named_parameters() and fit_batch(batch), "
            f"and {type(model).__name__} lacks at least one"
        )


def buffer_names(model: TrainableModel) -> Collection[str]:
    return tuple(model.buffer_names()) if hasattr(model, "buffer_names") else ()
