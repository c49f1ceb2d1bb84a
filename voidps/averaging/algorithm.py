"""The arithmetic of parameter averaging.

A worker trains alone for `frequency` steps, contributes how far it has moved, and waits. The master
sums the contributions and logs their mean. Every copy runs the strategy on that mean, so the round
number and the momentum are part of the shared model, and outlive the master.

A contribution is always measured from the model with which its round began. A worker that finds its
round closed sends a late one at once, which is dropped, and starts afresh from the shared model.
"""

import logging
import math
from collections.abc import Mapping

import numpy as np

from voidps import Clipboard, ProtocolError, VoidMessage
from voidps.averaging.messages import Contribution, RoundMean
from voidps.averaging.options import AveragingOptions
from voidps.averaging.outer_step import largest, outer_step
from voidps.averaging.rounds import Round, RoundSum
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
    Verdict,
    Work,
    dense,
)

logger = logging.getLogger("voidps")

_ROUNDS = "rounds"  # closed so far, which is also the number of the open one
_STEPS = "steps"  # of the strategy: the rounds that had any weight
_MOMENTUM = "momentum/"
_ON_CLIPBOARD = "averaging"


class Averaging(Algorithm):
    def __init__(self, options: AveragingOptions) -> None:
        self.options = options
        self.clipboard = Clipboard()
        self.late_submissions: int | None = None
        """On the master, from its first round on."""
        self._training_in = 0  # a worker's round
        self._gave_as: int | None = None  # its rank, once it has given to the open round
        self._round: Round | None = None  # the master's

    # On every copy

    def new_state(self, layout: Layout) -> Arrays:
        return {_ROUNDS: np.zeros(1, np.int64), _STEPS: np.zeros(1, np.int64)}

    def add(self, update: Update, weights: Mapping[str, Array], factor: float) -> None:
        assert isinstance(update, Contribution | RoundMean)
        dense.add(weights, update.changes, factor)

    def fold(
        self, update: Update, shared: SharedModel, local: Mapping[str, Array] | None, workers: int
    ) -> None:
        assert isinstance(update, RoundMean)
        shared.state[_ROUNDS] += 1
        shared.state[_STEPS] += bool(update.changes)
        strategy, step = self.options.strategy, int(shared.state[_STEPS][0])
        for name, change in update.changes.items():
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
            self._training_in = open_round(shared)
        self._gave_as = None

    # On a worker

    def start_afresh(self, work: Work) -> None:
        self._training_in = open_round(work.shared)

    def share(self, work: Work, occasion: Occasion) -> Update | None:
        local, shared = work.local.weights, work.shared.weights
        is_step = occasion is Occasion.STEP
        if not (is_step or work.unshared_samples or any(_has_moved(work, n) for n in local)):
            return None
        is_late = self._training_in != open_round(work.shared)
        is_early = is_step and work.unshared_steps < self.options.frequency
        if is_late or is_early or work.on_their_way:
            dense.require_finite(local, shared, work.local.trainable)
            # The master will only count a late one, so its changes need not travel.
            is_due = is_late and not work.on_their_way
            return Contribution(self._training_in, {}, 0.0) if is_due else None
        # A weight that was frozen during the round may have moved before that.
        trainable = set(work.local.trainable)
        names = [name for name in local if name in trainable or _has_moved(work, name)]
        changes = dense.difference(local, shared, names)
        self._gave_as = work.rank
        return Contribution(self._training_in, changes, self._weight(work))

    def _weight(self, work: Work) -> float:
        weights = {
            "equal": 1,
            "samples": work.unshared_samples,
            "seconds": work.unshared_seconds,
            "total_samples": work.samples,
        }
        return float(weights[self.options.strategy.weighting])

    # On the master

    def check(self, update: Update, layout: Layout) -> None:
        if not isinstance(update, Contribution):
            raise ProtocolError(f"this job takes no {type(update).__name__} from a worker")
        if not 0 <= update.weight < math.inf:
            raise ProtocolError(f"a contribution's weight, {update.weight}, is out of range")
        dense.check_changes(update.changes, layout.weights)

    def gather(self, update: Update, giver: Member, shared: SharedModel, now: float) -> Verdict:
        assert isinstance(update, Contribution)
        number = open_round(shared)
        if self._round is None or self._round.number != number:
            self._round = Round(number)
        givers = self._round.givers
        is_late = update.round != number or giver.worker in givers
        self.late_submissions = (self.late_submissions or 0) + is_late
        if is_late:
            logger.warning("worker %d missed round %d, and is left out", giver.rank, update.round)
            return Verdict.DROP
        key = VoidMessage(originator_id=_ON_CLIPBOARD, task_id=number)
        self.clipboard.pin(RoundSum(key)).add(len(givers), update)
        givers[giver.worker] = giver.rank
        return Verdict.HOLD

    def publish(self, shared: SharedModel, ledger: Ledger, now: float, last: bool) -> Update | None:
        closing, training = self._round, ledger.training
        if closing is None or not closing.givers:
            return None
        if not last and (missing := closing.missing(training)):
            if not closing.is_overdue(training, now, self.options.round_timeout):
                return None
            logger.warning(
                "round %d closes without the workers %s: round_timeout (%g s) has passed",
                closing.number,
                sorted(member.rank for member in missing),
                self.options.round_timeout,
            )
        self._round = Round(closing.number + 1, training)
        total = self.clipboard.unpin(_ON_CLIPBOARD, closing.number)
        assert total is not None
        return RoundMean(total.result, tuple(sorted(closing.givers.values())))

    def deadline(self) -> float | None:
        return self._round.deadline if self._round else None


def open_round(shared: SharedModel) -> int:
    return int(shared.state[_ROUNDS][0])


def _has_moved(work: Work, name: str) -> bool:
    return not dense.same_bits(work.local.weights[name], work.shared.weights[name])


def _momentum(shared: SharedModel, name: str) -> Array:
    """Made on first use: frozen weights need none, and a resumed run may change its strategy."""
    if _MOMENTUM + name not in shared.state:
        shared.state[_MOMENTUM + name] = np.zeros_like(shared.weights[name])
    return shared.state[_MOMENTUM + name]
