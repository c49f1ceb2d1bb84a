"""A node's named arrays."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from voidps.errors import ConfigurationError

Array = NDArray[Any]
Row = int | slice | Array | list[int] | None
_Array = TypeVar("_Array", bound=Array)


class SavedArray(Protocol):
    """An array in a checkpoint, not read yet."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def fits(self, array: Array) -> bool: ...

    def read_into(self, array: Array) -> None: ...


class Storage(Mapping[str, Array]):
    """The slices that this node holds. A checkpoint saves them all.

    `get_vector`, `assign` and the model file join the shards' arrays of one name on the last axis.
    """

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}
        self._saved: dict[str, SavedArray] = {}
        self._unexported: set[str] = set()

    def add(self, name: str, array: _Array, *, export: bool = True) -> _Array:
        """Keep `array`, and return it. On resume it is first filled with the saved values.

        With `export=False` it stays out of the model file.
        """
        if name in self._arrays:
            raise ConfigurationError(f"the storage already holds an array named {name!r}")
        if not isinstance(array, np.ndarray) or array.dtype.hasobject or array.dtype.kind in "SUMm":
            raise ConfigurationError(f"the storage holds NumPy arrays of numbers; {name!r} is not")
        if saved := self._saved.get(name):
            if not saved.fits(array):
                raise ConfigurationError(
                    f"{name!r} is {saved.dtype} {saved.shape} in the checkpoint but {array.dtype} "
                    f"{array.shape} here: resume with the settings that the run began with"
                )
            self._saved.pop(name).read_into(array)
        self._arrays[name] = array
        (self._unexported.discard if export else self._unexported.add)(name)
        return array

    def restore(self, saved: Mapping[str, SavedArray], unexported: list[str]) -> None:
        """Offer a checkpoint's arrays. Each is read when it is added, or first asked for."""
        self._saved = dict(saved)
        self._unexported = set(unexported)

    def drop_unread(self, names: Iterable[str]) -> None:
        """Withdraw those of a checkpoint's arrays that other nodes hold now."""
        for name in list(names):
            self._saved.pop(name, None)

    def is_exported(self, name: str) -> bool:
        return name not in self._unexported

    def overlaps(self, array: Array) -> bool:
        return any(np.may_share_memory(array, held) for held in self._arrays.values())

    def __getitem__(self, name: str) -> Array:
        if saved := self._saved.get(name):
            self.add(name, np.empty(saved.shape, saved.dtype), export=self.is_exported(name))
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays or name in self._saved

    def __iter__(self) -> Iterator[str]:
        return iter([*self._arrays, *self._saved])

    def __len__(self) -> int:
        return len(self._arrays) + len(self._saved)
