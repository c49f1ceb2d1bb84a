"""What a copy has applied, for those who watch it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from voidps.replica.layout import Arrays, Layout
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import Entry, Publication, Submission, Update
from voidps.replica.log.protocol import entry_size
from voidps.replica.log.tail import IndexedTail

MAX_BACKLOG_BYTES = 16 << 20


@dataclass(frozen=True)
class AppliedUpdate:
    index: int
    rank: int | None
    """None for one that the master made of several, such as a round's mean."""
    iteration: int
    epoch: int
    update: Update
    _layout: Layout = field(repr=False)
    _algorithm: Algorithm = field(repr=False)

    def arrays(self) -> Arrays:
        """The change to each weight as it was sent, before any scaling, in fresh dense arrays."""
        specs = self._layout.weights
        flat = {name: np.zeros(spec.flat_size, spec.flat_dtype) for name, spec in specs.items()}
        self._algorithm.add(self.update, flat, 1.0)
        return self._layout.restore(flat)


class Observation:
    """Folding may run on a thread, so it only takes notes. `notify` reads them out on the loop."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.backlog: IndexedTail[AppliedUpdate] = IndexedTail(MAX_BACKLOG_BYTES)
        self.update_subscribers: list[Callable[[AppliedUpdate], object]] = []
        self.model_subscribers: list[Callable[[], object]] = []
        self.count = 0
        self._algorithm = algorithm
        self._updates: list[AppliedUpdate] = []
        self._has_loaded = False
        self.backlog.add_consumer(self)

    def folded(self, entry: Entry, copy: Copy) -> None:
        if not isinstance(entry, Submission | Publication) or entry.update is None:
            return
        self.count += 1
        members, rank = copy.ledger.members, None
        if isinstance(entry, Submission):
            givers = [members[entry.progress.worker]]
            rank = givers[0].rank
        else:
            givers = [members[worker] for worker in copy.ledger.unpack(entry.givers)]
        epoch, iteration = max(((giver.epoch, giver.iteration) for giver in givers), default=(0, 0))
        index, layout = copy.position.index, copy.shared.layout
        self._updates.append(
            AppliedUpdate(index, rank, iteration, epoch, entry.update, layout, self._algorithm)
        )

    def loaded(self) -> None:
        self._has_loaded = True

    def notify(self) -> None:
        has_loaded, self._has_loaded = self._has_loaded, False
        for on_model in self.model_subscribers if has_loaded else ():
            on_model()
        self.notify_of_updates()

    def notify_of_updates(self) -> None:
        updates, self._updates = self._updates, []
        for applied in updates:
            # Unlike the log, the backlog is not worth a model's memory.
            if (size := entry_size(applied.update)) <= self.backlog.budget:
                self.backlog.append(applied, size)
        for applied in updates:
            for on_update in self.update_subscribers:
                on_update(applied)

    def take_backlog(self) -> list[AppliedUpdate]:
        if self.backlog.is_behind(self):
            self.backlog.add_consumer(self)
        unread = [item[1] for item in iter(lambda: self.backlog.read(self), None)]
        return [] if self.update_subscribers else unread
