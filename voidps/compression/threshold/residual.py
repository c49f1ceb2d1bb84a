"""The residual, `new - old - the quanta on their way`, worked out where it is needed."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from voidps.compression.threshold.encoding import MAX_QUANTUM, QuantaBySegment
from voidps.compression.threshold.space import SEGMENT, IndexSpace
from voidps.compression.threshold.thresholds import Sample, Thresholds
from voidps.errors import NonFiniteUpdateError
from voidps.replica import Array

MAX_ON_THEIR_WAY = 2
_HITS_IN_SAMPLE = 40
_SAMPLE_SIZES = (1 << 12, 1 << 18)
_LEAST_IN_SEGMENT = 512
_NOTHING_SENT = (np.empty(0, np.int32), 0.0)


class Residual:
    """The kernels' view of the residual at one moment."""

    def __init__(
        self,
        space: IndexSpace,
        local: Mapping[str, Array],
        shared: Mapping[str, Array],
        on_their_way: Sequence[Array],
        scratch: tuple[Array, Array],
    ) -> None:
        self.space = space
        self._local, self._shared = space.addresses(local), space.addresses(shared)
        self._codes, self._sizes = scratch
        self._sent = QuantaBySegment(on_their_way, space.size)

    def find(self, cut: Thresholds) -> Iterator[tuple[int, Array, Array]]:
        """Each segment's codes and sizes, in arrays that the next segment overwrites."""
        from voidps.compression.threshold import kernels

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

    def sample(self, density: float, random: np.random.Generator) -> Sample:
        from voidps.compression.threshold import kernels

        stride = _stride(self.space.covered, density)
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
