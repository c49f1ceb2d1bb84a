"""Where arrays lie in memory, as tables for kernels, so that no Python loop runs per tensor."""

import weakref
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from voidps.errors import ConfigurationError
from voidps.replica import Array

ADDRESS, SIZE, WIDTH, IS_WRITABLE = range(4)
"""The columns of a table from `locate`. WIDTH is the bytes of one value."""
_MOST_TABLES = 1 << 14
_Table = TypeVar("_Table")


class TableCache(Generic[_Table]):
    """Builds one table for each sequence of array objects, and keeps none of the arrays alive."""

    def __init__(self, build: Callable[[Sequence[Array]], _Table]) -> None:
        self._build = build
        self._known: dict[tuple[int, ...], tuple[_Table, list[weakref.ref[Array]]]] = {}

    def __call__(self, arrays: Sequence[Array]) -> _Table:
        known, key = self._known, tuple(map(id, arrays))
        if (entry := known.get(key)) is None:
            table = self._build(arrays)
            if len(known) >= _MOST_TABLES:
                known.clear()
            # An id means the same array only while that lives.
            watchers = [weakref.ref(array, lambda _: known.pop(key, None)) for array in arrays]
            entry = known[key] = table, watchers
        return entry[0]


def locate(arrays: Sequence[Array]) -> Array:
    """A row for each array, which the caller must keep alive while it uses the table."""
    for array in arrays:
        is_flat = isinstance(array, np.ndarray) and array.ndim == 1 and array.flags.c_contiguous
        if not is_flat or array.dtype not in (np.float32, np.float64):
            raise ConfigurationError("a codec takes flat, contiguous float32 or float64 arrays")
    rows = [(a.ctypes.data, a.size, a.itemsize, a.flags.writeable) for a in arrays]
    return np.array(rows, np.int64).reshape(-1, 4)
