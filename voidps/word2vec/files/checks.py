"""What can be found wrong before training, each by the node that has the files."""

from contextlib import closing

from voidps import ConfigurationError, VoidConfiguration
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.files.vector_files import check_writable, read_vectors
from voidps.word2vec.options import Word2VecOptions, setting


def check_shards(options: Word2VecOptions, config: VoidConfiguration) -> None:
    if config.shards > options.dimensions:
        raise config.error_at(
            "shards",
            cause=f"{config.shards} shards cannot share {options.dimensions} dimensions: "
            "each needs at least one",
        )


def open_corpus(options: Word2VecOptions, config: VoidConfiguration) -> Corpus:
    """The job's own files are no part of a folder's text."""
    if options.corpus is None:
        raise ConfigurationError("the driver needs a `corpus`: the file or folder to train on")
    own = [path for path in (options.vectors, options.init, config.output) if path]
    corpus = Corpus(options.corpus, options.encoding, skipped=own)
    corpus.check()
    return corpus


def check_init(options: Word2VecOptions) -> None:
    if options.init is not None:
        with closing(read_vectors(options.init, options.dimensions)) as records:
            next(records)


def check_output(options: Word2VecOptions, config: VoidConfiguration) -> None:
    if (path := options.vectors_path(config.output)) is None:
        return
    if path.parent == config.output and options.init and options.init.resolve() == path.resolve():
        raise ConfigurationError(
            f"{setting('init')} is {path}, which a new run moves aside: choose another `output`"
        )
    folder, corpus = path.resolve().parent, options.corpus
    in_corpus = corpus and folder.is_relative_to(corpus.resolve())
    in_output = config.output and folder.is_relative_to(config.output.resolve())
    if in_corpus and not (in_output and config.output != corpus):
        raise ConfigurationError(
            f"{path} is in the corpus's folder, whose files are all read as text: choose a place "
            "outside it"
        )
    if config.output and config.output.resolve().is_relative_to(folder) and not folder.exists():
        return  # the master makes it, and then checks again
    check_writable(path)
    if corpus and path.exists() and corpus.exists() and path.samefile(corpus):
        raise ConfigurationError(f"the vectors would overwrite the corpus {path}")
