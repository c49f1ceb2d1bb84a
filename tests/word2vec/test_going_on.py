"""Commands and jobs that save a model, or start from one or from a file of vectors."""

import asyncio
import contextlib

import numpy as np
import pytest
from gensim.models import KeyedVectors

from tests.launch.commands import Job
from tests.word2vec.jobs import configure, serving
from tests.word2vec.models import LATER, LATER_TEXT, ODD, SENTENCES, on_topic, small, tables
from voidps import ConfigurationError, VoidError
from voidps.launch.preflight import check_job
from voidps.transport import run_simulated
from voidps.word2vec import Word2Vec, WordVectors
from voidps.word2vec.files import model_file
from voidps.word2vec.settings import Settings
from voidps.word2vec.shard.tables import Tables


@pytest.fixture
def later(tmp_path):
    (tmp_path / "later.txt").write_text(LATER_TEXT)
    return tmp_path / "later.txt"


def run(corpus, shards=0, **options):
    async def main():
        async with serving(configure(corpus, options=options, shards=shards)) as job:
            assert (await job.run())["outcome"] == "finished"
            return job

    return run_simulated(main())


def test_the_command_goes_on_from_a_model_with_its_settings(tmp_path, later):
    first = small(hs=1, window=3, shrink_windows=False, min_alpha=0.01)
    first.save(tmp_path / "model")
    flags = ["--from-model", "model", "--save-model", "model", "--epochs", 5]
    with contextlib.closing(Job(tmp_path)) as job:
        output = job.start("word2vec", later, *flags).ends_with(0)
    assert "40 words go on from" in output
    assert "Only Python's class keeps shrink_windows=False, min_alpha=0.01\n" in output
    model = Word2Vec.load(tmp_path / "model")
    assert (model.sg, model.hs, model.window, model.sample, model.epochs) == (0, 1, 3, 0, 5)
    assert (len(model.wv), on_topic(model)) == (60, 1)
    np.testing.assert_array_equal(model.wv["a1"], first.wv["a1"])


def test_a_job_saves_the_tables_that_its_shards_hold(tmp_path, corpus, monkeypatch):
    monkeypatch.setattr(model_file, "BLOCK_VALUES", 13 * 7)
    job = run(corpus, shards=2, hs=True, save_model=tmp_path / "model")
    model = Word2Vec.load(tmp_path / "model")
    np.testing.assert_equal(tables(model), {name: job.table(name) for name in tables(model)})
    assert (model.sg, model.hs, on_topic(model)) == (1, 1, 1)


@pytest.mark.parametrize("shards", [0, 1, 3])
def test_a_saved_model_opens_on_any_shards_and_grows_as_in_python(
    tmp_path, later, shards, monkeypatch
):
    monkeypatch.setattr(model_file, "BLOCK_VALUES", 13 * 7)
    model = small(hs=1, sg=1)
    model.build_vocab([ODD] * 5, update=True)
    model.save(tmp_path / "old")
    model.build_vocab(LATER, update=True)
    files = {"from_model": tmp_path / "old", "save_model": tmp_path / "new"}
    run(later, shards, hs=True, alpha=1e-30, epochs=1, **files)
    grown = Word2Vec.load(tmp_path / "new")
    assert grown.wv.index_to_key == model.wv.index_to_key
    np.testing.assert_equal(grown.wv.expandos, model.wv.expandos)
    np.testing.assert_equal(grown._weights.words.links, model._weights.words.links)
    np.testing.assert_equal(tables(grown), tables(model))


def test_a_run_that_went_on_from_a_model_resumes_on_other_shards_without_it(tmp_path, later):
    small([*SENTENCES, *[[7, "new york"]] * 5], hs=1).save(tmp_path / "old")
    options = {"hs": True, "from_model": tmp_path / "old", "save_model": tmp_path / "new"}
    config = configure(later, options=options, output=tmp_path / "run")

    def held(job):
        return {name: job.table(name) for name in ("syn0", "syn1", "syn1neg")}

    async def train_a_little(shards, before):
        resume = before is not None
        async with serving(config.replace(shards=shards), resume=resume, delay=0.01) as job:
            if resume:
                await job.master.get_vector("syn0")
                np.testing.assert_equal(held(job), before)
            running = asyncio.create_task(job.run_worker())
            steps = sum(node.stats["steps"] for node in job.holders)
            enough = asyncio.create_task(job.until_trained(steps + 4))
            await asyncio.wait([running, enough], return_when=asyncio.FIRST_COMPLETED)
            assert not running.done(), running.result()
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError, VoidError):
                await running
            await asyncio.sleep(0.1)
            await job.master.interrupt()
            return held(job)

    async def finish():
        async with serving(config, resume=True) as job:
            assert len(await WordVectors(job.master).get_vector("new york")) == 13
            await job.run()

    run(later, **options)
    unbroken, stopped = Word2Vec.load(tmp_path / "new"), None
    (tmp_path / "new").unlink()
    for shards in (2, 3, 0):
        stopped = run_simulated(train_a_little(shards, stopped))
        (tmp_path / "old").unlink(missing_ok=True)
    run_simulated(finish())
    resumed = Word2Vec.load(tmp_path / "new")
    assert resumed.wv.index_to_key == unbroken.wv.index_to_key
    for name, table in tables(resumed).items():
        np.testing.assert_allclose(table, tables(unbroken)[name], atol=1e-4)


def test_a_models_integers_are_trained_from_their_digits(tmp_path):
    old = small([[1, 2, "2", "x"]] * 5)
    old.save(tmp_path / "old")
    (tmp_path / "ids.txt").write_text("1 2\n" * 5)
    run(tmp_path / "ids.txt", from_model=tmp_path / "old", save_model=tmp_path / "new")
    new = Word2Vec.load(tmp_path / "new")
    assert new.wv.index_to_key == [1, 2, "2", "x"]
    assert (new.wv.vectors != old.wv.vectors).any(axis=1).tolist() == [True, False, True, False]


@pytest.mark.parametrize("name", ["out.txt", "out.bin"])
def test_the_words_of_the_first_vectors_can_be_kept(tmp_path, corpus, name):
    words = ["old", "a1", ". . .", "bell\a", "old"]
    lines = [f"{word}{f' {row}.5' * 13}\n" for row, word in enumerate(words)]
    (tmp_path / "first.txt").write_text("".join(lines))
    files = {"init": tmp_path / "first.txt", "vectors": tmp_path / name}
    run(corpus, shards=2, hs=True, keep_init_words=True, save_model=tmp_path / "model", **files)
    written = KeyedVectors.load_word2vec_format(tmp_path / name, binary=name.endswith("bin"))
    assert written.index_to_key[40:] == ["old", ".\xa0.\xa0.", "bell\a"]
    assert written.vectors[40:].tolist() == [[0.5] * 13, [2.5] * 13, [3.5] * 13]
    assert Word2Vec.load(tmp_path / "model").wv.index_to_key[40:] == ["old", ". . .", "bell\a"]


def test_a_word_that_was_never_seen_is_never_a_negative():
    counts = np.array([9, 9, 9] + [0] * 999)
    for exponent in (0.75, 0, -1):
        held = Tables(counts, slice(0, 1), Settings(False, dimensions=1, ns_exponent=exponent))
        targets, _, signs = held._draw_targets(np.zeros(999, np.int32), 0)
        assert set(targets[signs[: len(targets)] < 0]) == {1, 2}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"dimensions": 14}, r"--dimensions\) must be 13 to go on"),
        ({"hs": True}, r"--hs\) must be off"),
        ({"from_model": "corpus.txt"}, "not a saved word2vec model"),
        ({"from_model": "absent"}, "no saved model at"),
        ({"init": "corpus.txt"}, "not both"),
        ({"keep_init_words": True}, "needs `init`"),
        ({"save_model": "corpus.txt"}, "the model would overwrite the corpus"),
        ({"save_model": "a", "vectors": "a"}, "the vectors would overwrite the model"),
        ({"vectors": "old/model"}, "the vectors would overwrite the old model"),
        ({"save_model": "absent/model"}, "cannot write the model"),
        ({"output": "old"}, "a new run moves aside"),
        ({"corpus": None}, "needs `corpus`"),
    ],
)
def test_files_that_do_not_fit_are_refused_before_training(corpus, monkeypatch, options, complaint):
    monkeypatch.chdir(corpus.parent)
    (corpus.parent / "old").mkdir()
    small().save("old/model")
    options = {"from_model": "old/model"} | options
    with pytest.raises(ConfigurationError, match=complaint):
        check_job(configure(corpus, output=options.pop("output", None), options=options))
