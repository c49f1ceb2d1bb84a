"""When a worker sends, and which slots.

- It goes round the ring in order, and skips nothing: after missed rounds its part is longer.
- It has at most two parts on their way, so that one goes up while another comes down, and never
  two for one fragment. So a slow link or peer makes rounds longer, and nobody waits.
- Its clock counts the steps of the *typical* worker, so that fast and slow ones send together.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, cast

from voidps.replica import Work
from voidps.streaming.fragments import Fragments
from voidps.streaming.messages import Effort, Plan, StreamingPart

_MOST_ON_THEIR_WAY = 2
_RECENT_PARTS = 16
_MOST_STEPS_A_TICK = 4
"""One long step, such as the first, must not pass for the job's speed and stop the rounds."""


class _Departure(NamedTuple):
    step: int
    clock: float


class Sender:
    def __init__(self, fragments: Fragments) -> None:
        self.last_sent_in = [-1] * fragments.count
        """For each fragment, the step."""
        self._fragments = fragments
        self._slot: int | None = None
        self._sent_at = self._due_at = self._lateness = 0.0
        self._sends: deque[_Departure] = deque()
        self._exchange_seconds = 0.0
        self._recent_parts: deque[tuple[int, int]] = deque(maxlen=_RECENT_PARTS)
        self._recent_lateness: deque[int] = deque(maxlen=_RECENT_PARTS)

    def figures(self) -> dict[str, float]:
        """In this worker's own steps. The first part, which is sent at once, says nothing yet."""
        parts, lateness = list(self._recent_parts)[1:], list(self._recent_lateness)
        if not parts or not lateness:
            return {}
        laps = sum(slots for _, slots in parts) / self._fragments.count
        return {
            "frequency": round(sum(steps for steps, _ in parts) / laps, 2),
            "lateness": round(sum(lateness) / len(lateness), 2),
        }

    def due_slots(self, work: Work, plan: Plan) -> range | None:
        """The slots to send after this step, if any."""
        clock = self._clock(work, plan)
        self._note_returns(work, plan, clock)
        # The plan may have changed since the last part, as after a resume with other options.
        due_at = min(self._due_at, self._sent_at + 2 * plan.interval)
        on_their_way = cast(Sequence[StreamingPart], work.on_their_way)
        if clock + 0.5 <= due_at or len(on_their_way) >= _MOST_ON_THEIR_WAY:
            return None
        count = self._fragments.count
        start = plan.slot if self._slot is None else self._slot
        # Any slot of the same fragment will do, and a new master may have gone back.
        if start >= plan.slot + count and not on_their_way:
            start = plan.slot + (start - plan.slot) % count
        stop = (max(start, plan.slot) // plan.width + 1) * plan.width
        start += (stop - start - 1) // count * count
        room = count - sum(part.stretch.length for part in on_their_way)
        if room < min(stop - start, plan.width):
            return None
        return range(start, min(stop, start + min(room, self._fragments.widest)))

    def effort(self, work: Work) -> Effort:
        exchanged = work.exchange_seconds - self._exchange_seconds
        trained = work.unshared_seconds
        return Effort(
            work.unshared_steps, work.unshared_samples, trained, exchanged, self._lateness
        )

    def sent(self, work: Work, plan: Plan, slots: range) -> None:
        self._slot, self._sent_at = slots.stop, self._clock(work, plan)
        for slot in slots:
            self.last_sent_in[slot % self._fragments.count] = work.steps
        self._sends.append(_Departure(work.steps, self._sent_at))
        self._recent_parts.append((work.unshared_steps, len(slots)))
        # A fractional interval is kept on average, but a delay earns no burst.
        due_at = min(max(self._due_at, self._sent_at - 0.5), self._sent_at + 0.5)
        self._due_at = due_at + plan.interval
        self._exchange_seconds = work.exchange_seconds

    def _clock(self, work: Work, plan: Plan) -> float:
        steps = work.unshared_steps
        ticks = work.unshared_seconds / plan.step_seconds if plan.step_seconds else steps
        return self._sent_at + max(ticks, steps / _MOST_STEPS_A_TICK)

    def _note_returns(self, work: Work, plan: Plan, clock: float) -> None:
        while len(self._sends) > len(work.on_their_way):
            sent = self._sends.popleft()
            self._recent_lateness.append(work.steps - sent.step)
            self._lateness = max(clock - sent.clock, 0)
            # A part that waited longer than the others' was sent before them: fall into line.
            if plan.lateness < plan.interval:
                self._due_at += min(self._lateness - plan.lateness, plan.interval)
