"""How far a worker's update moves the shared model."""

import enum
import functools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from voidps.replica import Array, Arrays, Layout, dense
from voidps.sharing.encoding import Record
from voidps.sharing.space import SEGMENT, IndexSpace

HEAT, TURN = "heat", "turn"
_QUANTUM_HEAT = 16
_KEPT_OF_256 = 205
_DAMPING = 0.3
_NO_HEAT = np.empty(0, np.uint8)
_NOWHERE = np.empty(0, np.int64)


class StepFunction(enum.StrEnum):
    """The scale of an update among N live workers: 1, 1/sqrt(N), 1/N, or one for each element.

    Elements that many workers push at once overshoot, while the others want a large scale. So
    `AUTO` keeps each element's *heat* h, a count of its recent quanta that fades by 0.8 every N
    updates, and scales by max(1/N, 1 / (sqrt(N) (1 + 0.3 h))). For dense updates it is the mean.
    """

    AUTO = "auto"
    SUM = "sum"
    SQRT = "sqrt"
    MEAN = "mean"

    def scale(self, workers: int) -> float:
        """The scale of a dense update."""
        if self is StepFunction.SUM:
            return 1.0
        return 1 / (math.sqrt(workers) if self is StepFunction.SQRT else workers)

    def new_state(self, layout: Layout) -> Arrays:
        if self is not StepFunction.AUTO:
            return {}
        size = sum(spec.flat_size for spec in layout.weights.values())
        return {HEAT: dense.zeros((size,), np.uint8), TURN: np.zeros(1, np.int64)}

    def step(
        self,
        records: Iterable[Record],
        space: IndexSpace,
        shared: Arrays,
        local: Arrays | None,
        state: Arrays,
        workers: int,
    ) -> None:
        """Move `shared`, and `local` if given, by the scaled quanta."""
        if self is StepFunction.AUTO and workers > 1:
            move(records, space, _scales_by_heat(workers), shared, local, state[HEAT])
            _fade_in_turn(state[HEAT], state[TURN], workers)
        else:
            move(records, space, np.array([self.scale(workers)]), shared, local)


def move(
    records: Iterable[Record],
    space: IndexSpace,
    scales: Array,
    first: Mapping[str, Array],
    second: Mapping[str, Array] | None = None,
    heat: Array = _NO_HEAT,
) -> None:
    """Add the quanta to one model or two, each times `scales[its heat]`, or else `scales[0]`."""
    from voidps.sharing import kernels

    here, there = space.addresses(first), space.addresses(second) if second else _NOWHERE
    for record in records:
        rows, start = space.rows[record.segment], record.segment * SEGMENT
        kernels.apply(
            space.pieces[rows],
            here[rows],
            there[rows],
            record.codes(),
            scales * record.quantum,
            heat[start : start + SEGMENT],
            _QUANTUM_HEAT,
        )


@functools.lru_cache(maxsize=16)
def _scales_by_heat(workers: int) -> Array:
    heat = np.arange(256) / _QUANTUM_HEAT
    scales: Array = np.maximum(1 / workers, 1 / (math.sqrt(workers) * (1 + _DAMPING * heat)))
    scales[-1] = 1 / workers  # The count has saturated: there is no telling how hot it is.
    return scales


def _fade_in_turn(heat: Array, turn: Array, workers: int) -> None:
    """Fade the next 1/N of the elements, so that N updates cost one pass over a byte each."""
    from voidps.sharing import kernels

    part = int(turn[0]) % workers
    start, stop = (len(heat) * edge // workers for edge in (part, part + 1))
    kernels.fade(heat[start:stop], _KEPT_OF_256)
    turn[0] = part + 1
