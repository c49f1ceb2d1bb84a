"""The master's side of a round: the running sum, and when the round closes.

- A round waits for the workers that were training when it began and still are. One that joins
  later may give to it, but is not waited for unless all of those have gone or finished.
- The first round that a master leads begins at its first contribution, because the workers of a
  new or resumed run arrive one by one.
- The time-out runs from when a worker starts to wait. What a finished or departed worker left
  behind hurries nobody.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from voidps import VoidAggregation, VoidMessage
from voidps.averaging.messages import Contribution
from voidps.replica import Arrays, Member, dense


class RoundSum(VoidAggregation):
    """The weighted sum of a round's contributions. Its size is that of one of them."""

    def __init__(self, key: VoidMessage) -> None:
        super().__init__(key, sources=())
        self._sums: Arrays = {}
        # Weights are taken relative to the first, whose arrays can then serve as the sums.
        self._unit = 0.0
        self._total = 0.0

    def take(self, source: int, piece: Contribution) -> None:
        if not piece.weight:
            return
        self._unit = self._unit or piece.weight
        weight = piece.weight / self._unit
        self._total += weight
        with np.errstate(over="ignore", invalid="ignore"):  # the fold skips what overflowed
            for name, change in piece.changes.items():
                if name in self._sums:
                    dense.add(self._sums, {name: change}, weight)
                    continue
                self._sums[name] = change
                if weight != 1:
                    change *= weight

    def combine(self, pieces: list[Any]) -> Arrays:
        if self._total != 1:
            with np.errstate(over="ignore", invalid="ignore"):
                for total in self._sums.values():
                    total /= self._total
        return self._sums


class Round:
    """Who has given to one round, who still has to, and until when."""

    def __init__(self, number: int, training: Collection[Member] | None = None) -> None:
        self.number = number
        self.givers: dict[str, int] = {}
        """Their ranks, by worker."""
        self.deadline: float | None = None
        self._cohort = None if training is None else {member.worker for member in training}

    def missing(self, training: Collection[Member]) -> list[Member]:
        """Those of `training` whom the round waits for."""
        if self._cohort is None:
            self._cohort = {member.worker for member in training}
        awaited = [member for member in training if member.worker in self._cohort] or training
        return [member for member in awaited if member.worker not in self.givers]

    def is_overdue(self, training: Collection[Member], now: float, timeout: float | None) -> bool:
        if timeout is None or not any(member.worker in self.givers for member in training):
            self.deadline = None
            return False
        if self.deadline is None:
            self.deadline = now + timeout
        return now >= self.deadline
