"""Training in one process: the spool, the one-pass kernel and its threads."""

import collections
import threading
from dataclasses import replace

import numpy as np
import pytest

from tests.word2vec.jobs import share_with_a_neighbour_on_topic
from tests.word2vec.models import SENTENCES
from tests.word2vec.spools import SMALL, train
from voidps.errors import ConfigurationError, DriverError
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.local import threads
from voidps.word2vec.local.training import first_tables
from voidps.word2vec.text import schedule, spool
from voidps.word2vec.text.spool import Spool


def spooled(kept, ends):
    blocks = [np.frombuffer(block, np.int32).tolist() for block in kept.blocks(ends)]
    return [[kept.words[each] if each >= 0 else None for each in block] for block in blocks]


def test_a_spool_keeps_any_tokens_of_a_generator(monkeypatch):
    monkeypatch.setattr(spool, "_BATCH_TOKENS", 3)
    sentences = [["new york", 7, "a\nb"], [], (7, "7", 7), np.array([8, 7])]
    with Spool.of_sentences(iter(each) for each in sentences) as kept:
        assert dict(zip(kept.words, kept.counts, strict=True)) == collections.Counter(
            token for each in sentences for token in each
        )
        assert (kept.sentences, kept.tokens) == (4, 8)
        assert spooled(kept, [4, 8, 20, kept.size]) == [
            ["new york", 7, "a\nb", None],
            [],
            [None],
            [7, "7", 7, None, 8, 7, None],
        ]


def test_a_very_long_sentence_is_cut_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(spool, "LONGEST_UNCUT_SENTENCE", 3)
    with Spool.of_sentences([range(10)]) as kept:
        assert spooled(kept, [16, 36, kept.size]) == [[0, 1, 2, 3], [4, 5, 6, 7, 8, 9, None], []]


def test_a_file_is_spooled_as_its_lines_would_be(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "BLOCK_BYTES", 4)
    (tmp_path / "a.txt").write_text("\né b\n\n\nb c é\r\nd", encoding="utf-8")
    with Spool.of_corpus(Corpus(tmp_path / "a.txt", "utf-8")) as kept:
        assert spooled(kept, [kept.size]) == [["é", "b", None, "b", "c", "é", None, "d", None]]
        assert (kept.counts.tolist(), kept.sentences) == ([2, 2, 1, 1], 3)


@pytest.mark.parametrize("sentence", ["a b", b"a b", 5, None, [["a"]]], ids=repr)
def test_what_is_no_sentence_is_named(sentence):
    with pytest.raises(ConfigurationError, match=r"sentence 2 .*not a list of tokens"):
        Spool.of_sentences([["a"], sentence])


@pytest.mark.parametrize("cbow", [False, True])
@pytest.mark.parametrize("objective", [{}, {"hs": True, "negative": 0}, {"hs": True}], ids=str)
def test_threads_learn_the_topics(monkeypatch, cbow, objective):
    monkeypatch.setattr(schedule, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(threads, "PASSAGE_DOTS", 5000)
    before = threading.active_count()
    words, tables, epochs = train(replace(SMALL, cbow=cbow, **objective), threads=3)
    assert share_with_a_neighbour_on_topic(words, tables["syn0"]) == 1
    assert [(round(each.tokens), each.words) for each in epochs] == [(3600, 3600)] * 3
    assert epochs[-1].loss < 0.95 * epochs[0].loss
    assert epochs[-1].progress == 1
    assert threading.active_count() == before


def test_one_thread_gives_a_seed_the_same_vectors():
    first, again, other = (train(replace(SMALL, seed=seed))[1]["syn0"] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_word_without_a_row_is_left_out():
    words, tables, _ = train(left_out=["b3"])
    first = first_tables(np.ones(len(words), np.int64), SMALL)["syn0"]
    assert (tables["syn0"] == first).all(axis=1).tolist() == [word == "b3" for word in words]


def test_windows_that_do_not_shrink_take_every_neighbour():
    settings = replace(SMALL, window=2, shrink_windows=False)
    assert train(settings)[2][0].predictions == 300 * (12 * 4 - 6)


@pytest.mark.parametrize("sentences", [[["a"], ["b"]], [["a", "a"]]], ids=str)
@pytest.mark.parametrize("objective", [{}, {"hs": True, "negative": 0}], ids=str)
def test_next_to_nothing_can_be_trained(sentences, objective):
    _, tables, epochs = train(replace(SMALL, **objective), sentences)
    assert np.isfinite(tables["syn0"]).all()
    assert epochs[0].words == (2 if len(sentences) == 1 else 0)


@pytest.mark.parametrize("cbow", [False, True])
def test_a_few_words_bear_a_high_rate(cbow):
    few = [[f"{word[0]}{int(word[1]) % 2}" for word in each] for each in SENTENCES]
    _, tables, _ = train(replace(SMALL, cbow=cbow, alpha=0.25, negative=20, window=12), few)
    assert np.abs(tables["syn0"]).max() < 1000


def test_divergence_is_an_error():
    with pytest.raises(DriverError, match="lower `alpha`"):
        train(replace(SMALL, alpha=1e30))
