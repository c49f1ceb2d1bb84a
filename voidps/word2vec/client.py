"""A word2vec job's vectors, by word."""

import numpy as np
from numpy.typing import ArrayLike

from voidps import ConfigurationError, VoidParameterServer
from voidps.word2vec.arrays import Floats
from voidps.word2vec.messages import NearestRequest, RowRequest
from voidps.word2vec.trainer import Word2VecTrainer


class WordVectors:
    """Asks the shards through any entered node of the job, while they train or afterwards.

    A word that is not in the vocabulary raises `DriverError`.
    """

    def __init__(self, node: VoidParameterServer) -> None:
        trainers = [each for each in node.provider.drivers if isinstance(each, Word2VecTrainer)]
        if not trainers:
            raise ConfigurationError("the job's `drivers` has neither skipgram nor cbow")
        self._node, self._trainer = node, trainers[0]

    async def train(self) -> None:
        """On a worker: train on its share of the corpus. The job goes on until `node.finish()`."""
        await self._trainer.work(self._node)

    async def get_vector(self, word: str) -> Floats:
        return await self._node.get_vector("syn0", await self._row(word))

    async def assign(self, word: str, vector: ArrayLike) -> None:
        with np.errstate(over="ignore"):
            vector = np.asarray(vector, np.float32)
        if not np.isfinite(vector).all():
            raise ConfigurationError(f"the vector for {word!r} is not finite")
        await self._node.assign("syn0", vector, await self._row(word))

    async def nearest(self, word: str, k: int = 10) -> list[tuple[str, float]]:
        """Up to `k` other words with their cosines, the closest first."""
        pairs = await self._node.request(NearestRequest(_checked(word), k))
        return [(other, cosine) for other, cosine in pairs]

    async def _row(self, word: str) -> int:
        return int(await self._node.request(RowRequest(_checked(word))))


def _checked(word: object) -> str:
    if not isinstance(word, str):
        raise ConfigurationError(f"give one word, as a str, not a {type(word).__name__}")
    return str(word)
