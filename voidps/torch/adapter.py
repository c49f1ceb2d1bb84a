"""`ModuleAdapter`: an `nn.Module` as a model that `ParallelWrapper` can train."""

import copy
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from voidps.errors import ConfigurationError
from voidps.replica import Array
from voidps.torch.anchors import Anchors
from voidps.torch.gradients import first_non_finite, parameters_of
from voidps.torch.tensors import ModuleArrays, as_tensor, require_kinds


class ModuleAdapter:
    """Fits batches of `(inputs, targets)` by `loss(module(inputs), targets)`.

    A tuple or list of inputs is passed as positional arguments, and a mapping as keywords. NumPy
    arrays become tensors, and tensors are moved to the module's device.
    """

    def __init__(
        self, module: nn.Module, optimizer: Optimizer, loss: Callable[[Any, Any], Tensor]
    ) -> None:
        require_kinds(module, optimizer)
        self.module, self.optimizer, self.loss = module, optimizer, loss
        self._arrays = ModuleArrays(module)
        self._original: ModuleAdapter | None = None
        if not self._arrays.parameter_names().keys() >= set(parameters_of(optimizer)):
            raise ConfigurationError("the optimizer trains tensors that the module does not hold")
        self._anchors = Anchors(optimizer, self._arrays.tensors())
        self._anchors.mark()

    def named_parameters(self) -> Mapping[str, Array]:
        self._arrays.pull(only_written=True)
        return self._arrays.params

    def buffer_names(self) -> Collection[str]:
        return self._arrays.buffers

    def trainable_names(self) -> Collection[str]:
        return self._arrays.trainable

    def parameters_written(self) -> None:
        self._arrays.push()

    def clone(self) -> Self:
        """The module and its optimizer are copied together, so the copies belong together."""
        self._reconcile()
        self._anchors.catch_up()
        clone = type(self)(*copy.deepcopy((self.module, self.optimizer)), self.loss)
        clone._original = self
        return clone

    def fit_batch(self, batch: Any) -> float | None:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise ConfigurationError("a batch for ModuleAdapter is a pair of inputs and targets")
        if self._original is not None:
            self._follow(self._original)
        self._reconcile()
        arrays = self._arrays
        statistics = {name: arrays.params[name].copy() for name in arrays.buffers}
        try:
            loss = self._step(*self._on_device(batch))
        finally:
            arrays.pull()
        if loss is None:  # the skipped batch has reached running statistics, too
            for name, saved in statistics.items():
                np.copyto(arrays.params[name], saved)
            arrays.push()
        return loss

    def _follow(self, original: "ModuleAdapter") -> None:
        """Callers schedule, freeze and switch modes on the original, and mean its clones too."""
        ours = dict(zip(original.module.parameters(), self.module.parameters(), strict=True))
        for theirs, parameter in ours.items():
            parameter.requires_grad = theirs.requires_grad
        for source, layer in zip(original.module.modules(), self.module.modules(), strict=True):
            layer.training = source.training
        self.optimizer.param_groups = [
            group | {"params": [ours[parameter] for parameter in group["params"]]}
            for group in original.optimizer.param_groups
        ]

    def _reconcile(self) -> None:
        """Off the CPU, voidps may have written to the arrays and the caller to the module."""
        self._arrays.pull(only_written=True)
        self._arrays.push()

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
        self._anchors.catch_up()
        self.optimizer.step()
        self._anchors.mark()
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
