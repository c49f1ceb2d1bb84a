"""When a worker sends, and which slots.

- It goes round the ring in order, and skips nothing: after missed rounds its part is longer.
- It has at most two parts on their way, so that one goes up while another comes down, and never
  two for one fragment. So a slow link or peer makes rounds longer, and nobody waits.
"""

from collections import deque

from voidps.replica import Work
from voidps.streaming.fragments import Fragments
from voidps.streaming.messages import Effort, Plan

_MOST_ON_THEIR_WAY = 2
_RECENT_PARTS = 16


class Sender:
    def __init__(self, fragments: Fragments) -> None:
        self._fragments = fragments
        self._slot: int | None = None
        self._due_at = 0.0
        self._on_their_way: deque[tuple[int, int]] = deque()
        """The step at which each was sent, and its number of slots."""
        self._exchange_seconds = 0.0
        self._recent_parts: deque[tuple[int, int]] = deque(maxlen=_RECENT_PARTS)
        self._recent_lateness: deque[int] = deque(maxlen=_RECENT_PARTS)

    def figures(self) -> dict[str, float]:
        parts, lateness = list(self._recent_parts), list(self._recent_lateness)
        if not lateness:
            return {}
        laps = sum(slots for _, slots in parts) / self._fragments.count
        return {
            "frequency": round(sum(steps for steps, _ in parts) / laps, 2),
            "lateness": round(sum(lateness) / len(lateness), 2),
        }

    def due_slots(self, work: Work, plan: Plan) -> range | None:
        """The slots to send after this step, if any."""
        self._note_returns(work, plan)
        count, widest = self._fragments.count, self._fragments.widest
        start = plan.slot if self._slot is None else self._slot
        # Any slot of the same fragment will do, and a new master may have gone back.
        if start >= plan.slot + count and not self._on_their_way:
            start = plan.slot + (start - plan.slot) % count
        stop = (max(start, plan.slot) // plan.width + 1) * plan.width
        start += (stop - start - 1) // count * count
        if start >= plan.slot and work.steps < self._due_at and not self._has_missed(plan):
            return None
        room = count - sum(slots for _, slots in self._on_their_way)
        if len(self._on_their_way) >= _MOST_ON_THEIR_WAY or room < min(stop - start, plan.width):
            return None
        return range(start, min(stop, start + min(room, widest)))

    def sent(self, work: Work, plan: Plan, slots: range) -> None:
        self._slot = slots.stop
        self._on_their_way.append((work.steps, len(slots)))
        self._recent_parts.append((work.unshared_steps, len(slots)))
        # A fractional interval is kept on average, but a delay earns no burst.
        self._due_at = min(max(self._due_at, work.steps - 0.5), work.steps) + plan.interval
        self._exchange_seconds = work.exchange_seconds

    def effort(self, work: Work) -> Effort:
        return Effort(
            work.unshared_steps,
            work.unshared_samples,
            work.unshared_seconds,
            work.exchange_seconds - self._exchange_seconds,
            self._recent_lateness[-1] if self._recent_lateness else 0,
        )

    def _has_missed(self, plan: Plan) -> bool:
        return self._slot is not None and self._slot < plan.slot

    def _note_returns(self, work: Work, plan: Plan) -> None:
        while len(self._on_their_way) > len(work.on_their_way):
            lateness = work.steps - self._on_their_way.popleft()[0]
            self._recent_lateness.append(lateness)
            # Its part waited for the others', so it falls in with them.
            self._due_at += min(max(lateness - plan.lateness, 0), plan.interval)
