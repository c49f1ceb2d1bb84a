"""WordSim-353 and the analogy questions, both as gensim ships and scores them."""

import itertools

from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from benchmarks.word2vec.contenders import Contender


def scores(path):
    vectors = KeyedVectors.load_word2vec_format(path, binary=True)
    similarity = vectors.evaluate_word_pairs(datapath("wordsim353.tsv"))[1].statistic
    analogies = vectors.evaluate_word_analogies(datapath("questions-words.txt"), 30_000)[0]
    return similarity, 100 * analogies


def quality(folder, arguments):
    print("the target: at most 0.02 and 1 point below gensim")
    for hs, model in itertools.product((False, True), ("skipgram", "cbow")):
        for program, width in (("gensim", 2), ("voidps", 1), ("voidps", 4)):
            contender = Contender(program, model, width, hs)
            path = contender.vectors(folder)
            if not (arguments.reuse and path.exists()):
                contender.run(folder)
            print("{}: WordSim-353 {:.3f}, analogies {:.1f}%".format(path.stem, *scores(path)))
