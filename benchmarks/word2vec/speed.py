"""Whole command against whole command, in turn."""

import statistics
import tempfile

from benchmarks.harness import TINY, sized
from benchmarks.word2vec.contenders import VOIDPS, Contender, timed
from benchmarks.word2vec.workload import dictionary_corpus, write_lines

# name: model, shards, cores and gensim's threads
PAIRS = {
    "skipgram-2-cores": ("skipgram", 2, 2),
    "skipgram-1-core": ("skipgram", 1, 1),
    "cbow-2-cores": ("cbow", 1, 2),
}


def _tiny_job(folder, **variables):
    corpus = folder / "tiny.txt"
    write_lines(corpus, [f"w{i % 700}" for i in range(3500)])
    flags = ["--shards=1", "--epochs=1", "--window=1"]
    return timed([*VOIDPS, "word2vec", corpus, "-o", folder / "tiny.bin", *flags], **variables)


def speed(arguments):
    folder = arguments.folder
    dictionary_corpus(folder)
    if not TINY:
        _tiny_job(folder)  # compiles the kernels
    for name in arguments.only or sized(PAIRS, ["skipgram-1-core"]):
        model, shards, cores = PAIRS[name]
        pair = Contender("voidps", model, shards), Contender("gensim", model, cores)
        rounds = []
        for _ in range(arguments.rounds):
            rounds.append([each.run(folder, cores) for each in pair])
            print("  voidps {:.1f} s, gensim {:.1f} s".format(*rounds[-1]), flush=True)
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: {ours:.1f} s against {theirs:.1f} s, {theirs / ours:.2f} times as fast")


def start(arguments):
    """A tiny job with an empty cache of compiled kernels, and then again."""
    with tempfile.TemporaryDirectory() as cache:
        variables = sized({"NUMBA_CACHE_DIR": cache}, {})
        cold, warm = (_tiny_job(arguments.folder, **variables) for _ in range(2))
    print(f"a tiny job: {cold:.1f} s the first time, {warm:.1f} s after that")
