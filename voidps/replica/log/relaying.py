"""What the master and the relays that follow the log say to each other.

A *ticket* names one link of one worker. It is the index of the entry with which the worker joined
on that link, so the master can tell what a relay still had of a worker that has since moved.
"""

from dataclasses import dataclass

from voidps.replica.layout import Arrays
from voidps.replica.log.algorithm import UpdateSize
from voidps.replica.log.entries import Counts, Submission, Update
from voidps.replica.log.protocol import Position
from voidps.wire import VoidMessage


@dataclass(frozen=True)
class FeedWanted(VoidMessage):
    """The relay is to feed this node from its own copy, once that has come as far as `ticket`."""

    reader: str
    ticket: int
    position: Position | None
    trains: bool
    resends_up_to: int
    """The master may have its submissions up to this one already, so they are not to be merged."""


@dataclass(frozen=True)
class MergeLimit(VoidMessage):
    """An update that is larger than this goes up singly, for the guard to judge."""

    size: float


@dataclass(frozen=True)
class Single(VoidMessage):
    ticket: int
    submission: Submission


@dataclass(frozen=True)
class Share:
    """One submission of those that were merged."""

    ticket: int
    progress: Counts
    size: float | None
    size_steps: int
    has_buffers: bool

    @property
    def update_size(self) -> UpdateSize | None:
        return None if self.size is None else UpdateSize(self.size, self.size_steps)


@dataclass(frozen=True)
class Merged(VoidMessage):
    """The master takes it whole or not at all."""

    shares: tuple[Share, ...]
    update: Update
    buffers: Arrays


@dataclass(frozen=True)
class Hurry(VoidMessage):
    """A worker has gone. What a relay above holds of it has to reach the master before the news."""


@dataclass(frozen=True)
class Preview(VoidMessage):
    """From a relay: train on this in place of your submission's update, until the log has that."""

    sequence: int
    update: Update


Load = Single | Merged | Hurry


@dataclass(frozen=True)
class Relayed(VoidMessage):
    folded: int
    folded_by_all: int
    """By every worker behind the relay."""
    load: Single | Merged | Hurry | None


RELAY_MESSAGES = (FeedWanted, MergeLimit, Single, Merged, Hurry, Relayed, Preview)
