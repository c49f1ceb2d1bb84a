"""How wide rounds are, and how often they come.

Progress is worth less the older it is when it lands. Its *age* is half a lap, which it waits on
average to be sent, plus its lateness. Wide rounds shorten the lap, and narrow ones the lateness.
Which wins depends on the link, so the master now and then tries the next width, and keeps the
better one.
"""

import math
from collections import deque
from statistics import fmean, median, median_high

from voidps.streaming.fragments import Fragments
from voidps.streaming.messages import Limit, Plan, StreamingRest
from voidps.streaming.options import StreamingOptions
from voidps.streaming.rounds import ClosedRound

_SHARE_OF_A_STEP = 0.1
_LONGEST_LAP_FOR_CPU = 32
"""Steps of microseconds would otherwise hardly ever be shared."""
_MESSAGE_BYTES = 300
_PACKET_OVERHEAD = 1.06
_ROUNDS_TO_SETTLE, _ROUNDS_TO_JUDGE = 3, 8
_LONGEST_REST = 16
_CLEARLY_BETTER = 0.95
_LINK_CHANGED = 1.5


class WidthSearch:
    """Hill climbing over the powers of two from `narrowest` to `widest`."""

    def __init__(self, width: int, narrowest: int, widest: int) -> None:
        self._allowed = range(narrowest, widest + 1)
        self.width = self._best = min(max(width, narrowest), widest)
        self._best_age = math.inf
        self._factor = 2.0
        self._rest = self._rest_left = 1
        self._ages: list[float] = []

    def observe(self, age: float) -> None:
        self._ages.append(age)
        if len(self._ages) < _ROUNDS_TO_SETTLE + _ROUNDS_TO_JUDGE:
            return
        age, self._ages = fmean(self._ages[_ROUNDS_TO_SETTLE:]), []
        if self.width == self._best:
            if not 1 / _LINK_CHANGED < age / self._best_age < _LINK_CHANGED:
                self._rest = self._rest_left = 1
            self._best_age, self._rest_left = age, self._rest_left - 1
            if self._rest_left <= 0 and not self._try_next():
                self._factor = 1 / self._factor
                self._try_next()
        elif age < _CLEARLY_BETTER * self._best_age:
            self._best, self._best_age = self.width, age
            self._rest_left = self._rest
            self._try_next()
        else:
            self.width, self._factor = self._best, 1 / self._factor
            self._rest = self._rest_left = min(2 * self._rest, _LONGEST_REST)

    def _try_next(self) -> bool:
        if is_allowed := (width := int(self._best * self._factor)) in self._allowed:
            self.width = width
        return is_allowed


def first_plan(options: StreamingOptions, fragments: Fragments) -> Plan:
    width = max(fragments.widest // 2, _narrowest(options, fragments))
    interval, limit = _asked_for(options, width / fragments.count)
    return Plan(0, width, interval, 0, limit)


class Pace:
    def __init__(self, options: StreamingOptions, fragments: Fragments, plan: Plan) -> None:
        self.not_before = -math.inf
        """The next round may not close earlier, or it would exceed `max_rate`."""
        self._options = options
        self._fragments = fragments
        self._search = WidthSearch(plan.width, _narrowest(options, fragments), fragments.widest)
        self._costs: deque[float] = deque(maxlen=_ROUNDS_TO_JUDGE)
        """In each round, the seconds that the typical worker spent on it."""
        self._delays: deque[float] = deque(maxlen=_ROUNDS_TO_JUDGE)
        self._step_seconds = 0.0

    def next_plan(self, plan: Plan, closed: ClosedRound, payload_bytes: int, now: float) -> Plan:
        round_seconds = 0.0
        if self._options.max_rate is not None:
            round_seconds = (
                payload_bytes * _PACKET_OVERHEAD + _MESSAGE_BYTES
            ) / self._options.max_rate
            self.not_before = now + round_seconds
        parts = [p for ps in closed.parts.values() for p in ps if not isinstance(p, StreamingRest)]
        if closed.is_last or not parts:
            return Plan(closed.slots.stop, plan.width, plan.interval, plan.lateness, plan.limit)
        efforts, count = [part.effort for part in parts], self._fragments.count
        lateness = median_high(effort.lateness for effort in efforts)
        lap = median(part.effort.steps * count / part.stretch.length for part in parts)
        step_seconds = median(e.training_seconds / max(e.steps, 1) for e in efforts)
        self._step_seconds += (step_seconds - self._step_seconds) / (4 if self._costs else 1)
        self._costs.append(median(effort.exchange_seconds for effort in efforts))
        self._delays.append(median(effort.steps for effort in efforts) / plan.interval)
        self._search.observe(lap / 2 + fmean(effort.lateness for effort in efforts))
        width = self._search.width
        interval, limit = self._interval(width, round_seconds * width / len(closed.slots))
        if fmean(self._delays) > 1.25:
            is_waiting = 2 * closed.seconds_open > lateness * self._step_seconds
            limit = Limit.WORKERS if is_waiting else Limit.LINK
        return Plan(closed.slots.stop, width, interval, lateness, limit)

    def _interval(self, width: int, round_seconds: float) -> tuple[float, Limit]:
        laps = width / self._fragments.count
        bounds = [_asked_for(self._options, laps)]
        if self._step_seconds:
            bounds.append((round_seconds / self._step_seconds, Limit.MAX_RATE))
            if self._options.frequency == "auto":
                affordable = median(self._costs) / (_SHARE_OF_A_STEP * self._step_seconds)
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
