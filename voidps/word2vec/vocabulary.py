"""A job's words. A word's place in the vocabulary is its row in the tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voidps.word2vec.arrays import Longs


@dataclass(frozen=True)
class Vocabulary:
    spellings: bytes
    """The words in UTF-8, commonest first, each followed by a newline."""
    counts: Longs
    text_bytes: int
    """The corpus's length as UTF-8, by which it is divided into blocks."""
    stored_bytes: int
    """The size of its files, by which a worker tells that it has the same corpus."""

    def __len__(self) -> int:
        return len(self.counts)

    def row(self, word: str) -> int | None:
        spelling = word.encode(errors="surrogatepass") + b"\n"
        if spelling.count(b"\n") > 1:
            return None
        if self.spellings.startswith(spelling):
            return 0
        at = self.spellings.find(b"\n" + spelling)
        return None if at < 0 else int(np.searchsorted(self._starts, at + 1))

    def words(self, start: int, stop: int) -> list[bytes]:
        stop = min(stop, len(self))
        return self.spellings[self._starts[start] : self._starts[stop]].split(b"\n")[:-1]

    @cached_property
    def _starts(self) -> Longs:
        newlines = np.flatnonzero(np.frombuffer(self.spellings, np.uint8) == ord("\n"))
        return np.concatenate([[0], newlines + 1])
