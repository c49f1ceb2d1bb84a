"""A copy that follows the master's log. As it stands it is an observer; `Trainee` adds a worker.

Messages only fill the inbox. `absorb` is the one place where the copy changes.
"""

from typing import Any

from voidps.errors import ProtocolError, VoidError
from voidps.replica.algorithm import Algorithm
from voidps.replica.copy import ORIGIN, Copy
from voidps.replica.entries import Entry
from voidps.replica.inbox import Inbox
from voidps.replica.layout import Layout
from voidps.replica.observation import Observation
from voidps.replica.protocol import (
    ENTRY_OVERHEAD,
    Ack,
    Append,
    Continue,
    Echo,
    Greeting,
    Outgoing,
    Rejected,
    entry_size,
)
from voidps.wire import VoidMessage


class Follower:
    """All that gathers in `out` is for the master."""

    def __init__(
        self, algorithm: Algorithm, budget: int, observation: Observation, layout: Layout | None
    ) -> None:
        """With a `layout`, the job's model has to match it."""
        self.out: Outgoing = []
        self.copy: Copy | None = None
        self.bypass = False
        self.is_in_step = False
        """Whether the copy is known to lie on the present master's log."""
        self.inbox = Inbox(self.out, layout)
        self._layout = layout
        self._algorithm = algorithm
        self._budget = budget
        self._observation = observation
        self._unacknowledged_bytes = 0

    @property
    def is_ended(self) -> bool:
        return self.copy is not None and self.copy.ledger.is_ended

    def greeting(self) -> Greeting:
        if self.copy is None:
            return Greeting(self._layout, None)
        position = self.copy.position
        return Greeting(self.copy.shared.layout, None if position == ORIGIN else position)

    def link_lost(self) -> None:
        self.is_in_step = False
        self.inbox.clear()
        self.out.clear()

    def receive(self, message: VoidMessage) -> None:
        if isinstance(message, Continue):
            self.is_in_step = True
        else:
            self.inbox.receive(message, self.copy)

    def absorb(self) -> None:
        while self.inbox.items and not self.bypass:
            item = self.inbox.items.popleft()
            if isinstance(item, Copy):
                self._adopt(item)
                self.is_in_step = True
                self._unacknowledged_bytes = self._budget
                self._observation.loaded()
            elif isinstance(item, Rejected):
                self._withdraw(item)
            else:
                self._take(item)
        # Lazily, because most acknowledgements ride on submissions.
        if self.copy and self.is_in_step and self._unacknowledged_bytes >= self._budget / 4:
            self._send(Ack(self._acknowledge()))

    def statistics(self) -> dict[str, Any]:
        return {"updates": self.copy.ledger.updates if self.copy else 0}

    def _take(self, item: Append | Echo) -> None:
        copy = self.copy
        if copy is None or item.index != copy.position.index + 1:
            raise VoidError(f"the master sent entry {item.index} out of order")
        if isinstance(item, Append):
            entry, size = item.entry, entry_size(item.entry)
        else:
            entry, size = self._own_entry(item), ENTRY_OVERHEAD
        self._fold(copy, entry, item.committed)
        self._unacknowledged_bytes += size
        self._observation.folded(entry, copy)

    def _adopt(self, snapshot: Copy) -> None:
        self.copy = snapshot

    def _fold(self, copy: Copy, entry: Entry, committed: int) -> None:
        copy.fold(entry, self._algorithm)

    def _own_entry(self, echo: Echo) -> Entry:
        raise ProtocolError(f"the master echoed submission {echo.sequence}, which was never made")

    def _withdraw(self, rejected: Rejected) -> None:
        """An observer has submitted nothing."""

    def _acknowledge(self) -> int:
        self._unacknowledged_bytes = 0
        return self.copy.position.index if self.copy else 0

    def _send(self, message: VoidMessage) -> None:
        self.out.append(([], message))
