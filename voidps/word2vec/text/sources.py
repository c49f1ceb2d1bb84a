"""The texts that a schedule can cut into blocks, and turn into rows of the tables."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from voidps import ConfigurationError
from voidps.compression import jit
from voidps.word2vec.arrays import Ids
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.text.lexicon import LINE_END, Lexicon
from voidps.word2vec.text.spool import UNKNOWN, Spool
from voidps.word2vec.vocabulary import Vocabulary


class Source(Protocol):
    name: str
    size: int
    """In bytes."""
    most_tokens: int

    def blocks(self, ends: Iterable[int]) -> Iterator[bytes]:
        """A block for each of the rising offsets `ends`, up to the first line end from there on."""

    def rows(self, block: bytes) -> Ids:
        """Of its known words, and `LINE_END` for each line. Many threads may call this at once."""


class CorpusSource:
    """Files, which are tokenised anew in each epoch."""

    def __init__(self, corpus: Corpus, vocabulary: Vocabulary) -> None:
        if corpus.stored_bytes != vocabulary.stored_bytes:
            raise ConfigurationError(
                f"the corpus {corpus.path} has {corpus.stored_bytes:,} bytes, but the job began "
                f"with one of {vocabulary.stored_bytes:,}: every worker needs that same corpus"
            )
        self.name, self.size = str(corpus.path), vocabulary.text_bytes
        self.most_tokens = self.size // 2
        self._corpus, self._lexicon = corpus, Lexicon()
        self._lexicon.ids(vocabulary.spellings, add=True)

    def blocks(self, ends: Iterable[int]) -> Iterator[bytes]:
        return self._corpus.blocks(ends)

    def rows(self, block: bytes) -> Ids:
        return self._lexicon.ids(block)


class SpoolSource:
    def __init__(self, spool: Spool, rows: Ids, table_rows: int) -> None:
        """`rows` has a row, or `UNKNOWN`, for each of the spool's words."""
        known = rows[rows != UNKNOWN]
        if len(rows) != len(spool.words) or ((known < 0) | (known >= table_rows)).any():
            raise ValueError("each of the spool's words needs a row of the tables, or UNKNOWN")
        self.name, self.size, self.most_tokens = "the sentences", spool.size, spool.tokens
        self._spool = spool
        self._rows = np.append(rows, LINE_END).astype(np.int32)  # LINE_END indexes the last

    def blocks(self, ends: Iterable[int]) -> Iterator[bytes]:
        return self._spool.blocks(ends)

    def rows(self, block: bytes) -> Ids:
        ids = np.frombuffer(block, np.int32)
        rows = np.empty_like(ids)
        return rows[: _look_up(ids, self._rows, rows)]


@jit.kernel
def _look_up(ids: Ids, row_of: Ids, rows: Ids) -> int:
    """NumPy would need five times the block in temporaries, which each thread's heap then keeps."""
    known = 0
    for word in ids:
        rows[known] = row_of[word]
        known += rows[known] != UNKNOWN
    return known
