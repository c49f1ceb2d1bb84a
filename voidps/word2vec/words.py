"""A model's words as Python has them, and how more are added. A word never changes its row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from voidps.word2vec import tree
from voidps.word2vec.arrays import Ids, Longs

Word = str | int


@dataclass(frozen=True, eq=False)
class WordList:
    words: list[Word]
    counts: Longs
    links: Ids | None = None
    """The tree of the hierarchical softmax, in a model that has one."""
    joints: int = 0
    """How often that tree has taken in new words."""

    @classmethod
    def first(cls, words: Sequence[Word], counts: Longs, chosen: Longs, hs: bool) -> "WordList":
        """The `chosen` ones of the words that were counted, in that order."""
        kept = counts[chosen]
        return cls([words[at] for at in chosen.tolist()], kept, tree.huffman(kept) if hs else None)

    def extended(self, words: Sequence[Word], counts: Longs, chosen: Longs) -> "WordList":
        """Every old word gains its new count, however small. The `chosen` that are new follow."""
        rows = self.rows(words)
        new = chosen[rows[chosen] < 0]
        totals = np.concatenate([self.counts, counts[new]])
        totals[rows[rows >= 0]] += counts[rows >= 0]
        all_words = self.words + [words[at] for at in new.tolist()]
        if self.links is None or not len(new):
            return WordList(all_words, totals, self.links, self.joints)
        links = tree.grafted(self.links, self.joints, totals)
        return WordList(all_words, totals, links, self.joints + 1)

    def rows_kept(self, table: str, later: "WordList") -> int:
        """How many of a table's first rows mean the same after growing to `later`."""
        if table == "syn1" and later.joints != self.joints:
            return len(self) - 1 - self.joints
        return len(self)

    def rows(self, words: Sequence[Word]) -> NDArray[np.int32]:
        """-1 for a word that has none."""
        known = self.row_of
        return np.array([known.get(word, -1) for word in words], np.int32)

    def matched(self, tokens: Sequence[Word]) -> list[Word]:
        """A file holds only text, so there `17` stands for the integer, if that is the word."""
        known = self.row_of
        integers = {str(word): word for word in self.words if isinstance(word, int)}
        return [token if token in known else integers.get(str(token), token) for token in tokens]

    @cached_property
    def row_of(self) -> dict[Word, int]:
        return dict(zip(self.words, range(len(self)), strict=True))

    def __len__(self) -> int:
        return len(self.words)
