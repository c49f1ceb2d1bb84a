"""What a run on a corpus file starts from: nothing, a file of vectors, or a saved model.

Both files go to the shards in blocks, so that no node holds a whole table.
"""

import asyncio
import itertools
from pathlib import Path

import numpy as np

from voidps import ConfigurationError
from voidps.word2vec.files.holder import TableHolder
from voidps.word2vec.files.model_file import ModelReader, block_rows
from voidps.word2vec.files.vector_files import WordVector, read_vectors
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.vocabulary import Vocabulary
from voidps.word2vec.words import WordList


class Origin:
    """Count the corpus with `counting`, make tables for the `vocabulary`, and then `fill` them."""

    def __init__(self, options: Word2VecOptions) -> None:
        self.counting = options

    @staticmethod
    def of(options: Word2VecOptions) -> "Origin":
        if options.from_model is not None:
            return _FromModel(options, options.from_model)
        return Origin(options) if options.init is None else _FromVectors(options, options.init)

    def vocabulary(self, counted: Vocabulary) -> Vocabulary:
        return counted

    async def fill(self, holder: TableHolder, vocabulary: Vocabulary) -> str | None:
        """Returns a line that says what was taken."""
        return None


class _FromVectors(Origin):
    def __init__(self, options: Word2VecOptions, path: Path) -> None:
        super().__init__(options)
        self._options, self._path = options, path

    def vocabulary(self, counted: Vocabulary) -> Vocabulary:
        """Words that are kept from the file have the count 0, so none is drawn as a negative."""
        if not self._options.keep_init_words:
            return counted
        words = dict.fromkeys(counted.texts(0, len(counted)))
        for word, _ in read_vectors(self._path, self._options.dimensions):
            words.setdefault(_text(word))
        counts = np.pad(counted.counts, (0, len(words) - len(counted)))
        return Vocabulary.of(
            WordList(list(words), counts), counted.text_bytes, counted.stored_bytes
        )

    async def fill(self, holder: TableHolder, vocabulary: Vocabulary) -> str:
        """A word gets the first vector that the file has for it."""
        size, dimensions = len(vocabulary), self._options.dimensions
        unset = dict(zip(vocabulary.texts(0, size), range(size), strict=True))
        records = read_vectors(self._path, dimensions)

        def read_block() -> list[WordVector]:
            return list(itertools.islice(records, block_rows(dimensions)))

        while block := await asyncio.to_thread(read_block):
            texts = ((_text(word), vector) for word, vector in block)
            if known := {unset.pop(word): vector for word, vector in texts if word in unset}:
                await holder.assign("syn0", np.stack(list(known.values())), np.array(list(known)))
        if len(unset) == size:
            raise ConfigurationError(
                f"the first vectors in {self._path} have none of the corpus's {size:,} words"
            )
        return f"{size - len(unset):,} words start from their vectors in {self._path}"


class _FromModel(Origin):
    def __init__(self, options: Word2VecOptions, path: Path) -> None:
        super().__init__(options.model_copy(update={"min_count": 1}))  # for the old words
        self._least, self._path = options.min_count, path

    def vocabulary(self, counted: Vocabulary) -> Vocabulary:
        with ModelReader(self._path) as reader:
            self._old, self._identity = reader.words(), reader.identity
        tokens = self._old.matched(counted.texts(0, len(counted)))
        chosen = np.flatnonzero(counted.counts >= self._least)
        self._new = self._old.extended(tokens, counted.counts, chosen)
        return Vocabulary.of(self._new, counted.text_bytes, counted.stored_bytes)

    async def fill(self, holder: TableHolder, vocabulary: Vocabulary) -> str:
        old, new = self._old, self._new
        with ModelReader(self._path) as reader:
            if reader.identity != self._identity:
                raise ConfigurationError(f"{self._path} was replaced while it was being read")
            for name in reader.about.keywords.tables:
                blocks, kept = reader.blocks(name, len(old)), old.rows_kept(name, new)
                while block := await asyncio.to_thread(next, blocks, None):
                    rows, values = block
                    if (count := min(rows.stop, kept) - rows.start) > 0:
                        await holder.assign(
                            name, values[:count], slice(rows.start, rows.start + count)
                        )
        line = f"{len(old):,} words go on from {self._path}, and {len(new) - len(old):,} are new"
        if lost := reader.about.keywords.beyond_options():
            listed = ", ".join(f"{key}={value!r:.40}" for key, value in lost.items())
            line += f". Only Python's class keeps {listed}"
        return line


def _text(word: bytes) -> str:
    return word.decode(errors="replace")  # the original tool cuts long words in mid-character
