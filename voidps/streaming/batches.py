"""When a relay sends, and which parts. Parts and the time go in; a deadline comes out.

- A batch needs new parts from half of the relay's sources. It then gives the others half an
  interval, unless they have missed the last two batches. A relay outwaits those behind it.
- A part for slots that have gone up already joins the next batch, so it costs the uplink nothing.
- No part waits for much longer than batches usually take, since a round may be waiting for it.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from voidps.streaming.fragments import Stretch
from voidps.streaming.messages import Plan

_Part = TypeVar("_Part")

_GRACE_STEPS, _GRACE_INTERVALS = 1.5, 0.5
_LEAST_GRACE_SECONDS = 0.002
_MISSES_FORGIVEN = 2
_MISSES_TO_BE_FORGOTTEN = 8
_MOST_WAITING_SECONDS = 10.0


@dataclass
class _SourceQueue(Generic[_Part]):
    waiting: deque[tuple[Stretch, float, _Part]] = field(default_factory=deque)
    misses: int = 0


class Batches(Generic[_Part]):
    def __init__(self) -> None:
        self.deadline: float | None = None
        self.levels = 1
        """Of relays, from this one down."""
        self._sources: dict[str, _SourceQueue[_Part]] = {}
        self._reached = -math.inf
        self._quorum_at: float | None = None
        self._sent_at: float | None = None
        self._usual_seconds = 0.0

    def expect(self, source: str) -> None:
        self._sources.setdefault(source, _SourceQueue())

    def add(self, source: str, stretch: Stretch, levels: int, part: _Part, now: float) -> None:
        self.expect(source)
        self._sources[source].waiting.append((stretch, now, part))
        self.levels = max(self.levels, levels + 1)

    def holds(self, source: str) -> bool:
        return source in self._sources and bool(self._sources[source].waiting)

    def forget(self, source: str) -> None:
        self._sources.pop(source, None)

    def take(
        self, plan: Plan, now: float, at_once: bool
    ) -> tuple[Stretch, list[tuple[str, _Part]]] | None:
        offers = {
            name: offer
            for name, source in self._sources.items()
            if (offer := next((s for s, *_ in source.waiting if s.stop > self._reached), None))
        }
        self.deadline = due = self._due(offers, plan, now)
        if due is None or (now < due and not at_once):
            return None
        late = [source.waiting[-1][0] for source in self._sources.values() if source.waiting]
        choices = sorted(offers.values() or late, key=lambda stretch: stretch.stop)
        usual, taken = choices[(len(choices) - 1) // 2], []
        for name, source in list(self._sources.items()):
            source.misses = 0 if name in offers else source.misses + bool(offers)
            while source.waiting and source.waiting[0][0].start < usual.stop:
                taken.append((name, source.waiting.popleft()[2]))
                source.misses = min(source.misses, _MISSES_FORGIVEN - 1)
            if source.misses >= _MISSES_TO_BE_FORGOTTEN and not source.waiting:
                del self._sources[name]
        self._usual_seconds = now - (now if self._sent_at is None else self._sent_at)
        self._reached, self._sent_at, self._quorum_at, self.deadline = usual.stop, now, None, None
        return usual, taken

    def _due(self, offers: dict[str, Stretch], plan: Plan, now: float) -> float | None:
        arrivals = [source.waiting[0][1] for source in self._sources.values() if source.waiting]
        if not arrivals:
            return None
        steps = max(_GRACE_STEPS, _GRACE_INTERVALS * plan.interval)
        grace = self.levels * max(steps * plan.step_seconds, _LEAST_GRACE_SECONDS)
        awaited = [name for name, each in self._sources.items() if each.misses < _MISSES_FORGIVEN]
        if offers and all(name in offers for name in awaited):
            return now
        if 2 * len(offers) >= len(self._sources):
            self._quorum_at = now if self._quorum_at is None else self._quorum_at
            return self._quorum_at + grace
        return min(arrivals) + min(4 * grace + 1.5 * self._usual_seconds, _MOST_WAITING_SECONDS)
