"""The saved form, and going on from it with new text in Python."""

import io
import json
import os
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.word2vec.models import LATER, ODD, SENTENCES, chances, on_topic, small, tables
from voidps import ConfigurationError
from voidps.word2vec import Word2Vec
from voidps.word2vec.files import model_file

FIXTURE = Path(__file__).parents[1] / "fixtures" / "word2vec-model-v1"


@pytest.fixture
def path(tmp_path):
    small(hs=1).save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    if name.endswith(".json"):
        members[name] = json.dumps(change(json.loads(members[name])))
    else:
        np.save(file := io.BytesIO(), change(np.load(io.BytesIO(members[name]))))
        members[name] = file.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for each, content in members.items():
            archive.writestr(each, content)


def test_a_loaded_model_goes_on_exactly_as_the_one_that_was_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "BLOCK_VALUES", 13 * 7)
    model = small(SENTENCES + [ODD] * 5, hs=1, sg=1, window=3, comment="mine", compute_loss=True)
    model.save(tmp_path / "model")
    loaded = Word2Vec.load(str(tmp_path / "model"))
    assert loaded.wv.index_to_key == model.wv.index_to_key
    assert (loaded.comment, loaded.corpus_count, loaded.train_count) == ("mine", 305, 1)
    assert loaded.get_latest_training_loss() == model.get_latest_training_loss() > 0
    for each in (model, loaded):
        each.build_vocab(LATER, update=True)
        each.train(LATER, total_examples=len(LATER), epochs=1)
    np.testing.assert_equal(tables(loaded), tables(model))
    assert os.listdir(tmp_path) == ["model"]


def test_the_file_is_plain_arrays_and_json(path):
    with np.load(path, allow_pickle=False) as members:
        assert json.loads(members["model.json"])["version"] == 1
        assert json.loads(members["words.json"]) == small().wv.index_to_key
        np.testing.assert_equal(
            {name: members[name] for name in tables(small(hs=1))}, tables(small(hs=1))
        )


def test_a_model_without_words_and_an_open_file_serve_too():
    Word2Vec(window=7, hs=1).save(file := io.BytesIO())
    file.seek(0)
    loaded = Word2Vec.load(file)
    assert (loaded.window, len(loaded.wv)) == (7, 0)


def test_a_model_of_version_1_opens_whole_and_goes_on():
    model = Word2Vec.load(FIXTURE / "model")
    expected = json.loads((FIXTURE / "expected.json").read_text())
    assert model.wv.index_to_key == expected["words"]
    assert model.wv.expandos["count"].tolist() == expected["counts"]
    assert {name: table.tolist() for name, table in tables(model).items()} == expected["tables"]
    assert {key: getattr(model, key) for key in expected["attributes"]} == expected["attributes"]
    np.testing.assert_allclose(chances(model, "a"), expected["chances_after_a"], rtol=1e-5)
    model.build_vocab(LATER, update=True)
    assert model.train(LATER)[0] > 0


@pytest.mark.parametrize("keywords", [{}, {"sg": 1}, {"hs": 1, "negative": 0}])
def test_an_update_keeps_the_old_words_and_learns_the_new(keywords):
    model = small(**keywords)
    wv, words = model.wv, list(model.wv.index_to_key)
    before = {name: table.copy() for name, table in tables(model).items()}
    model.build_vocab(LATER, update=True)
    assert wv is model.wv
    assert wv.index_to_key[:40] == words
    assert len(wv) == 60
    for name, table in tables(model).items():
        rows = 39 if name == "syn1" else 40  # a tree has one inner node less than it has words
        np.testing.assert_array_equal(table[:rows], before[name][:rows])
    model.train(LATER, total_examples=model.corpus_count, epochs=3)
    assert on_topic(model) == 1
    np.testing.assert_array_equal(wv["a1"], before["syn0"][words.index("a1")])


def test_the_hierarchical_softmax_still_ranks_the_old_words_alike_after_an_update():
    model = small(hs=1, negative=0, sg=1)
    before = chances(model, "a1")
    model.build_vocab(LATER, update=True)
    after = chances(model, "a1")
    assert after.sum() == pytest.approx(1)
    np.testing.assert_allclose(after[:40] / after[:40].sum(), before, rtol=1e-4)


def test_training_follows_the_grown_tree():
    model = small(hs=1, negative=0, sg=1)
    for topic in "ef":
        more = [sentence for sentence in LATER if sentence[0][0] in ("d", topic)]
        model.build_vocab(more, update=True)
        model.train(SENTENCES + more, epochs=3)
        on_it = np.array([word[0] == topic for word in model.wv.index_to_key])
        assert chances(model, f"{topic}1")[on_it].sum() > 0.9


def test_digits_in_a_file_stand_for_a_models_integers(tmp_path):
    (tmp_path / "more.txt").write_text("1 2 3\n" * 5)
    model = small([[1, 2]] * 5)
    model.build_vocab(corpus_file=tmp_path / "more.txt", update=True)
    assert model.wv.index_to_key == [1, 2, "3"]
    assert model.train(corpus_file=tmp_path / "more.txt", epochs=1) == (15, 15)


def test_a_saved_model_goes_on_with_shards_of_its_own(path):
    model = Word2Vec.load(path, shards=2)
    before = model.wv["a1"].copy()
    model.build_vocab(LATER, update=True)
    model.train(LATER, epochs=2)
    np.testing.assert_array_equal(model.wv["a1"], before)
    assert on_topic(model) == 1


def test_a_save_that_fails_leaves_the_earlier_file_and_nothing_else(path):
    earlier, model = path.read_bytes(), small()
    model.syn1neg[-1, -1] = np.nan
    with pytest.raises(ConfigurationError, match="not finite"):
        model.save(path)
    assert path.read_bytes() == earlier
    assert os.listdir(path.parent) == ["model"]


def test_a_save_keeps_a_link_and_the_files_mode(path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    small(window=2).save(link)
    assert Word2Vec.load(path).window == 2
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_file_that_is_cut_or_altered_is_refused_or_gives_the_same_model(path):
    whole, expected, chance = path.read_bytes(), tables(Word2Vec.load(path)), random.Random(0)
    refused = 0
    for at in chance.sample(range(len(whole)), 150):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
        for content in (whole[:at], flipped):
            try:
                np.testing.assert_equal(tables(Word2Vec.load(io.BytesIO(content))), expected)
            except ConfigurationError:
                refused += 1
    assert refused > 250


@pytest.mark.parametrize(
    ("name", "change", "complaint"),
    [
        ("model.json", lambda about: about | {"version": 2}, "version 2 of the format"),
        ("model.json", lambda about: about | {"format": "other"}, "not a saved word2vec model"),
        ("model.json", lambda about: about | {"joints": 40}, "no tree"),
        ("words.json", lambda words: [words[1], *words[1:]], "repeated"),
        ("words.json", lambda words: [1.5, *words[1:]], "strings and integers"),
        ("counts.npy", lambda counts: -counts, "negative"),
        ("counts.npy", lambda counts: counts.astype(object), "damaged"),
        ("tree.npy", lambda links: links + 2, "no tree"),
        ("syn1.npy", lambda table: table[:-1], "syn1 is not 40 by 13"),
        ("syn0.npy", lambda table: table * np.inf, "not finite"),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(path, name, change, complaint):
    rewrite(path, name, change)
    with pytest.raises(ConfigurationError, match=complaint):
        Word2Vec.load(path)


def test_other_files_are_told_for_what_they_are(tmp_path):
    for content, complaint in [(pickle.dumps({}), "a pickle"), (b"1 1\na 1\n", "file of vectors")]:
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(ConfigurationError, match=complaint):
            Word2Vec.load(tmp_path / "other")
    with pytest.raises(FileNotFoundError, match="no saved model at"):
        Word2Vec.load(tmp_path / "absent")


def test_an_empty_file_is_called_so(tmp_path):
    (tmp_path / "model").touch()
    with pytest.raises(ConfigurationError, match="is damaged: it is empty"):
        Word2Vec.load(tmp_path / "model")
