"""The closing exchange: the mean of the finished workers' residuals, weighted by their steps.

Summed, residuals would count the progress that all workers made in common N times over. They
travel a segment at a time, so that neither side holds a second dense model for them.
"""

from collections import Counter

from voidps import ProtocolError
from voidps.compression import ThresholdCodec
from voidps.replica import Arrays, dense
from voidps.sharing.messages import MeanResidual, ResidualPart
from voidps.sharing.rounding import for_sending, values_of


def check_part(part: ResidualPart, codec: ThresholdCodec) -> None:
    if part.segment not in codec.segments:
        raise ProtocolError(f"a residual's segment {part.segment} lies outside the job's model")
    if part.steps < 0:
        raise ProtocolError("a residual's steps are out of range")
    lengths = {
        name: place.stop - place.start for name, place in codec.segments[part.segment].items()
    }
    for name, sent in part.changes.items():
        change = values_of(sent) if sent.size == lengths.get(name) else None
        spec = codec.layout.weights.get(name)
        if change is None or spec is None or change.ndim != 1 or change.dtype != spec.flat_dtype:
            raise ProtocolError(f"a residual's {name!r} does not fit the job's model")
        if not dense.is_finite(change):
            raise ProtocolError(f"a residual's {name!r} holds NaN or infinity")


class ResidualSum:
    """Each segment has its own total of steps, so that one who dies half way dilutes nothing."""

    def __init__(self, codec: ThresholdCodec) -> None:
        self._codec = codec
        self._sums: Arrays = {}
        self._steps: Counter[int] = Counter()
        self._unit = 0
        """Steps are taken relative to the first giver's, so that equal ones cost no rounding."""

    def add(self, part: ResidualPart) -> None:
        if not part.steps:
            return
        self._unit = self._unit or part.steps
        self._steps[part.segment] += part.steps
        for name in part.changes.keys() - self._sums.keys():
            spec = self._codec.layout.weights[name]
            self._sums[name] = dense.zeros((spec.flat_size,), spec.flat_dtype)
        changes = {name: values_of(change) for name, change in part.changes.items()}
        dense.add(self._places(part.segment), changes, part.steps / self._unit)

    def mean(self, leavers_steps: float) -> MeanResidual | None:
        """It leaves a share for what leavers have already given. This sum is spent afterwards."""
        for segment, steps in self._steps.items():
            for values in self._places(segment).values():
                values /= (steps + leavers_steps) / self._unit
        return MeanResidual(for_sending(self._sums, self._codec.layout)) if self._sums else None

    def _places(self, segment: int) -> Arrays:
        places = self._codec.segments[segment]
        return {name: self._sums[name][at] for name, at in places.items() if name in self._sums}
