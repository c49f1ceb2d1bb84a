"""Whole command against whole command, in turn."""

import tempfile

import numpy as np

from benchmarks.harness import TINY, sized
from benchmarks.word2vec.contenders import VOIDPS, Contender, timed
from benchmarks.word2vec.quality import scores
from benchmarks.word2vec.workload import dictionary_corpus, write_lines

# name: model, cores and threads, and where the sentences come from
PAIRS = {
    "skipgram-2-cores": ("skipgram", 2, "file"),
    "cbow-2-cores": ("cbow", 2, "file"),
    "skipgram-list": ("skipgram", 2, "list"),
    "cbow-list": ("cbow", 2, "list"),
    "skipgram-1-core": ("skipgram", 1, "file"),
}
_ROUND = "  {}, seed {}: {:.1f} s, WordSim-353 {:.3f}, analogies {:.1f}%"


def tiny_job(folder, *flags, **variables):
    corpus = folder / "tiny.txt"
    write_lines(corpus, [f"w{i % 700}" for i in range(3500)])
    command = [*VOIDPS, "word2vec", corpus, "-o", folder / "tiny.bin", "--epochs=1", "--window=1"]
    return timed([*command, *flags], **variables)


def speed(arguments):
    """Each round has a seed of its own, and its vectors are scored."""
    folder = arguments.folder
    dictionary_corpus(folder)
    if not TINY:
        tiny_job(folder)  # compiles the kernels
    for name in arguments.only or sized(PAIRS, ["cbow-list"]):
        model, cores, way = PAIRS[name]
        runs = {Contender(program, model, cores, way): [] for program in ("voidps", "gensim")}
        for seed in arguments.seed or sized([1, 2, 3], [1]):
            for contender, figures in runs.items():
                seconds = contender.run(folder, cores, seed)
                figures.append((seconds, *scores(contender.vectors(folder, seed))))
                print(_ROUND.format(contender.program, seed, *figures[-1]), flush=True)
        ours, theirs = (np.array(figures) for figures in runs.values())
        our_time, their_time = np.median(ours[:, 0]), np.median(theirs[:, 0])
        ratio = their_time / our_time
        print(f"{name}: {our_time:.1f} s against {their_time:.1f} s, {ratio:.2f} times as fast")
        print(f"  WordSim-353 {ours[:, 1].mean():.3f} against {theirs[:, 1].mean():.3f}")
        print(f"  analogies {ours[:, 2].mean():.1f}% against {theirs[:, 2].mean():.1f}%")


def start(arguments):
    """A tiny job with an empty cache of compiled kernels, and then again."""
    with tempfile.TemporaryDirectory() as cache:
        variables = sized({"NUMBA_CACHE_DIR": cache}, {})
        cold, warm = (tiny_job(arguments.folder, **variables) for _ in range(2))
    print(f"a tiny job: {cold:.1f} s the first time, {warm:.1f} s after that")
