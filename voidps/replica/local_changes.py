"""Keeping `local = shared + own updates on their way + what is unsent` true as the terms change."""

from collections.abc import Iterable, Mapping

import numpy as np

from voidps.replica import dense
from voidps.replica.algorithm import Algorithm
from voidps.replica.entries import Submission
from voidps.replica.layout import Array, Arrays
from voidps.replica.model import LocalModel, SharedModel


class LocalChanges:
    """While nothing is unsent, `local` is left alone, and `settle` sets it once and exactly."""

    def __init__(self, local: LocalModel, algorithm: Algorithm) -> None:
        self.is_all_sent = True
        self._local = local
        self._algorithm = algorithm
        self._given_buffers: Arrays = {}

    @property
    def moving_weights(self) -> Arrays | None:
        return None if self.is_all_sent else self._local.weights

    def add(self, submissions: Iterable[Submission], factor: float) -> None:
        for submission in () if self.is_all_sent else submissions:
            if submission.update is not None:
                self._algorithm.add(submission.update, self._local.weights, factor)

    def move(self, old: SharedModel, new: SharedModel) -> None:
        """The shared model is replaced by a snapshot."""
        for name, local in (self.moving_weights or {}).items():
            if new.weights[name] is not old.weights[name]:
                for part in dense.blocks(local.size):
                    change = np.empty_like(local[part])
                    dense.subtract(name, new.weights[name][part], old.weights[name][part], change)
                    local[part] += change
        self.follow(self.untouched_buffers(old.buffers, old), new)

    def gave(self, values: Mapping[str, Array]) -> None:
        self._given_buffers |= values

    def untouched_buffers(self, names: Iterable[str], shared: SharedModel) -> list[str]:
        """Those that hold nothing unsent, and can therefore follow the shared ones."""
        local = self._local.buffers
        return [
            name
            for name in names
            if dense.same_bits(local[name], shared.buffers[name])
            or dense.same_bits(local[name], self._given_buffers.get(name, shared.buffers[name]))
        ]

    def follow(self, names: Iterable[str], shared: SharedModel) -> None:
        for name in names:
            np.copyto(self._local.buffers[name], shared.buffers[name])

    def settle(self, shared: SharedModel, on_their_way: Iterable[Submission]) -> None:
        """End a call: from here on the caller may take a step."""
        if self.is_all_sent:
            self.is_all_sent = False
            self._local.copy_from(shared)
            for submission in on_their_way:
                self.add([submission], 1)
                for name, value in submission.buffers.items():
                    np.copyto(self._local.buffers[name], value)
        self._local.push()
