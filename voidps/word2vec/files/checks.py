"""What can be found wrong before training, each by the node that has the files."""

from contextlib import closing
from pathlib import Path

from voidps import ConfigurationError, VoidConfiguration
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.files.model_file import ModelReader
from voidps.word2vec.files.vector_files import check_writable, read_vectors
from voidps.word2vec.options import Word2VecOptions, setting


def check_shards(dimensions: int, config: VoidConfiguration) -> None:
    if config.shards > dimensions:
        raise config.error_at(
            "shards",
            cause=f"{config.shards} shards cannot share {dimensions} dimensions: "
            "each needs at least one",
        )


def open_corpus(options: Word2VecOptions, config: VoidConfiguration) -> Corpus:
    """The job's own files are no part of a folder's text."""
    if options.corpus is None:
        raise ConfigurationError("the driver needs a `corpus`: the file or folder to train on")
    own = options.vectors, options.save_model, options.init, options.from_model, config.output
    corpus = Corpus(options.corpus, options.encoding, skipped=[path for path in own if path])
    corpus.check()
    return corpus


def check_init(options: Word2VecOptions) -> None:
    if options.init is not None:
        with closing(read_vectors(options.init, options.dimensions)) as records:
            next(records)
    if options.from_model is not None:
        _check_model(options, options.from_model)


def check_output(options: Word2VecOptions, config: VoidConfiguration) -> None:
    vectors, model = options.vectors_path(config.output), options.save_model
    if vectors and vectors.parent == config.output and _is_same(vectors, options.init):
        raise _moved_aside("init", vectors)
    if options.from_model and _is_same(options.from_model.parent, config.output):
        raise _moved_aside("from_model", options.from_model)
    if vectors:
        others = {
            "the corpus": options.corpus,
            "the model": model,
            "the old model": options.from_model,
        }
        _check_result("the vectors", vectors, others, options, config)
    if model:
        others = {"the corpus": options.corpus, "the first vectors": options.init}
        _check_result("the model", model, others, options, config)


def _check_model(options: Word2VecOptions, path: Path) -> None:
    with ModelReader(path) as reader:
        saved, has_words = reader.about.keywords, reader.has_tables
    if not has_words:
        raise ConfigurationError(f"the model {path} has no vocabulary to go on from")
    needs = {
        "dimensions": (saved.vector_size == options.dimensions, saved.vector_size),
        "hs": (saved.hs == options.hs, "on" if saved.hs else "off"),
        "negative": (bool(saved.negative) == bool(options.negative), saved.negative and "above 0"),
    }
    for key, (fits, value) in needs.items():
        if not fits:
            raise ConfigurationError(f"{setting(key)} must be {value} to go on from {path}")


def _check_result(
    what: str,
    path: Path,
    others: dict[str, Path | None],
    options: Word2VecOptions,
    config: VoidConfiguration,
) -> None:
    folder, corpus = path.resolve().parent, options.corpus
    in_corpus = corpus and folder.is_relative_to(corpus.resolve())
    in_output = config.output and folder.is_relative_to(config.output.resolve())
    if in_corpus and not (in_output and config.output != corpus):
        raise ConfigurationError(
            f"{path} is in the corpus's folder, whose files are all read as text: choose a place "
            "outside it"
        )
    for name, other in others.items():
        if _is_same(path, other):
            raise ConfigurationError(f"{what} would overwrite {name} {path}")
    if config.output and config.output.resolve().is_relative_to(folder) and not folder.exists():
        return  # the master makes it, and then checks again
    check_writable(path, what)


def _is_same(path: Path, other: Path | None) -> bool:
    if other is None:
        return False
    both_exist = path.exists() and other.exists()
    return path.samefile(other) if both_exist else path.resolve() == other.resolve()


def _moved_aside(key: str, path: Path) -> ConfigurationError:
    return ConfigurationError(
        f"{setting(key)} is {path}, which a new run moves aside: choose another `output`"
    )
