"""One worker's share of the corpus, as frames. The same settings always give the same frames.

The corpus is cut into blocks of about equal length, which the workers take in turn.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from voidps import ConfigurationError, DriverError
from voidps.word2vec.arrays import Longs
from voidps.word2vec.options import setting
from voidps.word2vec.settings import Settings
from voidps.word2vec.text.lexicon import LINE_END
from voidps.word2vec.text.sources import Source
from voidps.word2vec.text.windows import Windows, keep_chances

BLOCK_BYTES = 4 << 20
FRAME_PAIRS = 40_000
"""Of word and context: enough work that a frame's messages cost little. CBOW takes twice that."""
FEWEST_ROUNDS = 1000  # of fresh dots in a whole run: a small corpus gets small frames

_FRAME_DOTS = 1 << 20
_FEWEST_PAIRS = 64


@dataclass(frozen=True)
class Block:
    number: int
    windows: Windows
    words: int
    seed: int


@dataclass(frozen=True)
class Trained:
    """What one or more frames came to. Later ones are added to earlier ones."""

    tokens: float = 0
    """Those that are in the vocabulary."""
    words: int = 0
    """The tokens that subsampling kept."""
    predictions: int = 0
    loss: float = 0
    """Summed over the predictions."""
    progress: float = 0
    """Of all epochs, from 0 to 1."""

    def __add__(self, later: "Trained") -> "Trained":
        return Trained(
            self.tokens + later.tokens,
            self.words + later.words,
            self.predictions + later.predictions,
            self.loss + later.loss,
            later.progress,
        )


class Schedule:
    def __init__(self, source: Source, counts: Longs, settings: Settings, workers: int) -> None:
        self._source, self.settings, self.workers = source, settings, workers
        self._blocks_each = max(math.ceil(source.size / BLOCK_BYTES / workers), 1)
        self._chances = keep_chances(counts, settings.sample)

        # Every pair in flight is trained on stale dots, so they have one budget for the whole job.
        # A large vocabulary spreads them over more rows, and can bear more.
        reach = 10 if settings.window is None else settings.window + 1
        if not settings.shrink_windows:
            reach *= 2
        pairs = float(counts @ self._chances) * reach * settings.epochs
        pairs *= min(source.most_tokens / int(counts.sum()), 1)  # `counts` may be of more text
        full = FRAME_PAIRS * (2 if settings.cbow else 1)
        most = min(max(len(counts), 2 * full), 6 * full)
        if settings.hs and not settings.cbow:  # every pair pulls on the top of the tree
            full, most = full // 3, most // 3
        share = min(pairs / FEWEST_ROUNDS, most) / workers
        targets = settings.negative + 1 + settings.hs * math.log2(len(counts))
        self.frames_in_flight = max(math.ceil(share / full), 1)
        """For each worker."""
        size = min(share / self.frames_in_flight, _FRAME_DOTS / targets)
        self._frame_pairs = max(int(size), _FEWEST_PAIRS)

    def blocks(self, rank: int, first: int = 0) -> Iterator[Block]:
        """That worker's blocks, from number `first` on."""
        for epoch in range(first // self._blocks_each, self.settings.epochs):
            for number, text in self.texts(rank, epoch):
                if number >= first:
                    yield self.block(rank, number, text)

    def epoch(self, rank: int, epoch: int) -> Iterator[Block]:
        return (self.block(rank, number, text) for number, text in self.texts(rank, epoch))

    def texts(self, rank: int, epoch: int) -> Iterator[tuple[int, bytes]]:
        """The number and the text of each of that worker's blocks in one epoch."""
        mine = itertools.islice(self._texts(), rank, None, self.workers)
        return enumerate(mine, epoch * self._blocks_each)

    def block(self, rank: int, number: int, text: bytes, frame_pairs: int | None = None) -> Block:
        """Tokenise a block's text, and choose its windows. Many threads may call this at once."""
        random = np.random.default_rng([self.settings.seed, rank, number])
        for_windows, for_negatives = random.integers(1 << 62, size=2).tolist()
        ids = self._source.rows(text)
        pairs = frame_pairs or self._frame_pairs
        windows = Windows(ids, self._chances, self.settings, pairs, for_windows)
        return Block(number, windows, int(np.count_nonzero(ids != LINE_END)), for_negatives)

    def progress(self, block: Block, frame: int) -> float:
        """How much of a worker's whole run comes before that frame."""
        done = block.number + frame / block.windows.frame_count
        return done / (self._blocks_each * self.settings.epochs)

    def alpha(self, progress: float) -> float:
        return self.settings.alpha * (1 - progress) + self.settings.min_alpha * progress

    def trained(self, block: Block, frame: int, words: int, pairs: int, loss: float) -> Trained:
        """What a frame came to, given the mean `loss` of its predictions."""
        if not math.isfinite(loss):
            raise DriverError(f"the loss is {loss}: lower {setting('alpha')}")
        predictions = words if self.settings.cbow else pairs
        tokens = block.words / block.windows.frame_count
        progress = self.progress(block, frame + 1)
        return Trained(tokens, words, predictions, loss * predictions, progress)

    def check_trains(self) -> None:
        """Raise unless some worker has a frame. Almost always the first block shows that."""
        for rank in range(self.workers):
            if any(block.windows.frame_count for block in self.blocks(rank)):
                return
        everything = np.ones_like(self._chances)
        if any(
            Windows(self._source.rows(text), everything, self.settings, FRAME_PAIRS, 0).frame_count
            for text in self._texts()
        ):
            cause = f"{setting('sample')} leaves no two words on a line: try 0"
        else:
            cause = f"no line has two words that are as common as {setting('min_count')}"
        raise ConfigurationError(f"nothing would be trained on {self._source.name}: {cause}")

    def _texts(self) -> Iterator[bytes]:
        count = self._blocks_each * self.workers
        return self._source.blocks(self._source.size * n // count for n in range(1, count + 1))
