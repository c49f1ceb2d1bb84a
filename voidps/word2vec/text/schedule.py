"""One worker's share of the corpus, as frames. The same settings always give the same frames.

The corpus is cut into blocks of about equal length, which the workers take in turn.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from voidps import ConfigurationError
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.options import Word2VecOptions, setting
from voidps.word2vec.text.lexicon import LINE_END, Lexicon
from voidps.word2vec.text.windows import Windows, keep_chances
from voidps.word2vec.vocabulary import Vocabulary

BLOCK_BYTES = 4 << 20
FRAME_PAIRS = 40_000
"""Of word and context: enough work that a frame's messages cost little. CBOW takes twice that."""
FEWEST_ROUNDS = 1000  # of fresh dots in a whole run: a small corpus gets small frames
FINAL_ALPHA = 0.004  # of the first, as gensim's 0.0001 is of 0.025

_FRAME_DOTS = 1 << 20
_FEWEST_PAIRS = 64


@dataclass(frozen=True)
class Block:
    number: int
    windows: Windows
    words: int
    seed: int


class Schedule:
    def __init__(
        self,
        corpus: Corpus,
        vocabulary: Vocabulary,
        options: Word2VecOptions,
        workers: int,
        cbow: bool,
    ) -> None:
        if corpus.stored_bytes != vocabulary.stored_bytes:
            raise ConfigurationError(
                f"the corpus {corpus.path} has {corpus.stored_bytes:,} bytes, but the job began "
                f"with one of {vocabulary.stored_bytes:,}: every worker needs that same corpus"
            )
        self._corpus, self._options, self._workers = corpus, options, workers
        self._text_bytes = vocabulary.text_bytes
        self._blocks_each = math.ceil(vocabulary.text_bytes / BLOCK_BYTES / workers)
        self._chances = keep_chances(vocabulary.counts, options.sample)
        self._lexicon = Lexicon()
        self._lexicon.ids(vocabulary.spellings, add=True)

        # Every pair in flight is trained on stale dots, so they have one budget for the whole job.
        # A large vocabulary spreads them over more rows, and can bear more.
        reach = 10 if options.window == "all" else options.window + 1
        pairs = float(vocabulary.counts @ self._chances) * reach * options.epochs
        full = FRAME_PAIRS * (2 if cbow else 1)
        most = min(max(len(vocabulary), 2 * full), 6 * full)
        if options.hs and not cbow:  # every pair pulls on the top of the tree
            full, most = full // 3, most // 3
        share = min(pairs / FEWEST_ROUNDS, most) / workers
        targets = options.negative + 1 + options.hs * math.log2(len(vocabulary))
        self.frames_in_flight = math.ceil(share / full)
        """For each worker."""
        size = min(share / self.frames_in_flight, _FRAME_DOTS / targets)
        self._frame_pairs = max(int(size), _FEWEST_PAIRS)

    def blocks(self, rank: int, first: int = 0) -> Iterator[Block]:
        """That worker's blocks, from number `first` on."""
        window = None if self._options.window == "all" else self._options.window
        for epoch in range(first // self._blocks_each, self._options.epochs):
            mine = itertools.islice(self._texts(), rank, None, self._workers)
            for number, text in enumerate(mine, epoch * self._blocks_each):
                if number >= first:
                    random = np.random.default_rng([self._options.seed, rank, number])
                    for_windows, for_negatives = random.integers(1 << 62, size=2).tolist()
                    ids = self._lexicon.ids(text)
                    windows = Windows(ids, self._chances, window, self._frame_pairs, for_windows)
                    words = int(np.count_nonzero(ids != LINE_END))
                    yield Block(number, windows, words, for_negatives)

    def progress(self, block: Block, frame: int) -> float:
        """How much of a worker's whole run comes before that frame."""
        done = block.number + frame / block.windows.frame_count
        return done / (self._blocks_each * self._options.epochs)

    def alpha(self, progress: float) -> float:
        return self._options.alpha * (1 - (1 - FINAL_ALPHA) * progress)

    def check_trains(self) -> None:
        """Raise unless some worker has a frame. Almost always the first block shows that."""
        for rank in range(self._workers):
            if any(block.windows.frame_count for block in self.blocks(rank)):
                return
        everything = np.ones_like(self._chances)
        if any(
            Windows(self._lexicon.ids(text), everything, 1, FRAME_PAIRS, 0).frame_count
            for text in self._texts()
        ):
            cause = f"{setting('sample')} leaves no two words on a line: try 0"
        else:
            cause = f"no line has two words that are as common as {setting('min_count')}"
        raise ConfigurationError(f"nothing would be trained on {self._corpus.path}: {cause}")

    def _texts(self) -> Iterator[bytes]:
        count = self._blocks_each * self._workers
        return self._corpus.blocks(self._text_bytes * n // count for n in range(1, count + 1))
