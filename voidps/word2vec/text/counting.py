"""The first pass over a corpus, which finds its vocabulary."""

import itertools
import logging

import numpy as np

from voidps import ConfigurationError
from voidps.compression import jit
from voidps.word2vec.arrays import Ids, Longs
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.options import MAX_WINDOW, Word2VecOptions, setting
from voidps.word2vec.text.lexicon import LINE_END, Lexicon
from voidps.word2vec.vocabulary import Vocabulary

logger = logging.getLogger("voidps")

MAX_DISTINCT_TOKENS = 30_000_000
"""Beyond this the rarest so far are forgotten, as in the original word2vec."""
BLOCK_BYTES = 4 << 20


class WordCounter:
    """Call `count_block` until it returns False, then take the `vocabulary`."""

    def __init__(self, corpus: Corpus, options: Word2VecOptions) -> None:
        self.tokens = 0
        self._corpus, self._options = corpus, options
        self._blocks = corpus.blocks(itertools.count(BLOCK_BYTES, BLOCK_BYTES))
        self._lexicon = Lexicon()
        self._counts: Longs = np.zeros(0, np.int64)
        self._text_bytes = 0

    def count_block(self) -> bool:
        if (block := next(self._blocks, None)) is None:
            return False
        self._text_bytes += len(block)
        ids = self._lexicon.ids(block, add=True)
        if self._options.window == "all":
            line_ends = ids == LINE_END
            self._check_lines(np.diff(np.flatnonzero(line_ends), prepend=-1, append=len(ids)) - 1)
        self._counts, tokens = tally(self._counts, ids, len(self._lexicon))
        self.tokens += tokens
        if len(self._lexicon) > MAX_DISTINCT_TOKENS:
            self._forget_the_rarest()
        return True

    def count_all(self) -> tuple[Vocabulary, int]:
        """The vocabulary, and the number of tokens."""
        while self.count_block():
            pass
        return self.vocabulary(), self.tokens

    def vocabulary(self) -> Vocabulary:
        path, least = self._corpus.path, max(self._options.min_count, 1)
        if len(self._lexicon) < 2:
            what = "holds only one distinct word" if self.tokens else "is empty"
            raise ConfigurationError(f"the corpus {path} {what}")
        kept = np.flatnonzero(self._counts >= least)
        if len(kept) < 2:
            raise ConfigurationError(
                f"{setting('min_count')} is {least}, which leaves "
                f"{'only one' if len(kept) else 'none'} of the {len(self._lexicon):,} words in "
                f"{path}: lower it to {np.sort(self._counts)[-2]} or less"
            )
        kept = kept[np.argsort(-self._counts[kept], kind="stable")]
        spellings = self._lexicon.spell(kept)
        return Vocabulary(
            spellings, self._counts[kept], self._text_bytes, self._corpus.stored_bytes
        )

    def _check_lines(self, lengths: Longs) -> None:
        if lengths.max() > MAX_WINDOW:
            raise ConfigurationError(
                f"`all` takes lines of up to {MAX_WINDOW:,} tokens, and {self._corpus.path} "
                f"has one of {lengths.max():,}: give {setting('window')} a number"
            )

    def _forget_the_rarest(self) -> None:
        counts = self._counts[: len(self._lexicon)]
        rare = np.sort(counts)[-(MAX_DISTINCT_TOKENS // 2)]
        logger.warning(
            "the corpus has over %d distinct tokens: forgetting those seen at most %d times so far",
            MAX_DISTINCT_TOKENS,
            rare,
        )
        kept = np.flatnonzero(counts > rare)
        spellings = self._lexicon.spell(kept)
        self._lexicon, self._counts = Lexicon(), counts[kept]
        self._lexicon.ids(spellings, add=True)


def tally(counts: Longs, ids: Ids, words: int) -> tuple[Longs, int]:
    """`counts` with room for all `words` and with `ids` added, and how many of those are tokens."""
    if (missing := words - len(counts)) > 0:
        counts = np.pad(counts, (0, missing + len(counts) // 4))
    return counts, _tally(counts, ids)


@jit.kernel
def _tally(counts: Longs, ids: Ids) -> int:
    tokens = 0
    for word in ids:
        if word != LINE_END:
            counts[word] += 1
            tokens += 1
    return tokens
