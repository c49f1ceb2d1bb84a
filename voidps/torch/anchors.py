"""Optimizers that compute the weights from their own state, and so would undo the others' progress.

An *anchor* is an entry of a parameter's state that lies among the weights: MADGRAD's starting
point, a schedule-free optimizer's `z`, Lookahead's slow weights, a float32 master copy. Whatever
the job adds to a weight is added to its anchors too. An optimizer that rebuilds the weights with no
anchor, as FTRL does, is given one: an offset, which is taken off the weights for each step.

Which kind an optimizer is shows in a trial of a new one on a tiny parameter.
"""

import inspect
import logging
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from voidps.torch.gradients import parameters_of

logger = logging.getLogger("voidps.torch")

_OFFSET = "voidps_offset"
_WEIGHTS = "voidps_weights"
"""The weights that the anchors belong to. As part of the state, it goes wherever they go."""
_TRIAL_STEPS, _MIDWAY = 20, 7


class Anchors:
    def __init__(self, optimizer: Optimizer, shared: Container[Tensor]) -> None:
        self._optimizer, self._shared = optimizer, shared
        self._keys = anchor_keys(optimizer)
        self._hooks = []
        if self._keys:
            self._hooks.append(optimizer.register_load_state_dict_post_hook(self.catch_up))
        if _OFFSET in self._keys:
            self._hooks.append(optimizer.register_step_pre_hook(self._take_offsets_off))
            self._hooks.append(optimizer.register_step_post_hook(self._put_offsets_on))

    @contextmanager
    def following(self) -> Iterator[None]:
        """The anchors move as far as the weights do in this block."""
        self.mark()
        try:
            yield
        finally:
            self.catch_up()

    def mark(self) -> None:
        """The anchors belong to the weights as they are now."""
        for weights, state in self._anchored():
            if _WEIGHTS in state:
                state[_WEIGHTS].copy_(weights)
            else:
                state[_WEIGHTS] = weights.clone()

    def catch_up(self, *_: object) -> None:
        """Move the anchors from the weights that they belong to, to the present ones."""
        for weights, state in self._anchored():
            if (before := state.get(_WEIGHTS)) is not None:
                change = torch.sub(weights, before, out=before)
                for key in self._keys & state.keys():
                    state[key].data.add_(change.to(state[key].device))
                before.copy_(weights)

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _anchored(self) -> Iterator[tuple[Tensor, dict[Any, Any]]]:
        for parameter in parameters_of(self._optimizer) if self._keys else ():
            state = self._optimizer.state.get(parameter, {})
            if parameter in self._shared and not self._keys.isdisjoint(state):
                yield parameter.data, state

    def _take_offsets_off(self, _: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        with torch.enable_grad():
            loss = closure() if closure else None  # while the weights are the true ones
        for weights, state in self._anchored():
            weights.sub_(state[_OFFSET])
        return (args[:1], kwargs | {"closure": lambda: loss}) if closure else None

    def _put_offsets_on(self, *_: object) -> None:
        for parameter in parameters_of(self._optimizer):
            if _OFFSET in self._optimizer.state.get(parameter, {}):
                parameter.data.add_(self._optimizer.state[parameter][_OFFSET])
            elif parameter.grad is not None:
                self._optimizer.state[parameter][_OFFSET] = torch.zeros_like(parameter)


def anchor_keys(optimizer: Optimizer) -> set[Any]:
    """Empty for an optimizer that only adds to the weights, as all of PyTorch's own do."""
    parameters = parameters_of(optimizer)
    if type(optimizer).step.__module__.startswith("torch.optim.") or not parameters:
        return set()
    like = next((each for each in parameters if each.requires_grad), parameters[0])
    generator = torch.Generator().manual_seed(0)
    start, shift, gradient = (
        (scale * torch.randn(8, 8, generator=generator, device="cpu")).to(like)
        for scale in (0.1, 0.1, 0.01)
    )

    def trial(first: Tensor, added_midway: Tensor | int) -> tuple[Tensor, dict[Any, Tensor]]:
        weights = nn.Parameter(first.clone())
        twin = _twin_of(optimizer, weights)
        for step in range(_TRIAL_STEPS):
            weights.data.add_(added_midway if step == _MIDWAY else 0)
            weights.grad = gradient * (-1) ** step
            twin.step()
        state = twin.state[weights].items()
        return weights.data, {k: v for k, v in state if getattr(v, "shape", None) == start.shape}

    def has_shift(moved: Tensor, plain: Tensor) -> bool:
        return bool(((moved - plain).to(shift) - shift).norm() < 0.3 * shift.norm())

    try:
        (weights, state), (from_start, shifted) = trial(start, 0), trial(start + shift, 0)
        if keys := {key for key in state if has_shift(shifted[key], state[key])}:
            return keys
        midway, _ = trial(start, shift)
        # One that confines the weights loses a shift too, but not more so when it comes later.
        kept, kept_from_start = (
            float((each - weights).norm() / shift.norm()) for each in (midway, from_start)
        )
    except Exception as error:  # anything that another library's optimizer may raise
        kind = type(optimizer).__name__
        logger.info("%s is taken to only add to the weights; its trial failed: %r", kind, error)
        return set()
    return {_OFFSET} if kept < max(0.01, 0.5 * min(kept_from_start, 1)) else set()


def _twin_of(optimizer: Optimizer, weights: Tensor) -> Optimizer:
    """A new optimizer with the same settings, and nothing else in common."""
    kind: Callable[..., Optimizer] = type(optimizer)
    known = vars(optimizer) | optimizer.defaults
    plain = (bool, int, float, str, tuple)
    settings = {
        name: known[name]
        for name in list(inspect.signature(kind).parameters)[1:]
        if isinstance(known.get(name), plain)
    }
    inner = next((each for each in known.values() if isinstance(each, Optimizer)), None)
    twin = kind([weights] if inner is None else _twin_of(inner, weights), **settings)
    for group in twin.param_groups:
        if group.get("weight_decay"):
            group["weight_decay"] = 0.0  # or momentum would look like an anchor
    if callable(train := getattr(twin, "train", None)):
        train()  # schedule-free optimizers step only in this mode
    return twin
