"""WordSim-353 and the analogy questions, which gensim ships."""

import itertools
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from benchmarks.harness import sized
from benchmarks.word2vec.contenders import Contender


def scores(path):
    vectors = KeyedVectors.load_word2vec_format(path, binary=True)
    similarity = vectors.evaluate_word_pairs(datapath("wordsim353.tsv"))[1].statistic
    return similarity, 100 * _analogies(vectors)


def _analogies(vectors, common=30_000):
    """The rule of gensim's `evaluate_word_analogies`, many questions at a time."""
    units = vectors.get_normed_vectors()[:common]
    lines = Path(datapath("questions-words.txt")).read_text().lower().splitlines()
    asked = [line.split() for line in lines if not line.startswith(":")]
    rows = np.array([[vectors.key_to_index.get(word, common) for word in each] for each in asked])
    rows, right = rows[rows.max(axis=1) < common], 0
    for batch in np.array_split(rows, 30):
        a, b, c, answers = batch.T
        cosines = (units[b] - units[a] + units[c]) @ units.T
        np.put_along_axis(cosines, batch[:, :3], -np.inf, axis=1)
        right += np.count_nonzero(cosines.argmax(axis=1) == answers)
    return right / len(rows)


def quality(arguments):
    """What `speed` does not score: the hierarchical softmax, and training on shards."""
    folder, models = arguments.folder, itertools.product((False, True), ("skipgram", "cbow"))
    for hs, model in sized(models, [(False, "skipgram")]):
        contenders = [Contender("voidps", model, sized(4, 1), "shards", hs)]
        contenders += [Contender(program, model, hs=hs) for program in ("voidps", "gensim") if hs]
        for contender in contenders:
            path = contender.vectors(folder)
            took = "" if arguments.reuse and path.exists() else f", {contender.run(folder):.1f} s"
            figures = "WordSim-353 {:.3f}, analogies {:.1f}%".format(*scores(path))
            print(f"{contender}: {figures}{took}", flush=True)
