"""A model's words and tables, and gensim's `KeyedVectors` as a view of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from voidps import ConfigurationError
from voidps.word2vec.arrays import Floats, Longs
from voidps.word2vec.keywords import Keywords
from voidps.word2vec.local.training import first_tables
from voidps.word2vec.model.choosing import as_words
from voidps.word2vec.words import Word, WordList


class ModelWeights:
    """The view shares `syn0`'s memory. What a script does to it is taken up by `checked`."""

    def __init__(self) -> None:
        self.words = WordList([], np.zeros(0, np.int64))
        self.tables: dict[str, Floats] = {}
        self._view: Any = None

    def start(self, words: WordList, keywords: Keywords) -> None:
        self.replace(words, _first_tables(words, keywords))

    def grow(self, words: Sequence[Word], counts: Longs, chosen: Longs, keywords: Keywords) -> None:
        self.checked(keywords)
        self.replace(*self._grown(words, counts, chosen, keywords))

    def replace(self, words: WordList, tables: dict[str, Floats]) -> None:
        self.words, self.tables = words, tables
        if self._view is not None:
            self._fill_view()

    def view(self, dimensions: int) -> Any:
        if self._view is None:
            self._view = _keyed_vectors(dimensions)
            self._fill_view()
        return self._view

    def checked(self, keywords: Keywords) -> dict[str, Floats]:
        """The tables, as the kernels need them."""
        if self.words and set(self.tables) != set(keywords.tables):
            raise ConfigurationError(
                f"the model has the tables {', '.join(self.tables)}, so neither `hs` nor "
                "`negative` can be switched on or off: build the vocabulary anew"
            )
        if self._view is not None and self.words:
            self._take_from_view(keywords)
        shape = len(self.words), keywords.vector_size
        for name, table in self.tables.items():
            if np.shape(table) != shape:
                raise ConfigurationError(
                    f"{name} has the shape {np.shape(table)}, and the model's words and "
                    f"`vector_size` need {shape}"
                )
            self.tables[name] = np.require(table, np.float32, ("C", "W", "E"))
        if self._view is not None and self.words:
            self._view.vectors = self.tables["syn0"]
        return self.tables

    def check_unlocked(self) -> None:
        if self._view is not None and not np.all(np.equal(self._view.vectors_lockf, 1)):
            raise ConfigurationError(
                "`wv.vectors_lockf` other than 1 is not supported: every word is trained"
            )

    def have_changed(self) -> None:
        if self._view is not None:
            self._view.norms = None

    def _grown(
        self, words: Sequence[Word], counts: Longs, chosen: Longs, keywords: Keywords
    ) -> tuple[WordList, dict[str, Floats]]:
        grown = self.words.extended(words, counts, chosen)
        tables = _first_tables(grown, keywords)
        for name, table in tables.items():
            rows = self.words.rows_kept(name, grown)
            table[:rows] = self.tables[name][:rows]
        return grown, tables

    def _take_from_view(self, keywords: Keywords) -> None:
        keys, vectors, size = self._view.index_to_key, self._view.vectors, len(self.words)
        if keys[:size] != self.words.words:
            raise ConfigurationError(
                "words of `wv` were removed or reordered, and no longer fit the model's other "
                "tables: `model.wv.save` still writes the vectors"
            )
        if added := as_words(keys[size:]):
            counts = np.zeros(len(added), np.int64)
            words, tables = self._grown(added, counts, np.arange(len(added)), keywords)
            self.replace(words, tables | {"syn0": vectors})
        self.tables["syn0"] = vectors

    def _fill_view(self) -> None:
        view = self._view
        view.index_to_key, view.key_to_index = list(self.words.words), dict(self.words.row_of)
        view.next_index = len(self.words)
        if self.words:
            view.vectors = self.tables["syn0"]
            view.vector_size = view.vectors.shape[1]
            view.expandos["count"] = self.words.counts.copy()
        view.norms = None


def _first_tables(words: WordList, keywords: Keywords) -> dict[str, Floats]:
    return first_tables(words.counts, keywords.settings(int(words.counts.sum())))


def _keyed_vectors(dimensions: int) -> Any:
    try:
        from gensim.models import KeyedVectors
    except ImportError as error:
        raise ConfigurationError(
            f"`wv` needs gensim ({error}): pip install 'voidps[gensim]'"
        ) from None
    view = KeyedVectors(dimensions)
    view.vectors_lockf = np.ones(1, np.float32)
    return view
