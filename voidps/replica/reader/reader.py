"""A copy that follows the master's log.

Messages only fill the inbox. `absorb` is the one place where the copy changes.
"""

import logging

from voidps.errors import ProtocolError, VoidError
from voidps.replica.layout import Layout
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.copy import ORIGIN, Copy
from voidps.replica.log.entries import Entry
from voidps.replica.log.observation import Observation
from voidps.replica.log.protocol import (
    ENTRY_OVERHEAD,
    Ack,
    Append,
    Continue,
    Dropped,
    Echo,
    Greeting,
    Outgoing,
    TooSlow,
    entry_size,
)
from voidps.replica.log.relaying import Preview
from voidps.replica.reader.inbox import Inbox
from voidps.wire import VoidMessage

logger = logging.getLogger("voidps")


class CopyOwner:
    """What happens as a copy changes. A worker has more that moves with it than an observer has."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm

    def fold(self, copy: Copy, entry: Entry, committed: int) -> None:
        """Fold the next entry into `copy`. Every live worker has those up to `committed`."""
        copy.fold(entry, self._algorithm)

    def replace_copy(self, old: Copy, snapshot: Copy) -> None: ...

    def own_entry(self, sequence: int) -> Entry | None:
        """The owner's submission with this number, if it is on its way."""

    def withdraw(self, dropped: Dropped) -> None: ...

    def preview(self, preview: Preview) -> None: ...


class Reader:
    """All that gathers in `out` is for the master."""

    def __init__(self, budget: int, observation: Observation, layout: Layout | None) -> None:
        """With a `layout`, the job's model has to match it."""
        self.out: Outgoing = []
        self.copy: Copy | None = None
        self.bypass = False
        self.is_in_step = False
        """Whether the copy is known to lie on the present master's log."""
        self.links_lost = 0
        self.inbox = Inbox(self.out, layout)
        self._layout = layout
        self._budget = budget
        self._observation = observation
        self._unacknowledged_bytes = 0

    @property
    def has_news(self) -> bool:
        return bool(self.inbox.items) and not self.bypass

    def greeting(self) -> Greeting:
        if self.copy is None:
            return Greeting(self._layout, None)
        position = self.copy.position
        return Greeting(self.copy.shared.layout, None if position == ORIGIN else position)

    def link_lost(self) -> None:
        self.is_in_step = False
        self.links_lost += 1
        self.inbox.clear()
        self.out.clear()

    def receive(self, message: VoidMessage) -> None:
        if isinstance(message, Continue):
            self.is_in_step = True
            self.inbox.forget_download()
        elif isinstance(message, TooSlow):
            logger.warning("this node's link cannot keep up: %s", message)
        else:
            self.inbox.receive(message, self.copy)

    def absorb(self, owner: CopyOwner) -> None:
        while self.has_news:
            match item := self.inbox.items.popleft():
                case Copy():
                    self._adopt(item, owner)
                case Dropped():
                    owner.withdraw(item)
                case Preview():
                    owner.preview(item)
                case _:
                    self._take(item, owner)
        # Lazily, because most acknowledgements ride on submissions.
        if self.copy and self.is_in_step and self._unacknowledged_bytes >= self._budget / 4:
            self.send(Ack(self.acknowledge()))

    def acknowledge(self) -> int:
        """The last index folded, which the caller now tells the master."""
        self._unacknowledged_bytes = 0
        return self.copy.position.index if self.copy else 0

    def send(self, message: VoidMessage) -> None:
        self.out.append(([], message))

    def _adopt(self, snapshot: Copy, owner: CopyOwner) -> None:
        if self.copy is not None:
            owner.replace_copy(self.copy, snapshot)
        self.copy, self.is_in_step = snapshot, True
        self.inbox.forget_download()
        self._unacknowledged_bytes = self._budget
        self._observation.loaded()

    def _take(self, item: Append | Echo, owner: CopyOwner) -> None:
        copy = self.copy
        if copy is None or item.index != copy.position.index + 1:
            raise VoidError(f"the master sent entry {item.index} out of order")
        if isinstance(item, Append):
            entry, size = item.entry, entry_size(item.entry)
        elif own := owner.own_entry(item.sequence):
            entry, size = own, ENTRY_OVERHEAD
        else:
            raise ProtocolError(f"the master echoed submission {item.sequence}, which is unknown")
        owner.fold(copy, entry, item.committed)
        self._unacknowledged_bytes += size
        self._observation.folded(entry, copy)
