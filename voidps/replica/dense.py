"""Arithmetic on whole flat arrays.

It goes block by block, so that temporaries stay in the cache, and multiplies and adds in separate
steps, so that every CPU gives the same bits.
"""

import math
import mmap
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from voidps.errors import NonFiniteUpdateError, ProtocolError
from voidps.replica.layout import Array, Arrays, TensorSpec

_Result = TypeVar("_Result")

BLOCK = 1 << 16
_TWO_THREADS_BYTES = 16 << 20
_MAPPED_BYTES = range(1 << 17, 1 << 25)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array for one of a model's copies, whose memory goes back to the system when it is freed.

    Between these sizes `malloc` would keep it, in an arena that only one thread uses again.
    """
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if nbytes not in _MAPPED_BYTES:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY))


def copy(array: Array) -> Array:
    """A contiguous copy, in memory like that of `zeros`."""
    result = zeros(array.shape, array.dtype)
    np.copyto(result, array)
    return result


def blocks(size: int, block: int = BLOCK) -> Iterator[slice]:
    return (slice(start, min(start + block, size)) for start in range(0, size, block))


def _sweep(array: Array, work: Callable[[slice], _Result]) -> list[_Result]:
    """Run `work` on each block. One core cannot use all of the memory's speed, so two may share."""
    parts = list(blocks(array.size, 4 * BLOCK))
    if array.nbytes < _TWO_THREADS_BYTES:
        return [work(part) for part in parts]
    half = len(parts) // 2
    with ThreadPoolExecutor(1, "voidps-sweep") as helper:
        second = helper.submit(lambda: [work(part) for part in parts[half:]])
        return [work(part) for part in parts[:half]] + second.result()


def copy_into(target: Array, source: Array) -> None:
    _sweep(target, lambda part: np.copyto(target[part], source[part]))


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def checksum(array: Array) -> str:
    return xxhash.xxh3_64_hexdigest(as_bytes(array).data)


def same_bits(first: Array, second: Array) -> bool:
    first, second = as_bytes(first), as_bytes(second)
    return all(np.array_equal(first[part], second[part]) for part in blocks(first.size, 16 * BLOCK))


def is_finite(array: Array) -> bool:
    return all(_sweep(array, lambda part: np.isfinite(array[part]).all()))


def root_mean_square(arrays: Collection[Array]) -> float:
    """Of all the values of finite, flat arrays together."""
    with np.errstate(over="ignore"):
        squares = sum(float(np.dot(a[part], a[part])) for a in arrays for part in blocks(a.size))
    return math.sqrt(min(squares, sys.float_info.max) / max(sum(a.size for a in arrays), 1))


def subtract(name: str, new: Array, old: Array, out: Array) -> None:
    """`out = new - old` for one block, in which an infinity or NaN that stayed counts as zero."""
    with np.errstate(invalid="ignore", over="ignore"):
        np.subtract(new, old, out=out)
    if np.isfinite(out).all():
        return
    out[(new == old) | (np.isnan(new) & np.isnan(old))] = 0
    if not np.isfinite(out).all():
        raise NonFiniteUpdateError(f"the step made {name!r} NaN or infinite, and was undone")


def difference(new: Mapping[str, Array], old: Mapping[str, Array], names: Iterable[str]) -> Arrays:
    """`new - old` for each of `names`, in fresh arrays. Raises `NonFiniteUpdateError`."""
    # Fresh pages cost time, and only a large model is worth it.
    is_large = sum(array.nbytes for array in old.values()) >= _MAPPED_BYTES.stop
    allocate = zeros if is_large else np.empty
    changes = {name: allocate(old[name].shape, old[name].dtype) for name in names}

    def subtract_block(name: str, part: slice) -> None:
        subtract(name, new[name][part], old[name][part], changes[name][part])

    for name, change in changes.items():
        _sweep(change, partial(subtract_block, name))
    return changes


def require_finite(
    new: Mapping[str, Array], old: Mapping[str, Array], names: Iterable[str]
) -> None:
    """Raise `NonFiniteUpdateError` if `new` has a NaN or an infinity that `old` lacks."""
    for name in names:
        for part in blocks(new[name].size):
            block = new[name][part]
            if not np.isfinite(block).all():
                subtract(name, block, old[name][part], np.empty_like(block))


def add(targets: Mapping[str, Array], changes: Mapping[str, Array], factor: float = 1.0) -> None:
    """`target += factor * change` for each name in `changes`."""

    def add_block(name: str, part: slice) -> None:
        target, change = targets[name][part], changes[name][part]
        target += change if factor == 1 else change * change.dtype.type(factor)

    for name, change in changes.items():
        _sweep(change, partial(add_block, name))


def check_fit(arrays: Mapping[str, Array], specs: Mapping[str, TensorSpec]) -> None:
    """Raise `ProtocolError` unless a peer's flat arrays have the sizes and types of `specs`."""
    for name, array in arrays.items():
        spec = specs.get(name)
        if spec is None or array.shape != (spec.flat_size,) or array.dtype != spec.flat_dtype:
            raise ProtocolError(f"an update's {name!r} does not fit the job's model")


def check_changes(changes: Mapping[str, Array], specs: Mapping[str, TensorSpec]) -> None:
    """Raise `ProtocolError` unless a peer's changes fit `specs` and are finite."""
    check_fit(changes, specs)
    for name, change in changes.items():
        if not is_finite(change):
            raise ProtocolError(f"an update's {name!r} holds NaN or infinity")
