"""How a master comes by its copy.

It takes the most advanced among the members' copies and its checkpoint. Only if there is none does
it take a worker's own model, and if a model had been saved, never that of a newcomer.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from voidps.errors import ConfigurationError, ProtocolError
from voidps.replica.copy import Copy, check_offer
from voidps.replica.layout import Layout
from voidps.replica.protocol import (
    Greeting,
    Outgoing,
    Part,
    Position,
    SnapshotOffer,
    SnapshotWanted,
    Taken,
)
from voidps.replica.transfer import Download


@dataclass(frozen=True)
class Visitor:
    """A linked node that keeps a copy."""

    rank: int | None
    greeting: Greeting
    is_returning: bool


class Recovery:
    def __init__(self, visitors: Mapping[str, Visitor], had_a_model: bool, out: Outgoing) -> None:
        self.checkpoint: Copy | None = None
        self.source: str | None = None
        """The visitor whose copy is being, or has been, fetched."""
        self._visitors = visitors
        self.had_a_model = had_a_model
        self._out = out
        self._download: Download | None = None

    @property
    def layout(self) -> Layout | None:
        if self.checkpoint is not None:
            return self.checkpoint.shared.layout
        layouts = (v.greeting.layout for v in self._visitors.values() if self._may_give(v))
        return next(layouts, None)

    def advance(self) -> Copy | None:
        """Call it once the members have gathered, after every event, until it gives the copy."""
        if self.source not in self._visitors:
            self.source, self._download = self._choose(), None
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
            if message.header.layout != self._visitors[sender].greeting.layout:
                raise ProtocolError("a snapshot is of another model than its sender greeted with")
            check_offer(message.header.layout, message.arrays)
            self._download = Download(message, self.checkpoint.arrays() if self.checkpoint else {})
        elif self._download is not None:
            self._download.take(message)

    def forget(self, visitor: str) -> None:
        if visitor == self.source:
            self.source = self._download = None

    def _choose(self) -> str | None:
        copies: dict[str, Position] = {
            name: visitor.greeting.position
            for name, visitor in self._visitors.items()
            if visitor.greeting.position is not None
        }
        best = max(copies, key=copies.__getitem__, default=None)
        if self.checkpoint is not None:
            return best if best is not None and copies[best] > self.checkpoint.position else None
        best = best or next((n for n, v in self._visitors.items() if self._may_give(v)), None)
        if best is None and any(visitor.rank is not None for visitor in self._visitors.values()):
            raise ConfigurationError(
                "the run cannot be resumed: it has no sound checkpoint, and no worker that held "
                "its model is left. Start it anew, without --resume"
            )
        return best

    def _may_give(self, visitor: Visitor) -> bool:
        is_known = visitor.is_returning or not self.had_a_model
        return visitor.greeting.position is not None or (visitor.rank is not None and is_known)
