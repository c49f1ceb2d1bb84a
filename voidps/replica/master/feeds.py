"""The master's log on its way to each reader.

A reader is sent entries while less than the budget of them is unacknowledged. One that has no copy
on this log, or has fallen off its end, is offered a snapshot and then the entries after it.
There is one snapshot at a time, shared by its readers and by the checkpoint being written.
"""

import itertools
import weakref
from collections import deque
from dataclasses import dataclass, field

from voidps.replica import dense
from voidps.replica.layout import Array, Arrays
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import Entry, Submission
from voidps.replica.log.protocol import (
    ENTRY_OVERHEAD,
    Append,
    Continue,
    Echo,
    Outgoing,
    PartWanted,
    Position,
    SnapshotOffer,
    Taken,
    entry_size,
)
from voidps.replica.log.tail import IndexedTail
from voidps.replica.log.transfer import cut_part, forms_of


@dataclass(frozen=True, eq=False)
class Snapshot:
    offer: SnapshotOffer
    arrays: Arrays

    @property
    def index(self) -> int:
        return self.offer.header.position.index


@dataclass(eq=False)
class _Feed:
    trains: bool
    folded: int = 0
    is_on_log: bool = False
    snapshot: Snapshot | None = None
    last_asked: float = 0.0
    is_dormant: bool = False
    """It stopped asking for a snapshot that others needed renewed. It gets one when it wakes."""
    unfolded: deque[tuple[int, int]] = field(default_factory=deque)
    unfolded_bytes: int = 0

    def sent(self, index: int, size: int) -> None:
        self.unfolded.append((index, size))
        self.unfolded_bytes += size


class Feeds:
    def __init__(self, copy: Copy, budget: int, patience: float, out: Outgoing) -> None:
        self.log: IndexedTail[Entry] = IndexedTail(budget, copy.position.index)
        self.deadline: float | None = None
        self._copy = copy
        self._patience = patience
        self._out = out
        self._readers: dict[str, _Feed] = {}
        self._numbers = itertools.count(1)
        self._offer: SnapshotOffer | None = None
        self._offered: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()

    def __contains__(self, reader: str) -> bool:
        return reader in self._readers

    def add(self, reader: str, position: Position | None, *, trains: bool) -> None:
        self._readers[reader] = _Feed(trains)
        if position is not None and self.lies_on_log(position):
            self._readers[reader].folded = position.index
            self._put_on_log(reader, position.index)
            self._out.append(([reader], Continue()))

    def lies_on_log(self, position: Position) -> bool:
        same_term = position.reign == self._copy.position.reign
        return same_term and self.log.holds_all_after(position.index)

    def remove(self, reader: str) -> None:
        self._readers.pop(reader, None)
        self.log.remove_consumer(reader)

    def append(self, entry: Entry) -> None:
        self.log.append(entry, entry_size(entry))
        # At once, or the next entry could push this one out before anybody has been sent it.
        self._send_entries()

    def acknowledge(self, name: str, folded: int) -> None:
        reader = self._readers[name]
        reader.folded = max(reader.folded, min(folded, self.log.last_index))
        while reader.unfolded and reader.unfolded[0][0] <= folded:
            reader.unfolded_bytes -= reader.unfolded.popleft()[1]

    def lag(self, name: str) -> int | None:
        reader = self._readers.get(name)
        return None if reader is None else self.log.last_index - reader.folded

    def serve(self, name: str, request: PartWanted | Taken, now: float) -> None:
        reader = self._readers[name]
        reader.is_dormant, reader.last_asked = False, now
        snapshot = reader.snapshot
        if snapshot is None or snapshot.offer.number != request.number:
            return
        if isinstance(request, PartWanted):
            self._out.append(([name], cut_part(snapshot.arrays, request)))
        else:
            reader.snapshot = None
            reader.sent(snapshot.index, sum(array.nbytes for array in snapshot.arrays.values()))
            self._put_on_log(name, snapshot.index)

    def pump(self, now: float) -> None:
        """Send what each reader has room for."""
        self._send_entries()
        self.deadline = None
        for name, reader in self._readers.items():
            is_idle = not (reader.is_on_log or reader.snapshot or reader.is_dormant)
            if is_idle and self._has_room(reader) and (snapshot := self._usable_snapshot(now)):
                reader.snapshot, reader.last_asked = snapshot, now
                self._out.append(([name], snapshot.offer))

    def current_snapshot(self) -> Snapshot | None:
        """One of the copy as it is now, unless that would make two."""
        snapshot = self._alive_snapshot() or self.take_snapshot()
        return snapshot if snapshot.index == self.log.last_index else None

    def take_snapshot(self) -> Snapshot:
        arrays = {key: dense.copy(array) for key, array in self._copy.arrays().items()}
        for array in arrays.values():
            array.flags.writeable = False
        self._offer = SnapshotOffer(next(self._numbers), forms_of(arrays), self._copy.header())
        self._offered = weakref.WeakValueDictionary(arrays)
        return Snapshot(self._offer, arrays)

    def _alive_snapshot(self) -> Snapshot | None:
        arrays = dict(self._offered)
        if self._offer is None or len(arrays) < len(self._offer.arrays):
            return None
        return Snapshot(self._offer, arrays)

    def _usable_snapshot(self, now: float) -> Snapshot | None:
        """One from which the log leads on; None while an older one is still being read."""
        snapshot = self._alive_snapshot()
        if snapshot is not None and self.log.holds_all_after(snapshot.index):
            return snapshot
        del snapshot
        for reader in self._readers.values():
            if reader.snapshot is not None and now >= reader.last_asked + self._patience:
                reader.snapshot, reader.is_dormant = None, True
        if busy := [reader.last_asked for reader in self._readers.values() if reader.snapshot]:
            self.deadline = min(busy) + self._patience
            return None
        return self.take_snapshot()

    def _send_entries(self) -> None:
        recipients: dict[int, tuple[Entry, list[str]]] = {}
        for name, reader in self._readers.items():
            if reader.is_on_log and self.log.is_behind(name):
                reader.is_on_log = False
                self.log.remove_consumer(name)
            while reader.is_on_log and self._has_room(reader) and (item := self.log.read(name)):
                index, entry, size = item
                reader.sent(index, ENTRY_OVERHEAD if _author(entry) == name else size)
                recipients.setdefault(index, (entry, []))[1].append(name)
        self.log.trim()
        if not recipients:
            return
        committed = min((r.folded for r in self._readers.values() if r.trains), default=0)
        for index, (entry, names) in sorted(recipients.items()):
            if isinstance(entry, Submission) and (author := entry.progress.worker) in names:
                names.remove(author)
                self._out.append(([author], Echo(index, committed, entry.progress.sequence)))
            if names:
                self._out.append((names, Append(index, committed, entry)))

    def _put_on_log(self, name: str, after: int) -> None:
        self._readers[name].is_on_log = True
        self.log.add_consumer(name, after)

    def _has_room(self, reader: _Feed) -> bool:
        return reader.unfolded_bytes < self.log.budget


def _author(entry: Entry) -> str | None:
    return entry.progress.worker if isinstance(entry, Submission) else None
