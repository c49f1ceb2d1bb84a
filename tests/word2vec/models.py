"""Small models of the `Word2Vec` class."""

import numpy as np

from tests.word2vec.jobs import share_with_a_neighbour_on_topic, topical_text
from voidps.word2vec import Word2Vec

SMALL = {"vector_size": 13, "sample": 0, "workers": 1, "epochs": 2}
SENTENCES = [line.split() for line in topical_text().splitlines()]
LATER_TEXT = topical_text().translate(str.maketrans("ab", "ef"))
"""Two topics have gone, and two are new."""
LATER = [line.split() for line in LATER_TEXT.splitlines()]
ODD = ["new york", "", "a\nb", "\ud800", "7", 7, -(2**70), np.int64(3), np.str_("x")]


def small(sentences=SENTENCES, **keywords):
    return Word2Vec(sentences, **SMALL | keywords)


def on_topic(model):
    return share_with_a_neighbour_on_topic(model.wv.index_to_key, model.wv.vectors)


def tables(model):
    outputs = {name: getattr(model, name) for name in ("syn1", "syn1neg") if hasattr(model, name)}
    return {"syn0": model.wv.vectors} | outputs


def chances(model, context):
    """Of each word, by the hierarchical softmax."""
    links, size = model._weights.words.links, len(model.wv)
    scores, reached = model.syn1 @ model.wv[context], np.ones(len(links))
    for node in reversed(range(len(links) - 1)):
        parent, sign = links[node] >> 1, 1 - 2 * (links[node] & 1)
        reached[node] = reached[parent] / (1 + np.exp(-sign * scores[parent - size]))
    return reached[:size]
