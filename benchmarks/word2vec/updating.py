"""Half the corpus, saved and loaded, and then the other half with `update=True`."""

import itertools
import statistics
import tempfile
from pathlib import Path

import gensim

from benchmarks import harness
from benchmarks.word2vec.quality import scores
from benchmarks.word2vec.workload import SETTINGS, dictionary_corpus
from voidps.word2vec import Word2Vec

CLASSES = {"gensim": gensim.models.Word2Vec, "voidps": Word2Vec}
MODELS = {"skipgram": {"sg": 1}, "cbow": {"sg": 0}, "cbow-hs": {"hs": 1, "negative": 0}}


def halves(folder):
    paths = folder / "first-half.txt", folder / "second-half.txt"
    lines = dictionary_corpus(folder).read_text().splitlines(keepends=True)
    paths[0].write_text("".join(lines[: len(lines) // 2]))
    paths[1].write_text("".join(lines[len(lines) // 2 :]))
    return paths


def train_in_halves(kind, first, second, **keywords):
    """The same lines for both classes. Returns the vectors, and the first half's words."""
    keywords |= SETTINGS
    keywords["vector_size"] = keywords.pop("dimensions")
    with tempfile.TemporaryDirectory() as folder:
        saved = str(Path(folder, "model"))
        model = kind(corpus_file=str(first), workers=2, **keywords)
        old_words = list(model.wv.index_to_key)
        model.save(saved)
        model = kind.load(saved)
    model.build_vocab(corpus_file=str(second), update=True)
    model.train(
        corpus_file=str(second),
        total_examples=model.corpus_count,
        total_words=model.corpus_total_words,
        epochs=model.epochs,
    )
    return model.wv, old_words


def measure(arguments, program, model, seed):
    """The share of the old words that are still in their rows, and the two scores."""
    path = arguments.folder / f"updated-{program}-{model}-{seed}.bin"
    kept = path.with_suffix(".kept")
    if not (arguments.reuse and kept.exists()):
        texts = halves(arguments.folder)
        vectors, old = train_in_halves(CLASSES[program], *texts, seed=seed, **MODELS[model])
        vectors.save_word2vec_format(str(path), binary=True)  # commonest first
        kept.write_text(str(sum(map(str.__eq__, old, vectors.index_to_key)) / len(old)))
    return float(kept.read_text()), *scores(path)


def update(arguments):
    harness.header("Model", "Program", "Old words kept", "WordSim-353", "Analogies")
    for model, program in itertools.product(harness.sized(MODELS, ["cbow"]), CLASSES):
        runs = [measure(arguments, program, model, seed) for seed in harness.sized([1, 2, 3], [1])]
        kept, similarity, analogies = map(statistics.mean, zip(*runs, strict=True))
        harness.line(model, program, f"{kept:.2%}", f"{similarity:.3f}", f"{analogies:.1f}%")
