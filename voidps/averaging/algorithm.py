"""The arithmetic of parameter averaging.

A worker trains alone for `frequency` steps, contributes how far it has moved, and waits. The master
sums the contributions and logs their mean. Every copy runs the strategy on that mean, so the round
number and the momentum are part of the shared model, and outlive the master.

A worker that finds its round closed contributes what it has at once. That is carried into the open
round, unless the model has moved on too far for it to be of use.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from voidps import Clipboard, ProtocolError, VoidMessage
from voidps.averaging.messages import Contribution, RoundMean
from voidps.averaging.options import AveragingOptions
from voidps.averaging.outer_step import largest, outer_step
from voidps.averaging.rounds import Attendance
from voidps.averaging.sums import RoundSum, Segments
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
    Work,
    dense,
)

logger = logging.getLogger("voidps")

_ROUNDS = "rounds"  # closed so far, which is also the number of the open one
_STEPS = "steps"  # of the strategy: the rounds that had any weight
_MOMENTUM = "momentum/"
_ON_CLIPBOARD = "averaging"
_MOST_ROUNDS_CARRIED = 10
_ANNOUNCED_BYTES = 1 << 16
"""A larger upload follows an empty piece, by which the master tells a slow link from slow steps."""


@dataclass
class Lateness:
    """The contributions that have missed their round under this master."""

    carried_submissions: int = 0
    late_submissions: int = 0
    """Those that were dropped."""
    dropped_steps: int = 0


class Averaging(Algorithm):
    def __init__(self, options: AveragingOptions) -> None:
        self.options = options
        self.clipboard = Clipboard()
        self.lateness: Lateness | None = None
        """On the master, from its first round on."""
        self._segments: Segments
        self._training_in = 0  # a worker's round
        self._gave_as: int | None = None  # its rank, while its contribution is on its way
        self._attendance = Attendance(options.round_timeout)
        self._left_behind: set[str] = set()

    # On every copy

    def new_state(self, layout: Layout) -> Arrays:
        self._segments_of(layout)
        return {_ROUNDS: np.zeros(1, np.int64), _STEPS: np.zeros(1, np.int64)}

    def add(self, update: Update, weights: Mapping[str, Array], factor: float) -> None:
        assert isinstance(update, Contribution | RoundMean)
        if isinstance(update, Contribution):
            weights = self._segments.views(weights, update.segment)
        dense.add(weights, update.changes, factor)

    def fold(
        self, update: Update, shared: SharedModel, local: Mapping[str, Array] | None, workers: int
    ) -> None:
        assert isinstance(update, RoundMean)
        shared.state[_ROUNDS] += 1
        shared.state[_STEPS] += update.has_weight
        strategy, step = self.options.strategy, int(shared.state[_STEPS][0])
        changes = update.changes
        if update.has_weight and not changes and strategy.has_momentum:
            moving = (name for name in shared.weights if _MOMENTUM + name in shared.state)
            changes = {name: np.zeros_like(shared.weights[name]) for name in moving}
        for name, change in changes.items():
            weights, limit = shared.weights[name], largest(shared.layout.weights[name].dtype)
            momentum = _momentum(shared, name) if strategy.has_momentum else change[:0]
            for part in dense.blocks(change.size):
                move = outer_step(
                    strategy, step, weights[part], change[part], momentum[part], limit
                )
                if local is not None:
                    local[name][part] += move
        # A giver whose sync() was cancelled has trained on, and that counts for the next round.
        if self._gave_as in update.ranks:
            self._training_in, self._gave_as = open_round(shared), None

    # On a worker

    def start_afresh(self, work: Work) -> None:
        self._training_in = open_round(work.shared)

    def share(self, work: Work, occasion: Occasion) -> list[Contribution] | None:
        local, shared = work.local.weights, work.shared.weights
        rounds_late = open_round(work.shared) - self._training_in
        is_early = not rounds_late and work.unshared_steps < self.options.frequency
        if occasion is Occasion.STEP and (is_early or work.on_their_way):
            dense.require_finite(local, shared, work.local.trainable)
            return None
        changes = self._unsent(work)
        if not (changes or work.unshared_steps):
            return None
        self._gave_as = work.rank
        steps = max(work.unshared_steps, 1)
        weight = self._weight(work, steps)
        empty = Contribution(self._training_in, {}, weight, steps, work.unshared_seconds)
        if rounds_late > _MOST_ROUNDS_CARRIED:
            return [empty]  # the master will only count it, so its changes need not travel
        pieces = [replace(empty, changes=c, segment=n, is_last=False) for n, c in changes.items()]
        if not pieces or work.shared.layout.nbytes > _ANNOUNCED_BYTES:
            pieces.insert(0, replace(empty, is_last=False))
        return [*pieces[:-1], replace(pieces[-1], is_last=True)]

    def _unsent(self, work: Work) -> dict[int, Arrays]:
        """By segment, in arrays that can be freed one by one. Empty if nothing has moved."""
        local, shared, segments = work.local.weights, work.shared.weights, self._segments
        # A weight that was frozen during the round may have moved before that.
        trainable = set(local if work.on_their_way else work.local.trainable)
        moving = {n: local[n] for n in local if n in trainable or _has_moved(work, n)}
        changes = {}
        for segment in range(len(segments.places)):
            if new := segments.views(moving, segment):
                changes[segment] = dense.difference(new, segments.views(shared, segment), new)
        for piece in work.on_their_way:
            assert isinstance(piece, Contribution)
            dense.add(changes.get(piece.segment, {}), piece.changes, -1)
        has_moved = any(array.any() for arrays in changes.values() for array in arrays.values())
        return changes if has_moved else {}

    def _weight(self, work: Work, steps: int) -> float:
        share_of_a_round = min(steps / self.options.frequency, 1)
        earlier_samples = work.samples - work.unshared_samples
        weights = {
            "equal": share_of_a_round,
            "samples": work.unshared_samples,
            "seconds": work.unshared_seconds,
            "total_samples": work.unshared_samples + earlier_samples * share_of_a_round,
        }
        return float(weights[self.options.strategy.weighting])

    # On the master

    def check(self, update: Update, layout: Layout) -> None:
        if not isinstance(update, Contribution):
            raise ProtocolError(f"this job takes no {type(update).__name__} from a worker")
        if not all(
            0 <= n < math.inf for n in (update.weight, update.steps, update.training_seconds)
        ):
            raise ProtocolError("a contribution's weight, steps or seconds are out of range")
        self._segments_of(layout).check(update)

    def size_of(self, update: Update, layout: Layout, steps: int) -> UpdateSize | None:
        assert isinstance(update, Contribution)
        return UpdateSize(dense.root_mean_square(update.changes.values()), update.steps)

    def gather(self, update: Update, giver: Member, shared: SharedModel, now: float) -> Verdict:
        assert isinstance(update, Contribution)
        rounds_late = open_round(shared) - update.round
        is_kept = rounds_late <= _MOST_ROUNDS_CARRIED
        self._attendance.add(giver, update, now, is_late=rounds_late > 0, is_kept=is_kept)
        self.lateness = lateness = self.lateness or Lateness()
        if not is_kept:
            if update.is_last:
                lateness.late_submissions += 1
                lateness.dropped_steps += update.steps
                text = "worker %d is %d rounds late, so %d of its steps are dropped"
                logger.warning(text, giver.rank, rounds_late, update.steps)
            return Verdict.DROP
        if update.is_last and rounds_late > 0:
            lateness.carried_submissions += 1
        elif update.is_last:
            self._left_behind.discard(giver.worker)
        key = VoidMessage(originator_id=_ON_CLIPBOARD, task_id=open_round(shared))
        total = self.clipboard.pin(RoundSum(key, self._segments_of(shared.layout)))
        total.add(len(total.arrived), (giver.worker, update))
        return Verdict.HOLD

    def publish(self, shared: SharedModel, ledger: Ledger, now: float, last: bool) -> Update | None:
        number, training = open_round(shared), ledger.training
        # A worker that was held back in the middle of its upload still waits for what was taken.
        is_stranded = not training and any(member.is_held_back for member in ledger.live)
        if not (last or is_stranded or self._attendance.is_due(training, now)):
            return None
        if (total := self.clipboard.unpin(_ON_CLIPBOARD, number)) is None:
            return None
        assert isinstance(total, RoundSum)
        missing = {member.worker: member.rank for member in self._attendance.missing(training)}
        if not last and missing.keys() - self._left_behind:
            logger.warning(
                "round %d closes without the workers %s, whose steps or links are slow. "
                "With `round_timeout: null`, rounds wait for everyone",
                number,
                sorted(missing.values()),
            )
            self._left_behind.update(missing)
        self._left_behind.intersection_update(ledger.members)
        return RoundMean(total.result, self._attendance.close(training, now), total.has_weight)

    def deadline(self) -> float | None:
        return self._attendance.deadline

    def _segments_of(self, layout: Layout) -> Segments:
        if not hasattr(self, "_segments"):
            self._segments = Segments(layout)
        return self._segments


def open_round(shared: SharedModel) -> int:
    return int(shared.state[_ROUNDS][0])


def _has_moved(work: Work, name: str) -> bool:
    return not dense.same_bits(work.local.weights[name], work.shared.weights[name])


def _momentum(shared: SharedModel, name: str) -> Array:
    """Made on first use: frozen weights need none, and a resumed run may change its strategy."""
    if _MOMENTUM + name not in shared.state:
        shared.state[_MOMENTUM + name] = np.zeros_like(shared.weights[name])
    return shared.state[_MOMENTUM + name]
