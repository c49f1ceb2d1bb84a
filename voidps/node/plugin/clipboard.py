"""Where the pieces of one result wait for each other."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from voidps.errors import DriverError
from voidps.wire import VoidMessage

TaskKey = tuple[str, int]


def key_of(message: VoidMessage) -> TaskKey:
    return message.originator_id, message.task_id


def expiry(message: VoidMessage, missing: Iterable[int]) -> str:
    shards = ", ".join(f"shard {index}" for index in sorted(missing))
    return f"{type(message).__name__} expired waiting for {shards}"


class VoidAggregation(ABC):
    """The pieces that belong to `message`, one from each source: a count of shards, or their ids.

    Subclasses define `combine`, and may override `take` to keep a running total instead.
    """

    def __init__(self, message: Any, sources: int | Iterable[int]) -> None:
        self.message = message
        self.expected = set(range(sources) if isinstance(sources, int) else sources)
        self.arrived: set[int] = set()
        self.pieces: dict[int, Any] = {}

    def add(self, source: int, piece: Any) -> None:
        """Take a piece in. A repeated one counts once."""
        if source not in self.arrived:
            self.take(source, piece)
            self.arrived.add(source)

    def take(self, source: int, piece: Any) -> None:
        self.pieces[source] = piece

    @abstractmethod
    def combine(self, pieces: list[Any]) -> Any:
        """The result, from the pieces that `take` kept, in the order of their sources."""

    @property
    def missing(self) -> list[int]:
        return sorted(self.expected - self.arrived)

    @property
    def is_ready(self) -> bool:
        return self.expected <= self.arrived

    @cached_property
    def result(self) -> Any:
        return self.combine([self.pieces[source] for source in sorted(self.pieces)])


class DotAggregation(VoidAggregation):
    """Sums the pieces. The order is fixed, so the sum does not depend on who came first."""

    def combine(self, pieces: list[Any]) -> Any:
        if len({np.shape(piece) for piece in pieces}) > 1:
            raise DriverError(f"cannot sum pieces of shapes {[np.shape(p) for p in pieces]}")
        return sum(pieces[1:], start=pieces[0])


class VectorAggregation(VoidAggregation):
    """Joins the pieces on their last axis."""

    def combine(self, pieces: list[Any]) -> Any:
        return np.concatenate([np.atleast_1d(piece) for piece in pieces], axis=-1)


_Aggregation = TypeVar("_Aggregation", bound=VoidAggregation)


class Clipboard:
    """Aggregations under way, keyed by their message's originator and task."""

    def __init__(self) -> None:
        self._pinned: dict[TaskKey, Any] = {}
        self._deadlines: dict[TaskKey, float] = {}

    def __len__(self) -> int:
        return len(self._pinned)

    def pin(self, aggregation: _Aggregation, deadline: float | None = None) -> _Aggregation:
        """Put it up, unless one is there for the same task. Returns the one that is there.

        With a `deadline`, on the clock of `context.now()`, it expires if still incomplete by then.
        """
        key = key_of(aggregation.message)
        if deadline is not None:
            self._deadlines[key] = deadline
        pinned: _Aggregation = self._pinned.setdefault(key, aggregation)
        return pinned

    def get(self, originator_id: str, task_id: int) -> VoidAggregation | None:
        return self._pinned.get((originator_id, task_id))

    def pinned(self) -> list[VoidAggregation]:
        return list(self._pinned.values())

    def is_ready(self, originator_id: str, task_id: int) -> bool:
        aggregation = self.get(originator_id, task_id)
        return aggregation is not None and aggregation.is_ready

    def unpin(self, originator_id: str, task_id: int) -> VoidAggregation | None:
        self._deadlines.pop((originator_id, task_id), None)
        aggregation: VoidAggregation | None = self._pinned.pop((originator_id, task_id), None)
        return aggregation

    def expire(self, now: float) -> list[tuple[VoidAggregation, DriverError]]:
        """Take down what is overdue, each with an error that names the missing shards."""
        expired = []
        for key, deadline in list(self._deadlines.items()):
            aggregation = self._pinned[key]
            if deadline <= now and aggregation.missing:
                self.unpin(*key)
                error = DriverError(expiry(aggregation.message, aggregation.missing))
                expired.append((aggregation, error))
        return expired
