"""The guard against a wild worker. Updates' sizes and the time go in; rulings come out.

- An update is *in line* if at least half of the other ranks have ever sent one that was not much
  smaller. "Ever" spares a joiner, whose first steps are as large as the others' once were.
- One that is not waits a little, since the others may be about to send the like. If two of them
  have sent anything by then, its worker is *held back*: none of its updates counts any more.
- A worker is let back in after several updates in a row that are quite like the others'. It then
  has to stay so, since an adaptive optimizer's wild steps shrink for a while and grow again.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median_low

from voidps.replica.log.algorithm import UpdateSize
from voidps.replica.log.entries import Entry, HeldBack
from voidps.replica.log.ledger import Ledger, Member

logger = logging.getLogger("voidps")

_WILD_RATIO = 20
_PLAIN_RATIO = 8
"""It leaves room for a relay whose limit is a little out of date."""
_TAME_RATIO = 3
_TAME_UPDATES = 10
_LEAST_WITNESSES = 2
_WAIT_SECONDS = (2.0, 60.0)
_WAIT_INTERVALS = 3


@dataclass
class RankHistory:
    """What the guard remembers of a rank. Checkpoints keep it."""

    largest: UpdateSize | None = None
    """Of the updates that counted."""
    samples: int = 0
    samples_unseen: int = 0
    """Those before its first update that is remembered, as when a master has lost its files."""
    updates_held_back: int = 0


@dataclass(frozen=True)
class Arrival:
    size: UpdateSize | None
    """None for what the guard lets pass, in its turn, unless the worker is held back."""
    samples: int
    """Those of its rank so far."""
    take: Callable[[bool, float], None]
    """It is called once, with whether the update counts, and the time."""


class _Lane:
    """One worker's arrivals, which keep their order."""

    def __init__(self, last_arrival: float) -> None:
        self.waiting: deque[tuple[Arrival, float]] = deque()
        self.last_arrival = last_arrival
        self.tame_updates = 0
        self.times_held_back = 0


class Guard:
    def __init__(
        self, ledger: Ledger, history: dict[int, RankHistory], log: Callable[[Entry], None]
    ) -> None:
        self._ledger = ledger
        self._history = history
        self._log = log
        self._lanes: dict[str, _Lane] = {}
        self._blocked: dict[str, _Lane] = {}
        self._began: float | None = None
        self._usual_largest: float | None = None

    @property
    def plainly_in_line(self) -> float:
        """A size up to which an update is in line whoever sends it. It is 0 until that is known."""
        if self._usual_largest is None:
            sizes = [past.largest.value for past in self._history.values() if past.largest]
            self._usual_largest = median_low(sizes) if len(sizes) >= _LEAST_WITNESSES else 0.0
        return _PLAIN_RATIO * self._usual_largest

    @property
    def deadline(self) -> float | None:
        return min((lane.waiting[0][1] for lane in self._blocked.values()), default=None)

    def add(self, worker: str, arrival: Arrival, now: float) -> None:
        lane = self._lanes.setdefault(worker, _Lane(now if self._began is None else self._began))
        least, most = _WAIT_SECONDS
        wait = min(max(_WAIT_INTERVALS * (now - lane.last_arrival), least), most)
        lane.waiting.append((arrival, now + wait))
        lane.last_arrival = now
        self._blocked[worker] = lane
        self.advance(now)

    def forget(self, worker: str) -> None:
        """A worker that comes back sends again whatever was waiting."""
        self._lanes.pop(worker, None)
        self._blocked.pop(worker, None)
        for rank in self._history.keys() - {m.rank for m in self._ledger.members.values()}:
            del self._history[rank]
            self._usual_largest = None

    def advance(self, now: float, *, is_last: bool = False) -> None:
        if self._began is None and self._ledger.is_started:
            self._began = now
        for worker, lane in list(self._blocked.items()):
            while lane.waiting:
                arrival, deadline = lane.waiting[0]
                member, is_due = self._ledger.members[worker], is_last or now >= deadline
                if (counts := self._rule(member, lane, arrival, is_due)) is None:
                    break
                lane.waiting.popleft()
                if not lane.waiting:
                    del self._blocked[worker]
                self._remember(member.rank, arrival, counts)
                arrival.take(counts, now)

    def _rule(self, member: Member, lane: _Lane, arrival: Arrival, is_due: bool) -> bool | None:
        """Whether the update counts, or None if it is too early to say."""
        if arrival.size is None or not arrival.size.value:
            return not member.is_held_back
        has_clean_record = not member.is_held_back and not lane.times_held_back
        if has_clean_record and arrival.size.value <= self.plainly_in_line:
            return True
        ratios = self._ratios(member.rank, arrival.size, arrival.samples)
        ratio = ratios[(len(ratios) - 1) // 2] if ratios else None
        if member.is_held_back:
            is_tame = ratio is None or ratio <= _TAME_RATIO
            # The pieces of one update count as one. Only the last bears its samples.
            is_whole = arrival.samples != member.samples
            lane.tame_updates = lane.tame_updates + is_whole if is_tame else 0
            if lane.tame_updates >= _TAME_UPDATES**lane.times_held_back:
                logger.warning("worker %d is in line again, and its updates count", member.rank)
                self._log(HeldBack(member.worker, False))
            return False
        if ratio is not None and ratio <= (_TAME_RATIO if lane.times_held_back else _WILD_RATIO):
            return True
        if not is_due and self._may_learn_more(member.rank, arrival.samples):
            return None
        if len(ratios) < _LEAST_WITNESSES:
            return True
        logger.warning(
            "worker %d is held back: its update is %.3g times the size of the others' largest. "
            "Check its learning rate and its data, or set `guard: false` if that is intended",
            member.rank,
            ratio,
        )
        lane.tame_updates = 0
        lane.times_held_back += 1
        self._log(HeldBack(member.worker, True))
        return False

    def _may_learn_more(self, rank: int, samples: int) -> bool:
        """Those who were watched for far longer have shown what such an update looks like."""
        training = {other.rank for other in self._ledger.training} - {rank}
        known = {r: h.samples - h.samples_unseen for r, h in self._history.items() if h.largest}
        is_behind = any(known.get(other, 0) <= 2 * samples for other in training)
        return is_behind and len((training | known.keys()) - {rank}) >= _LEAST_WITNESSES

    def _ratios(self, rank: int, size: UpdateSize, samples: int) -> list[float]:
        """To each other rank's largest update, rising. Those that are waiting count too."""
        seen = {
            r: (past.largest, past.samples) for r, past in self._history.items() if past.largest
        }
        for worker, lane in self._blocked.items():
            first, other = lane.waiting[0][0], self._ledger.members[worker].rank
            if first.size and first.size.value:
                seen[other] = max(seen.get(other, (first.size, 0)), (first.size, first.samples))
        # More steps make a larger update, and so does being further into a warm-up.
        return sorted(
            size.value / largest.value / _excess(size.steps, largest.steps) / _excess(samples, had)
            for other, (largest, had) in seen.items()
            if other != rank
        )

    def _remember(self, rank: int, arrival: Arrival, counts: bool) -> None:
        if arrival.size is None:
            return
        past = self._history.setdefault(rank, RankHistory(samples_unseen=arrival.samples))
        past.samples = max(past.samples, arrival.samples)
        past.updates_held_back += not counts
        if counts and arrival.size.value and (not past.largest or arrival.size > past.largest):
            past.largest, self._usual_largest = arrival.size, None


def _excess(own: int, other: int) -> float:
    return max(own / max(other, 1), 1)
