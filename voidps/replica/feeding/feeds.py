"""The log on its way from the master, or from a relay, to each reader.

- A reader is sent entries while less than the budget is unacknowledged and its link has room.
- One that has no copy on this log, or for which the entries would cost more than the model, is
  offered a snapshot and then the entries after it. Meanwhile the log may grow to the model's size,
  so any link that is faster than the log catches up. A slower one is told.
- Readers and the checkpoint share one snapshot. It is kept for a reader that is cut off, and a
  second one is taken only if a slow link holds on to the first, or a reader has been fed beyond
  it elsewhere in the tree.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Sequence

from voidps.errors import ProtocolError
from voidps.replica import dense
from voidps.replica.feeding.feed import Feed, Snapshot
from voidps.replica.feeding.flow import LEAST_WINDOW_BYTES, Flow
from voidps.replica.layout import Array
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import Entry, Submission, TermOpened
from voidps.replica.log.protocol import (
    ENTRY_OVERHEAD,
    Ack,
    Append,
    Continue,
    Echo,
    Outgoing,
    PartWanted,
    Position,
    SnapshotOffer,
    Taken,
    TooSlow,
    entry_size,
)
from voidps.replica.log.tail import IndexedTail
from voidps.replica.log.transfer import cut_part, forms_of

_MOST_SECONDS_BETWEEN_STATE_PARTS = 2.0
_POLL_SECONDS = 0.005, 0.25
_LOGS_SHARE_OF_A_JOINERS_LINK = 0.1


class Feeds:
    def __init__(
        self,
        copy: Copy,
        history: Sequence[Entry],
        budget: int,
        patience: float,
        queued_bytes: Callable[[str], int],
        out: Outgoing,
    ) -> None:
        """`history` is the entries that led up to `copy`, as far as they are known."""
        self.log: IndexedTail[Entry] = IndexedTail(budget, copy.position.index - len(history))
        for entry in history:
            self.log.append(entry, entry_size(entry))
        self.deadline: float | None = None
        self.rate_for_joiners = math.inf
        """The bytes a second of log beside which those who fetch the model soon have it."""
        self.rate_for_slow_links = math.inf
        """Those with which every worker keeps up, leaving aside the ones found to be too slow."""
        self.committed_above: int | None = None
        """On a relay: what the master says that every live worker has folded."""
        self._copy = copy
        self._last_term_ended = self._end = copy.position
        self._snapshot_bytes = sum(array.nbytes for array in copy.arrays().values())
        self._budget = budget
        self._patience = patience
        self._queued_bytes = queued_bytes
        self._out = out
        self._readers: dict[str, Feed] = {}
        self._interrupted: dict[str, Snapshot] = {}
        self._numbers = itertools.count(1)
        self._offer: SnapshotOffer | None = None
        self._offered: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()

    def __contains__(self, reader: str) -> bool:
        return reader in self._readers

    @property
    def folded_by_all(self) -> int:
        folded = (reader.folded_by_all for reader in self._readers.values() if reader.trains)
        return min(folded, default=self.log.last_index)

    def start_over(self, copy: Copy) -> None:
        """A relay has taken a snapshot, so its readers need one too."""
        self.log = IndexedTail(self._budget, copy.position.index)
        self._copy, self._interrupted, self._offer = copy, {}, None
        self._last_term_ended = self._end = copy.position
        for reader in self._readers.values():
            reader.last_sent = None

    def add(self, name: str, position: Position | None, *, trains: bool) -> None:
        reader = self._readers[name] = Feed(trains, Flow(self._budget, self._patience), position)
        if name in self._interrupted and self._interrupted[name].is_before(position):
            del self._interrupted[name]
        if position is not None and self.lies_on_log(position) and name not in self._interrupted:
            reader.folded = reader.last_sent = position.index
            self.log.add_consumer(name, position.index)
            self._out.append(([name], Continue()))

    def lies_on_log(self, position: Position) -> bool:
        ends = self._last_term_ended, self._copy.position
        is_ours = any(position.reign == end.reign and position.index <= end.index for end in ends)
        return is_ours and self.log.holds_all_after(position.index)

    def remove(self, name: str) -> None:
        if (reader := self._readers.pop(name, None)) and reader.snapshot:
            self._interrupted[name] = reader.snapshot
        self.log.remove_consumer(name)

    def append(self, entry: Entry) -> None:
        """The copy has just folded it."""
        if isinstance(entry, TermOpened):
            self._last_term_ended = self._end
        self._end = self._copy.position
        self.log.append(entry, size := entry_size(entry))
        for name, reader in self._readers.items():
            if reader.flow.is_behind and name != _author(entry):
                reader.flow.log_grew(size - ENTRY_OVERHEAD)
        # At once, or the next entry could push this one out before anybody has been sent it.
        self._send_entries()

    def acknowledge(self, name: str, folded: int, folded_behind: int | None = None) -> None:
        reader = self._reader_named(name)
        reader.acknowledge(min(folded, self.log.last_index))
        if folded_behind is not None:
            reader.folded_behind = min(folded_behind, reader.folded)

    def lag(self, name: str) -> int | None:
        reader = self._readers.get(name)
        return None if reader is None else self.log.last_index - reader.folded

    def verdict(self, name: str) -> TooSlow | None:
        reader = self._readers.get(name)
        return None if reader is None else reader.flow.verdict

    def is_congested(self) -> bool:
        """Whether the last large entry has yet to reach some worker, other than a few slow ones."""
        workers = {name: reader for name, reader in self._readers.items() if reader.trains}
        full = [r for name, r in workers.items() if self._queued(name) > self._budget]
        return 2 * len(full) > len(workers) or any(not reader.flow.is_slow for reader in full)

    def receive(self, name: str, message: Ack | PartWanted | Taken) -> None:
        if isinstance(message, Ack):
            self.acknowledge(name, message.folded)
        else:
            self._serve(name, message)

    def _serve(self, name: str, request: PartWanted | Taken) -> None:
        reader = self._reader_named(name)
        snapshot = reader.snapshot
        if snapshot is None or snapshot.offer.number != request.number:
            return
        if isinstance(request, PartWanted):
            self._out.append(([name], part := cut_part(snapshot.arrays, request)))
            reader.flow.give(part.data.nbytes)
        else:
            reader.snapshot, reader.taken_index = None, snapshot.index
            reader.sent(snapshot.index, self._snapshot_bytes)
            self.log.add_consumer(name, snapshot.index)

    def note_state_part(self, name: str, size: int, now: float) -> None:
        if reader := self._readers.get(name):
            reader.state_part_at = now
            reader.flow.give(size)

    def pump(self, now: float) -> dict[str, TooSlow]:
        """End an event: send what each reader has room for. Gives those found to be too slow."""
        self._send_entries()
        self.deadline, verdicts = None, {}
        self.rate_for_joiners = self.rate_for_slow_links = math.inf
        self._interrupted = {n: s for n, s in self._interrupted.items() if self._leads_on(s.index)}
        for name, reader in self._readers.items():
            if reader.needs_snapshot and reader.unfolded_bytes < self._budget:
                self._offer_snapshot(name, reader, now)
            flow, has_all = reader.flow, reader.last_sent == self.log.last_index
            flow.look(self._queued_bytes(name), now, has_all=has_all)
            reader.is_catching_up &= flow.is_behind
            if reader.last_sent is None and (verdict := flow.judge()):
                self._out.append(([name], verdict))
                verdicts[name] = verdict
            if flow.verdict is None:
                self._ask_for_rate(reader, now)
            # Nothing tells us when a link has room again.
            if (
                reader.last_sent is not None
                and not has_all
                and reader.unfolded_bytes < self._budget
            ):
                shortest, longest = _POLL_SECONDS
                self._wake_at(now + min(max(flow.busy_seconds / 4, shortest), longest))
        is_needed = self._interrupted or any(map(self._needs_long_log, self._readers.values()))
        self.log.budget = max(self._budget, self._snapshot_bytes if is_needed else 0)
        return verdicts

    def _ask_for_rate(self, reader: Feed, now: float) -> None:
        if reader.is_catching_up or now < reader.state_part_at + _MOST_SECONDS_BETWEEN_STATE_PARTS:
            rate = reader.flow.rate * _LOGS_SHARE_OF_A_JOINERS_LINK
            self.rate_for_joiners = min(self.rate_for_joiners, rate)
        elif reader.trains:
            self.rate_for_slow_links = min(self.rate_for_slow_links, reader.flow.bearable_rate)

    # Snapshots

    def current_snapshot(self) -> Snapshot | None:
        """One of the copy as it is now, unless that would make two."""
        snapshot = self._alive_snapshot()
        if snapshot is None and not any(reader.snapshot for reader in self._readers.values()):
            snapshot = self.take_snapshot()
        return snapshot if snapshot and snapshot.index == self.log.last_index else None

    def take_snapshot(self) -> Snapshot:
        arrays = {key: dense.copy(array) for key, array in self._copy.arrays().items()}
        for array in arrays.values():
            array.flags.writeable = False
        self._snapshot_bytes = sum(array.nbytes for array in arrays.values())
        self._offer = SnapshotOffer(next(self._numbers), forms_of(arrays), self._copy.header())
        self._offered = weakref.WeakValueDictionary(arrays)
        return Snapshot(self._offer, arrays)

    def _alive_snapshot(self) -> Snapshot | None:
        arrays = dict(self._offered)
        if self._offer is None or len(arrays) < len(self._offer.arrays):
            return None
        return Snapshot(self._offer, arrays)

    def _offer_snapshot(self, name: str, reader: Feed, now: float) -> None:
        snapshot = self._interrupted.pop(name, None) or self._alive_snapshot()
        is_of_use = snapshot is not None and not snapshot.is_before(reader.came_with)
        if snapshot is None or not (is_of_use and self._leads_on(snapshot.index)):
            del snapshot
            if not self._make_room_for_snapshot(now):
                return
            snapshot = self.take_snapshot()
        reader.snapshot, reader.offered_at, reader.is_catching_up = snapshot, now, True
        self._out.append(([name], snapshot.offer))

    def _make_room_for_snapshot(self, now: float) -> bool:
        """Wait a while for the older ones to be fetched. Then keep only the oldest."""
        busy = [(r.snapshot.offer.number, r) for r in self._readers.values() if r.snapshot]
        if busy and now < (due := max(r.offered_at for _, r in busy) + self._patience):
            self._wake_at(due)
            return False
        oldest = min((number for number, _ in busy), default=0)
        for number, reader in busy:
            if number != oldest:
                reader.snapshot = None
                self._wake_at(now)
        return True

    def _leads_on(self, index: int) -> bool:
        """Whether the entries after `index` are there, and cost no more than a snapshot."""
        limit = self._snapshot_bytes + LEAST_WINDOW_BYTES
        return self.log.holds_all_after(index) and self.log.bytes_after(index) <= limit

    def _needs_long_log(self, reader: Feed) -> bool:
        index = reader.snapshot.index if reader.snapshot else reader.last_sent
        return reader.is_catching_up and index is not None and self.log.holds_all_after(index)

    # Entries

    def _send_entries(self) -> None:
        recipients: dict[int, tuple[Entry, list[str]]] = {}
        for name, reader in self._readers.items():
            if reader.last_sent is None or reader.last_sent == self.log.last_index:
                continue
            while self._has_room(name, reader) and (item := self.log.read(name)):
                index, entry, size = item
                reader.sent(index, size := ENTRY_OVERHEAD if _author(entry) == name else size)
                reader.flow.give(size - ENTRY_OVERHEAD)
                recipients.setdefault(index, (entry, []))[1].append(name)
            is_outrun = reader.flow.is_slow and not self._leads_on(reader.last_sent)
            if is_outrun or self.log.is_behind(name):
                reader.last_sent = None
                self.log.remove_consumer(name)
        self.log.trim()
        if not recipients:
            return
        committed = self.folded_by_all if self.committed_above is None else self.committed_above
        for index, (entry, names) in sorted(recipients.items()):
            if isinstance(entry, Submission) and (author := entry.progress.worker) in names:
                names.remove(author)
                self._out.append(([author], Echo(index, committed, entry.progress.sequence)))
            if names:
                self._out.append((names, Append(index, committed, entry)))

    def _reader_named(self, name: str) -> Feed:
        if name not in self._readers:
            raise ProtocolError("a node that is fed by its relay has answered the master")
        return self._readers[name]

    def _has_room(self, name: str, reader: Feed) -> bool:
        return reader.unfolded_bytes < self._budget and self._queued(name) < reader.flow.window

    def _queued(self, name: str) -> int:
        return self._queued_bytes(name) + self._readers[name].flow.unqueued

    def _wake_at(self, when: float) -> None:
        self.deadline = when if self.deadline is None else min(self.deadline, when)


def _author(entry: Entry) -> str | None:
    return entry.progress.worker if isinstance(entry, Submission) else None
