"""A word's nearest neighbours by cosine, from tables that are split by column."""

import numpy as np

from voidps import DriverError
from voidps.word2vec.arrays import Floats
from voidps.word2vec.vocabulary import Vocabulary


def partial_products(table: Floats, row: int) -> Floats:
    """Every row's product with `row`, and with itself, over this shard's columns."""
    return np.stack([np.einsum("ij,j->i", table, table[row]), np.einsum("ij,ij->i", table, table)])


def nearest(
    products: Floats, row: int, count: int, vocabulary: Vocabulary
) -> list[tuple[str, float]]:
    """From the sum of all shards' `partial_products`. A zero vector has the cosine 0 with all."""
    if count < 0:
        raise DriverError(f"cannot give {count} neighbours")
    lengths = np.sqrt(products[1])
    scales = lengths * lengths[row]
    cosines = np.divide(products[0], scales, out=np.zeros_like(scales), where=scales > 0)
    cosines[row] = -np.inf
    count = min(count, len(cosines) - 1)
    best = np.sort(np.argpartition(-cosines, count)[:count])
    best = best[np.argsort(-cosines[best], kind="stable")]
    return [(vocabulary.texts(i, i + 1)[0], float(cosines[i])) for i in best.tolist()]
