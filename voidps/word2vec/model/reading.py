"""From a caller's sentences or file to a spool."""

import contextlib
import logging
import os
import weakref
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

from voidps import ConfigurationError
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.text.spool import Spool

logger = logging.getLogger("voidps")

Sentences = Iterable[Iterable[Hashable]]
File = str | os.PathLike[str]


class CorpusReader:
    """Keeps the spool of what may not be readable again, so that a generator serves twice."""

    def __init__(self) -> None:
        self._source: object = None
        self._spool: Spool | None = None
        self._close = contextlib.ExitStack().close

    def read(
        self, sentences: Sentences | None, file: File | None, progress_per: int | None = None
    ) -> Spool:
        """The spool is open until the next call, or `forget`."""
        if (sentences is None) == (file is None):
            raise ConfigurationError("give either the sentences or `corpus_file`, and not both")
        if sentences is None:
            remedy = "open it with its encoding, and give its split lines as the sentences"
            spool = Spool.of_corpus(Corpus(as_path(file, "corpus_file"), "utf-8", remedy=remedy))
        else:
            spool = Spool.of_sentences(_logged(_checked(sentences), progress_per))
        is_used_up = sentences is not None and sentences is self._source and not spool.sentences
        if self._spool and is_used_up:
            spool.close()
            return self._spool
        self.forget()
        self._source, self._spool = sentences, spool
        self._close = weakref.finalize(self, spool.close)
        return spool

    def forget(self) -> None:
        self._close()
        self._source = self._spool = None

    def forget_what_can_be_read_again(self) -> None:
        if self._source is None or hasattr(self._source, "__len__"):
            self.forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return CorpusReader, ()  # a copy of the model cannot share an open file


def as_path(name: object, keyword: str) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise ConfigurationError(f"`{keyword}` should be a path, not a {type(name).__name__}")
    return Path(name).expanduser()


def _checked(sentences: Sentences) -> Iterator[Iterable[Hashable]]:
    if isinstance(sentences, str | bytes | os.PathLike):
        raise ConfigurationError(
            f"sentences are lists of tokens, not {sentences!r:.60}: a file goes in `corpus_file`"
        )
    if not hasattr(sentences, "__iter__") and not hasattr(sentences, "__getitem__"):
        raise ConfigurationError(
            f"the sentences should be an iterable of lists, not a {type(sentences).__name__}"
        )
    return iter(sentences)


def _logged(sentences: Sentences, every: int | None) -> Sentences:
    def each(every: int) -> Iterator[Iterable[Hashable]]:
        for number, sentence in enumerate(sentences, 1):
            if not number % every:
                logger.info("counting sentence %s", f"{number:,}")
            yield sentence

    return each(every) if every and logger.isEnabledFor(logging.INFO) else sentences
