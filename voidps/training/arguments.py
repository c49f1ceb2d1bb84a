"""Checking what a caller hands to `ModelParameterServer`."""

import contextlib
import copy
import inspect
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import numpy as np

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.node import TrainerProvider
from voidps.replica import Array, LocalModel, ReplicaDriver

_Callback = TypeVar("_Callback", bound=Callable[..., Any])


def local_model(
    params: Mapping[str, Array] | LocalModel | None, buffers: Collection[str]
) -> LocalModel | None:
    if isinstance(params, LocalModel) and buffers:
        raise ConfigurationError("a LocalModel has its own buffers: give them to that")
    return params if isinstance(params, LocalModel | None) else LocalModel(params, buffers)


def replica_driver(config: VoidConfiguration, given: object) -> ReplicaDriver:
    if isinstance(given, ReplicaDriver):
        if given.role_setup.is_taken:
            raise ConfigurationError("this driver serves another node: give each its own object")
        return given
    if given is not None:
        raise ConfigurationError(
            f"driver should be an instance of a ReplicaDriver, as in driver=Mine(), not {given!r}"
        )
    for driver in TrainerProvider.from_config(config).drivers:
        if isinstance(driver, ReplicaDriver):
            return driver
    raise config.error_at(
        "drivers", cause="has none that shares a model, as gradient_sharing and averaging do"
    )


def twin_of(driver: ReplicaDriver) -> ReplicaDriver:
    """For the master that a worker hosts."""
    try:
        return copy.deepcopy(driver)
    except TypeError as error:
        raise ConfigurationError(
            f"this worker hosts the master, which needs a copy of its driver: {error}"
        ) from None


def plain(callback: _Callback) -> _Callback:
    if inspect.iscoroutinefunction(callback):
        raise ConfigurationError(
            "callbacks are not awaited: use a plain one, which may start a task"
        )
    return callback


def subtract_update(local: LocalModel, update: Mapping[str, Array] | Array) -> None:
    """`params -= update`, or an error before anything has changed."""
    params = local.params
    if not isinstance(update, Mapping):
        update = _split(local, np.asarray(update))
    for name, value in update.items():
        if name not in params:
            raise ConfigurationError(f"the update has {name!r}, which params does not hold")
        target, value = params[name], np.asarray(value)
        if value.shape != target.shape or not np.can_cast(value.dtype, target.dtype, "same_kind"):
            raise ConfigurationError(
                f"the update's {name!r} is {value.dtype} {value.shape}, "
                f"and the parameter is {target.dtype} {target.shape}"
            )
    for name, value in update.items():
        np.subtract(params[name], value, out=params[name])


def _split(local: LocalModel, flat: Array) -> dict[str, Array]:
    weights = {name: a for name, a in local.params.items() if name in local.layout.weights}
    sizes = [array.size for array in weights.values()]
    if flat.size != sum(sizes):
        raise ConfigurationError(f"the update has {flat.size} values for {sum(sizes)} weights")
    pieces = np.split(flat.reshape(-1), np.cumsum(sizes)[:-1])
    return {n: piece.reshape(weights[n].shape) for n, piece in zip(weights, pieces, strict=True)}


def step_counts(samples: Any, iteration: Any, epoch: Any) -> tuple[int, int | None, int]:
    position = None if iteration is None else _count("iteration", iteration)
    return _count("samples", samples), position, _count("epoch", epoch)


def _count(name: str, value: Any) -> int:
    with contextlib.suppress(TypeError):
        if 0 <= (count := operator.index(value)) < 2**63:
            return count
    raise ConfigurationError(f"{name} must be a whole number, 0 or more, not {value!r}")
