"""A relay's arithmetic: the parts of its workers, as one.

As on the master, the mean of the parts, weighted by credit, is added to what is `owed`, and what
the quantiser misses stays owed. A worker that finishes takes its share of that up with its rest.

If rounds come back late, the workers get the mean at once, as a *preview*. So they stay as close to
each other as on a fast link, and only the sites drift apart, whose means are less noisy.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

from voidps import NonFiniteUpdateError
from voidps.compression import BlockQuantiser
from voidps.replica import Arrays, SharedModel, Update
from voidps.streaming import credits
from voidps.streaming.agreement import Probe
from voidps.streaming.batches import Batches
from voidps.streaming.fragments import Fragments, Stretch
from voidps.streaming.messages import EXACT, MergedParts, Plan, StreamingPart, StreamingRest

_BATCHES_TIMED = 16
_LEAST_SECONDS_TO_BE_FAR = 0.04


class Combined(NamedTuple):
    update: Update
    sources: Sequence[str]
    previews: Mapping[int, Update]


class _Waiting(NamedTuple):
    givers: Sequence[str]
    parts: MergedParts


class PartCombiner:
    def __init__(
        self,
        fragments: Callable[[], Fragments],
        plan_of: Callable[[SharedModel], Plan],
        codec: BlockQuantiser,
    ) -> None:
        """The fragments are known once the first part has been checked."""
        self._fragments, self._plan_of, self._codec = fragments, plan_of, codec
        self._batches = Batches[_Waiting]()
        self._owed: Arrays = {}
        self._credits: Counter[str] = Counter()
        self._rests: deque[tuple[str, str, StreamingRest]] = deque()
        self._unanswered: deque[tuple[int, float]] = deque(maxlen=_BATCHES_TIMED)
        """Where the batches that no round has reached yet end, and when they went up."""
        self._round_trips: deque[float] = deque(maxlen=_BATCHES_TIMED)

    @property
    def deadline(self) -> float | None:
        return self._batches.deadline

    def add(self, source: str, givers: Sequence[str], update: Update, now: float) -> bool:
        if isinstance(update, StreamingRest):
            if is_owed_something := givers[0] in self._credits and self._codec.bits != EXACT:
                self._rests.append((source, givers[0], update))
            return is_owed_something
        if isinstance(update, StreamingPart):
            if self._codec.is_zero(update.payload, self._fragments().spans(update.stretch)):
                return False  # its worker has earned no credit, which the master has to see
            update = MergedParts.of(update)
        assert isinstance(update, MergedParts)
        for giver, details in zip(givers, update.details, strict=True):
            self._credits[giver] += credits.earned_by(details.effort)
        self._batches.add(source, update.stretch, update.levels, _Waiting(givers, update), now)
        return True

    def expect(self, source: str) -> None:
        self._batches.expect(source)

    def forget(self, source: str) -> None:
        self._batches.forget(source)

    def take(self, shared: SharedModel, now: float, at_once: bool) -> Combined | None:
        if self._rests and not self._batches.holds(self._rests[0][0]):
            source, worker, rest = self._rests.popleft()
            if source == worker:
                self.forget(source)
            return Combined(self._with_what_is_owed(worker, rest), [source], {})
        self._time_the_rounds(plan := self._plan_of(shared), now)
        batch = self._batches.take(plan, now, at_once or bool(self._rests))
        if batch is None:
            return None
        stretch, taken = batch
        merged = self._merge(stretch, [each for _, each in taken])
        self._unanswered.append((stretch.stop, now))
        previews = self._previews(merged, taken) if self._is_far(plan) else {}
        return Combined(merged, [source for source, _ in taken], previews)

    def _time_the_rounds(self, plan: Plan, now: float) -> None:
        while self._unanswered and self._unanswered[0][0] <= plan.slot:
            self._round_trips.append(now - self._unanswered.popleft()[1])

    def _is_far(self, plan: Plan) -> bool:
        """Whether rounds come back so late that a preview is worth its bytes."""
        least = max(plan.step_seconds, _LEAST_SECONDS_TO_BE_FAR)
        return median(self._round_trips or [0]) >= least

    def _previews(
        self, merged: MergedParts, taken: list[tuple[str, _Waiting]]
    ) -> dict[int, Update]:
        """A worker may be about to send any other fragment, so a preview has its part's own."""
        stand_ins = {
            place: replace(waiting.parts, payload=merged.payload).stand_ins()[0]
            for place, (_, waiting) in enumerate(taken)
            if waiting.parts.levels == 0 and waiting.parts.stretch == merged.stretch
        }
        return dict(stand_ins) if len(merged.details) > 1 else {}

    def _merge(self, usual: Stretch, batch: list[_Waiting]) -> MergedParts:
        fragments, codec, total = self._fragments(), self._codec, self._credits.total()
        for each in batch:
            fragments.make_arrays(self._owed, fragments.spans(each.parts.stretch))
        # An exact job owes nothing from batch to batch, so a relay's death loses nothing.
        covered = [each.parts.stretch for each in batch] if codec.bits == EXACT else []
        stretch = fragments.covering(usual, covered, self._owed)
        spans = fragments.spans(stretch)
        probe, credit = Probe(self._owed, spans), 0
        for givers, parts in batch:
            credit += (weight := sum(self._credits[giver] for giver in givers))
            factor = parts.scale * weight / total
            codec.add(parts.payload, self._owed, fragments.spans(parts.stretch), factor)
            probe.read()
        try:
            payload = codec.encode(self._owed, None, spans)
        except NonFiniteUpdateError:  # the master would leave it out too
            self._owed = {}
            payload = codec.encode(fragments.make_arrays(self._owed, spans), None, spans)
        codec.add(payload, self._owed, spans, -1)
        self._credits = credits.after_a_round(self._credits)
        below = [each.parts.cosine for each in batch if each.parts.cosine is not None]
        cosine = fmean(below) if below else probe.mean_cosine()
        details = tuple(details for each in batch for details in each.parts.details)
        scale, levels = total / (credit or total), self._batches.levels
        return MergedParts(stretch, codec.bits, payload, scale, cosine, levels, details)

    def _with_what_is_owed(self, worker: str, rest: StreamingRest) -> StreamingRest:
        """`owed` is a mean, so it stays as it is for the others."""
        fragments, codec = self._fragments(), BlockQuantiser(rest.bits)
        whole = {name: array.copy() for name, array in self._owed.items()}
        spans = fragments.spans(rest.stretch)
        codec.add(rest.payload, fragments.make_arrays(whole, spans), spans)
        self._credits.pop(worker, None)
        self._owed = self._owed if self._credits else {}
        stretch = fragments.covering(rest.stretch, [], whole)
        try:
            payload = codec.encode(whole, None, fragments.spans(stretch))
        except NonFiniteUpdateError:
            return rest
        return replace(rest, stretch=stretch, payload=payload)
