"""`load_state_dict` in the middle of a run. Its jump would be shared as if it were a step.

Each layer's values are kept from just before a load. Loading other weights to evaluate them is
therefore fine, as long as the module's own are back by the next step.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from voidps.torch.places import TensorPlace

# Unbound, since a TorchScript module hides the method, although it runs the hooks.
_register_hook: Any = nn.Module._register_load_state_dict_pre_hook


class Loads:
    def __init__(self, module: nn.Module, places: Iterable[TensorPlace]) -> None:
        self._before: dict[TensorPlace, Tensor] = {}
        holders = {each.tensor: place for place in places for each in place.with_ties}
        self._hooks = []
        for layer in module.modules():
            tensors = (*layer.parameters(recurse=False), *layer.buffers(recurse=False))
            if held := [holders[tensor] for tensor in tensors if tensor in holders]:
                hook = _Hook(partial(self._keep, held))
                self._hooks.append(_register_hook(layer, hook))

    def undo(self) -> str | None:
        """If loads since the last call have changed a trained weight, undo them, and name one.

        What is loaded only into frozen layers stays, as with the target network of Q-learning.
        """
        before, self._before = self._before, {}
        for changed, values in before.items():
            if changed.is_trained and not torch.equal(changed.read(), values):
                for place in before:
                    place.write(before[place])
                return changed.name
        return None

    @contextmanager
    def ignored(self) -> Iterator[None]:
        before, self._before = self._before, {}
        try:
            yield
        finally:
            self._before = before

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _keep(self, places: list[TensorPlace]) -> None:
        self._before |= {place: place.read() for place in places if place not in self._before}


class _Hook:
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def __call__(self, *_: object) -> None:
        self._call()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled module is in no job, and gets a built-in that does nothing."""
        return getattr, ("", "format")
