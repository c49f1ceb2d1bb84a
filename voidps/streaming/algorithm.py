"""Streaming as an algorithm on the log. docs/streaming.md gives the rule and its reasons."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from voidps import ProtocolError
from voidps.compression import BlockQuantiser
from voidps.replica import (
    Algorithm,
    Array,
    Arrays,
    Layout,
    Ledger,
    Member,
    Occasion,
    SharedModel,
    Update,
    UpdateSize,
    Verdict,
    Weights,
    Work,
    dense,
)
from voidps.streaming.combiner import PartCombiner
from voidps.streaming.fragments import Fragments, Stretch
from voidps.streaming.merger import Merger
from voidps.streaming.messages import (
    EXACT,
    Limit,
    MergedParts,
    Plan,
    QuantisedChange,
    StreamingPart,
    StreamingRest,
    StreamingRound,
)
from voidps.streaming.options import StreamingOptions
from voidps.streaming.pace import Pace, first_plan
from voidps.streaming.rounds import ClosedRound, Rounds
from voidps.streaming.sender import Sender

_FEWEST_REST_BITS = 4
_SMALL_REST_BYTES = 1 << 19
_OUT_OF_RANGE = "a part's slots, bits or figures are out of range"
_PLAN, _ROUNDS = "plan", "rounds"


class Streaming(Algorithm):
    def __init__(self, options: StreamingOptions) -> None:
        self.options = options
        self._codec = BlockQuantiser(options.bits)
        self._fragments: Fragments
        self._pace: Pace | None = None
        self._saved_merger: dict[str, Any] = {}
        """From the checkpoint, until this master's first round."""

    def figures(self, shared: SharedModel) -> dict[str, object]:
        rounds, limit = int(shared.state[_ROUNDS][0]), self._plan(shared).limit
        return {"rounds": rounds, "limited_by": limit.name.lower(), **self._sender.figures()}

    # On every copy

    def new_state(self, layout: Layout) -> Arrays:
        plan = first_plan(self.options, self._fragments_of(layout))
        return {_PLAN: _as_numbers(plan), _ROUNDS: np.zeros(1, np.int64)}

    def add(self, update: Update, weights: Mapping[str, Array], factor: float) -> None:
        assert isinstance(update, QuantisedChange)
        spans, codec = self._fragments.spans(update.stretch), BlockQuantiser(update.bits)
        Weights.of(weights).add_change(spans, update.payload, factor, codec)

    def fold(
        self, update: Update, shared: SharedModel, local: Mapping[str, Array] | None, workers: int
    ) -> None:
        assert isinstance(update, StreamingRound)
        self._fragments_of(shared.layout)
        if local is None:
            self.add(update, shared.weights, 1)
        else:
            spans, codec = self._fragments.spans(update.stretch), BlockQuantiser(update.bits)
            Weights.of(local).fold_change(spans, update.payload, shared.weights, codec)
        shared.state[_PLAN][:] = _as_numbers(update.plan)
        shared.state[_ROUNDS] += 1

    # On a worker

    def share(self, work: Work, occasion: Occasion) -> Update | None:
        local, shared, plan = work.local, work.shared.weights, self._plan(work.shared)
        if occasion is not Occasion.STEP:
            return self._rest(work, plan)
        local.weights.require_finite(shared, local.trainable, self._codec)
        if (slots := self._sender.due_slots(work, plan)) is None:
            return None
        stretch = Stretch(slots.start, slots.stop, self._fragments.left_out_but(local.trainable))
        payload = local.weights.read_progress(self._fragments.spans(stretch), shared, self._codec)
        part = StreamingPart(
            stretch, self._codec.bits, payload, plan.slot, self._sender.effort(work)
        )
        self._sender.sent(work, plan, slots)
        return part

    def steps_unsent(self, work: Work) -> int:
        return work.steps - min(self._sender.last_sent_in)

    def is_quiet(self, work: Work) -> bool:
        return self._sender.due_slots(work, self._plan(work.shared)) is None

    def must_wait(self, work: Work) -> bool:
        return False

    def _rest(self, work: Work, plan: Plan) -> StreamingRest | None:
        local, shared = work.local.weights, work.shared.weights
        sent = {
            name
            for part in work.on_their_way
            if isinstance(part, StreamingPart)
            for name, _, _ in self._fragments.spans(part.stretch)
        }
        moved = [n for n in local if n in sent or not dense.same_bits(local[n], shared[n])]
        if not moved and not work.unshared_steps:
            return None
        unsent = dense.difference(local, shared, moved)
        for part in work.on_their_way:
            self.add(part, unsent, -1)
        stretch, codec = self._whole(plan.slot, unsent), self._rest_codec
        payload = codec.encode(unsent, None, self._fragments.spans(stretch))
        return StreamingRest(stretch, codec.bits, payload, plan.slot, self._sender.effort(work))

    # For relays

    def combiner(self) -> PartCombiner:
        return PartCombiner(lambda: self._fragments, self._plan, self._codec)

    def split(self, merged: Update, count: int, layout: Layout) -> Sequence[Update]:
        parts: Sequence[Update] = [merged]
        if isinstance(merged, MergedParts):
            if not (0 < merged.scale < np.inf and 0 <= (merged.cosine or 0) <= 1):
                raise ProtocolError("the figures of merged parts are out of range")
            parts = stand_ins = merged.stand_ins()
            for part in stand_ins:
                _check_figures(part)
        if not 0 < count == len(parts):
            raise ProtocolError(f"{len(parts)} merged parts came with {count} workers' counts")
        self.check(parts[0], layout)
        return parts

    # On the master

    def check(self, update: Update, layout: Layout) -> None:
        if not isinstance(update, StreamingPart):
            raise ProtocolError(f"this job takes no {type(update).__name__} from a worker")
        _check_figures(update)
        fragments = self._fragments_of(layout)
        codec = self._rest_codec if isinstance(update, StreamingRest) else self._codec
        if not 0 < update.stretch.length <= fragments.count or update.bits != codec.bits:
            raise ProtocolError(_OUT_OF_RANGE)
        codec.check(update.payload, fragments.spans(update.stretch), layout)

    def size_of(self, update: Update, layout: Layout, steps: int) -> UpdateSize | None:
        assert isinstance(update, StreamingPart)
        if self._codec.bits == EXACT:
            return None
        spans, codec = self._fragments.spans(update.stretch), BlockQuantiser(update.bits)
        return UpdateSize(codec.magnitude(update.payload, spans, layout), update.effort.steps)

    def gather(self, update: Update, giver: Member, shared: SharedModel, now: float) -> Verdict:
        assert isinstance(update, StreamingPart)
        plan = self._plan(shared)
        self._begin_to_lead(shared)
        self._merger.receive(giver.worker, update)
        if isinstance(update, StreamingRest):  # the merger has its values
            stretch = self._whole(plan.slot, {})
            update = replace(update, stretch=stretch, payload=np.empty(0, np.uint8))
        self._rounds.add(giver.worker, update, plan, now)
        return Verdict.HOLD

    def publish(self, shared: SharedModel, ledger: Ledger, now: float, last: bool) -> Update | None:
        if last and self._saved_merger:
            self._begin_to_lead(shared)
        if self._pace is None:
            return None
        plan, training = self._plan(shared), [] if last else [m.worker for m in ledger.training]
        closed = self._rounds.close_if_due(training, plan, self._pace.not_before, now)
        if closed is None or (closed.is_last and not closed.parts and not self._merger.owed):
            return None
        self._merger.remember_only(ledger.members)
        live = [member.worker for member in ledger.live]
        self._merger.merge(closed, shared.weights, max(ledger.steps_by_rank().values()), live)
        if closed.is_last:
            stretch, codec = self._whole(plan.slot, self._merger.owed), self._rest_codec
            payload = self._merger.pay(stretch, codec)
            # Workers that have only left may come back, as after a stop.
            self._merger.forget(keeps_reservoir=not any(m.is_finished for m in ledger.live))
        else:
            stretch, codec = self._stretch_of(closed), self._codec
            payload = self._merger.pay(stretch, codec)
        plan = self._pace.next_plan(plan, closed, payload.nbytes, now)
        return StreamingRound(stretch, codec.bits, payload, plan)

    def still_held(self, worker: str) -> int:
        return self._rounds.still_held(worker)

    def limit_rate(self, for_joiners: float, for_slow_links: float) -> None:
        if self._pace is not None:
            self._pace.rate_for_joiners = for_joiners
            self._pace.rate_for_slow_links = for_slow_links

    def deadline(self) -> float | None:
        return self._rounds.deadline if self._pace else None

    def save_merger(self, shared: SharedModel | None) -> dict[str, Any]:
        if self._pace is None or shared is None:
            return self._saved_merger
        return {_ROUNDS: int(shared.state[_ROUNDS][0]), **self._merger.save()}

    def load_merger(self, saved: dict[str, Any]) -> None:
        self._saved_merger = saved

    def _begin_to_lead(self, shared: SharedModel) -> None:
        if self._pace is None:
            self._pace = Pace(self.options, self._fragments_of(shared.layout), self._plan(shared))
            saved, self._saved_merger = self._saved_merger, {}
            # A copy that has come from a worker may be rounds ahead, and hold some of it already.
            if saved.get(_ROUNDS) == shared.state[_ROUNDS][0]:
                self._merger.load(saved)

    def _stretch_of(self, closed: ClosedRound) -> Stretch:
        """An exact job owes nothing from round to round, so its master's death loses nothing."""
        given = [part.stretch for parts in closed.parts.values() for part in parts]
        usual = Stretch(closed.slots.start, closed.slots.stop)
        covered = given if self._codec.bits == EXACT else []
        return self._fragments.covering(usual, covered, self._merger.owed)

    # The parts, made once the model is known

    @cached_property
    def _sender(self) -> Sender:
        return Sender(self._fragments)

    @cached_property
    def _rounds(self) -> Rounds:
        return Rounds(self._fragments)

    @cached_property
    def _merger(self) -> Merger:
        return Merger(self._fragments)

    @cached_property
    def _rest_codec(self) -> BlockQuantiser:
        nbytes = self._fragments.layout.nbytes
        cheap = (bits for bits in (EXACT, 8) if nbytes * bits / EXACT <= _SMALL_REST_BYTES)
        return BlockQuantiser(max(self._codec.bits, _FEWEST_REST_BITS, *cheap))

    def _fragments_of(self, layout: Layout) -> Fragments:
        if not hasattr(self, "_fragments"):
            self._fragments = Fragments(layout, self._codec)
        return self._fragments

    def _whole(self, slot: int, arrays: Mapping[str, Array]) -> Stretch:
        fragments = self._fragments
        return Stretch(slot, slot + fragments.count, fragments.left_out_but(tuple(arrays)))

    def _plan(self, shared: SharedModel) -> Plan:
        """A resumed run may have other options than those under which the plan was made."""
        slot, width, interval, step_seconds, lateness, limit = shared.state[_PLAN].tolist()
        width = min(int(width), self._fragments_of(shared.layout).widest)
        return Plan(int(slot), width, interval, step_seconds, lateness, Limit(int(limit)))


def _check_figures(part: StreamingPart) -> None:
    figures = (*vars(part.effort).values(), abs(part.stretch.start), part.seen)
    if not all(0 <= figure < 2**63 for figure in figures):
        raise ProtocolError(_OUT_OF_RANGE)


def _as_numbers(plan: Plan) -> Array:
    return np.array(list(vars(plan).values()), np.float64)
