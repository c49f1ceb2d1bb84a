"""An optimizer's state as plain arrays, for its way to a joiner or to the worker's disk.

Tensors become arrays and the structure around them becomes JSON, so nothing is pickled. State is
filed under its parameter's name, since the two optimizers need not hold the same groups yet.
"""

import inspect
import json
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from voidps.replica import Array
from voidps.torch.gradients import parameters_of
from voidps.torch.tensors import as_array, as_tensor

logger = logging.getLogger("voidps.torch")

_OUTLINE = "outline"


def pack_state(optimizer: Optimizer, names: Mapping[Tensor, str]) -> dict[str, Array]:
    """Copies, which stay as they are while training goes on. Empty if it cannot be packed."""
    arrays: dict[str, Array] = {}
    state = {names[key]: value for key, value in optimizer.state.items() if key in names}
    try:
        outline = {
            "kind": type(optimizer).__name__,
            "state": {name: _pack(value, arrays) for name, value in state.items()},
            "counters": {
                _label(group, names): _counters(optimizer, group)
                for group in optimizer.param_groups
            },
        }
    except TypeError as error:
        logger.warning("this optimizer's state is neither saved nor passed on: it holds %s", error)
        return {}
    return arrays | {_OUTLINE: np.frombuffer(json.dumps(outline).encode(), np.uint8)}


def unpack_state(
    optimizer: Optimizer, names: Mapping[Tensor, str], arrays: Mapping[str, Array]
) -> dict[str, Any]:
    """Give `optimizer` its peer's group counters, and return each parameter's state by name."""
    if _OUTLINE not in arrays:
        return {}
    outline = json.loads(arrays[_OUTLINE].tobytes())
    if outline["kind"] != (kind := type(optimizer).__name__):
        logger.warning("this %s starts afresh: its peer's optimizer is %s", kind, outline["kind"])
        return {}
    for group in optimizer.param_groups:
        group.update(outline["counters"].get(_label(group, names), {}))
    return {name: _unpack(value, arrays) for name, value in outline["state"].items()}


def adopt_state(optimizer: Optimizer, names: Mapping[Tensor, str], states: dict[str, Any]) -> None:
    """Move into `optimizer` those of `states` whose parameters it holds."""
    parameters = parameters_of(optimizer)
    taken = {
        index: {key: _laid_out_as(p, value) for key, value in states.pop(names[p]).items()}
        for index, p in enumerate(parameters)
        if names.get(p) in states
    }
    if not taken:
        return
    # Loading puts tensors on their devices, but it also rebuilds a string from a generator.
    held = {parameter: optimizer.state.get(parameter, {}) for parameter in parameters}
    whole = optimizer.state_dict()
    optimizer.load_state_dict(whole | {"state": _without_text(whole["state"] | taken)})
    for index, parameter in enumerate(parameters):
        if given := taken.get(index, held[parameter]):
            optimizer.state[parameter] = _placed_as(given, optimizer.state[parameter])


def _without_text(value: Any) -> Any:
    match value:
        case dict():
            return {key: _without_text(item) for key, item in value.items()}
        case list() | tuple():
            return [_without_text(item) for item in value]
    return None if isinstance(value, str | bytes | np.ndarray) else value


def _placed_as(given: Any, loaded: Any) -> Any:
    """`given` exactly, types included, with each tensor where loading has put it."""
    match given:
        case Tensor() if isinstance(loaded, Tensor):
            return loaded if loaded.dtype == given.dtype else given.to(loaded.device)
        case dict():
            return loaded | {key: _placed_as(item, loaded.get(key)) for key, item in given.items()}
        case list() | tuple():
            return type(given)(map(_placed_as, given, loaded))
    return given


def _label(group: Mapping[str, Any], names: Mapping[Tensor, str]) -> str:
    return " ".join(sorted(names.get(parameter, "") for parameter in group["params"]))


def _counters(optimizer: Optimizer, group: Mapping[str, Any]) -> dict[str, float]:
    """Numbers that some optimizers keep in their groups, and that are no constructor's settings.

    Settings stay the joiner's own: its scheduler would apply its decay again to a peer's rate.
    """
    kinds = [kind for kind in type(optimizer).__mro__ if issubclass(kind, Optimizer)]
    settings = {name for kind in kinds for name in inspect.signature(kind).parameters} | {"lr"}
    counters = {key: group[key] for key in optimizer.defaults.keys() - settings}
    return {key: value for key, value in counters.items() if type(value) in (int, float)}


def _laid_out_as(parameter: Tensor, value: Any) -> Any:
    """Fused kernels walk a parameter and its state in memory order, channels-last included."""
    if not isinstance(value, Tensor) or value.is_sparse or value.shape != parameter.shape:
        return value
    if parameter.is_contiguous():
        return value
    return torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def _pack(value: Any, arrays: dict[str, Array]) -> Any:
    match value:
        case np.ndarray() | np.generic() if np.asarray(value).dtype.kind in "biufc":
            arrays[key := str(len(arrays))] = np.array(value)
            return {"array" if isinstance(value, np.ndarray) else "scalar": key}
        case bytes():
            return {"bytes": value.hex()}
        case None | bool() | int() | float() | str():
            return value
        case Tensor() if value.is_sparse:
            value = value.coalesce()
            return {"sparse": _pack([value.indices(), value.values(), list(value.shape)], arrays)}
        case Tensor():
            key = str(len(arrays))
            copy = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            arrays[key] = as_array(copy)
            return {"tensor": key}
        case list():
            return [_pack(item, arrays) for item in value]
        case tuple():
            return {"tuple": _pack(list(value), arrays)}
        case dict():
            return {"dict": _pack([list(pair) for pair in value.items()], arrays)}
    raise TypeError(f"a value of the type {type(value).__name__}")


def _unpack(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"sparse": parts}:
            return torch.sparse_coo_tensor(*_unpack(parts, arrays), check_invariants=True)
        case {"tensor": key}:
            return as_tensor(arrays[key])
        case {"array": key}:
            return arrays[key]
        case {"scalar": key}:
            return arrays[key][()]
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"tuple": items}:
            return tuple(_unpack(items, arrays))
        case {"dict": pairs}:
            return dict(_unpack(pairs, arrays))
        case list():
            return [_unpack(item, arrays) for item in value]
    return value
