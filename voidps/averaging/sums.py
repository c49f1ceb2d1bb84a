"""A round's weighted mean, made a segment at a time.

Each segment is added as it arrives, so all workers can upload at once and the master holds one sum.
Each has its own total weight, so an upload that is cut short dilutes nothing.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from voidps import ProtocolError, VoidAggregation, VoidMessage
from voidps.averaging.messages import Contribution
from voidps.replica import Array, Arrays, Layout, dense

SEGMENT = 1 << 18


class Segments:
    """A model's weights, end to end, in runs of `SEGMENT` values."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.places: list[dict[str, slice]] = [{}]
        room = SEGMENT
        for name, spec in layout.weights.items():
            start = 0
            while start < spec.flat_size:
                if not room:
                    self.places.append({})
                    room = SEGMENT
                stop = min(start + room, spec.flat_size)
                self.places[-1][name] = slice(start, stop)
                room, start = room - (stop - start), stop

    def views(self, arrays: Mapping[str, Array], segment: int) -> Arrays:
        places = self.places[segment]
        return {name: arrays[name][place] for name, place in places.items() if name in arrays}

    def check(self, piece: Contribution) -> None:
        if not 0 <= piece.segment < len(self.places):
            raise ProtocolError(f"a contribution's segment {piece.segment} lies outside the model")
        for name, change in piece.changes.items():
            place = self.places[piece.segment].get(name)
            fits = place is not None and change.shape == (place.stop - place.start,)
            if not fits or change.dtype != self.layout.weights[name].flat_dtype:
                raise ProtocolError(f"a contribution's {name!r} does not fit the job's model")
            if not dense.is_finite(change):
                raise ProtocolError(f"a contribution's {name!r} holds NaN or infinity")


class RoundSum(VoidAggregation):
    """Its pieces are pairs of a worker and its contribution."""

    def __init__(self, key: VoidMessage, segments: Segments) -> None:
        super().__init__(key, sources=())
        self.has_weight = False
        self._segments = segments
        self._sums: Arrays = {}
        # Weights are taken relative to the first, so that equal ones cost no rounding.
        self._unit = 0.0
        self._weights: dict[str, float] = {}
        self._givers: dict[int, set[str]] = {}

    def take(self, source: int, piece: tuple[str, Contribution]) -> None:
        worker, contribution = piece
        self.has_weight |= bool(contribution.weight)
        if not contribution.weight or not contribution.changes:
            return  # a worker that has not moved does not dilute the others
        self._unit = self._unit or contribution.weight
        # If a worker gives twice to one round, its second change only lengthens its first.
        weight = self._weights.setdefault(worker, contribution.weight / self._unit)
        self._givers.setdefault(contribution.segment, set()).add(worker)
        for name in contribution.changes.keys() - self._sums.keys():
            spec = self._segments.layout.weights[name]
            self._sums[name] = dense.zeros((spec.flat_size,), spec.flat_dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # the fold skips what overflowed
            sums = self._segments.views(self._sums, contribution.segment)
            dense.add(sums, contribution.changes, weight)

    def combine(self, pieces: list[Any]) -> Arrays:
        for segment, givers in self._givers.items():
            total = sum(weight for worker, weight in self._weights.items() if worker in givers)
            for values in self._segments.views(self._sums, segment).values():
                with np.errstate(over="ignore", invalid="ignore"):
                    values /= total
        return self._sums
