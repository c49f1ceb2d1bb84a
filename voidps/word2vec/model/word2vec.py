"""gensim's `Word2Vec`: its keywords, in its order and with its defaults."""

import contextlib
import inspect
import logging
import secrets
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self, cast

import numpy as np

from voidps import ConfigurationError, VoidConfiguration
from voidps.word2vec.arrays import Floats, Longs
from voidps.word2vec.files import model_file
from voidps.word2vec.files.vector_files import check_writable
from voidps.word2vec.keywords import Keywords
from voidps.word2vec.local.training import Training
from voidps.word2vec.model import choosing
from voidps.word2vec.model.callbacks import Listeners
from voidps.word2vec.model.choosing import TrimRule
from voidps.word2vec.model.reading import CorpusReader, File, Sentences, as_path
from voidps.word2vec.model.unsupported import refuse_changes, refuse_others
from voidps.word2vec.model.weights import ModelWeights
from voidps.word2vec.text.schedule import Trained
from voidps.word2vec.text.spool import UNKNOWN, Spool
from voidps.word2vec.words import Word, WordList

logger = logging.getLogger("voidps")


class Word2Vec:
    """Trains word vectors on `sentences`, any iterable of token lists, or on a `corpus_file`.

    `workers` threads train. With `shards`, that many shards on this machine do, and with `config`
    those of a running job. Keywords are attributes, and may be changed between calls.
    """

    def __init__(
        self,
        sentences: Sentences | None = None,
        corpus_file: File | None = None,
        vector_size: int = 100,
        alpha: float = 0.025,
        window: int | str = 5,
        min_count: int = 5,
        max_vocab_size: None = None,
        sample: float = 1e-3,
        seed: int | None = 1,
        workers: int = 3,
        min_alpha: float = 0.0001,
        sg: int = 0,
        hs: int = 0,
        negative: int = 5,
        ns_exponent: float = 0.75,
        cbow_mean: int = 1,
        hashfxn: Callable[[Any], int] = hash,
        epochs: int = 5,
        null_word: int = 0,
        trim_rule: TrimRule | None = None,
        sorted_vocab: int = 1,
        batch_words: int = 10_000,
        compute_loss: bool = False,
        callbacks: Iterable[Any] = (),
        comment: str | None = None,
        max_final_vocab: int | None = None,
        shrink_windows: bool = True,
        *,
        shards: int = 0,
        config: VoidConfiguration | None = None,
        **others: Any,
    ) -> None:
        refuse_others(others, inspect.signature(Word2Vec).parameters)
        refuse_changes(
            max_vocab_size=max_vocab_size,
            cbow_mean=cbow_mean,
            hashfxn=hashfxn,
            null_word=null_word,
            batch_words=batch_words,
        )
        self.vector_size, self.window, self.shrink_windows = vector_size, window, shrink_windows
        self.sg, self.hs, self.negative, self.ns_exponent = sg, hs, negative, ns_exponent
        self.alpha, self.min_alpha, self.epochs = alpha, min_alpha, epochs
        self.seed = secrets.randbits(32) if seed is None else seed
        self.min_count, self.max_final_vocab, self.sample = min_count, max_final_vocab, sample
        self.sorted_vocab, self.compute_loss, self.comment = sorted_vocab, compute_loss, comment
        self.workers, self.shards, self.config = workers, shards, config
        self._take(self._keywords())
        self._check_place()

        self.corpus_count = self.corpus_total_words = self.train_count = 0
        self.running_training_loss = self.total_train_time = 0.0
        self.effective_min_count = self.min_count
        self.raw_vocab: dict[Word, int] = {}
        self._weights, self._reader = ModelWeights(), CorpusReader()
        listeners = Listeners(callbacks)
        if sentences is not None or corpus_file is not None:
            with self._reading(sentences, corpus_file) as (spool, words):
                self._build(words, spool.counts, trim_rule)
                self.corpus_count, self.corpus_total_words = spool.sentences, spool.tokens
                self._train(spool, words, listeners)
        elif trim_rule is not None or listeners:
            raise ConfigurationError(
                "a model keeps neither `trim_rule` nor `callbacks`, and has no corpus to use them "
                "on: give them to build_vocab and train"
            )

    # The vocabulary

    def build_vocab(
        self,
        corpus_iterable: Sentences | None = None,
        corpus_file: File | None = None,
        update: bool = False,
        progress_per: int = 10_000,
        keep_raw_vocab: bool = False,
        trim_rule: TrimRule | None = None,
        *,
        min_count: int | None = None,
        sample: float | None = None,
        dry_run: bool = False,
        **others: Any,
    ) -> None:
        """Start afresh with a corpus's words or, with `update`, add them to those of the model."""
        refuse_others(others, inspect.signature(self.build_vocab).parameters)
        refuse_changes(dry_run=dry_run)
        keywords = self._keywords(min_count=min_count, sample=sample)
        self._check_update(update)
        with self._reading(corpus_iterable, corpus_file, progress_per, update) as (spool, words):
            self._build(words, spool.counts, trim_rule, update, keep_raw_vocab, keywords)
            self.corpus_count, self.corpus_total_words = spool.sentences, spool.tokens

    def build_vocab_from_freq(
        self,
        word_freq: Mapping[Hashable, int],
        keep_raw_vocab: bool = False,
        corpus_count: int | None = None,
        trim_rule: TrimRule | None = None,
        update: bool = False,
    ) -> None:
        self._check_update(update)
        counts = np.array(list(word_freq.values()) or np.zeros(0, np.int64))
        if counts.dtype.kind not in "iu" or counts.min(initial=0) < 0:
            raise ConfigurationError("the counts in `word_freq` should be integers, from 0 up")
        words = choosing.as_words(word_freq)
        self._build(words, counts.astype(np.int64), trim_rule, update, keep_raw_vocab)
        self.corpus_count = corpus_count or 0

    # Training

    def train(
        self,
        corpus_iterable: Sentences | None = None,
        corpus_file: File | None = None,
        total_examples: int | None = None,
        total_words: int | None = None,
        epochs: int | None = None,
        start_alpha: float | None = None,
        end_alpha: float | None = None,
        word_count: int = 0,
        queue_factor: int = 2,
        report_delay: float = 1.0,
        compute_loss: bool = False,
        callbacks: Iterable[Any] = (),
        **others: Any,
    ) -> tuple[int, int]:
        """Returns how many words were trained and how many were read, over all epochs.

        The corpus is measured here, so `total_examples` and `total_words` are only compared.
        """
        refuse_others(others, inspect.signature(self.train).parameters)
        refuse_changes(word_count=word_count, queue_factor=queue_factor)
        keywords = self._keywords(
            epochs=epochs, alpha=start_alpha, min_alpha=end_alpha, compute_loss=compute_loss
        )
        listeners = Listeners(callbacks)
        if not self._weights.words:
            raise ConfigurationError("the model has no vocabulary yet: call build_vocab first")
        with self._reading(corpus_iterable, corpus_file) as (spool, words):
            if not spool.tokens:
                raise ConfigurationError("the corpus is empty, or a generator that was used up")
            _compare("total_examples", total_examples, spool.sentences)
            _compare("total_words", total_words, spool.tokens)
            self._take(keywords)
            return self._train(spool, words, listeners, report_delay)

    def get_latest_training_loss(self) -> float:
        """With `compute_loss`, the sum over all predictions since `train` was last called."""
        return self.running_training_loss

    # The results

    @property
    def wv(self) -> Any:
        """gensim's `KeyedVectors`, on the model's own memory."""
        return self._weights.view(self.vector_size)

    @property
    def syn1neg(self) -> Floats:
        return self._table("syn1neg")

    @syn1neg.setter
    def syn1neg(self, table: Floats) -> None:
        self._weights.tables["syn1neg"] = table

    @property
    def syn1(self) -> Floats:
        return self._table("syn1")

    @syn1.setter
    def syn1(self, table: Floats) -> None:
        self._weights.tables["syn1"] = table

    def predict_output_word(
        self, context_words_list: Iterable[Word], topn: int = 10
    ) -> list[tuple[Word, float]] | None:
        """The likeliest centre words with their chances, or None if no context word is known."""
        tables, words = self._weights.checked(self._keywords()), self._weights.words
        if "syn1neg" not in tables:
            raise ConfigurationError("predicting needs a model trained with `negative` above 0")
        rows = words.rows(list(context_words_list))
        if not (rows >= 0).any():
            return None
        scores = tables["syn1neg"] @ tables["syn0"][rows[rows >= 0]].mean(axis=0)
        chances = np.exp(scores - scores.max())
        chances /= chances.sum()
        return [(words.words[row], float(chances[row])) for row in np.argsort(-chances)[:topn]]

    def save(self, fname_or_handle: File | IO[bytes], **others: Any) -> None:
        """Write one file. An earlier one is replaced only when the new one is complete."""
        refuse_others(others)
        keywords = self._keywords()
        tables, words = self._weights.checked(keywords), self._weights.words
        counts = int(self.corpus_count), int(self.corpus_total_words), int(self.train_count)
        about = model_file.Description(keywords, *counts, float(self.running_training_loss))
        if isinstance(place := _place(fname_or_handle), Path):
            check_writable(place, "the model")
        with model_file.writing_model(place, about, words) as writer:
            for name, table in tables.items():
                with writer.table(name) as file:
                    for rows in model_file.row_blocks(*table.shape):
                        model_file.write_rows(file, table[rows])

    @classmethod
    def load(
        cls,
        fname: File | IO[bytes],
        mmap: None = None,
        *,
        shards: int = 0,
        config: VoidConfiguration | None = None,
        **others: Any,
    ) -> Self:
        """A saved model says nothing of where it was trained, so it goes on with any `shards`."""
        refuse_others(others)
        refuse_changes(mmap=mmap)
        with model_file.ModelReader(_place(fname)) as reader:
            about, words = reader.about, reader.words()
            model = cls.__new__(cls)  # a subclass may take other arguments
            Word2Vec.__init__(model, **about.keywords.model_dump(), shards=shards, config=config)
            if words:
                tables = {name: reader.table(name, len(words)) for name in about.keywords.tables}
                model._weights.replace(words, tables)
        model.corpus_count, model.corpus_total_words = about.corpus_count, about.corpus_total_words
        model.train_count, model.running_training_loss = about.train_count, about.training_loss
        return model

    def __repr__(self) -> str:
        figures = f"vocab={len(self._weights.words)}, vector_size={self.vector_size}"
        return f"{type(self).__name__}<{figures}, alpha={self.alpha}>"

    def _keywords(self, **changes: Any) -> Keywords:
        own = {key: getattr(self, key) for key in Keywords.model_fields}
        return Keywords.checked(own | {k: v for k, v in changes.items() if v is not None})

    def _take(self, keywords: Keywords) -> None:
        vars(self).update(keywords)

    def _check_place(self) -> None:
        if isinstance(self.shards, bool) or self.shards not in range(self.vector_size + 1):
            raise ConfigurationError(
                f"shards={self.shards!r}: it should be from 0 to `vector_size`, {self.vector_size}"
            )
        if not isinstance(self.config, VoidConfiguration | None):
            raise ConfigurationError("`config` should be a VoidConfiguration, as from_env gives")
        if self.shards and self.config:
            raise ConfigurationError(
                "give `shards` or `config`, not both: a job has its own shards"
            )

    def _check_update(self, update: bool) -> None:
        if update and not self._weights.words:
            raise ConfigurationError("there is no vocabulary to update: leave out update=True")

    def _table(self, name: str) -> Floats:
        if name not in self._weights.tables:
            raise AttributeError(f"this model has no {name}")
        return self._weights.tables[name]

    @contextlib.contextmanager
    def _reading(
        self,
        sentences: Sentences | None,
        file: File | None,
        progress_per: int | None = None,
        knows_words: bool = True,
    ) -> Iterator[tuple[Spool, list[Word]]]:
        reader = self._reader
        spool = reader.read(sentences, file, progress_per)
        try:
            self._reader = CorpusReader()  # a callback that reads a corpus must not close this one
            words = choosing.as_words(spool.words)
            is_matched = file is not None and knows_words
            yield spool, self._weights.words.matched(words) if is_matched else words
        finally:
            self._reader = reader
            reader.forget_what_can_be_read_again()

    def _build(
        self,
        words: Sequence[Word],
        counts: Longs,
        trim_rule: TrimRule | None,
        update: bool = False,
        keep_raw_vocab: bool = False,
        keywords: Keywords | None = None,
    ) -> None:
        keywords = keywords or self._keywords()
        chosen = choosing.choose(words, counts, keywords, trim_rule)
        if update:
            self._weights.grow(words, counts, chosen, keywords)
            self.sample = keywords.sample
        elif len(chosen):
            self._weights.start(WordList.first(words, counts, chosen, bool(keywords.hs)), keywords)
            self._take(keywords)
        else:
            raise ConfigurationError(choosing.why_none(counts, keywords))
        self.effective_min_count = choosing.least_count(counts, keywords)
        self.raw_vocab = dict(zip(words, counts.tolist(), strict=True)) if keep_raw_vocab else {}
        logger.info("the model has %s words", f"{len(self._weights.words):,}")

    def _train(
        self, spool: Spool, words: Sequence[Word], listeners: Listeners, report_delay: float = 1.0
    ) -> tuple[int, int]:
        self.running_training_loss = 0.0
        epochs, weights, total = self.epochs, self._weights, Trained()
        began = reported = time.monotonic()
        listeners.tell("on_train_begin", self)
        with contextlib.ExitStack() as stack:
            in_force = None
            for epoch in range(epochs):
                listeners.tell("on_epoch_begin", self)
                keywords = self._keywords(epochs=epochs)
                weights.checked(keywords)
                weights.check_unlocked()
                if (keywords, weights.words) != in_force:  # a callback may change them
                    stack.close()
                    training = stack.enter_context(self._training(spool, words, keywords))
                    in_force = keywords, weights.words
                done = training.epoch(epoch)
                total += done
                weights.have_changed()
                if keywords.compute_loss:  # callbacks set it to 0, to get each epoch's own
                    self.running_training_loss += done.loss
                if (now := time.monotonic()) >= reported + report_delay:
                    logger.info("trained epoch %d of %d", epoch + 1, epochs)
                    reported = now
                listeners.tell("on_epoch_end", self)
        if not total.predictions:
            logger.warning("nothing was trained: %s", self._why_untrained(words))
        self.train_count += 1
        self.total_train_time += (seconds := time.monotonic() - began)
        logger.info("trained on %s words in %.1f s", f"{total.words:,}", seconds)
        listeners.tell("on_train_end", self)
        return total.words, spool.tokens * epochs

    def _why_untrained(self, words: Sequence[Word]) -> str:
        if (self._weights.words.rows(words) < 0).all():
            return (
                f"the model has none of the corpus's words, such as {words[0]!r:.40}. "
                "build_vocab(update=True) adds them"
            )
        thinned = " after subsampling, which sample=0 turns off" if self.sample else ""
        return f"no sentence had two of the model's words{thinned}"

    def _training(self, spool: Spool, words: Sequence[Word], keywords: Keywords) -> Training:
        self._check_place()
        known = self._weights.words
        rows = known.rows(words)
        rows[rows < 0] = UNKNOWN
        return Training(
            spool,
            rows,
            known.counts,
            self._weights.tables,
            keywords.settings(int(known.counts.sum()), self.train_count),
            tree=known.links,
            threads=keywords.workers,
            shards=int(self.shards),
            config=self.config,
        )


def _compare(keyword: str, given: int | None, found: int) -> None:
    if given and given != found:
        logger.warning("%s is %s, but the corpus has %d: going by that", keyword, given, found)


def _place(file: File | IO[bytes]) -> model_file.Place:
    return cast(IO[bytes], file) if hasattr(file, "write") else as_path(file, "fname")
