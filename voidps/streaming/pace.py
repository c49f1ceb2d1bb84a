"""How wide rounds are, and how often they come.

Progress is worth less the older it is when it lands. Its *age* is half a lap, which it waits on
average to be sent, plus its lateness. Wide rounds shorten the lap, and narrow ones the lateness.
Which wins depends on the link, so the master now and then tries the next width, and keeps the
better one.
"""

import math
from collections import deque
from dataclasses import replace
from statistics import fmean, median

from voidps.streaming.fragments import Fragments
from voidps.streaming.messages import Limit, Plan, StreamingRest
from voidps.streaming.options import StreamingOptions
from voidps.streaming.rounds import LONGEST_LAP_FOR_A_LINK, ClosedRound

_SHARE_OF_A_STEP = 0.03
"""For what a worker can time. The network's threads and the master cost three times as much."""
_LONGEST_LAP_FOR_CPU = 32
"""Steps of microseconds would otherwise hardly ever be shared."""
_MOST_SLOWING_FOR_A_JOINER = 8
_MESSAGE_BYTES = 300
_PACKET_OVERHEAD = 1.06
_ROUNDS_TO_SETTLE, _ROUNDS_TO_JUDGE, _STEPS_TO_JUDGE = 2, 3, 24
_ROUNDS_REMEMBERED = 8
_LONGEST_STAY = 16
_CLEARLY_BETTER = 0.95
_LINK_CHANGED = 1.5
_NO_TIME = 1e-9
_HELD_BACK = 1.4
"""Rounds that take so many times their interval are held back by something else."""


class WidthSearch:
    """Hill climbing over the powers of two from `narrowest` to `widest`."""

    def __init__(self, width: int, narrowest: int, widest: int) -> None:
        self._allowed = range(narrowest, widest + 1)
        self.width = self._best = min(max(width, narrowest), widest)
        self._best_age = math.inf
        self._factor = 2.0
        self._stay = self._stay_left = 1
        self._ages: list[float] = []
        self._steps = 0.0

    def observe(self, age: float, steps: float) -> None:
        """A round of so many steps has closed."""
        self._ages.append(age)
        self._steps += steps
        if len(self._ages) < _ROUNDS_TO_SETTLE + _ROUNDS_TO_JUDGE or self._steps < _STEPS_TO_JUDGE:
            return
        age, self._ages, self._steps = fmean(self._ages[_ROUNDS_TO_SETTLE:]), [], 0.0
        if self.width == self._best:
            if not 1 / _LINK_CHANGED < age / self._best_age < _LINK_CHANGED:
                self._stay = self._stay_left = 1
            self._best_age, self._stay_left = age, self._stay_left - 1
            if self._stay_left <= 0 and not self._try_next():
                self._factor = 1 / self._factor
                self._try_next()
        elif age < _CLEARLY_BETTER * self._best_age:
            self._best, self._best_age = self.width, age
            self._stay_left = self._stay
            self._try_next()
        else:
            self.width, self._factor = self._best, 1 / self._factor
            self._stay = self._stay_left = min(2 * self._stay, _LONGEST_STAY)

    def _try_next(self) -> bool:
        if is_allowed := (width := int(self._best * self._factor)) in self._allowed:
            self.width = width
        return is_allowed


def first_plan(options: StreamingOptions, fragments: Fragments) -> Plan:
    width = max(min(fragments.count // 4, fragments.widest), _narrowest(options, fragments))
    interval, limit = _asked_for(options, width / fragments.count)
    return Plan(0, width, interval, 0.0, 0.0, limit)


class Pace:
    def __init__(self, options: StreamingOptions, fragments: Fragments, plan: Plan) -> None:
        self.not_before = -math.inf
        """The next round may not close earlier, or it would exceed a rate."""
        self.rate_for_joiners = self.rate_for_slow_links = math.inf
        self._options = options
        self._fragments = fragments
        self._search = WidthSearch(plan.width, _narrowest(options, fragments), fragments.widest)
        self._costs: dict[int, deque[float]] = {}
        """By a round's width, the seconds that the typical worker has lately spent on one."""
        self._step_seconds: deque[float] = deque(maxlen=_ROUNDS_REMEMBERED)
        self._delays: deque[float] = deque(maxlen=_ROUNDS_REMEMBERED)
        self._usual_laps: deque[float] = deque(maxlen=_ROUNDS_REMEMBERED)
        """In steps, while nobody was joining."""

    def next_plan(self, plan: Plan, closed: ClosedRound, payload_bytes: int, now: float) -> Plan:
        least_seconds, cause = self._least_seconds(plan, len(closed.slots), payload_bytes)
        self.not_before = now + least_seconds
        parts = [p for ps in closed.parts.values() for p in ps if not isinstance(p, StreamingRest)]
        if closed.is_last or not parts:
            return replace(plan, slot=closed.slots.stop)
        efforts, count, length = [p.effort for p in parts], self._fragments.count, len(closed.slots)
        steps, lateness = median(e.steps for e in efforts), median(e.lateness for e in efforts)
        lap = median(part.effort.steps * count / part.stretch.length for part in parts)
        if self.rate_for_joiners == math.inf:
            self._usual_laps.append(lap)
            self._search.observe(lap / 2 + fmean(effort.lateness for effort in efforts), steps)
        self._step_seconds.append(median(e.training_seconds / max(e.steps, 1) for e in efforts))
        self._delays.append(steps / plan.interval)
        costs = self._costs.setdefault(length, deque(maxlen=_ROUNDS_REMEMBERED))
        costs.append(median(effort.exchange_seconds for effort in efforts))

        width, step_seconds = self._search.width, median(self._step_seconds)
        cost = (
            median(self._costs[width]) if width in self._costs else median(costs) * width / length
        )
        least = least_seconds * width / length, cause
        interval, limit = self._interval(width, step_seconds, cost, least)
        if median(self._delays) > _HELD_BACK:
            is_waiting = 2 * closed.seconds_open > lateness * step_seconds
            limit = Limit.WORKERS if is_waiting else Limit.LINK
        return Plan(closed.slots.stop, width, interval, step_seconds, lateness, limit)

    def _least_seconds(self, plan: Plan, slots: int, payload_bytes: int) -> tuple[float, Limit]:
        """How long a round of this size has to last, and why."""
        nbytes = payload_bytes * _PACKET_OVERHEAD + _MESSAGE_BYTES
        bounds = [(nbytes / (self._options.max_rate or math.inf), Limit.MAX_RATE)]
        joiners_lap = _MOST_SLOWING_FOR_A_JOINER * median(self._usual_laps or [0])
        for rate, lap in (self.rate_for_joiners, joiners_lap), (self.rate_for_slow_links, 0):
            steps = max(lap, LONGEST_LAP_FOR_A_LINK) * slots / self._fragments.count
            bounds.append((min(nbytes / max(rate, 1), steps * plan.step_seconds), Limit.LINK))
        return max(bounds)

    def _interval(
        self, width: int, step_seconds: float, cost: float, least: tuple[float, Limit]
    ) -> tuple[float, Limit]:
        laps = width / self._fragments.count
        bounds = [_asked_for(self._options, laps)]
        if step_seconds > _NO_TIME:
            least_seconds, cause = least
            bounds.append((least_seconds / step_seconds, cause))
            if self._options.frequency == "auto":
                affordable = cost / (_SHARE_OF_A_STEP * step_seconds)
                bounds.append((min(affordable, _LONGEST_LAP_FOR_CPU * laps), Limit.CPU))
        return max(bounds, key=lambda bound: bound[0])


def _asked_for(options: StreamingOptions, laps: float) -> tuple[float, Limit]:
    if options.frequency == "auto" or options.frequency * laps < 1:
        return 1.0, Limit.STEPS
    return options.frequency * laps, Limit.FREQUENCY


def _narrowest(options: StreamingOptions, fragments: Fragments) -> int:
    """A worker sends one part a step at most, so a short lap needs wide rounds."""
    if options.frequency == "auto":
        return 1
    needed = max(fragments.count / options.frequency, 1)
    return min(1 << math.ceil(math.log2(needed)), fragments.widest)
