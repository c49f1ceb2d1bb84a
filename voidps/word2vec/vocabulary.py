"""A job's words, as bytes. A word's place in the vocabulary is its row in the tables."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from voidps.word2vec import tree
from voidps.word2vec.arrays import Ids, Longs
from voidps.word2vec.words import Word, WordList

_ESCAPE = b"\xff"  # UTF-8 never uses this byte, so no corpus yields it
_NOT_PLAIN = re.compile("[\0- \ud800-\udfff]")


@dataclass(frozen=True)
class Vocabulary:
    spellings: bytes
    """Each is followed by a newline. A word that the tokeniser would split is escaped."""
    counts: Longs
    text_bytes: int
    """The corpus's length as UTF-8, by which it is divided into blocks."""
    stored_bytes: int
    """The size of its files, by which a worker tells that it has the same corpus."""
    tree: Ids | None = None
    """Of the hierarchical softmax, if it is not the Huffman tree of these counts."""
    joints: int = 0
    integers: Ids | None = None
    """The rows of the words that were integers in a saved model."""

    @classmethod
    def of(cls, listed: WordList, text_bytes: int, stored_bytes: int) -> Self:
        def spelling(word: Word) -> bytes:
            is_shadowed = isinstance(word, int) and str(word) in listed.row_of
            return _escaped(str(word)) if is_shadowed else _spell(str(word))

        integers = [row for row, word in enumerate(listed.words) if isinstance(word, int)]
        return cls(
            b"".join(spelling(word) + b"\n" for word in listed.words),
            listed.counts,
            text_bytes,
            stored_bytes,
            listed.links,
            listed.joints,
            np.array(integers, np.int32),
        )

    def word_list(self, hs: bool) -> WordList:
        words: list[Word] = list(self.texts(0, len(self)))
        for row in [] if self.integers is None else self.integers.tolist():
            words[row] = int(words[row])
        links = tree.huffman(self.counts) if hs and self.tree is None else self.tree
        return WordList(words, self.counts, links, self.joints)

    def to_data(self) -> dict[str, Any]:
        """For a checkpoint."""
        later = {"tree": self.tree, "integers": self.integers}
        return {
            "spellings": np.frombuffer(self.spellings, np.uint8),
            "counts": self.counts,
            "text_bytes": self.text_bytes,
            "stored_bytes": self.stored_bytes,
            "joints": self.joints,
        } | {key: array for key, array in later.items() if array is not None}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        later = {key: data[key] for key in ("tree", "joints", "integers") if key in data}
        sizes = data["text_bytes"], data["stored_bytes"]
        return cls(data["spellings"].tobytes(), data["counts"], *sizes, **later)

    def __len__(self) -> int:
        return len(self.counts)

    def row(self, word: str) -> int | None:
        spelling = _spell(word) + b"\n"
        if self.spellings.startswith(spelling):
            return 0
        at = self.spellings.find(b"\n" + spelling)
        return None if at < 0 else int(np.searchsorted(self._starts, at + 1))

    def words(self, start: int, stop: int) -> list[bytes]:
        stop = min(stop, len(self))
        return self.spellings[self._starts[start] : self._starts[stop]].split(b"\n")[:-1]

    def texts(self, start: int, stop: int) -> list[str]:
        return [_text(spelling) for spelling in self.words(start, stop)]

    @cached_property
    def _starts(self) -> Longs:
        newlines = np.flatnonzero(np.frombuffer(self.spellings, np.uint8) == ord("\n"))
        return np.concatenate([[0], newlines + 1])


def _spell(text: str) -> bytes:
    return _escaped(text) if not text or _NOT_PLAIN.search(text) else text.encode()


def _escaped(text: str) -> bytes:
    return _ESCAPE + text.encode(errors="surrogatepass").hex().encode()


def _text(spelling: bytes) -> str:
    if spelling.startswith(_ESCAPE):
        spelling = bytes.fromhex(spelling[1:].decode())
    return spelling.decode(errors="surrogatepass")
