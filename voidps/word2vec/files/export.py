"""From the tables to a run's files, in blocks, so that no node holds a whole table."""

import asyncio
import re
from pathlib import Path

import numpy as np

from voidps import DriverError
from voidps.word2vec.arrays import Floats
from voidps.word2vec.files import model_file
from voidps.word2vec.files.holder import TableHolder
from voidps.word2vec.files.opening import reason
from voidps.word2vec.files.vector_files import VectorWriter
from voidps.word2vec.keywords import Keywords
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.vocabulary import Vocabulary

_BLANK = re.compile(r"\s|^\Z", re.ASCII)


async def export(
    holder: TableHolder,
    vocabulary: Vocabulary,
    options: Word2VecOptions,
    cbow: bool,
    output: Path | None = None,
) -> None:
    """Write those of the saved model and the vectors that are wanted."""
    if options.save_model is not None:
        await _export_model(holder, options.save_model, Keywords.of(options, cbow), vocabulary)
    if (path := options.vectors_path(output)) is not None:
        await _export_vectors(holder, path, options.dimensions, vocabulary)


async def _export_vectors(
    holder: TableHolder, path: Path, dimensions: int, vocabulary: Vocabulary
) -> None:
    try:
        with VectorWriter(path, len(vocabulary), dimensions) as writer:
            for rows in model_file.row_blocks(len(vocabulary), dimensions):
                vectors = await _finite_rows(holder, "syn0", rows, path)
                words = [_in_one_field(word) for word in vocabulary.texts(rows.start, rows.stop)]
                await asyncio.to_thread(writer.write, words, vectors)
    except OSError as error:
        raise DriverError(f"cannot write the vectors to {path}: {reason(error)}") from None


async def _export_model(
    holder: TableHolder, path: Path, keywords: Keywords, vocabulary: Vocabulary
) -> None:
    words = await asyncio.to_thread(vocabulary.word_list, bool(keywords.hs))
    about = model_file.Description(keywords, train_count=1)
    try:
        with model_file.writing_model(path, about, words) as writer:
            for name in keywords.tables:
                with writer.table(name) as file:
                    for rows in model_file.row_blocks(len(words), keywords.vector_size):
                        values = await _finite_rows(holder, name, rows, path)
                        await asyncio.to_thread(model_file.write_rows, file, values)
    except OSError as error:
        raise DriverError(f"cannot write the model to {path}: {reason(error)}") from None


async def _finite_rows(holder: TableHolder, table: str, rows: slice, path: Path) -> Floats:
    values = await holder.get_vector(table, rows)
    if not np.isfinite(values).all():
        raise DriverError(f"{path} was not written: some vectors are not finite")
    return values


def _in_one_field(word: str) -> bytes:
    """Readers split at blanks, but not at the no-break space, which no corpus's token holds."""
    return _BLANK.sub("\xa0", word).encode(errors="backslashreplace")
