"""How far a worker's update moves the shared model."""

import enum
import functools
import math
from collections.abc import Mapping

import numpy as np

from voidps.compression import ThresholdCodec
from voidps.replica import Array, Arrays, Layout, dense

HEAT, TURN = "heat", "turn"
_QUANTUM_HEAT = 16
_KEPT_OF_256 = 205
_DAMPING = 0.3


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
        payload: Array,
        codec: ThresholdCodec,
        shared: Arrays,
        local: Mapping[str, Array] | None,
        state: Arrays,
        workers: int,
    ) -> None:
        """Move `shared`, and `local` if given, by the scaled quanta."""
        if self is StepFunction.AUTO and workers > 1:
            scales, heat = _scales_by_heat(workers), state[HEAT]
            codec.add(payload, shared, scales, also=local, heat=heat, warming=_QUANTUM_HEAT)
            _fade_in_turn(heat, state[TURN], workers)
        else:
            codec.add(payload, shared, self.scale(workers), also=local)


@functools.lru_cache(maxsize=16)
def _scales_by_heat(workers: int) -> Array:
    heat = np.arange(256) / _QUANTUM_HEAT
    scales: Array = np.maximum(1 / workers, 1 / (math.sqrt(workers) * (1 + _DAMPING * heat)))
    scales[-1] = 1 / workers  # The count has saturated: there is no telling how hot it is.
    return scales


def _fade_in_turn(heat: Array, turn: Array, workers: int) -> None:
    """Fade the next 1/N of the elements, so that N updates cost one pass over a byte each."""
    part = int(turn[0]) % workers
    start, stop = (len(heat) * edge // workers for edge in (part, part + 1))
    ThresholdCodec.fade(heat[start:stop], _KEPT_OF_256)
    turn[0] = part + 1
