"""Threshold encoding: each element that has moved far enough is sent as one signed quantum."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from voidps.compression.threshold import encoding
from voidps.compression.threshold.residual import MAX_ON_THEIR_WAY, Residual
from voidps.compression.threshold.space import SEGMENT, IndexSpace
from voidps.compression.threshold.thresholds import Thresholds
from voidps.errors import ConfigurationError
from voidps.replica import Array, Arrays, Layout, dense

_TOO_FEW_TO_JUDGE = 16
_NO_HEAT = np.empty(0, np.uint8)
_NOWHERE = np.empty(0, np.int64)


class ThresholdCodec:
    """For one layout's weights, as flat arrays. With `only`, it encodes just those tensors.

    A *residual* is `new - old`, less the payloads `on_their_way`, which `old` does not hold yet.
    """

    MAX_THRESHOLD = encoding.MAX_QUANTUM
    MAX_ON_THEIR_WAY = MAX_ON_THEIR_WAY

    def __init__(self, layout: Layout, only: Collection[str] | None = None) -> None:
        self.layout = layout
        self._space = IndexSpace(layout, only)

    @cached_property
    def segments(self) -> dict[int, dict[str, slice]]:
        """The part of each tensor that lies in each segment of 2^20 elements."""
        space = self._space
        return {n: {name: place for name, place, _ in space.slices(n)} for n in space.rows}

    def encode(
        self,
        new: Mapping[str, Array],
        old: Mapping[str, Array],
        on_their_way: Sequence[Array] = (),
        *,
        density: float,
        threshold: float | None = None,
        random: np.random.Generator,
    ) -> tuple[Array, float]:
        """The payload, which may be empty, and a sample's estimate of the residual's RMS.

        Unless one is given, each segment has a threshold, and together they let `density` of the
        elements through, but not much over half of those that have a residual. A quantum is its
        threshold, or half as much again if the density holds elements back.
        It changes no array. Raises `NonFiniteUpdateError`.
        """
        if not 0 < density <= 1 or not (threshold is None or 0 < threshold <= self.MAX_THRESHOLD):
            raise ConfigurationError("density must be in (0, 1], a threshold positive and finite")
        if len(on_their_way) > MAX_ON_THEIR_WAY:
            raise ConfigurationError(f"at most {MAX_ON_THEIR_WAY} updates may be on their way")
        residual = Residual(self._space, new, old, on_their_way, self._scratch)
        sample = residual.sample(density, random)
        root_mean_square = sample.root_mean_square
        if threshold is None and sample.moved < _TOO_FEW_TO_JUDGE:
            sample = residual.census()
            if not sample.moved:
                return np.empty(0, np.uint8), root_mean_square
        cut = (
            Thresholds.for_density(sample, density) if threshold is None else Thresholds(threshold)
        )
        records, size = [], self._space.size
        for segment, codes, sizes in residual.find(cut):
            if cut.share_of_ties < 1:
                is_drawn = _draw(len(codes), cut.share_of_ties, random)
                codes = codes[cut.is_clear(segment, sizes) | is_drawn]
            if len(codes):
                records.append(encoding.encode(segment, codes, cut.quantum(segment), size))
        return np.frombuffer(b"".join(records), np.uint8), root_mean_square

    def residuals(
        self, new: Mapping[str, Array], old: Mapping[str, Array], on_their_way: Sequence[Array] = ()
    ) -> Iterator[tuple[int, Arrays]]:
        """Each segment's exact residual, without the parts of tensors that are all zero."""
        sent = encoding.QuantaBySegment(on_their_way, self._space.size)
        for segment in self._space.rows:
            quanta, changes = sent.within(segment), {}
            for name, place, offset in self._space.slices(segment):
                change = dense.zeros((place.stop - place.start,), old[name].dtype)
                dense.subtract(name, new[name][place], old[name][place], change)
                for codes, size in quanta:
                    first, last = np.searchsorted(codes, (2 * offset, 2 * (offset + len(change))))
                    inside = codes[first:last]
                    amounts = np.where(inside & 1, -size, size).astype(change.dtype)
                    change[(inside >> 1) - offset] -= amounts
                if change.any():
                    changes[name] = change
            yield segment, changes

    def check(self, payload: Array) -> None:
        """Raise `ProtocolError` unless a peer's payload is sound."""
        for record in encoding.records(payload, self._space.size):
            record.codes()

    def has_bitmap(self, payload: Array) -> bool:
        """Whether a segment has so many quanta that a bitmap holds them."""
        return any(r.form == encoding.BITMAP for r in encoding.records(payload, self._space.size))

    def largest_quantum(self, payload: Array) -> float:
        return max((r.quantum for r in encoding.records(payload, self._space.size)), default=0.0)

    def add(
        self,
        payload: Array,
        targets: Mapping[str, Array],
        factor: float | Array = 1.0,
        *,
        also: Mapping[str, Array] | None = None,
        heat: Array = _NO_HEAT,
        warming: int = 0,
    ) -> None:
        """Add each quantum, times `factor`, to `targets` and to `also`.

        `heat` is a uint8 for each element of the model. With it, `factor` holds 256 values, a
        quantum takes the one for its element's heat, and that heat then rises by `warming`.
        """
        from voidps.compression.threshold import kernels

        space, factors = self._space, np.array(factor, np.float64, ndmin=1)
        fits = heat.dtype == np.uint8 and (heat.shape, factors.shape) == ((space.size,), (256,))
        if not (fits if len(heat) else factors.shape == (1,)) or space.covered < space.size:
            raise ConfigurationError("add takes a whole model, and one factor or one for each heat")
        here, there = space.addresses(targets), space.addresses(also) if also else _NOWHERE
        for record in encoding.records(payload, space.size):
            rows, start = space.rows[record.segment], record.segment * SEGMENT
            tables, steps = (space.pieces[rows], here[rows], there[rows]), factors * record.quantum
            kernels.apply(*tables, record.codes(), steps, heat[start : start + SEGMENT], warming)

    @staticmethod
    def fade(heat: Array, keep: int) -> None:
        """Multiply each heat by `keep` / 256, rounding down."""
        from voidps.compression.threshold import kernels

        kernels.fade(heat, keep)

    @cached_property
    def _scratch(self) -> tuple[Array, Array]:
        return np.empty(SEGMENT + 1, np.int32), np.empty(SEGMENT + 1, np.float64)


def _draw(count: int, share: float, random: np.random.Generator) -> Array:
    """An evenly spread mask that is true for `share` of its places."""
    marks = np.floor(np.arange(count + 1) * share + random.random())
    mask: Array = marks[1:] > marks[:-1]
    return mask
