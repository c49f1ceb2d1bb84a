"""A worker's unsent progress, and its encoding as quanta (Strom 2015).

There is no residual array. The residual is `local - shared - own updates on their way`, worked out
where it is needed, so making an update only reads, and a failed attempt changes nothing.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from voidps.errors import ConfigurationError, NonFiniteUpdateError
from voidps.replica import Array, LocalModel
from voidps.sharing import encoding
from voidps.sharing.encoding import MAX_QUANTUM
from voidps.sharing.messages import SilentUpdatesMessage
from voidps.sharing.space import SEGMENT, IndexSpace
from voidps.sharing.thresholds import Sample, Thresholds

MAX_ON_THEIR_WAY = 2
_HITS_IN_SAMPLE = 40
_SAMPLE_SIZES = (1 << 12, 1 << 18)
_LEAST_IN_SEGMENT = 512
_TOO_FEW_TO_JUDGE = 16
_NOTHING_SENT = (np.empty(0, np.int32), 0.0)


class GradientsAccumulator:
    """Finds what the caller's `params` have gained over the shared model.

    Its methods take the shared model as flat float32 or float64 arrays, and at most two updates of
    its own that the shared model does not hold yet. `seed` fixes the sample behind each threshold.
    """

    def __init__(
        self,
        params: Mapping[str, Array] | LocalModel,
        buffers: Collection[str] = (),
        *,
        seed: int = 0,
    ) -> None:
        self.local = params if isinstance(params, LocalModel) else LocalModel(params, buffers)
        self.residual = 0.0
        """The residual's root mean square, as last sampled."""
        self._random = np.random.default_rng(seed)
        self._trainable: tuple[str, ...] | None = None

    def encode(
        self,
        shared: Mapping[str, Array],
        on_their_way: Sequence[SilentUpdatesMessage] = (),
        *,
        density: float = 0.002,
        threshold: float | None = None,
    ) -> SilentUpdatesMessage | None:
        """A quantum for each element whose residual reaches the threshold; None if none does.

        Unless one is given, each segment has a threshold, and together they let `density` of the
        trainable elements through, but not much over half of those that have a residual. A quantum
        is its threshold, or half as much again if the density holds elements back.
        Raises `NonFiniteUpdateError`.
        """
        if not 0 < density <= 1 or not (threshold is None or 0 < threshold <= MAX_QUANTUM):
            raise ConfigurationError("density must be in (0, 1], a threshold positive and finite")
        residual = self._residual(shared, on_their_way)
        sample = residual.sample(_stride(residual.space.covered, density), self._random)
        self.residual = sample.root_mean_square
        if threshold is None and sample.moved < _TOO_FEW_TO_JUDGE:
            sample = residual.census()
            if not sample.moved:
                return None
        cut = (
            Thresholds.for_density(sample, density) if threshold is None else Thresholds(threshold)
        )
        records = []
        for segment, codes, sizes in residual.find(cut):
            if cut.share_of_ties < 1:
                is_drawn = self._draw(len(codes), cut.share_of_ties)
                codes = codes[cut.is_clear(segment, sizes) | is_drawn]
            if len(codes):
                quantum = cut.quantum(segment)
                records.append(encoding.encode(segment, codes, quantum, residual.space.size))
        return SilentUpdatesMessage(np.frombuffer(b"".join(records), np.uint8)) if records else None

    def require_finite(self, shared: Mapping[str, Array]) -> None:
        """Raise `NonFiniteUpdateError` if a trainable weight has newly become NaN or infinite."""
        from voidps.sharing import kernels

        space = self._trainable_space()
        if not kernels.all_finite(space.pieces, space.addresses(self.local.weights)):
            for _ in self._residual(shared, ()).find(Thresholds(math.inf)):
                pass

    @cached_property
    def _scratch(self) -> tuple[Array, Array]:
        return np.empty(SEGMENT + 1, np.int32), np.empty(SEGMENT + 1, np.float64)

    def _residual(
        self, shared: Mapping[str, Array], on_their_way: Sequence[SilentUpdatesMessage]
    ) -> "_Residual":
        if len(on_their_way) > MAX_ON_THEIR_WAY:
            raise ConfigurationError(f"at most {MAX_ON_THEIR_WAY} updates may be on their way")
        space = self._trainable_space()
        return _Residual(space, self.local.weights, shared, on_their_way, self._scratch)

    def _trainable_space(self) -> IndexSpace:
        if self._trainable != self.local.trainable:
            self._trainable = self.local.trainable
            self._space = IndexSpace(self.local.layout, self._trainable)
        return self._space

    def _draw(self, count: int, share: float) -> Array:
        """An evenly spread mask that is true for `share` of its places."""
        marks = np.floor(np.arange(count + 1) * share + self._random.random())
        mask: Array = marks[1:] > marks[:-1]
        return mask


class _Residual:
    """The kernels' view of the residual at one moment."""

    def __init__(
        self,
        space: IndexSpace,
        local: Mapping[str, Array],
        shared: Mapping[str, Array],
        on_their_way: Sequence[SilentUpdatesMessage],
        scratch: tuple[Array, Array],
    ) -> None:
        self.space = space
        self._local, self._shared = space.addresses(local), space.addresses(shared)
        self._codes, self._sizes = scratch
        self._sent = encoding.QuantaBySegment((u.payload for u in on_their_way), space.size)

    def find(self, cut: Thresholds) -> Iterator[tuple[int, Array, Array]]:
        """Each segment's codes and sizes, in arrays that the next segment overwrites."""
        from voidps.sharing import kernels

        for segment, rows in self.space.rows.items():
            older, newer = self._sent_in(segment)
            found = kernels.find(
                *self._tables(rows), cut.threshold(segment), older, newer, self._codes, self._sizes
            )
            if found < 0:
                name = self.space.name_at(segment, -1 - found)
                raise NonFiniteUpdateError(
                    f"the step made {name!r} NaN or infinite, and was undone"
                )
            yield segment, self._codes[:found], self._sizes[:found]

    def census(self) -> Sample:
        """Every element. It is for when few have moved."""
        found = {segment: sizes.copy() for segment, _, sizes in self.find(Thresholds(0.0))}
        return Sample(found, self.space.covered, stride=1)

    def sample(self, stride: int, random: np.random.Generator) -> Sample:
        from voidps.sharing import kernels

        seeds = random.integers(1 << 32, size=len(self.space.rows)).tolist()
        found, seen = {}, 0
        for (segment, rows), seed in zip(self.space.rows.items(), seeds, strict=True):
            older, newer = self._sent_in(segment)
            taken = kernels.sample(
                *self._tables(rows), stride, seed, older, newer, self._codes, self._sizes
            )
            sizes = np.abs(self._sizes[:taken])
            found[segment] = np.minimum(sizes[(sizes > 0) & (sizes < math.inf)], MAX_QUANTUM)
            seen += taken
        return Sample(found, seen, stride)

    def _tables(self, rows: slice) -> tuple[Array, Array, Array]:
        return self.space.pieces[rows], self._local[rows], self._shared[rows]

    def _sent_in(self, segment: int) -> list[tuple[Array, float]]:
        sent = self._sent.within(segment)
        return sent + [_NOTHING_SENT] * (MAX_ON_THEIR_WAY - len(sent))


def _stride(elements: int, density: float) -> int:
    least, most = _SAMPLE_SIZES
    wanted = int(min(max(_HITS_IN_SAMPLE / density, least), most))
    return min(max(elements // wanted, 1), SEGMENT // _LEAST_IN_SEGMENT)
