"""A worker's unsent progress, and its encoding as quanta (Strom 2015).

There is no residual array. The residual is `local - shared - own updates on their way`, worked out
where it is needed, so making an update only reads, and a failed attempt changes nothing.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from voidps.errors import ConfigurationError, NonFiniteUpdateError
from voidps.replica.layout import Array
from voidps.replica.model import LocalModel
from voidps.sharing import encoding
from voidps.sharing.messages import SilentUpdatesMessage
from voidps.sharing.space import SEGMENT, IndexSpace

MAX_ON_THEIR_WAY = 2
MAX_THRESHOLD = float(np.finfo(np.float32).max)
_OVERSHOOT = 1.5
"""More progress in the same bytes. From 2 on, sending would no longer shrink a residual."""
_HITS_IN_SAMPLE = 40
_SAMPLE_SIZES = (1 << 12, 1 << 18)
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

        Unless it is given, the threshold lets `density` of the trainable elements through, but not
        much over half of those that have a residual. The quantum is the threshold, or half as much
        again if the density holds elements back. Raises `NonFiniteUpdateError`.
        """
        if not 0 < density <= 1 or not (threshold is None or 0 < threshold <= MAX_THRESHOLD):
            raise ConfigurationError("density must be in (0, 1], a threshold positive and finite")
        residual = self._residual(shared, on_their_way)
        sizes, seen = self._sample(residual, density)
        self.residual = _root_mean_square(sizes, seen)
        share_of_ties = overshoot = 1.0
        if threshold is None:
            if len(sizes) < _TOO_FEW_TO_JUDGE:
                sizes, seen = residual.all_sizes(), residual.space.covered
            if not len(sizes):
                return None
            wanted = math.ceil(density * seen)
            threshold, share_of_ties = _quantile(sizes, wanted)
            overshoot = _OVERSHOOT if 2 * wanted < len(sizes) else 1.0
        records = []
        for segment, codes, sizes in residual.find(threshold):
            if share_of_ties < 1:
                codes = codes[(sizes > threshold) | self._draw(len(codes), share_of_ties)]
            if len(codes):
                records.append(encoding.encode(segment, codes, residual.space.size))
        if not records:
            return None
        quantum = min(overshoot * threshold, MAX_THRESHOLD)
        return SilentUpdatesMessage(quantum, np.frombuffer(b"".join(records), np.uint8))

    def require_finite(self, shared: Mapping[str, Array]) -> None:
        """Raise `NonFiniteUpdateError` if a trainable weight has newly become NaN or infinite."""
        from voidps.sharing import kernels

        space = self._trainable_space()
        if not kernels.all_finite(space.pieces, space.addresses(self.local.weights)):
            for _ in self._residual(shared, ()).find(math.inf):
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

    def _sample(self, residual: "_Residual", density: float) -> tuple[Array, int]:
        """The sizes in a sample that are neither zero nor non-finite, and the sample's size."""
        least, most = _SAMPLE_SIZES
        wanted = int(min(max(_HITS_IN_SAMPLE / density, least), most))
        stride = min(max(residual.space.covered // wanted, 1), SEGMENT)
        sizes = residual.sample(stride, self._random)
        return sizes[(sizes > 0) & (sizes < math.inf)], len(sizes)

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
        self._sent = [
            ({r.segment: r for r in encoding.records(u.payload, space.size)}, float(u.quantum))
            for u in on_their_way
        ]

    def find(self, threshold: float) -> Iterator[tuple[int, Array, Array]]:
        """Each segment's codes and sizes, in arrays that the next segment overwrites."""
        from voidps.sharing import kernels

        for segment, rows in self.space.rows.items():
            older, newer = self._sent_in(segment)
            found = kernels.find(
                *self._tables(rows), float(threshold), older, newer, self._codes, self._sizes
            )
            if found < 0:
                name = self.space.name_at(segment, -1 - found)
                raise NonFiniteUpdateError(
                    f"the step made {name!r} NaN or infinite, and was undone"
                )
            yield segment, self._codes[:found], self._sizes[:found]

    def all_sizes(self) -> Array:
        """Every size that is not zero. It is for when there are few."""
        return np.concatenate([np.empty(0), *(sizes.copy() for _, _, sizes in self.find(0.0))])

    def sample(self, stride: int, random: np.random.Generator) -> Array:
        from voidps.sharing import kernels

        sizes = np.empty(self.space.covered // stride + kernels.RUN * len(self.space.rows))
        seeds = random.integers(1 << 32, size=len(self.space.rows)).tolist()
        taken = 0
        for (segment, rows), seed in zip(self.space.rows.items(), seeds, strict=True):
            older, newer = self._sent_in(segment)
            taken += kernels.sample(
                *self._tables(rows), stride, seed, older, newer, self._codes, sizes[taken:]
            )
        return np.abs(sizes[:taken], out=sizes[:taken])

    def _tables(self, rows: slice) -> tuple[Array, Array, Array]:
        return self.space.pieces[rows], self._local[rows], self._shared[rows]

    def _sent_in(self, segment: int) -> list[tuple[Array, float]]:
        sent = [(found[segment].codes(), size) for found, size in self._sent if segment in found]
        return sent + [_NOTHING_SENT] * (MAX_ON_THEIR_WAY - len(sent))


def _quantile(sizes: Array, wanted: int) -> tuple[float, float]:
    """The size that `wanted` of `sizes` reach, and which share of its equals they include.

    It is never below the median, or tiny quanta would leave the large residuals waiting.
    """
    rank = min(wanted, (len(sizes) + 1) // 2)
    threshold = float(np.partition(sizes, -rank)[-rank])
    above, equal = np.count_nonzero(sizes > threshold), np.count_nonzero(sizes == threshold)
    return min(threshold, MAX_THRESHOLD), min(float((wanted - above) / equal), 1.0)


def _root_mean_square(sizes: Array, count: int) -> float:
    return math.sqrt(np.square(np.minimum(sizes, MAX_THRESHOLD)).sum() / max(count, 1))
