"""The arithmetic of gradient sharing."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import cast

from voidps import ProtocolError
from voidps.compression import ThresholdCodec
from voidps.replica import (
    Algorithm,
    Array,
    Arrays,
    Layout,
    Ledger,
    Member,
    Occasion,
    SharedModel,
    TensorSpec,
    Update,
    UpdateSize,
    Verdict,
    Work,
    dense,
)
from voidps.sharing.accumulator import GradientsAccumulator
from voidps.sharing.company import Company, share_of_leaver, steps_behind_residual
from voidps.sharing.messages import (
    DenseUpdate,
    LeaverResidual,
    MeanResidual,
    ResidualPart,
    SilentUpdatesMessage,
)
from voidps.sharing.options import SharingOptions
from voidps.sharing.residuals import ResidualSum, check_part
from voidps.sharing.rounding import for_sending, values_of
from voidps.sharing.step_function import StepFunction

_MAX_UNSHARED_STEPS = 4
_MAX_STEPS_OVERDUE = 2
_MAX_BATCHING_SECONDS = 1.0
_LEAVERS_STEPS_KEPT = 0.9
"""With each update. Training on, the others take a leaver's residual into account in their own."""


class GradientSharing(Algorithm):
    def __init__(self, options: SharingOptions, accumulator: GradientsAccumulator | None) -> None:
        self.options = options
        self.accumulator = accumulator
        self.sparse_counter = 0
        """Updates that this node has folded and that held only Golomb-Rice coded quanta."""
        self.dense_counter = 0
        """The others: those with a bitmap, and exact ones."""
        self._codec: ThresholdCodec | None = None
        self._company = Company()
        self._has_sent = False
        self._residuals: ResidualSum | None = None
        self._leavers_steps = 0.0

    @property
    def step_function(self) -> StepFunction:
        return self.options.scale

    # On every copy

    def new_state(self, layout: Layout) -> Arrays:
        return {} if self._is_lossless else self.step_function.new_state(layout)

    def add(self, update: Update, weights: Mapping[str, Array], factor: float) -> None:
        if isinstance(update, SilentUpdatesMessage):
            codec = self._codec or ThresholdCodec(_layout_of(weights))
            codec.add(update.payload, weights, factor)
        elif isinstance(update, DenseUpdate):
            dense.add(weights, update.changes, factor)
        elif isinstance(update, MeanResidual):
            for name, change in update.changes.items():
                dense.add(weights, {name: values_of(change)}, factor)

    def fold(
        self, update: Update, shared: SharedModel, local: Mapping[str, Array] | None, workers: int
    ) -> None:
        if isinstance(update, SilentUpdatesMessage):
            codec = self._codec_of(shared.layout)
            workers = min(workers, update.workers or workers)
            self.step_function.step(
                update.payload, codec, shared.weights, local, shared.state, workers
            )
            is_dense = codec.has_bitmap(update.payload)
            self.dense_counter += is_dense
            self.sparse_counter += not is_dense
            return
        for weights in filter(None, (shared.weights, local)):
            self.add(update, weights, self._dense_scale(update, workers))
        self.dense_counter += 1

    # On a worker

    def share(self, work: Work, occasion: Occasion) -> Update | None:
        local, shared = work.local.weights, work.shared.weights
        if self._is_lossless:
            names = work.local.trainable if occasion is Occasion.STEP else local
            changes = self._unsent(work, names)
            return DenseUpdate(changes) if changes or occasion is Occasion.STEP else None
        if occasion is Occasion.LEAVE:
            changes, steps = self._unsent(work, local), steps_behind_residual(work)
            return LeaverResidual(changes, share_of_leaver(work), steps) if changes else None
        if occasion is Occasion.FINISH:
            dense.require_finite(local, shared, local)
            return None
        return self._quantise(work)

    def must_wait(self, work: Work) -> bool:
        if self.options.max_staleness is not None and work.lead > self.options.max_staleness:
            return True
        if self._is_lossless:
            return bool(work.on_their_way)
        interval = self._interval(work)
        limit = max(interval + _MAX_STEPS_OVERDUE, _MAX_UNSHARED_STEPS)
        return _is_full(work, interval) and work.unshared_steps >= limit

    def finish(self, work: Work) -> Iterable[Update]:
        if self._is_lossless:
            return ()
        codec = self._codec_of(work.shared.layout)
        sent = [update.payload for update in _quanta_sent(work)]
        parts = codec.residuals(work.local.weights, work.shared.weights, sent)
        # An empty part counts only from one whose progress has gone out as quanta.
        steps, has_sent = steps_behind_residual(work), self._has_sent
        return (
            ResidualPart(n, for_sending(part, codec.layout), steps if part or has_sent else 0)
            for n, part in parts
        )

    # On the master

    def check(self, update: Update, layout: Layout) -> None:
        codec = self._codec_of(layout)
        if isinstance(update, LeaverResidual) and not (0 < update.share <= 1 <= update.steps):
            raise ProtocolError("a residual's share or steps are out of range")
        if isinstance(update, SilentUpdatesMessage) and (update.workers or 0) < 0:
            raise ProtocolError("an update's count of workers is out of range")
        if isinstance(update, DenseUpdate):
            dense.check_changes(update.changes, layout.weights)
        elif isinstance(update, ResidualPart):
            check_part(update, codec)
        elif isinstance(update, SilentUpdatesMessage) and not self._is_lossless:
            codec.check(update.payload)
        else:
            raise ProtocolError(f"this job takes no {type(update).__name__} from a worker")

    def size_of(self, update: Update, layout: Layout, steps: int) -> UpdateSize | None:
        if self._is_lossless and self.step_function is StepFunction.SUM:
            return None
        if isinstance(update, SilentUpdatesMessage):
            if self.options.threshold is not None:
                return None  # all quanta are then alike, whatever is behind them
            # Quanta grow with the residual, as a random walk does, until each element has a turn.
            walked = math.sqrt(min(steps + 1, 1 / self.options.density))
            return UpdateSize(self._codec_of(layout).largest_quantum(update.payload) / walked)
        assert isinstance(update, DenseUpdate | ResidualPart)
        behind = update.steps if isinstance(update, LeaverResidual | ResidualPart) else 1
        values = [values_of(change) for change in update.changes.values()]
        return UpdateSize(dense.root_mean_square(values), behind)

    def gather(self, update: Update, giver: Member, shared: SharedModel, now: float) -> Verdict:
        if isinstance(update, LeaverResidual):
            self._leavers_steps += update.steps
        elif isinstance(update, SilentUpdatesMessage):
            self._leavers_steps *= _LEAVERS_STEPS_KEPT
        if not isinstance(update, ResidualPart):
            return Verdict.LOG
        self._residuals = self._residuals or ResidualSum(self._codec_of(shared.layout))
        self._residuals.add(update)
        return Verdict.HOLD

    def publish(self, shared: SharedModel, ledger: Ledger, now: float, last: bool) -> Update | None:
        if not last or self._residuals is None:
            return None
        residuals, self._residuals = self._residuals, None
        return residuals.mean(self._leavers_steps)

    @property
    def _is_lossless(self) -> bool:
        return self.options.compression == "none"

    def _codec_of(self, layout: Layout) -> ThresholdCodec:
        if self._codec is None or self._codec.layout is not layout:
            self._codec = ThresholdCodec(layout)
        return self._codec

    def _dense_scale(self, update: Update, workers: int) -> float:
        if isinstance(update, MeanResidual):
            return 1.0
        if isinstance(update, LeaverResidual):
            return update.share
        return self.step_function.scale(workers)

    def _interval(self, work: Work) -> int:
        return self.options.interval_at(work.steps + work.restored_steps, len(work.ledger.live))

    def _quantise(self, work: Work) -> SilentUpdatesMessage | None:
        if self.accumulator is None or self.accumulator.local is not work.local:
            self.accumulator = GradientsAccumulator(work.local, seed=work.rank)
        self._codec_of(work.shared.layout)
        interval = self._interval(work)
        if _is_full(work, interval) or not _is_due(work, interval):
            self.accumulator.require_finite(work.shared.weights)
            return None
        update = self.accumulator.encode(
            work.shared.weights,
            _quanta_sent(work),
            density=self.options.density_at(work.steps + work.restored_steps)
            * min(work.unshared_steps, interval),
            threshold=self.options.threshold,
        )
        if update is None:
            return None
        self._has_sent = True
        is_by_work = self.step_function is StepFunction.AUTO
        if is_by_work and (workers := self._company.count(work)) < len(work.ledger.live):
            return replace(update, workers=workers)
        return update

    def _unsent(self, work: Work, names: Iterable[str]) -> Arrays:
        """The exact residual of each of `names` that has any."""
        if work.on_their_way:
            names = work.local.weights
        changes = dense.difference(work.local.weights, work.shared.weights, names)
        for update in work.on_their_way:
            self.add(update, changes, -1)
        return {
            name: change
            for name, change in changes.items()
            if any(change[part].any() for part in dense.blocks(change.size))
        }


def _is_full(work: Work, interval: int) -> bool:
    """Two updates of several steps each would leave the others too far behind."""
    return len(work.on_their_way) >= (1 if interval > 1 else ThresholdCodec.MAX_ON_THEIR_WAY)


def _is_due(work: Work, interval: int) -> bool:
    """Ranks take turns. Slow steps are not held back, since a message is cheap beside them."""
    return (
        (work.steps + work.rank) % interval == 0
        or work.unshared_steps >= interval
        or work.unshared_seconds >= _MAX_BATCHING_SECONDS
    )


def _quanta_sent(work: Work) -> list[SilentUpdatesMessage]:
    """A compressing worker's only other update is its last, on leaving."""
    return cast(list[SilentUpdatesMessage], list(work.on_their_way))


def _layout_of(weights: Mapping[str, Array]) -> Layout:
    return Layout(tuple(TensorSpec(name, a.shape, a.dtype.name) for name, a in weights.items()))
