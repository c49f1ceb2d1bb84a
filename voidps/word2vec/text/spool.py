"""Sentences that have been read once, as word ids in a temporary file.

Epochs then cost neither the caller's iterable nor Python's time, and memory holds only the words.
"""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack
from typing import Self

import numpy as np

from voidps import ConfigurationError
from voidps.word2vec.arrays import Ids, Longs
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.files.opening import reason
from voidps.word2vec.text.counting import BLOCK_BYTES, tally
from voidps.word2vec.text.lexicon import LINE_END, Lexicon

UNKNOWN = -2
"""In place of a row, for a word that is left out."""
LONGEST_UNCUT_SENTENCE = 1 << 18  # tokens; a longer one may be cut where a block ends

_BATCH_TOKENS = 1 << 16
_ID_BYTES = 4


class Spool:
    """A word's id is its place in `words`, which are in the order of their first use."""

    def __init__(self) -> None:
        self.words: list[Hashable] = []
        self.sentences = self.tokens = 0
        self._counts: Longs = np.zeros(0, np.int64)
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    @classmethod
    def of_sentences(cls, sentences: Iterable[Iterable[Hashable]]) -> "Spool":
        ids: defaultdict[Hashable, int] = defaultdict(itertools.count().__next__)
        batch: list[int] = []
        with ExitStack() as on_failure:
            spool = on_failure.enter_context(cls())
            for number, sentence in enumerate(sentences, 1):
                if isinstance(sentence, (str, bytes)):
                    raise ConfigurationError(
                        f"sentence {number:,} is the {type(sentence).__name__} {sentence[:40]!r}, "
                        "not a list of tokens: split it"
                    )
                try:
                    batch += map(ids.__getitem__, sentence)
                except TypeError as error:
                    cause = f"sentence {number:,} is not a list of tokens: {error}"
                    raise ConfigurationError(cause) from error
                batch.append(LINE_END)
                if len(batch) >= _BATCH_TOKENS:
                    spool._append(np.array(batch, np.int32), len(ids))
                    batch.clear()
            spool._append(np.array(batch, np.int32), len(ids))
            spool.words = list(ids)
            on_failure.pop_all()
        return spool

    @classmethod
    def of_corpus(cls, corpus: Corpus) -> "Spool":
        """Each line that has a token is a sentence."""
        lexicon, last = Lexicon(), LINE_END
        with ExitStack() as on_failure:
            spool = on_failure.enter_context(cls())
            for block in corpus.blocks(itertools.count(BLOCK_BYTES, BLOCK_BYTES)):
                ids = np.insert(lexicon.ids(block, add=True), 0, last)
                is_word, last = ids != LINE_END, ids[-1]
                spool._append(ids[1:][is_word[1:] | is_word[:-1]], len(lexicon))
            spool.words = list(lexicon.spell(np.arange(len(lexicon))).decode().split("\n")[:-1])
            on_failure.pop_all()
        return spool

    @property
    def counts(self) -> Longs:
        return self._counts[: len(self.words)]

    @property
    def size(self) -> int:
        """In bytes."""
        return _ID_BYTES * (self.tokens + self.sentences)

    def blocks(self, ends: Iterable[int]) -> Iterator[bytes]:
        """A block for each of the rising offsets `ends`, up to a sentence's end from there on."""
        start = 0
        for end in ends:
            stop = end // _ID_BYTES
            if stop > start:
                rest = np.frombuffer(self._read(stop - 1, LONGEST_UNCUT_SENTENCE), np.int32)
                stop += int(np.argmax(rest == LINE_END))
            yield self._read(start, max(stop - start, 0))
            start = max(start, stop)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, first: int, count: int) -> bytes:
        self._file.seek(first * _ID_BYTES)
        return self._file.read(count * _ID_BYTES)

    def _append(self, ids: Ids, words: int) -> None:
        self._counts, tokens = tally(self._counts, ids, words)
        self.tokens += tokens
        self.sentences += len(ids) - tokens
        unwritten = ids.data.cast("B")
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise ConfigurationError(
                f"the sentences cannot be kept in {tempfile.gettempdir()}, at {_ID_BYTES} bytes a "
                f"token: {reason(error)}. Set TMPDIR to a folder with more room"
            ) from None
