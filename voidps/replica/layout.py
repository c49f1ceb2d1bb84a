"""The names, shapes and types of a model's arrays, on which all nodes of a job agree.

Arrays are ordered by name. A *weight* is a floating-point or complex array that is trained; it is
held flat, in float32 or float64, whatever its own type. Everything else is a *buffer*, which is
held as it is and only ever averaged or copied.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from voidps.errors import ConfigurationError
from voidps.node import dtype_named

Array = NDArray[Any]
Arrays = dict[str, Array]

_WEIGHT_TYPES = {
    "float16": "float32",
    "bfloat16": "float32",
    "float32": "float32",
    "complex64": "float32",
    "float64": "float64",
    "complex128": "float64",
}
_WHOLE_TYPES = {"bool"} | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    dtype: str
    is_buffer: bool = False
    aliases: tuple[str, ...] = ()
    """Further names of the same memory, as with tied weights."""
    group: str = field(default="", compare=False)
    """Buffers of one group come from one worker, and are never averaged. The job's layout rules."""

    def __post_init__(self) -> None:
        if self.dtype not in _WEIGHT_TYPES and self.dtype not in _WHOLE_TYPES:
            raise ConfigurationError(f"{self.name!r} has the unsupported type {self.dtype}")
        dtype_named(self.dtype)  # from here on NumPy knows the name

    @property
    def is_fractional(self) -> bool:
        return self.dtype in _WEIGHT_TYPES

    @property
    def flat_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype if self.is_buffer else _WEIGHT_TYPES[self.dtype])

    @property
    def flat_size(self) -> int:
        in_pairs = self.dtype.startswith("complex") and not self.is_buffer
        return math.prod(self.shape) * (2 if in_pairs else 1)

    def flatten(self, array: Array) -> Array:
        """`array` as it is held: a view where that is possible, else a copy."""
        if self.dtype.startswith("complex") and not self.is_buffer:
            return np.ascontiguousarray(array, self.dtype).reshape(-1).view(self.flat_dtype)
        return np.ascontiguousarray(array, self.flat_dtype).reshape(-1)

    def restore(self, flat: Array) -> Array:
        """The inverse of `flatten`."""
        if self.dtype.startswith("complex"):
            flat = flat.view(self.dtype)
        return flat.astype(self.dtype, copy=False).reshape(self.shape)

    def __str__(self) -> str:
        tied = f", tied to {', '.join(self.aliases)}" if self.aliases else ""
        return f"a {self.dtype} {'buffer' if self.is_buffer else 'weight'} {self.shape}{tied}"


@dataclass(frozen=True)
class Layout:
    tensors: tuple[TensorSpec, ...]
    constants: tuple[tuple[str, str], ...] = ()
    """The name and checksum of each array that every worker has, and that the job leaves out."""

    @classmethod
    def of(cls, params: Mapping[str, Array], buffers: Collection[str] = ()) -> "Layout":
        """`buffers` may map each name to its group, which is empty for a statistic."""
        groups = buffers if isinstance(buffers, Mapping) else {}
        _check_params(params, buffers)
        names_by_memory: dict[object, list[str]] = {}
        for name, array in sorted(params.items()):
            memory = (array.ctypes.data, array.shape, array.strides, array.dtype)
            names_by_memory.setdefault(memory if array.size else name, []).append(name)
        _check_disjoint({names[0]: params[names[0]] for names in names_by_memory.values()})
        tensors = []
        for name, *aliases in names_by_memory.values():
            dtype = params[name].dtype.name
            is_buffer = dtype in _WHOLE_TYPES or any(n in buffers for n in (name, *aliases))
            shape, group = params[name].shape, str(groups.get(name) or "")
            tensors.append(TensorSpec(name, shape, dtype, is_buffer, tuple(aliases), group))
        return cls(tuple(tensors))

    @cached_property
    def weights(self) -> dict[str, TensorSpec]:
        return {spec.name: spec for spec in self.tensors if not spec.is_buffer}

    @cached_property
    def buffers(self) -> dict[str, TensorSpec]:
        return {spec.name: spec for spec in self.tensors if spec.is_buffer}

    @cached_property
    def nbytes(self) -> int:
        """The size of one copy as it is held."""
        return sum(spec.flat_size * spec.flat_dtype.itemsize for spec in self.tensors)

    def restore(self, flat: Mapping[str, Array]) -> Arrays:
        """Flat arrays in their own shapes and types, under all their names. May share memory."""
        return {
            name: spec.restore(flat[spec.name])
            for spec in self.tensors
            if spec.name in flat
            for name in (spec.name, *spec.aliases)
        }

    def difference(self, other: "Layout") -> str | None:
        """How a newcomer's model, `other`, departs from this one; None if it does not."""
        ours = {spec.name: spec for spec in self.tensors}
        theirs = {spec.name: spec for spec in other.tensors}
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) != theirs.get(name):
                return (
                    f"{name!r} is {ours.get(name, 'absent')} in the job's model "
                    f"but {theirs.get(name, 'absent')} in this one"
                )
        checksums = dict(self.constants), dict(other.constants)
        for name, _ in sorted({*self.constants} ^ {*other.constants}):
            in_job, here = (each.get(name, "absent") for each in checksums)
            return (
                f"the frozen tensor {name!r} differs: its checksum is {in_job} in the job's model "
                f"but {here} in this one. Frozen tensors are not sent, so every worker has to "
                "load the same ones"
            )
        return None


def _check_params(params: Mapping[str, Array], buffers: Collection[str]) -> None:
    if not isinstance(params, Mapping) or not params:
        raise ConfigurationError("params must map names to NumPy arrays, and hold at least one")
    for name, array in params.items():
        if not isinstance(name, str) or name == "__metadata__":
            raise ConfigurationError(f"{name!r} cannot name an array in a safetensors file")
        if not isinstance(array, np.ndarray):
            raise ConfigurationError(
                f"params must map names to NumPy arrays, but {name!r} is a {type(array).__name__}"
            )
        if not array.flags.writeable:
            raise ConfigurationError(f"{name!r} is read-only, but params are updated in place")
    check_names("buffers", buffers, params)


def check_names(what: str, names: Collection[str], params: Mapping[str, Array]) -> None:
    if isinstance(names, str):
        raise ConfigurationError(f"{what} takes a list of names, as in [{names!r}]")
    if unknown := sorted(set(names) - params.keys()):
        raise ConfigurationError(f"{what} names {unknown}, which params does not hold")


def _check_disjoint(arrays: Mapping[str, Array]) -> None:
    """An element under two names would be moved twice."""
    reaching: list[tuple[int, str]] = []
    for (start, end), name in sorted((byte_bounds(a), n) for n, a in arrays.items() if a.size):
        reaching = [(other_end, other) for other_end, other in reaching if other_end > start]
        for _, other in reaching:
            if np.shares_memory(arrays[name], arrays[other]):
                raise ConfigurationError(f"{name!r} and {other!r} overlap in memory: pass only one")
        reaching.append((end, name))
