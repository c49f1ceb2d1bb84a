"""A worker's own submissions, from their making until no master can need them again.

One is *on its way* until this worker's copy holds it, and then *retained* until every live worker's
does, or the budget runs out. A new master may go on from a copy that lacks it; then it is on its
way once more.
"""

from collections import deque
from dataclasses import dataclass

from voidps.replica.log.entries import Submission, Update
from voidps.replica.log.protocol import LARGE, entry_size


@dataclass(eq=False)
class Own:
    submission: Submission
    size: int
    is_sent: bool = False
    is_held: bool = False
    index: int = 0
    preview: Update | None = None

    @property
    def effect(self) -> Update | None:
        """What the local model holds for it while it is on its way."""
        return self.submission.update if self.preview is None else self.preview

    @property
    def sequence(self) -> int:
        return self.submission.progress.sequence


class Outbox:
    def __init__(self, budget: int) -> None:
        self.on_their_way: deque[Own] = deque()
        self.retained: deque[Own] = deque()
        self.retained_bytes = 0
        self.last_released = 0
        """The number of the last submission that has been let go."""
        self._budget = budget

    @property
    def updates(self) -> list[Update]:
        return [own.effect for own in self.on_their_way if own.effect]

    def add(self, submission: Submission) -> None:
        self.on_their_way.append(Own(submission, entry_size(submission)))

    def make_room(self) -> None:
        """Before the next update is made, so that a dense model is not held twice over."""
        while self.retained_bytes > self._budget:
            self._release_oldest()

    def is_large(self, own: Own) -> bool:
        return own.size > min(LARGE, self._budget)

    def find(self, sequence: int) -> Own | None:
        return next((own for own in self.on_their_way if own.sequence == sequence), None)

    def arrive(self, sequence: int, index: int) -> list[Update | None]:
        """The copy holds all up to `sequence` as of `index`. Gives the effects that this ends."""
        arrived = []
        while self.on_their_way and self.on_their_way[0].sequence <= sequence:
            own = self.on_their_way.popleft()
            own.index = index
            self.make_room()
            self.retained.append(own)
            self.retained_bytes += own.size
            arrived.append(own.effect)
            own.preview = None
        return arrived

    def take_back(self, sequence: int, index: int) -> list[Update | None]:
        """A snapshot at `index` holds only those up to `sequence`. Gives those that it lacks."""
        lacking = []
        while self.retained and self.retained[-1].sequence > sequence:
            own = self.retained.pop()
            self.retained_bytes -= own.size
            self.on_their_way.appendleft(Own(own.submission, own.size))
            lacking.append(own.effect)
        for own in self.retained:
            own.index = index
        return lacking

    def commit(self, index: int) -> None:
        while self.retained and self.retained[0].index <= index:
            self._release_oldest()

    def abandon_updates(self) -> None:
        """Bare positions stay, because the master will still log and echo them."""
        self.on_their_way = deque(own for own in self.on_their_way if not own.submission.update)

    def unsend(self) -> None:
        for own in self.on_their_way:
            own.is_sent = own.is_held = False

    def _release_oldest(self) -> None:
        own = self.retained.popleft()
        self.retained_bytes -= own.size
        self.last_released = own.sequence
