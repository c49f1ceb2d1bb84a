"""How a master comes by its copy.

It takes the most advanced among the members' copies and its checkpoint. Only if there is none does
it take a worker's own model, and if a model had been saved, never that of a newcomer. A first model
is rank 0's, as scripts often load pretrained weights only there. If training starts without rank 0,
it is the lowest rank's.

The journal brings the checkpoint forward, but only if some worker has outlived its master. If
none has, the workers' own saved states are those of the checkpoint's moment.

A worker with a relay may change its link at any time, so a better copy that has gone is waited for.
"""

from collections.abc import Callable, Mapping

from voidps.errors import ConfigurationError, ProtocolError
from voidps.node import LinkedWorker
from voidps.replica.layout import Layout
from voidps.replica.log.copy import ORIGIN, Copy, check_offer
from voidps.replica.log.entries import Entry
from voidps.replica.log.protocol import (
    Outgoing,
    Part,
    Position,
    SnapshotOffer,
    SnapshotWanted,
    Taken,
)
from voidps.replica.log.transfer import Download


class Recovery:
    def __init__(self, had_a_model: bool, out: Outgoing) -> None:
        self.checkpoint: Copy | None = None
        self.replay: Callable[[Copy], list[Entry]] | None = None
        """Folds the journal into a copy, and gives the last entries."""
        self.history: list[Entry] = []
        """The entries that led up to `checkpoint`."""
        self.source: str | None = None
        """The worker whose copy is being, or has been, fetched."""
        self._workers: Mapping[str, LinkedWorker] = {}
        self.had_a_model = had_a_model
        self._out = out
        self._download: Download | None = None
        self._interrupted: Download | None = None
        self.deadline: float | None = None
        self._away: dict[int | None, Position] = {}
        """By rank, the copies of those that may only be changing their link."""

    @property
    def layout(self) -> Layout | None:
        if self.checkpoint is not None:
            return self.checkpoint.shared.layout
        layouts = (w.greeting.layout for w in self._workers.values() if self._may_give(w))
        return next(layouts, None)

    def advance(self, now: float, patience: float, *, is_started: bool) -> Copy | None:
        """Call it once the members have gathered, after every event, until it gives the copy."""
        if self.source not in self._workers:
            if self._awaits_a_better_copy(now, patience):
                return None
            if self.replay and self.checkpoint and self._has_survivor(self.checkpoint.position):
                self.history, self.replay = self.replay(self.checkpoint), None
            self.source, self._download = self._choose(is_started), None
            if self.source is None:
                return self.checkpoint
            self._out.append(([self.source], SnapshotWanted()))
        download = self._download
        if download is None or self.source is None:
            return None
        self._out += [([self.source], wanted) for wanted in download.requests()]
        if not download.is_complete:
            return None
        self._out.append(([self.source], Taken(download.offer.number)))
        assert isinstance(download.offer, SnapshotOffer)
        return Copy.assemble(download.offer.header, download.arrays)

    def receive(self, sender: str, message: SnapshotOffer | Part) -> None:
        if sender != self.source:
            raise ProtocolError("a snapshot came that was not asked for")
        if isinstance(message, SnapshotOffer):
            if message.header.layout != self._workers[sender].greeting.layout:
                raise ProtocolError("a snapshot is of another model than its sender greeted with")
            check_offer(message.header.layout, message.arrays)
            held = self.checkpoint.arrays() if self.checkpoint else {}
            self._download = self._interrupted = Download(message, held, self._interrupted)
        elif self._download is not None:
            self._download.take(message)

    def follow(self, workers: Mapping[str, LinkedWorker]) -> None:
        for name, worker in self._workers.items():
            if name not in workers and worker.has_relay and worker.greeting.position:
                self._away[worker.peer.rank] = worker.greeting.position
        for worker in workers.values() if self._away else ():
            self._away.pop(worker.peer.rank, None)
        self._workers = workers
        if self.source not in workers:
            self.source = self._download = None

    def _awaits_a_better_copy(self, now: float, patience: float) -> bool:
        at_hand = [worker.greeting.position for worker in self._workers.values()]
        at_hand.append(self.checkpoint.position if self.checkpoint else None)
        best = max(filter(None, at_hand), default=ORIGIN)
        deadline = now + patience if self.deadline is None else self.deadline
        if now >= deadline:
            self._away.clear()
        self.deadline = deadline if any(each > best for each in self._away.values()) else None
        return self.deadline is not None

    def _choose(self, is_started: bool) -> str | None:
        copies: dict[str, Position] = {
            name: worker.greeting.position
            for name, worker in self._workers.items()
            if worker.greeting.position is not None
        }
        best = max(copies, key=copies.__getitem__, default=None)
        if self.checkpoint is not None:
            return best if best is not None and copies[best] > self.checkpoint.position else None
        ranks = {n: w.peer.rank or 0 for n, w in self._workers.items() if self._may_give(w)}
        if best is None and ranks:
            lowest = min(ranks, key=ranks.__getitem__)
            return lowest if is_started or ranks[lowest] == 0 else None
        if best is None and any(worker.peer.trains for worker in self._workers.values()):
            raise ConfigurationError(
                "the run cannot be resumed: it has no sound checkpoint, and no worker that held "
                "its model is left. Start it anew, without --resume"
            )
        return best

    def _has_survivor(self, saved: Position) -> bool:
        positions = (w.greeting.position for w in self._workers.values() if w.peer.trains)
        return any(position and position.term >= saved.term for position in positions)

    def _may_give(self, worker: LinkedWorker) -> bool:
        is_known = worker.is_returning or not self.had_a_model
        return worker.greeting.position is not None or (worker.peer.trains and is_known)
