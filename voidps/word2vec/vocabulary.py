"""A job's words. A word's place in the vocabulary is its row in the tables."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voidps.word2vec.arrays import Ids, Longs

Word = str | int

# No corpus yields this byte, which UTF-8 never uses.
_TEXT, _INTEGER = b"\xff\xfe", b"\xff\xfd"
_NOT_PLAIN = re.compile("[\0- \ud800-\udfff]")


def spell(word: Word) -> bytes:
    """A word as the tokeniser can hold it. One that no corpus could have is escaped."""
    if isinstance(word, int):
        return b"%b%d" % (_INTEGER, word)
    if not word or _NOT_PLAIN.search(word):
        return _TEXT + word.encode(errors="surrogatepass").hex().encode()
    return word.encode()


def word_of(spelling: bytes) -> Word:
    if spelling.startswith(_INTEGER):
        return int(spelling[2:])
    if spelling.startswith(_TEXT):
        spelling = bytes.fromhex(spelling[2:].decode())
    return spelling.decode(errors="surrogatepass")


@dataclass(frozen=True)
class Vocabulary:
    spellings: bytes
    """Each is followed by a newline. Words that were counted together come commonest first."""
    counts: Longs
    text_bytes: int
    """The corpus's length as UTF-8, by which it is divided into blocks."""
    stored_bytes: int
    """The size of its files, by which a worker tells that it has the same corpus."""
    tree: Ids | None = None
    """Of the hierarchical softmax, if it is not the Huffman tree of these counts."""
    joints: int = 0
    """How often that tree has taken in new words."""

    def __len__(self) -> int:
        return len(self.counts)

    def row(self, word: Word) -> int | None:
        spelling = spell(word) + b"\n"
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
