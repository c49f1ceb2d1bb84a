"""A relay's state machine. Events and the time go in; messages gather in its reader's `out`."""

import logging
from collections.abc import Callable

from voidps.errors import ProtocolError
from voidps.replica.feeding.feeds import Feeds
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import Entry
from voidps.replica.log.protocol import Ack, PartWanted, Submit, Taken
from voidps.replica.log.relaying import FeedWanted, Load, MergeLimit, Relayed
from voidps.replica.reader.reader import CopyOwner, Reader
from voidps.replica.relay.forwarder import Forwarder
from voidps.wire import VoidMessage

logger = logging.getLogger("voidps")

FROM_READERS = (Ack, PartWanted, Taken, Submit, Relayed)
"""All else that a reader says is for the master."""
_ENTRIES_BETWEEN_REPORTS = 64


class Relay(CopyOwner):
    def __init__(
        self,
        algorithm: Algorithm,
        reader: Reader,
        new_feeds: Callable[[Copy], Feeds],
    ) -> None:
        super().__init__(algorithm)
        self.feeds: Feeds | None = None
        self.deadline: float | None = None
        self._reader, self._new_feeds = reader, new_feeds
        self._readers: dict[str, FeedWanted] = {}
        self._unfed: dict[str, FeedWanted] = {}
        """Those that may be ahead of this copy."""
        self._forwarder = Forwarder(algorithm, self._send_up, reader.out)
        self._reported = 0

    # Events

    def from_master(self, message: VoidMessage) -> None:
        match message:
            case FeedWanted(reader):
                self._readers[reader] = self._unfed[reader] = message
                if message.trains:
                    self._forwarder.expect(reader)
            case MergeLimit(size):
                self._forwarder.merge_limit = size
            case _:
                self._reader.receive(message)

    def from_reader(self, name: str, message: VoidMessage, now: float) -> None:
        feeds, copy = self.feeds, self._reader.copy
        if feeds is None or copy is None or name not in feeds:
            return  # the link up has gone since, and the reader's goes with it
        reader = self._readers[name]
        match message:
            case Ack() | PartWanted() | Taken():
                feeds.receive(name, message)
            case Submit(folded, submission) if reader.trains:
                feeds.acknowledge(name, folded)
                self._forwarder.submit(reader, submission, copy, now)
            case Relayed(folded, folded_by_all, load) if reader.trains:
                feeds.acknowledge(name, folded, folded_by_all)
                if load is not None:
                    self._forwarder.relay(name, load, copy, now)
            case _:
                raise ProtocolError(f"an observer may not send {type(message).__name__}")

    def reader_left(self, name: str, now: float) -> None:
        self._unfed.pop(name, None)
        if self._readers.pop(name, None) and self.feeds and self._reader.copy:
            self.feeds.remove(name)
            self._forwarder.forget(name, self._reader.copy, now)

    def link_lost(self) -> None:
        self._reader.link_lost()
        if self.feeds is not None:
            for name in self._readers:
                self.feeds.remove(name)
        self._readers, self._unfed, self.deadline = {}, {}, None
        self._forwarder = Forwarder(self._algorithm, self._send_up, self._reader.out)

    def advance(self, now: float) -> None:
        """Do what has become possible. It follows every event."""
        reader = self._reader
        reader.absorb(self)
        if (copy := reader.copy) is None or not reader.is_in_step:
            return
        feeds = self.feeds = self.feeds or self._new_feeds(copy)
        for name, wanted in list(self._unfed.items()):
            if wanted.ticket <= copy.position.index:
                feeds.add(name, self._unfed.pop(name).position, trains=wanted.trains)
        self._forwarder.advance(copy, now)
        for name, verdict in feeds.pump(now).items():
            member = copy.ledger.members.get(name)
            whom = f"worker {member.rank}" if member else "a reader"
            logger.warning("the link to %s cannot keep up: %s", whom, verdict)
        if abs(copy.position.index - self._reported) >= _ENTRIES_BETWEEN_REPORTS:
            self._send_up(None)
        deadlines = (
            when for when in (feeds.deadline, self._forwarder.deadline) if when is not None
        )
        self.deadline = min(deadlines, default=None)

    # As its copy changes

    def fold(self, copy: Copy, entry: Entry, committed: int) -> None:
        feeds = self.feeds = self.feeds or self._new_feeds(copy)
        super().fold(copy, entry, committed)
        feeds.committed_above = committed
        feeds.append(entry)

    def replace_copy(self, old: Copy, snapshot: Copy) -> None:
        if self.feeds is not None:
            self.feeds.start_over(snapshot)

    def _send_up(self, load: Load | None) -> None:
        folded = self._reported = self._reader.acknowledge()
        by_all = 0 if self._unfed or not self.feeds else min(self.feeds.folded_by_all, folded)
        self._reader.send(Relayed(folded, by_all, load))
