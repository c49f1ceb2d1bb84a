"""The closing exchange: finished workers hand in their residuals, and the master averages them.

Summed, residuals would count the progress that all workers made in common N times over. They
travel a segment at a time, so that neither side holds a second dense model for them.
"""

from collections import Counter

from voidps import ProtocolError
from voidps.compression import ThresholdCodec
from voidps.replica import Arrays, dense
from voidps.sharing.messages import MeanResidual, ResidualPart


def check_part(part: ResidualPart, codec: ThresholdCodec) -> None:
    if part.segment not in codec.segments:
        raise ProtocolError(f"a residual's segment {part.segment} lies outside the job's model")
    lengths = {
        name: place.stop - place.start for name, place in codec.segments[part.segment].items()
    }
    for name, change in part.changes.items():
        fits = change.shape == (lengths.get(name),)
        if not fits or change.dtype != codec.layout.weights[name].flat_dtype:
            raise ProtocolError(f"a residual's {name!r} does not fit the job's model")
        if not dense.is_finite(change):
            raise ProtocolError(f"a residual's {name!r} holds NaN or infinity")


class ResidualSum:
    """Givers are counted by segment, so that one who dies half way dilutes nothing."""

    def __init__(self, codec: ThresholdCodec) -> None:
        self._codec = codec
        self._sums: Arrays = {}
        self._givers: Counter[int] = Counter()

    def add(self, part: ResidualPart) -> None:
        self._givers[part.segment] += 1
        for name, place in self._codec.segments[part.segment].items():
            if name in part.changes:
                if name not in self._sums:
                    spec = self._codec.layout.weights[name]
                    self._sums[name] = dense.zeros((spec.flat_size,), spec.flat_dtype)
                self._sums[name][place] += part.changes[name]

    def mean(self) -> MeanResidual | None:
        """It is worked out in place, so this sum is spent."""
        for segment, givers in self._givers.items():
            for name, place in self._codec.segments[segment].items():
                if name in self._sums:
                    self._sums[name][place] /= givers
        return MeanResidual(self._sums) if self._sums else None
