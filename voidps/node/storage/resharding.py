"""Going on from a checkpoint that was cut with another number of shards.

A *holder* is a shard, or the master of a job without any. An array's pieces, side by side on their
last axis, are one table. Only a driver knows how many columns it wants, so the new holders start
one after another, and each takes the columns that follow those of the holders before it.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from voidps.errors import ConfigurationError
from voidps.node.storage.arrays import Storage
from voidps.node.storage.checkpoint_files import STORAGE, Checkpoint
from voidps.node.storage.tensor_file import Array, SavedTensor


class TableShare:
    """What one new holder may take of a table. Unless its driver says, that is an even share."""

    def __init__(self, name: str, pieces: Sequence[SavedTensor], index: int, count: int) -> None:
        self._name, self._pieces, first = name, pieces, pieces[0]
        if len({(piece.dtype, len(piece.shape), piece.shape[:-1]) for piece in pieces}) > 1:
            raise self._error("its pieces differ in more than their last axis")
        self._edges = [0, *itertools.accumulate(p.shape[-1] if p.shape else 1 for p in pieces)]
        self.width = self._edges[-1]
        self.even_start = self.start = self.width * index // count
        even_width = self.width * (index + 1) // count - self.start
        self.dtype = first.dtype
        self.shape = (*first.shape[:-1], even_width) if first.shape else ()
        self.stop: int | None = None
        """Set once it has been read."""

    def fits(self, array: Array) -> bool:
        form = (array.dtype, array.ndim, array.shape[:-1])
        return form == (self.dtype, len(self.shape), self.shape[:-1])

    def read_into(self, array: Array) -> None:
        if not self.shape:
            self._pieces[0].read_into(array)
            return
        start, stop = self.start, self.start + array.shape[-1]
        if stop <= self.width:
            for piece, (left, right) in zip(
                self._pieces, itertools.pairwise(self._edges), strict=True
            ):
                if (first := max(start, left)) < (end := min(stop, right)):
                    piece.read_into(array[..., first - start : end - start], first - left)
        elif array.shape == self._pieces[0].shape and self._is_repeated():
            self._pieces[0].read_into(array)
        else:
            raise self._error(f"it has {self.width} columns, and they ask for {stop} or more")
        self.stop = stop

    def check_is_used_up(self, columns: int) -> None:
        is_whole_copies = columns > 0 and columns % max(self._edges[1], 1) == 0
        if columns != self.width and not (is_whole_copies and self._is_repeated()):
            raise self._error(f"it has {self.width} columns, and they ask for {columns}")

    def _is_repeated(self) -> bool:
        """Whether every holder had a copy of the same array, instead of a share."""
        if len({piece.shape for piece in self._pieces}) > 1:
            return False
        first = self._pieces[0].read()
        return all(np.array_equal(p.read(), first, equal_nan=True) for p in self._pieces[1:])

    def _error(self, cause: str) -> ConfigurationError:
        return ConfigurationError(
            f"the array {self._name!r} cannot be split among another number of shards: {cause}. "
            "Resume with the `shards` and the settings that the run had"
        )


class Resharding:
    """One new holder's part. `taken` is how many columns of each table some holders have taken."""

    def __init__(self, earlier: Sequence[Checkpoint], index: int, count: int) -> None:
        pieces: dict[str, list[SavedTensor]] = {}
        for checkpoint in earlier:
            for name, piece in checkpoint.under(STORAGE).items():
                pieces.setdefault(name, []).append(piece)
        self.shares = {name: TableShare(name, pieces[name], index, count) for name in pieces}
        self._before: Mapping[str, int] = {}

    def start_after(self, taken: Mapping[str, int]) -> None:
        self._before = taken
        for name, share in self.shares.items():
            share.start = taken.get(name, 0)

    def taken(self) -> dict[str, int]:
        """By the holders up to this one, once its drivers have started."""
        own = {name: share.stop for name, share in self.shares.items() if share.stop is not None}
        return {**self._before, **own}

    def settle(self, storage: Storage, taken: Mapping[str, int]) -> None:
        """All have started. Tables that no driver has asked for yet are shared out evenly."""
        storage.drop_unread(taken)
        for name, share in self.shares.items():
            share.start = share.even_start
            if name in taken:
                share.check_is_used_up(taken[name])
