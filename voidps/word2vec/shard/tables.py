"""One shard's columns of the word2vec tables, and the training step on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voidps import DriverError
from voidps.compression import jit
from voidps.word2vec.arrays import Floats, Ids, Longs
from voidps.word2vec.messages import WindowsRequest
from voidps.word2vec.randomness import fraction, random_bits
from voidps.word2vec.settings import Settings
from voidps.word2vec.shard.kernels import apply_gradients, partial_dots
from voidps.word2vec.shard.one_pass import train_passage
from voidps.word2vec.shard.rates import RowUse, rate_cap
from voidps.word2vec.shard.simd import LANES
from voidps.word2vec.shard.targets import (
    alias_table,
    draw_targets,
    node_depths,
    subtree_totals,
)
from voidps.word2vec.shard.tiles import SLACK, TILE
from voidps.word2vec.text.windows import Passage, keep_chances
from voidps.word2vec.tree import huffman

CBOW_SHARERS = 4
"""CBOW windows that use the same negatives, much as a skip-gram window's pairs do."""
MAX_DOTS = 1 << 27  # in a request

_ALIGNMENT = 64  # bytes: a cache line


@dataclass(frozen=True)
class Step:
    """What a shard remembers of a frame between its two passes."""

    contexts: Ids
    context_at: Ids
    context_rates: Floats
    targets: Ids
    target_at: Ids
    target_rates: Floats
    signs: Floats
    dot_count: int

    @property
    def rows(self) -> tuple[Ids, Ids, Ids, Ids]:
        return self.contexts, self.context_at, self.targets, self.target_at


class Tables:
    """`arrays` has `syn0`, and `syn1` and `syn1neg` if they are used, as views without padding."""

    def __init__(
        self, counts: Longs, columns: slice, settings: Settings, tree: Ids | None = None
    ) -> None:
        """Without a `tree`, the hierarchical softmax has the Huffman tree of the `counts`."""
        size, width = len(counts), columns.stop - columns.start
        self._settings = settings
        self._cbow, self._negative = settings.cbow, settings.negative
        self._chance, self._alias = np.empty(0, np.float32), np.empty(0, np.int32)
        self._links = self._depths = np.empty(0, np.int32)
        self._inputs = _padded_zeros(size, width)
        self._outputs = _padded_zeros(size * (settings.hs + (settings.negative > 0)) + 1, width)
        shares = counts * keep_chances(counts, settings.sample)
        shares = (shares / shares.sum()).astype(np.float32)
        uses = np.zeros(len(self._outputs), np.float32)  # of each output row, in the mean window
        self.arrays = {"syn0": self._inputs[:, :width]}
        if settings.negative:
            logs = np.where(counts > 0, np.log(counts.clip(1)) * settings.ns_exponent, -np.inf)
            weights = np.exp(logs - logs.max())
            self._chance, self._alias = alias_table((weights / weights.mean()).astype(np.float32))
            uses[:size] = shares + settings.negative * weights / weights.sum()
            self.arrays["syn1neg"] = self._outputs[:size, :width]
        if settings.hs:
            self._links = huffman(counts) if tree is None else np.array(tree, np.int32)
            self._depths = node_depths(self._links)
            uses[-1 - size : -2] = subtree_totals(self._links, shares)
            self.arrays["syn1"] = self._outputs[-1 - size : -1, :width]
        self._input_use, self._output_use = RowUse(shares), RowUse(uses)
        self._cap = rate_cap(shares)
        self.most_targets = settings.negative + int(self._depths.max(initial=0)) + TILE

        # Output rows start at random, not at zero as in the original. Input rows then learn from
        # their first use, which more than makes up for what stale dots cost.
        dimensions, seed = settings.dimensions, settings.seed
        _randomise(self._inputs, columns.start, width, dimensions, 1 / dimensions, seed)
        _randomise(self._outputs[:-1], columns.start, width, dimensions, dimensions**-0.5, ~seed)

    def plan(self, request: WindowsRequest) -> Step:
        """Check a request, draw its negatives and set its learning rates."""
        self._check(request)
        words, contexts = np.array(request.words, np.int32), np.array(request.contexts, np.int32)
        context_at = np.zeros(len(words) + 1, np.int32)
        np.cumsum(request.sizes, out=context_at[1:])
        targets, target_at, signs = self._draw_targets(words, request.seed % 2**63)
        if self._cbow:
            pairs_per_target, dot_count = 1.0, len(targets)
        else:
            sizes = request.sizes.astype(np.float64)
            pairs_per_target = float(np.square(sizes).sum()) / len(contexts)  # the mean pair's
            dot_count = int(np.diff(target_at) @ request.sizes)
        # Beyond a dozen, further targets are confidently wrong ones, which pull very little.
        targets_per_pair = min(max(int(np.count_nonzero(signs)) / len(words), 1), 12)
        input_cap, output_cap = self._cap / targets_per_pair, self._cap / pairs_per_target
        alpha, in_flight = request.alpha, request.in_flight
        return Step(
            contexts,
            context_at,
            self._input_use.rates(contexts, len(contexts), alpha, input_cap, in_flight),
            targets,
            target_at,
            self._output_use.rates(targets, len(words), alpha, output_cap, in_flight),
            signs,
            dot_count + SLACK,
        )

    def dots(self, steps: Sequence[Step]) -> Floats:
        """This shard's part of every dot product, `dot_count` of them for each step in turn."""
        dots = rest = np.empty(sum(step.dot_count for step in steps), np.float32)
        for step in steps:
            partial_dots(self._inputs, self._outputs, *step.rows, self._cbow, rest)
            rest = rest[step.dot_count :]
        return dots

    def update(self, step: Step, dots: Floats) -> float:
        """Train on the sum of all shards' `dots`, and return the mean loss of a prediction."""
        if dots.shape != (step.dot_count,):
            raise DriverError(f"expected {step.dot_count} dot products, got shape {dots.shape}")
        dots = np.require(dots, np.float32, ("C", "A")).view()
        dots.flags.writeable = False  # as off the wire, so that one compiled form serves both
        return apply_gradients(
            self._inputs,
            self._outputs,
            *step.rows,
            step.context_rates,
            step.target_rates,
            step.signs,
            self._cbow,
            dots,
        )

    def train(self, passage: Passage, alphas: tuple[float, float], seed: int) -> float:
        """Train in one pass, which takes all the columns. Returns the mean loss of a prediction.

        The rate goes from the first of `alphas` to the second. Many threads may call this at once.
        """
        targets = self._draw_targets(passage.centres, seed)
        return train_passage(self._inputs, self._outputs, passage, targets, alphas, self._settings)

    def _draw_targets(self, words: Ids, seed: int) -> tuple[Ids, Ids, Floats]:
        return draw_targets(
            words,
            seed,
            self._negative,
            CBOW_SHARERS if self._cbow else 1,
            self._chance,
            self._alias,
            self._links,
            self._depths,
            len(self._outputs) - 1,
        )

    def _check(self, request: WindowsRequest) -> None:
        """The kernels check no bounds, so nothing reaches them without this."""
        words, sizes, contexts = request.words, request.sizes, request.contexts
        for ids in (words, sizes, contexts):
            if ids.ndim != 1 or ids.dtype != np.int32 or not len(ids):
                raise DriverError("words, sizes and contexts must be flat int32 arrays, not empty")
        if len(sizes) != len(words) or sizes.min() < 1 or sizes.sum() != len(contexts):
            raise DriverError("sizes must give every word at least one context, and use them all")
        for ids in (words, contexts):
            if ids.min() < 0 or ids.max() >= len(self._inputs):
                raise DriverError(f"word ids must be from 0 to {len(self._inputs) - 1}")
        if len(words if self._cbow else contexts) * self.most_targets > MAX_DOTS:
            raise DriverError(f"a request may need at most {MAX_DOTS:,} dot products")
        if not 0 <= request.alpha < math.inf or request.in_flight < 1:
            raise DriverError("alpha must be finite and not negative, and in_flight at least 1")


def warm_up(hs: bool) -> None:
    """Compile the kernels, or load them from numba's cache, by training on two words."""
    tables = Tables(np.ones(2, np.int64), slice(0, 1), Settings(cbow=False, hs=hs, dimensions=1))
    one = np.ones(1, np.int32)
    step = tables.plan(WindowsRequest(one, one, one, alpha=0, seed=0))
    tables.update(step, tables.dots([step]))


def _padded_zeros(rows: int, width: int) -> Floats:
    width += -width % LANES
    memory = np.zeros(rows * width + _ALIGNMENT // 4, np.float32)
    start = -memory.ctypes.data % _ALIGNMENT // 4
    return memory[start : start + rows * width].reshape(rows, width)


@jit.compiled
def _randomise(
    table: Floats, first_column: int, width: int, dimensions: int, scale: float, seed: int
) -> None:
    """A value depends on its row and column in the whole table, not on how that is split."""
    for row in range(len(table)):
        for k in range(width):
            bits = random_bits(seed, row * dimensions + first_column + k)
            table[row, k] = (2 * fraction(bits) - 1) * scale
