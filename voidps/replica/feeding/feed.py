"""Where one reader stands: on the log, in a snapshot, or waiting for one."""

import math
from collections import deque
from dataclasses import dataclass, field

from voidps.replica.feeding.flow import Flow
from voidps.replica.layout import Arrays
from voidps.replica.log.protocol import Position, SnapshotOffer


@dataclass(frozen=True, eq=False)
class Snapshot:
    offer: SnapshotOffer
    arrays: Arrays

    @property
    def index(self) -> int:
        return self.offer.header.position.index

    def is_before(self, position: Position | None) -> bool:
        return position is not None and self.offer.header.position < position


@dataclass(eq=False)
class Feed:
    trains: bool
    flow: Flow
    came_with: Position | None
    folded: int = 0
    folded_behind: int | None = None
    """If it is a relay: how far all of its workers have folded, as it last said."""
    last_sent: int | None = None
    """The index of the last entry that it was sent, while it is on the log."""
    snapshot: Snapshot | None = None
    offered_at: float = 0.0
    taken_index: int = 0
    """That of the last snapshot that it has fetched whole."""
    is_catching_up: bool = False
    """From the offer of a snapshot until it has been sent the entries since."""
    state_part_at: float = -math.inf
    """When it was last forwarded a part of an optimizer's state."""
    unfolded: deque[tuple[int, int]] = field(default_factory=deque)
    unfolded_bytes: int = 0

    @property
    def needs_snapshot(self) -> bool:
        """An offer voids the snapshot before it, so the reader must have adopted that first."""
        return self.last_sent is None and self.snapshot is None and self.folded >= self.taken_index

    @property
    def folded_by_all(self) -> int:
        return self.folded if self.folded_behind is None else self.folded_behind

    def sent(self, index: int, size: int) -> None:
        self.last_sent = index
        self.unfolded.append((index, size))
        self.unfolded_bytes += size

    def acknowledge(self, folded: int) -> None:
        self.folded = max(self.folded, folded)
        while self.unfolded and self.unfolded[0][0] <= folded:
            self.unfolded_bytes -= self.unfolded.popleft()[1]
