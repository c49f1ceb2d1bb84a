"""The entries of the log. Each is folded once, in order, by every copy."""

from dataclasses import dataclass, field

from voidps.replica.layout import Arrays
from voidps.replica.leases.messages import LeaseChange
from voidps.wire import VoidMessage


@dataclass(frozen=True)
class Update(VoidMessage):
    """A change to the weights, in a driver's own form. Its arrays must be its own."""

    @property
    def is_complete(self) -> bool:
        """Whether it holds all that its worker had not sent, so that nothing is left behind."""
        return False


@dataclass(frozen=True)
class Counts:
    """Where a worker stood when it made a submission. The counts run from its process's start."""

    worker: str
    sequence: int
    steps: int
    iteration: int
    epoch: int
    samples: int
    """Unlike the other counts, it goes on from that of the rank's earlier processes."""
    lease_mark: int = 0
    """How far it has come in the samples that are leased to it."""


@dataclass(frozen=True)
class Entry(VoidMessage):
    pass


@dataclass(frozen=True)
class Submission(Entry):
    """What a worker sends. Unless the driver gathers it, it is logged as it is."""

    progress: Counts
    update: Update | None = None
    buffers: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Publication(Entry):
    """What the master made of gathered submissions, such as the mean of a round."""

    givers: bytes
    """Whose submissions it stands for, as `Ledger.pack` gives them."""
    update: Update | None
    buffers: Arrays


@dataclass(frozen=True)
class TermOpened(Entry):
    """A master's first entry. Copies that reach it by the last term's log need no snapshot."""

    term: int
    master: str


@dataclass(frozen=True)
class Joined(Entry):
    worker: str
    rank: int
    sequence: int = 0
    steps: int = 0
    """Both are 0, unless the process was here before and has been forgotten."""


@dataclass(frozen=True)
class Departed(Entry):
    worker: str


@dataclass(frozen=True)
class Forgotten(Entry):
    """These processes went long ago. Of each, only its steps are still counted."""

    workers: tuple[str, ...]


@dataclass(frozen=True)
class Finished(Entry):
    worker: str
    stop: bool


@dataclass(frozen=True)
class Leased(Entry):
    change: LeaseChange


@dataclass(frozen=True)
class HeldBack(Entry):
    """The guard stops counting a worker's updates, or counts them again."""

    worker: str
    is_held_back: bool


@dataclass(frozen=True)
class Started(Entry):
    """Enough workers have joined."""


@dataclass(frozen=True)
class Closing(Publication):
    """The last publication, which holds what the finished workers handed in."""


@dataclass(frozen=True)
class Ended(Entry):
    """The model has been written, and no longer changes."""


ENTRY_TYPES = (
    TermOpened,
    Submission,
    Publication,
    Joined,
    Departed,
    Forgotten,
    Finished,
    HeldBack,
    Started,
    Closing,
    Ended,
)
