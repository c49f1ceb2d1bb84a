"""How a model is cut into fragments, which form a ring.

A *slot* counts fragments round that ring for ever: slot s is fragment s modulo their number.
Workers and the master both go round it in order, a few slots each round. Once round it is a *lap*.
"""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate

from voidps.compression import BlockQuantiser, Span
from voidps.replica import Arrays, Layout, dense

_BLOCK = 256
_LEAST_BLOCKS = 64
"""In a smaller fragment, the headers of its message would weigh as much as its values."""
_USUAL_COUNT = 16
_MOST_FRAGMENT_BYTES = 1 << 20
_MOST_ROUND_BYTES = 7 << 19
"""Under the size from which an update has to wait for its turn."""


@dataclass(frozen=True)
class Stretch:
    """The slots from `start` up to `stop`, at most one lap of them."""

    start: int
    stop: int
    left_out: bytes = b""
    """A bit for each tensor in the layout's order, set if its values do not travel."""

    @property
    def length(self) -> int:
        return self.stop - self.start


class Fragments:
    def __init__(self, layout: Layout, codec: BlockQuantiser) -> None:
        self.layout = layout
        self._sizes = {name: spec.flat_size for name, spec in layout.weights.items()}
        self._first_blocks = [0, *accumulate(-(-size // _BLOCK) for size in self._sizes.values())]
        blocks = self._first_blocks[-1]
        whole = tuple((name, 0, size) for name, size in self._sizes.items() if size)
        nbytes = max(codec.nbytes(whole, layout), 1)
        self.count = max(
            min(_power_of_two_within(blocks / _LEAST_BLOCKS), _USUAL_COUNT),
            2 ** max(math.ceil(math.log2(nbytes / _MOST_FRAGMENT_BYTES)), 0),
        )
        """A power of two, so that a round's width divides it."""
        self.widest = min(_power_of_two_within(self.count * _MOST_ROUND_BYTES / nbytes), self.count)
        """The most slots in one round."""
        self._spans = functools.lru_cache(maxsize=256)(self._find_spans)
        self.left_out_but = functools.lru_cache(maxsize=4)(self._left_out_but)

    def spans(self, stretch: Stretch) -> tuple[Span, ...]:
        start = 0 if stretch.length == self.count else stretch.start % self.count
        return self._spans(start, stretch.length, stretch.left_out)

    def covering(
        self, usual: Stretch, others: Collection[Stretch], names: Collection[str]
    ) -> Stretch:
        """`usual`, widened to take in the others, for the named tensors."""
        start = min(stretch.start for stretch in (usual, *others))
        stop = min(max(stretch.stop for stretch in (usual, *others)), start + self.count)
        return Stretch(start, stop, self.left_out_but(tuple(names)))

    def make_arrays(self, arrays: Arrays, spans: Sequence[Span]) -> Arrays:
        """Arrays are made on first use, since a frozen tensor needs none."""
        for name, _, _ in spans:
            if name not in arrays:
                spec = self.layout.weights[name]
                arrays[name] = dense.zeros((spec.flat_size,), spec.flat_dtype)
        return arrays

    def _left_out_but(self, names: Collection[str]) -> bytes:
        kept = set(names)
        mask = sum(1 << index for index, name in enumerate(self._sizes) if name not in kept)
        return mask.to_bytes(-(-mask.bit_length() // 8), "little")

    def _find_spans(self, start: int, length: int, left_out: bytes) -> tuple[Span, ...]:
        mask, blocks, spans = int.from_bytes(left_out, "little"), self._first_blocks[-1], []
        for first, last in ((start, start + length), (0, start + length - self.count)):
            low, high = blocks * first // self.count, blocks * last // self.count
            for index, (name, size) in enumerate(self._sizes.items()):
                begin = max(low - self._first_blocks[index], 0) * _BLOCK
                end = min((high - self._first_blocks[index]) * _BLOCK, size)
                if begin < end and not mask >> index & 1:
                    spans.append((name, begin, end))
        return tuple(spans)


def _power_of_two_within(limit: float) -> int:
    return 1 << max(int(limit).bit_length() - 1, 0)
