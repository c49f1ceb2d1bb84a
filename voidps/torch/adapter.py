"""`ModuleAdapter`: an `nn.Module` as a model that `ParallelWrapper` can train."""

import copy
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from voidps.errors import ConfigurationError
from voidps.torch.gradients import first_non_finite, parameters_of
from voidps.torch.tensors import Array, ModuleArrays, as_tensor


class ModuleAdapter:
    """Fits batches of `(inputs, targets)` by `loss(module(inputs), targets)`.

    A tuple or list of inputs is passed as positional arguments, and a mapping as keywords. NumPy
    arrays become tensors, and tensors are moved to the module's device.
    """

    def __init__(
        self, module: nn.Module, optimizer: Optimizer, loss: Callable[[Any, Any], Tensor]
    ) -> None:
        self.module, self.optimizer, self.loss = module, optimizer, loss
        self._arrays = ModuleArrays(module)
        if not isinstance(optimizer, Optimizer):
            raise ConfigurationError(
                f"expected a torch.optim.Optimizer, not a {type(optimizer).__name__}"
            )
        if not self._arrays.parameter_names().keys() >= set(parameters_of(optimizer)):
            raise ConfigurationError("the optimizer trains tensors that the module does not hold")

    def named_parameters(self) -> Mapping[str, Array]:
        return self._arrays.params

    def buffer_names(self) -> Collection[str]:
        return self._arrays.buffers

    def trainable_names(self) -> Collection[str]:
        return self._arrays.trainable

    def parameters_written(self) -> None:
        self._arrays.push()

    def clone(self) -> Self:
        """The module and its optimizer are copied together, so the copies belong together."""
        self._arrays.push()
        return type(self)(*copy.deepcopy((self.module, self.optimizer)), self.loss)

    def fit_batch(self, batch: Any) -> float | None:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise ConfigurationError("a batch for ModuleAdapter is a pair of inputs and targets")
        self._arrays.push()
        try:
            return self._step(*self._on_device(batch))
        finally:
            self._arrays.pull()

    def _step(self, inputs: Any, targets: Any) -> float | None:
        self.optimizer.zero_grad()
        if isinstance(inputs, Mapping):
            outputs = self.module(**inputs)
        else:
            outputs = self.module(*inputs) if isinstance(inputs, tuple) else self.module(inputs)
        loss = self.loss(outputs, targets)
        loss.backward()  # type: ignore[no-untyped-call]
        if first_non_finite(parameters_of(self.optimizer)) is not None:
            message = "a gradient is NaN or infinite, so this batch was skipped"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
        self.optimizer.step()
        return loss.item()

    def _on_device(self, value: Any) -> Any:
        match value:
            case np.ndarray():
                return self._on_device(as_tensor(value))
            case Tensor():
                return value.to(next(self.module.parameters()).device)
            case tuple() | list():
                return tuple(self._on_device(item) for item in value)
            case Mapping():
                return {key: self._on_device(item) for key, item in value.items()}
        return value
