"""`Word2Vec` as a user of gensim meets it."""

import copy
import gzip
import inspect
import logging
import pickle
import subprocess
import sys
import tracemalloc

import gensim
import numpy as np
import pytest
from gensim.models.callbacks import CallbackAny2Vec
from gensim.utils import RULE_DEFAULT, RULE_DISCARD, RULE_KEEP

from tests.word2vec.models import ODD, SENTENCES, SMALL, on_topic, small
from voidps import ConfigurationError
from voidps.word2vec import Word2Vec
from voidps.word2vec.text import schedule, spool


def counts(model):
    return {word: model.wv.get_vecattr(word, "count") for word in model.wv.index_to_key}


@pytest.mark.parametrize("method", ["__init__", "build_vocab", "build_vocab_from_freq", "train"])
def test_the_keywords_are_gensims_in_its_order_and_with_its_defaults(method):
    def positional(owner):
        parameters = inspect.signature(getattr(owner, method)).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    assert positional(Word2Vec) == positional(gensim.models.Word2Vec)


@pytest.mark.parametrize("sg", [0, 1])
@pytest.mark.parametrize("objective", [{}, {"hs": 1, "negative": 0}])
def test_words_of_one_topic_become_neighbours(sg, objective):
    assert on_topic(small(sg=sg, **objective)) == 1


async def test_the_defaults_train_under_a_running_event_loop():
    model = Word2Vec(SENTENCES * 10)
    assert type(model.wv) is gensim.models.KeyedVectors
    assert {word[0] for word, _ in model.wv.most_similar("a1", topn=5)} == {"a"}
    assert str(model) == "Word2Vec<vocab=40, vector_size=100, alpha=0.025>"


def test_a_script_needs_no_main_guard_and_gensim_only_for_wv(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys; sys.modules['gensim'] = None\n"
        "from voidps.word2vec import Word2Vec\n"
        "Word2Vec([['a', 'b']] * 9).save(sys.argv[1]); print('once')\n"
        "Word2Vec.load(sys.argv[1]).wv"
    )
    ran = subprocess.run([sys.executable, script, tmp_path / "m"], capture_output=True, text=True)
    assert ran.stdout == "once\n"
    assert "pip install 'voidps[gensim]'" in ran.stderr


def rule(word, count, min_count):
    return {"w1": RULE_KEEP, "w9": RULE_DISCARD}.get(word, RULE_DEFAULT)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"min_count": 0}, {"max_final_vocab": 3}, {"trim_rule": rule}, {"sorted_vocab": 0}],
)
def test_the_vocabulary_and_its_growth_are_gensims(keywords):
    first = [[f"w{n}"] * n for n in range(1, 10)]
    second = [["w5", "w6"], ["new"] * 7, ["rare"], ["w2"] * 5]
    keywords = dict(keywords)
    trim_rule = keywords.pop("trim_rule", None)
    ours, theirs = Word2Vec(**keywords), gensim.models.Word2Vec(**keywords)
    for sentences, update in [(first, False), (second, True)]:
        for model in (ours, theirs):
            model.build_vocab(sentences, update=update, trim_rule=trim_rule, keep_raw_vocab=True)
        assert list(counts(ours).items()) == list(counts(theirs).items())
        for name in ("corpus_count", "corpus_total_words", "effective_min_count"):
            assert getattr(ours, name) == getattr(theirs, name)
        assert ours.raw_vocab.items() <= theirs.raw_vocab.items()
        assert ours.raw_vocab


class OnceOnly:
    def __init__(self):
        self._sentences = iter(SENTENCES)

    def __iter__(self):
        return self._sentences


def test_every_way_to_give_the_same_sentences_gives_the_same_vectors(corpus):
    expected = small().wv.vectors
    zipped = corpus.with_suffix(".gz")
    zipped.write_bytes(gzip.compress(corpus.read_bytes().replace(b"\n", b"\r\n")))
    models = [
        small(iter(sentence) for sentence in SENTENCES),
        small(np.array(SENTENCES)),
        small(gensim.models.word2vec.LineSentence(corpus)),
        small(None, corpus_file=str(corpus)),
        small(None, corpus_file=zipped),
    ]
    for sentences in (SENTENCES, iter(SENTENCES), OnceOnly()):
        models.append(model := small(None))
        model.build_vocab(sentences)
        words = model.train(sentences, total_examples=model.corpus_count, epochs=model.epochs)
        assert words == (7200, 7200)
    for model in models:
        np.testing.assert_array_equal(model.wv.vectors, expected)
    assert not np.array_equal(small(seed=2).wv.vectors, expected)


def test_a_used_up_generator_is_an_error_unless_the_model_used_it_up():
    sentences = iter(SENTENCES)
    model = small(sentences)
    for _ in range(2):
        assert model.train(sentences, epochs=1) == (3600, 3600)
    with pytest.raises(ConfigurationError, match="a generator that was used up"):
        small().train(sentences)


def test_tokens_may_hold_anything_or_be_integers():
    model = small([ODD] * 5)
    assert model.wv.index_to_key == ODD
    assert {type(word) for word in model.wv.index_to_key} == {str, int}
    np.testing.assert_array_equal(model.wv[7], model.wv.vectors[5])


@pytest.mark.parametrize(
    "change",
    [
        {"alpha": 0.01},
        {"min_alpha": 0.02},
        {"window": 2},
        {"window": "all"},
        {"shrink_windows": False},
        {"sample": 0.01},
        {"sample": 10},
        {"negative": 2},
        {"ns_exponent": -5},
        {"hs": 1},
        {"sg": 1},
        {"epochs": np.int64(1)},
    ],
    ids=str,
)
def test_each_training_keyword_has_an_effect(change):
    assert not np.array_equal(small(**change).wv.vectors, small().wv.vectors)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: Word2Vec(size=10), "`size` is not supported: it is now `vector_size`"),
        (lambda: Word2Vec(min_n=3), "no subwords"),
        (lambda: Word2Vec(windw=3), "did you mean `window`"),
        (lambda: Word2Vec(cbow_mean=0), "cbow_mean=0 is not supported"),
        (lambda: Word2Vec(max_vocab_size=9), "max_vocab_size=9 is not supported"),
        (lambda: Word2Vec(hashfxn=len), "hashfxn=.* is not supported"),
        (lambda: Word2Vec(null_word=1), "null_word=1 is not supported"),
        (lambda: Word2Vec(batch_words=5), "batch_words=5 is not supported"),
        (lambda: small().train(SENTENCES, word_count=5), "word_count=5 is not supported"),
        (lambda: small().train(SENTENCES, iter=5), "it is now `epochs`"),
        (lambda: small().build_vocab(SENTENCES, dry_run=True), "dry_run=True is not supported"),
        (lambda: small().save("unwritten", separately=[]), "`separately` is not supported"),
        (lambda: small().save("absent/model"), "cannot write the model to absent/model"),
        (lambda: Word2Vec.load("unread", mmap="r"), "mmap='r' is not supported"),
        (lambda: Word2Vec(callbacks=[CallbackAny2Vec()]), "give them to build_vocab and train"),
        (lambda: small(callbacks=[print]), "a callback is an object with"),
        (lambda: Word2Vec(workers=-1), "workers=-1: it should be greater"),
        (lambda: Word2Vec(alpha=float("nan")), "alpha=nan"),
        (lambda: Word2Vec(negative=0), "nothing would be trained"),
        (lambda: Word2Vec(shards=101), "shards=101"),
        (lambda: Word2Vec(config="job.yaml"), "should be a VoidConfiguration"),
        (lambda: Word2Vec("corpus.txt"), "a file goes in `corpus_file`"),
        (lambda: Word2Vec(["a b c"]), "sentence 1 is the str 'a b c'"),
        (lambda: Word2Vec([["a", 0.5]]), "not the float 0.5"),
        (lambda: Word2Vec(corpus_file=SENTENCES), "`corpus_file` should be a path"),
        (lambda: Word2Vec(corpus_file="absent.txt"), "absent.txt cannot be read"),
        (lambda: Word2Vec(SENTENCES, "corpus.txt"), "not both"),
        (lambda: Word2Vec([]), "the corpus is empty"),
        (lambda: Word2Vec([["a", "b"]]), "min_count=5, .* leaves none of the corpus's 2 words"),
        (lambda: Word2Vec().train(SENTENCES), "call build_vocab first"),
        (lambda: Word2Vec().build_vocab(SENTENCES, update=True), "no vocabulary to update"),
    ],
)
def test_what_cannot_be_done_is_an_error_that_says_why(call, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        call()


def test_a_failed_build_leaves_the_model_as_it_was():
    def broken():
        yield ["new"] * 9
        raise OSError("the caller's own")

    model = small()
    before = model.wv.vectors.copy()
    with pytest.raises(OSError, match="the caller's own"):
        model.build_vocab(broken(), update=True)
    with pytest.raises(ConfigurationError, match="leaves none"):
        model.build_vocab([["new"]], min_count=2)
    np.testing.assert_array_equal(model.wv.vectors, before)
    assert (model.corpus_count, model.min_count) == (300, 5)


class Diary(CallbackAny2Vec):
    def __init__(self):
        self.events, self.losses, self.cosines = [], [], []

    def on_train_begin(self, model):
        self.events.append("(")

    def on_epoch_begin(self, model):
        self.events.append("<")

    def on_epoch_end(self, model):
        self.events.append(">")
        self.losses.append(model.get_latest_training_loss())
        self.cosines.append(model.wv.most_similar("a1", topn=None)[model.wv.key_to_index["a1"]])

    def on_train_end(self, model):
        self.events.append(")")


def test_callbacks_see_each_epochs_vectors_and_a_loss_that_adds_up_as_gensims_does():
    ours, theirs = Diary(), Diary()
    keywords = SMALL | {"epochs": 3, "sg": 1, "compute_loss": True}
    model = Word2Vec(SENTENCES, callbacks=[ours], **keywords)
    gensim.models.Word2Vec(SENTENCES, callbacks=[theirs], **keywords)
    assert "".join(ours.events) == "".join(theirs.events) == "(<><><>)"
    assert ours.cosines == pytest.approx([1, 1, 1], abs=1e-5)
    assert ours.losses == pytest.approx(theirs.losses, rel=0.2)
    assert ours.losses[2] - ours.losses[1] < ours.losses[0]
    model.train(SENTENCES, epochs=1)
    assert model.get_latest_training_loss() == 0


def test_a_callback_that_resets_the_loss_gets_each_epochs_own():
    class Resetter(Diary):
        def on_epoch_begin(self, model):
            model.running_training_loss = 0.0

    summed, each = Diary(), Resetter()
    for callback in (summed, each):
        small(epochs=3, compute_loss=True, callbacks=[callback])
    assert each.losses == pytest.approx(np.diff([0, *summed.losses]))


def test_a_callback_may_read_another_corpus():
    class Grower:
        def on_epoch_end(self, model):
            model.build_vocab(iter([["x", "y"]] * 5), update=True)

    once = iter(SENTENCES)
    model = small(once, callbacks=[Grower()])
    assert (len(model.wv), counts(model)["x"]) == (42, 10)
    assert model.train(once, epochs=1)[1] == sum(map(len, SENTENCES))


def test_a_callback_may_change_the_rate_or_stop_the_training():
    class Stopper:
        seen = []

        def on_epoch_end(self, model):
            self.seen.append(model.wv.vectors.copy())
            model.alpha, model.min_alpha = 1e-30, 0
            if len(self.seen) == 2:
                raise KeyboardInterrupt

    model = small()
    with pytest.raises(KeyboardInterrupt):
        model.train(SENTENCES, epochs=9, callbacks=[Stopper()])
    np.testing.assert_array_equal(Stopper.seen, [model.wv.vectors] * 2)


def test_training_starts_from_what_a_script_put_into_wv():
    model = small()
    model.wv.vectors = np.ones((40, 13))
    model.wv["a1"] = np.full(13, 2.0)
    model.train([["b1", "b2"]], epochs=1)
    assert model.wv["a1"].tolist() == [2] * 13
    assert model.wv["a2"].tolist() == [1] * 13 != model.wv["b1"].tolist()


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda model: model.wv.index_to_key.reverse(), "removed or reordered"),
        (lambda model: model.wv.vectors_lockf.fill(0), "vectors_lockf"),
        (lambda model: setattr(model, "syn1neg", np.ones((2, 13))), "syn1neg has the shape"),
        (lambda model: setattr(model, "vector_size", 14), "syn0 has the shape"),
        (lambda model: setattr(model, "hs", 1), "switched on or off"),
    ],
)
def test_a_model_whose_parts_no_longer_fit_is_not_trained(spoil, complaint):
    spoil(model := small())
    with pytest.raises(ConfigurationError, match=complaint):
        model.train(SENTENCES)


def test_a_word_that_a_script_adds_to_wv_is_saved_and_trained(tmp_path):
    model = small(hs=1)
    model.wv["<pad>"] = np.ones(13)
    model.save(tmp_path / "model")
    assert Word2Vec.load(tmp_path / "model").wv["<pad>"].tolist() == [1] * 13
    model.wv["<end>"] = np.ones(13)
    model.train([["<end>", "a1"]])
    assert model.wv["<pad>"].tolist() == [1] * 13 != model.wv["<end>"].tolist()


def test_a_file_in_another_encoding_is_refused_with_advice_that_python_can_follow(tmp_path):
    (tmp_path / "a.txt").write_text("un café", "latin-1")
    with pytest.raises(ConfigurationError, match=r"not utf-8 text .*: open it with its encoding"):
        small(None, corpus_file=tmp_path / "a.txt")


def test_a_huge_window_takes_whole_sentences_and_no_seed_is_a_random_one():
    model = small(window=9_999_999, seed=None)
    np.testing.assert_array_equal(model.wv.vectors, small(window="all", seed=model.seed).wv.vectors)
    assert Word2Vec(seed=None).seed != model.seed


def test_a_copy_is_a_model_of_its_own():
    model = small(iter(SENTENCES))
    before = model.wv.vectors.copy()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.train(SENTENCES)
        assert not np.array_equal(twin.wv.vectors, before)
    np.testing.assert_array_equal(model.wv.vectors, before)


def test_the_likeliest_centre_words_are_on_the_contexts_topic():
    model = small(epochs=5)
    assert {word[0] for word, _ in model.predict_output_word(["b1", "b2", "?"], 5)} == {"b"}
    assert model.predict_output_word(["?"]) is None


@pytest.mark.parametrize("hs", [0, 1])
def test_a_corpus_with_nothing_to_learn_gives_a_warning(hs, caplog):
    with caplog.at_level(logging.WARNING):
        model = small([["a"]] * 5, hs=hs)
        model.train([["a", "a"]], total_examples=5)
    assert "nothing was trained" in caplog.text
    assert "total_examples is 5, but the corpus has 1" in caplog.text
    assert np.isfinite(model.wv["a"]).all()


@pytest.mark.parametrize(
    ("sentence", "sample", "cause"),
    [
        ([1, 2], 0.001, "the corpus's words, such as 1. build_vocab(update=True) adds them"),
        (["1", "2"], 1e-30, "after subsampling, which sample=0 turns off"),
        (["1", "3"], 0, "no sentence had two of the model's words"),
    ],
)
def test_the_warning_says_why_nothing_was_trained(sentence, sample, cause, caplog):
    model = Word2Vec(sample=sample, vector_size=4)
    model.build_vocab_from_freq({"1": 5, "2": 5})
    with caplog.at_level(logging.WARNING):
        model.train([sentence], epochs=1)
    assert caplog.messages[-1].endswith(cause)


def test_memory_does_not_grow_with_the_corpus(monkeypatch):
    monkeypatch.setattr(schedule, "BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr(spool, "_BATCH_TOKENS", 1 << 12)
    monkeypatch.setattr(spool, "LONGEST_UNCUT_SENTENCE", 1 << 8)

    def peak(times):
        tracemalloc.start()
        try:
            small((list(each) for _ in range(times) for each in SENTENCES), epochs=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(200) < 1.5 * peak(20)
