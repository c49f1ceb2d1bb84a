"""When a round closes, and which parts it takes. Parts and the time go in; a deadline comes out.

- A round needs parts from half of the workers that train. It then gives the others a grace of a
  step or two, unless they missed the last round too.
- A part that was sent in time and still came late shows a slow link. Rounds then wait that much
  longer for its worker, which would otherwise fall ever further behind the log. That costs the
  others quality, so a round waits no longer than its share of a lap of 32 steps, or than it took.
- Workers behind a relay come together, and may be half of the job. Rounds that went on without them
  would take turns with theirs, so their grace grows with their share of the workers.
- A part is taken whole, by the first round that reaches its slots. A late one goes into the next.
- Parts that a relay has merged are taken together, since their values cannot be told apart.
"""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import median_low

from voidps.streaming.fragments import Fragments
from voidps.streaming.messages import Plan, StandIn, StreamingPart, StreamingRest

LONGEST_LAP_FOR_A_LINK = 32
"""In steps. One slow link may make laps this long, however short they would be without it."""
_GRACE_STEPS = 1.5
_GRACE_STEPS_FOR_A_WHOLE_JOB = 13
_LEAST_GRACE_SECONDS = 0.002
_MOST_PATIENCE_SECONDS = 10.0
_PATIENCE_KEPT = {True: 0.97, False: 0.5}
"""After a round that its worker was in time for, and after one that it missed."""


@dataclass
class _Giver:
    reached: float = -math.inf
    """The end of its latest part."""
    step_seconds: float = 0.0
    patience: float = 0.0
    rounds_missed: int = 0
    has_left: bool = False
    is_behind_a_relay: bool = False
    held: deque[tuple[range, StreamingPart]] = field(default_factory=deque)


@dataclass(frozen=True)
class ClosedRound:
    slots: range
    parts: dict[str, list[StreamingPart]]
    is_last: bool
    """Nobody trains any more, so all that is owed has to go now."""
    seconds_open: float = 0.0
    absent: dict[str, int] = field(default_factory=dict)
    """Workers that train but have given nothing, and the rounds that each had missed before."""


class Rounds:
    def __init__(self, fragments: Fragments) -> None:
        self.deadline: float | None = None
        self._fragments = fragments
        self._givers: dict[str, _Giver] = {}
        self._closed: deque[tuple[int, float]] = deque(maxlen=64)
        """Where and when the latest rounds ended."""
        self._first_part_at: float | None = None
        self._quorum_at: float | None = None

    def still_held(self, worker: str) -> int:
        return len(self._givers[worker].held) if worker in self._givers else 0

    def add(self, worker: str, part: StreamingPart, plan: Plan, now: float) -> None:
        giver, stretch = self._givers.setdefault(worker, _Giver()), part.stretch
        # A part that was made for an earlier master may lie laps ahead of this one.
        count = self._fragments.count
        shift = max(stretch.start - plan.slot, 0) // count * count
        slots = range(stretch.start - shift, stretch.stop - shift)
        giver.held.append((slots, part))
        giver.has_left = isinstance(part, StreamingRest)
        if giver.has_left:
            return
        giver.reached = slots.stop
        giver.is_behind_a_relay |= isinstance(part, StandIn)
        giver.step_seconds = part.effort.training_seconds / max(part.effort.steps, 1)
        if part.seen < slots.stop <= plan.slot:
            closed_at = next((when for stop, when in self._closed if stop >= slots.stop), now)
            giver.patience = min(giver.patience + now - closed_at, _MOST_PATIENCE_SECONDS)

    def close_if_due(
        self, training: Collection[str], plan: Plan, not_before: float, now: float
    ) -> ClosedRound | None:
        everyone = [self._givers.setdefault(worker, _Giver()) for worker in training]
        active = [giver for giver in everyone if not giver.has_left]
        self.deadline = None
        if not active:
            self._first_part_at = self._quorum_at = None
            parts = self._take(math.inf, training)
            return ClosedRound(range(plan.slot, plan.slot), parts, True)
        # A late part counts too, since its worker may be unable to send another until it is taken.
        given = [giver for giver in active if giver.reached > plan.slot or giver.held]
        if given and self._first_part_at is None:
            self._first_part_at = now
        if 2 * len(given) < len(active) or not any(g.held for g in self._givers.values()):
            self._quorum_at = None
            return None
        self._quorum_at = now if self._quorum_at is None else self._quorum_at
        step_seconds = median_low(giver.step_seconds for giver in given)
        affordable = LONGEST_LAP_FOR_A_LINK * step_seconds * plan.width / self._fragments.count
        took = self._quorum_at - self._closed[-1][1] if self._closed else 0.0
        most = max(affordable - took, took)
        late = [giver for giver in active if giver.reached <= plan.slot]
        awaited = late if len(late) < len(active) else []  # with nobody ahead, none falls behind
        relayed = sum(g.is_behind_a_relay and not g.rounds_missed for g in awaited) / len(active)
        grace_steps = _GRACE_STEPS + _GRACE_STEPS_FOR_A_WHOLE_JOB * relayed
        grace = max(grace_steps * step_seconds, _LEAST_GRACE_SECONDS)
        waits = (min(g.patience, most) + grace * (not g.rounds_missed) for g in awaited)
        if now < (due := max(self._quorum_at + max(waits, default=0), not_before)):
            self.deadline = due
            return None
        absent = {
            worker: giver.rounds_missed
            for worker, giver in zip(training, everyone, strict=True)
            if not (giver.has_left or giver.held or giver.reached > plan.slot)
        }
        for giver in active:
            is_in_time = giver.reached > plan.slot
            giver.rounds_missed = 0 if is_in_time else giver.rounds_missed + 1
            giver.patience *= _PATIENCE_KEPT[is_in_time]
        slots = self._usual_slots(given, plan)
        seconds_open = now - (now if self._first_part_at is None else self._first_part_at)
        self._first_part_at = self._quorum_at = None
        self._closed.append((slots.stop, now))
        return ClosedRound(slots, self._take(slots.stop, training), False, seconds_open, absent)

    def _usual_slots(self, given: list[_Giver], plan: Plan) -> range:
        """Parts may have been made under an earlier plan, so they say what the round covers."""
        firsts = (next((s for s, _ in g.held if s.stop > plan.slot), None) for g in given)
        offers = [slots for slots in firsts if slots is not None]
        if not offers:
            return range(plan.slot, (plan.slot // plan.width + 1) * plan.width)
        usual = sorted(offers, key=lambda slots: slots.stop)[(len(offers) - 1) // 2]
        return range(max(usual.start, plan.slot), usual.stop)

    def _take(self, stop: float, training: Collection[str]) -> dict[str, list[StreamingPart]]:
        taken: dict[str, list[StreamingPart]] = {}
        payloads: set[int] = set()

        def take_first(worker: str, giver: _Giver) -> None:
            taken.setdefault(worker, []).append(part := giver.held.popleft()[1])
            if isinstance(part, StandIn):
                payloads.add(id(part.payload))

        def shares_a_payload(giver: _Giver) -> bool:
            return any(id(part.payload) in payloads for _, part in giver.held)

        for worker, giver in list(self._givers.items()):
            is_gone = worker not in training
            while giver.held and (is_gone or giver.has_left or giver.held[0][0].start < stop):
                take_first(worker, giver)
            if is_gone:
                del self._givers[worker]
        while tied := [item for item in self._givers.items() if shares_a_payload(item[1])]:
            for worker, giver in tied:
                take_first(worker, giver)
        return taken
