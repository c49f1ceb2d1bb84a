"""What the master and the copies say to each other. docs/protocol.md tells in which order.

A *term* is one master's reign. Two copies with the same term and index are identical; the same
index under another term may hold anything.
"""

from dataclasses import dataclass, field

import numpy as np

from voidps.replica.layout import Arrays, Layout
from voidps.replica.leases.messages import LEASE_MESSAGES
from voidps.replica.log.entries import ENTRY_TYPES, Counts, Entry, Leased, Submission, Update
from voidps.replica.log.ledger import LedgerRecord
from voidps.wire import VoidMessage, message_bytes

ENTRY_OVERHEAD = 1024
"""About what the objects of one entry take, beside its arrays."""

LARGE = 4 << 20
"""An update of more bytes than this, or than the budget, waits for its turn."""

Outgoing = list[tuple[list[str], VoidMessage]]


def entry_size(entry: Entry | Update | None) -> int:
    return ENTRY_OVERHEAD + message_bytes(entry)


@dataclass(frozen=True, order=True)
class Position:
    term: int
    master: str
    index: int

    @property
    def reign(self) -> tuple[int, str]:
        return self.term, self.master


@dataclass(frozen=True)
class WorkersPast:
    """What a worker knows of itself, for a master that may have forgotten it."""

    joins: int
    """As of its copy."""
    sequence: int
    steps: int
    """Both as of its last submission."""


@dataclass(frozen=True)
class Greeting(VoidMessage):
    layout: Layout | None
    """None from an observer that has no model yet."""
    position: Position | None
    """None until it has had a copy of the job's model."""
    offers_state: bool = False
    past: WorkersPast | None = None


# The log, from the master


@dataclass(frozen=True)
class Continue(VoidMessage):
    """The reader's copy lies on this log, and entries follow from there."""


@dataclass(frozen=True)
class Append(VoidMessage):
    index: int
    committed: int
    """Every live worker has folded the entries up to this index."""
    entry: Entry


@dataclass(frozen=True)
class Echo(VoidMessage):
    """Stands for an entry that is the reader's own submission."""

    index: int
    committed: int
    sequence: int


@dataclass(frozen=True)
class Held(VoidMessage):
    """The submissions up to this one have arrived, and wait for a publication."""

    sequence: int


@dataclass(frozen=True)
class Dropped(VoidMessage):
    """The submission will never be in the log."""

    sequence: int
    fault: str | None
    """What was wrong with it. None if nothing was, as with one that missed its round."""


@dataclass(frozen=True)
class TooSlow(VoidMessage):
    """The log grows faster than the reader's link carries it. Both are in bytes a second."""

    link_rate: float
    log_rate: float

    def __str__(self) -> str:
        link, log = (f"{rate * 8e-6:,.2f} Mbit/s" for rate in (self.link_rate, self.log_rate))
        return (
            f"it receives {link}, and the job's updates take {log}. It goes from one snapshot of "
            "the model to the next, so its work is stale. Give it a faster link, or have the "
            "driver send less"
        )


# From a copy


@dataclass(frozen=True)
class Submit(VoidMessage):
    folded: int
    submission: Submission


@dataclass(frozen=True)
class Ack(VoidMessage):
    folded: int


@dataclass(frozen=True)
class ReceiptsWanted(VoidMessage):
    """From a worker that waits for `Held`. For others that would only cost a message a round."""

    is_leaving: bool


@dataclass(frozen=True)
class HandIn(VoidMessage):
    part: int
    update: Update | None
    buffers: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class FinalChecksum(VoidMessage):
    checksum: str


# Large updates, one at a time


@dataclass(frozen=True)
class TurnWanted(VoidMessage):
    pass


@dataclass(frozen=True)
class TurnGiven(VoidMessage):
    pass


@dataclass(frozen=True)
class TurnOver(VoidMessage):
    pass


# Moving a set of arrays, in either direction. The receiver asks for each part.


@dataclass(frozen=True)
class ArrayForm:
    dtype: str
    shape: tuple[int, ...]
    checksum: str


@dataclass(frozen=True)
class Offer(VoidMessage):
    number: int
    arrays: dict[str, ArrayForm]


@dataclass(frozen=True)
class PartWanted(VoidMessage):
    number: int
    spans: tuple[tuple[str, int, int], ...]
    """Array, first byte, end."""


@dataclass(frozen=True)
class Part(VoidMessage):
    number: int
    data: np.ndarray


@dataclass(frozen=True)
class Taken(VoidMessage):
    number: int


@dataclass(frozen=True)
class SnapshotHeader:
    position: Position
    layout: Layout
    ledger: LedgerRecord


@dataclass(frozen=True)
class SnapshotOffer(Offer):
    header: SnapshotHeader


@dataclass(frozen=True)
class SnapshotWanted(VoidMessage):
    pass


# A worker's own state, on its own disk


@dataclass(frozen=True)
class Standing(VoidMessage):
    """To a worker that joins: what the master has of its rank, in the log or held for it."""

    taken: Counts
    """The last submission. Its worker is "" if there has been none."""
    handing_in: tuple[str, ...] = ()
    """The finished processes whose hand-ins wait for the job's end."""


@dataclass(frozen=True)
class SaveWanted(VoidMessage):
    """A checkpoint is cut here, before any entry that follows."""

    number: int


@dataclass(frozen=True)
class SaveDone(VoidMessage):
    """The checkpoint need not wait for this worker any longer."""

    number: int


# An optimizer's state, from a live worker to a joiner, by way of the master


@dataclass(frozen=True)
class StateWanted(VoidMessage):
    donor: str = ""
    """The worker from whom the joiner has a part of it already."""


@dataclass(frozen=True)
class Forwarded(VoidMessage):
    worker: str
    """To the master, whom it is for; from the master, whom it is from."""
    message: StateWanted | Offer | PartWanted | Part | Taken | None
    """None if nobody has a state to give."""


REPLICA_MESSAGES: tuple[type[VoidMessage], ...] = (
    *ENTRY_TYPES,
    *(Leased, *LEASE_MESSAGES),
    *(Greeting, Continue, Append, Echo, Held, Dropped, Submit, Ack, HandIn, FinalChecksum),
    *(TooSlow, TurnWanted, TurnGiven, TurnOver, Offer, PartWanted, Part, Taken),
    *(SnapshotOffer, SnapshotWanted, ReceiptsWanted, StateWanted, Forwarded),
    *(Standing, SaveWanted, SaveDone),
)
