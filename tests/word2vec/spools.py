"""Training on a spool, below the `Word2Vec` class."""

import numpy as np

from tests.word2vec.models import SENTENCES
from voidps.word2vec.local.training import Training, first_tables
from voidps.word2vec.settings import Settings
from voidps.word2vec.text.spool import UNKNOWN, Spool

SMALL = Settings(cbow=False, dimensions=13, sample=0, epochs=3)


def train(settings=SMALL, sentences=SENTENCES, left_out=(), **where):
    with Spool.of_sentences(sentences) as kept:
        rows = np.arange(len(kept.words), dtype=np.int32)
        rows[[kept.words.index(word) for word in left_out]] = UNKNOWN
        tables = first_tables(kept.counts, settings)
        with Training(kept, rows, kept.counts, tables, settings, **where) as training:
            epochs = [training.epoch(number) for number in range(settings.epochs)]
    return kept.words, tables, epochs
