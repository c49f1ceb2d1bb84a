"""When a round closes. Contributions and the time go in; a deadline comes out.

- A round waits for the workers that were training when it began and still are. A joiner is waited
  for once it has contributed, or if all the others have gone or finished.
- The first round that a master leads begins at its first contribution, because the workers of a
  new or resumed run arrive one by one.
- The time-out runs from when a worker starts to wait. What a finished or departed worker left
  behind hurries nobody, and a late worker first leaves the others their usual time to train.
- Once half have given, a round does not wait for a link that is far slower than theirs. A worker's
  *transit* is the time that its round took beside training: the mean's way down, and its own up.
"""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import median_low

from voidps.averaging.messages import Contribution
from voidps.replica import Member

_TIMES_THE_USUAL_TRANSIT = 2
_SHARE_OF_THE_TRAINING = 0.05
"""A wait that is this short beside a round's training is worth a worker's contribution."""
_SLACK_ONCE_SECONDS = 1.0
_SLACK_ALWAYS_SECONDS = 0.1
_TRANSITS_REMEMBERED = 5


@dataclass
class _Contributor:
    answered_at: float | None = None
    """When its last contribution was published or dropped."""
    transit_began: float | None = None
    """While it uploads: when that began, less the time that its download took."""
    training_seconds: float = 0.0
    transits: deque[float] = field(default_factory=lambda: deque(maxlen=_TRANSITS_REMEMBERED))

    def waited_for_until(self, allowance: float) -> float:
        transits, limit = self.transits, allowance + _SLACK_ONCE_SECONDS
        was_just_slow = bool(transits) and transits[-1] > limit
        slow_ones = sum(transit > allowance + _SLACK_ALWAYS_SECONDS for transit in transits)
        if was_just_slow or slow_ones == _TRANSITS_REMEMBERED:
            return -math.inf
        return math.inf if self.transit_began is None else self.transit_began + limit


class Attendance:
    """With no `timeout`, a round waits for slow workers and slow links alike."""

    def __init__(self, timeout: float | None) -> None:
        self.deadline: float | None = None
        self._timeout = timeout
        self._givers: dict[str, _Contributor] = {}
        self._cohort: set[str] | None = None
        self._given: dict[str, int] = {}
        """The ranks of those whose last segment the open round holds, by worker."""
        self._waits_from: dict[str, float] = {}
        self._usual_training_seconds = 0.0

    def add(
        self, member: Member, piece: Contribution, now: float, *, is_late: bool, is_kept: bool
    ) -> None:
        giver = self._givers.setdefault(member.worker, _Contributor())
        if giver.transit_began is None:
            giver.training_seconds = piece.training_seconds
            answered_at = now if giver.answered_at is None else giver.answered_at
            giver.transit_began = min(answered_at + piece.training_seconds, now)
        if not piece.is_last:
            return
        giver.transits.append(now - giver.transit_began)
        giver.answered_at, giver.transit_began = now, None
        if is_kept:
            self._given[member.worker] = member.rank
            self._waits_from.setdefault(member.worker, now + is_late * self._usual_training_seconds)

    def missing(self, training: Collection[Member]) -> list[Member]:
        """Those of `training` who owe the open round a contribution."""
        if self._cohort is None and self._givers:
            self._cohort = {member.worker for member in training}
        cohort = [member for member in training if member.worker in (self._cohort or ())]
        return [member for member in cohort or training if member.worker not in self._given]

    def is_due(self, training: Collection[Member], now: float) -> bool:
        """Whether to close the open round."""
        missing, self.deadline = self.missing(training), None
        if self._given and not missing:
            return True
        waiting = [member.worker for member in training if member.worker in self._given]
        if self._timeout is None or not waiting:
            return False
        self.deadline = min(self._waits_from[worker] for worker in waiting) + self._timeout
        if len(waiting) >= len(missing):
            allowance = self._allowance([self._givers[worker] for worker in waiting])
            awaited = (self._givers.get(member.worker, _Contributor()) for member in missing)
            self.deadline = min(self.deadline, max(g.waited_for_until(allowance) for g in awaited))
        return now >= self.deadline

    def close(self, training: Collection[Member], now: float) -> tuple[int, ...]:
        """Open the next round. Gives the ranks that gave to this one."""
        given, workers = self._given, {member.worker for member in training}
        for worker in given:
            self._givers[worker].answered_at = now
        seconds = (self._givers[worker].training_seconds for worker in given)
        self._usual_training_seconds = max(seconds, default=0.0)
        self._givers = {
            worker: giver for worker, giver in self._givers.items() if worker in workers
        }
        self._cohort = workers & {*(self._cohort or ()), *self._givers}
        self._given, self._waits_from, self.deadline = {}, {}, None
        return tuple(sorted(given.values()))

    def _allowance(self, peers: list[_Contributor]) -> float:
        transit = median_low(giver.transits[-1] for giver in peers)
        training = median_low(giver.training_seconds for giver in peers)
        return _TIMES_THE_USUAL_TRANSIT * transit + _SHARE_OF_THE_TRAINING * training
