"""The master's arithmetic: from a round's parts to the change that it publishes.

1. The mean of the parts, weighted by their workers' credits, is added to what is `owed`.
2. The mean, times a *gain*, also fills a `reservoir`, which drains into `owed` over some 80 steps.
   So a direction that lasts is taken again, and noise is not. That is how N workers move faster
   than one. The gain is zero for one worker, and for workers that all send the same.
3. `owed` is published, quantised. What the quantiser misses stays owed.

Only the master and its checkpoints have these arrays, so copies need no state to fold a round.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

from voidps import NonFiniteUpdateError
from voidps.compression import BlockQuantiser, Span
from voidps.replica import Array, Arrays, dense
from voidps.streaming import credits
from voidps.streaming.agreement import Probe
from voidps.streaming.fragments import Fragments, Stretch
from voidps.streaming.messages import StandIn, StreamingPart, StreamingRest
from voidps.streaming.rounds import ClosedRound

logger = logging.getLogger("voidps")

_RESERVOIR_STEPS = 80
_GAIN_A_DOUBLING = 1.35
_GROWN_AGE = 600
"""In a younger model directions soon change, so taking them again overshoots."""


class Merger:
    def __init__(self, fragments: Fragments) -> None:
        self.owed: Arrays = {}
        self.reservoir: Arrays = {}
        self._fragments = fragments
        self._rests: Arrays = {}
        """The sum of the waiting rests, each times its credit. They are too large to keep."""
        self._credits: Counter[str] = Counter()
        self._gained: Counter[str] = Counter()
        """The part of the credits that has come since the last round."""
        self._heard: set[str] = set()
        self._rested: set[str] = set()
        """Those with credit whose last part was a rest."""
        self._drained_at: dict[int, float] = {}
        self._agreement = 1.0

    def receive(self, worker: str, part: StreamingPart) -> None:
        codec, spans = BlockQuantiser(part.bits), self._fragments.spans(part.stretch)
        self._heard.add(worker)
        if codec.is_zero(part.payload, spans):
            return  # a worker that has done nothing does not dilute the others
        self._credits[worker] += credits.earned_by(part.effort)
        self._gained[worker] += credits.earned_by(part.effort)
        self._rested.discard(worker)
        if isinstance(part, StreamingRest):
            self._rested.add(worker)
            codec.add(
                part.payload,
                self._fragments.make_arrays(self._rests, spans),
                spans,
                self._credits[worker],
            )

    def merge(
        self, closed: ClosedRound, weights: Arrays, steps: float, live: Collection[str]
    ) -> None:
        """The furthest rank has taken `steps` so far."""
        total = self._credits.total() + self._kept_for(closed.absent)
        stretch = Stretch(closed.slots.start, closed.slots.stop)
        terms = self._terms(closed, total)
        for _, spans, _ in terms:
            self._fragments.make_arrays(self.owed, spans)
        moving = [span for span in self._fragments.spans(stretch) if span[0] in self.owed]
        probe = Probe(self.owed, moving)
        for part, spans, share in terms:
            BlockQuantiser(part.bits).add(part.payload, self.owed, spans, share)
            probe.read()
        lap = self._lap(closed.slots, steps)
        # Relays' means agree better than the parts in them did.
        told = [p.cosine for p, *_ in terms if isinstance(p, StandIn) and p.cosine is not None]
        if (cosine := fmean(told) if told else probe.mean_cosine()) is not None:
            # Noise cancels within a part, so parts agree better than the steps in them do.
            self._agreement = cosine / (cosine + max(lap, 1) * (1 - cosine))
        # A pretrained model is as old as the steps that it would take to build its weights.
        if gain := self._gain(age=max(steps, lap * probe.times_within(weights))):
            for part, spans, share in terms:
                reservoir = self._fragments.make_arrays(self.reservoir, spans)
                BlockQuantiser(part.bits).add(part.payload, reservoir, spans, gain * share)
        # A run that has just begun may be over before a slow reservoir has drained.
        self._drain_reservoir(moving, lap / (lap + min(_RESERVOIR_STEPS, steps / 4 + 1)))
        # No more will come from a worker that has vanished, so no share is kept for it.
        self._rested.intersection_update(self._credits)
        for worker in sorted(self._credits.keys() - {*live, *self._rested}):
            total -= self._credits.pop(worker)
        if rests := self._rests:
            whole = [(name, 0, rest.size) for name, rest in rests.items()]
            dense.add(self._fragments.make_arrays(self.owed, whole), rests, 1 / total)
            self._rests = {}

    def pay(self, stretch: Stretch, codec: BlockQuantiser) -> Array:
        """What is owed in a stretch, encoded."""
        spans = self._fragments.spans(stretch)
        try:
            payload = codec.encode(self.owed, None, spans)
        except NonFiniteUpdateError:
            logger.warning("the workers' progress overflows; a round of it is left out")
            self.forget()
            payload = codec.encode(self._fragments.make_arrays(self.owed, spans), None, spans)
        codec.add(payload, self.owed, spans, -1)
        self._credits = credits.after_a_round(self._credits)
        return payload

    def forget(self, *, keeps_reservoir: bool = False) -> None:
        self.owed, self._credits = {}, Counter()
        self.reservoir = self.reservoir if keeps_reservoir else {}

    def remember_only(self, members: Collection[str]) -> None:
        self._heard.intersection_update(members)

    def save(self) -> dict[str, Any]:
        """Credits are left out: they belong to processes, and are soon earned again."""
        return {
            "agreement": self._agreement,
            "drained_at": list(self._drained_at.items()),
            **{f"owed/{name}": array for name, array in self.owed.items()},
            **{f"reservoir/{name}": array for name, array in self.reservoir.items()},
        }

    def load(self, saved: Mapping[str, Any]) -> None:
        self._agreement, self._drained_at = saved["agreement"], dict(saved["drained_at"])
        for prefix, arrays in (("owed/", self.owed), ("reservoir/", self.reservoir)):
            names = self._fragments.layout.weights
            arrays |= {name: saved[prefix + name] for name in names if prefix + name in saved}

    def _terms(
        self, closed: ClosedRound, total: float
    ) -> list[tuple[StreamingPart, tuple[Span, ...], float]]:
        """Each payload once, with its share of the mean."""
        shares: defaultdict[int, float] = defaultdict(float)
        by_payload = {}
        for worker, parts in closed.parts.items():
            for part in parts if self._credits[worker] else ():
                scale = part.scale if isinstance(part, StandIn) else 1
                shares[id(part.payload)] += scale * self._credits[worker] / total
                by_payload[id(part.payload)] = part
        return [(p, self._fragments.spans(p.stretch), shares[key]) for key, p in by_payload.items()]

    def _kept_for(self, absent: Mapping[str, int]) -> float:
        """Credit for those who have most likely done as much, and whose parts are still to come.

        Without it, the same stretch of training would count in full now, and again with theirs.
        """
        usual, self._gained = self._gained.total() / max(len(self._gained), 1), Counter()
        return sum(
            usual * credits.KEPT_A_ROUND**missed
            for worker, missed in absent.items()
            if worker in self._credits or worker not in self._heard
        )

    def _gain(self, age: float) -> float:
        if len(self._credits) < 2:
            return 0.0
        # So many equal workers would give a mean that is as noisy as this one.
        workers = self._credits.total() ** 2 / sum(credit**2 for credit in self._credits.values())
        noise = (1 - self._agreement) ** 4
        return _GAIN_A_DOUBLING * math.log2(workers) * min(age / _GROWN_AGE, 1) * noise

    def _lap(self, slots: range, steps: float) -> float:
        """The steps since these fragments' last round."""
        fragments = [slot % self._fragments.count for slot in slots]
        lap = steps - min((self._drained_at.get(f, steps) for f in fragments), default=steps)
        self._drained_at |= dict.fromkeys(fragments, steps)
        return lap

    def _drain_reservoir(self, spans: Sequence[Span], fraction: float) -> None:
        for name, start, stop in spans:
            for begin in range(start, stop, dense.BLOCK) if name in self.reservoir else ():
                block = slice(begin, min(begin + dense.BLOCK, stop))
                drained = self.reservoir[name][block] * fraction
                self.reservoir[name][block] -= drained
                self.owed[name][block] += drained
