"""From the shards to a vector file and back, in blocks, so that no node holds a whole table."""

import asyncio
import itertools
from pathlib import Path

import numpy as np

from voidps import ConfigurationError, DriverError, VoidParameterServer
from voidps.word2vec.files.opening import reason
from voidps.word2vec.files.vector_files import VectorWriter, WordVector, read_vectors
from voidps.word2vec.messages import VocabularyRequest
from voidps.word2vec.vocabulary import Vocabulary

BLOCK_VALUES = 1 << 20


async def export_vectors(node: VoidParameterServer, path: Path, dimensions: int) -> None:
    vocabulary = (await node.request(VocabularyRequest())).vocabulary
    if vocabulary is None:
        raise DriverError(f"there are no vectors to write to {path}: training never began")
    rows = BLOCK_VALUES // dimensions
    try:
        with VectorWriter(path, len(vocabulary), dimensions) as writer:
            for start in range(0, len(vocabulary), rows):
                vectors = await node.get_vector("syn0", slice(start, start + rows))
                if not np.isfinite(vectors).all():
                    raise DriverError(f"{path} was not written: some vectors are not finite")
                words = vocabulary.words(start, start + rows)
                await asyncio.to_thread(writer.write, words, vectors)
    except OSError as error:
        raise DriverError(f"cannot write the vectors to {path}: {reason(error)}") from None


async def import_vectors(
    node: VoidParameterServer, path: Path, dimensions: int, vocabulary: Vocabulary
) -> int:
    """Give the words that are in the file their first vector there, and say how many are."""
    words = vocabulary.words(0, len(vocabulary))
    unset = dict(zip(words, range(len(words)), strict=True))
    records = read_vectors(path, dimensions)

    def read_block() -> list[WordVector]:
        return list(itertools.islice(records, BLOCK_VALUES // dimensions))

    while block := await asyncio.to_thread(read_block):
        if known := {unset.pop(word): vector for word, vector in block if word in unset}:
            await node.assign("syn0", np.stack(list(known.values())), np.array(list(known)))
    if len(unset) == len(words):
        raise ConfigurationError(
            f"the first vectors in {path} have none of the corpus's {len(words):,} words"
        )
    return len(words) - len(unset)
