"""Whole jobs, on the in-memory network and virtual time."""

import asyncio
import contextlib
import random

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.word2vec.jobs import (
    SMALL,
    configure,
    prepare,
    serving,
    share_with_a_neighbour_on_topic,
    trained,
)
from voidps.errors import ConfigurationError, DriverError, VoidError
from voidps.node import TrainerProvider
from voidps.transport import run_simulated
from voidps.wire import Frame
from voidps.word2vec import SkipGramRequest, WordVectors, trainer
from voidps.word2vec.files import model_file
from voidps.word2vec.files.vector_files import VectorWriter, read_vectors
from voidps.word2vec.messages import RowRequest
from voidps.word2vec.text import schedule

OBJECTIVES = [{}, {"hs": True, "negative": 0}, {"hs": True}]


def run(config, **conditions):
    async def main():
        async with serving(config, **conditions) as job:
            summary = await job.run()
            assert summary["outcome"] == "finished", summary["reason"]
            return job

    return run_simulated(main())


def blocks(corpus):
    return prepare(corpus, **SMALL)[1].blocks(0)


def load(path, dimensions=13):
    words, vectors = zip(*read_vectors(path, dimensions), strict=True)
    return [word.decode() for word in words], np.array(vectors)


@pytest.mark.parametrize("driver", ["skipgram", "cbow"])
@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_three_shards_learn_the_topics_and_match_one(corpus, tmp_path, driver, objective):
    results = []
    for shards in (1, 3):
        path = tmp_path / f"{shards}.bin"
        run(configure(corpus, driver, {"vectors": path, **objective}, shards=shards))
        results.append(load(path))
    (words, one), (same_words, three) = results
    assert words == same_words
    np.testing.assert_allclose(three, one, atol=1e-4)
    assert share_with_a_neighbour_on_topic(words, three) == 1


def test_several_workers_with_frames_in_flight_fill_the_output(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "FRAME_PAIRS", 150)
    monkeypatch.setattr(model_file, "BLOCK_VALUES", 13 * 7)
    output = tmp_path / "run"
    job = run(configure(corpus, workers=2, shards=2, output=output), delay=0.001, jitter=0.002)
    words, vectors = load(output / "vectors.bin")
    assert share_with_a_neighbour_on_topic(words, vectors) == 1
    np.testing.assert_array_equal(vectors, job.table())
    np.testing.assert_equal(load_file(output / "model.safetensors"), {"syn0": vectors})
    assert [shard.storage["syn0"].shape for shard in job.shards] == [(40, 6), (40, 7)]
    for worker in job.summary["workers"]:
        assert worker["figures"]["progress"] == 1
        assert worker["figures"]["words_per_second"] > 0
        assert 0 < worker["figures"]["loss"] < 6 * np.log(2)


def test_traffic_does_not_grow_with_the_dimensions(corpus):
    async def traffic(dimensions):
        config = configure(corpus, options={"dimensions": dimensions}, shards=2)
        async with trained(config) as (job, _):
            return job.network.counters["bytes"]

    assert run_simulated(traffic(400)) == pytest.approx(run_simulated(traffic(100)), rel=0.001)


@pytest.mark.parametrize("driver", ["skipgram", "cbow"])
def test_vectors_stay_bounded_with_one_token_everywhere_and_many_workers(
    tmp_path, monkeypatch, driver
):
    monkeypatch.setattr(schedule, "FEWEST_ROUNDS", 1)  # frames as large as a real corpus gets
    chance = random.Random(0)
    tokens = ["hot" if chance.random() < 0.3 else f"w{chance.randrange(99)}" for _ in range(40_000)]
    path = tmp_path / "hot.txt"
    path.write_text("\n".join(" ".join(tokens[i : i + 20]) for i in range(0, len(tokens), 20)))
    options = {"hs": True, "epochs": 5}
    job = run(configure(path, driver, options, workers=8, shards=2), delay=0.01)
    for name in ("syn0", "syn1", "syn1neg"):
        assert np.linalg.norm(job.table(name), axis=1).max() < 10


@pytest.mark.parametrize("shards", [0, 3])
def test_vectors_are_served_by_word(corpus, shards):
    async def main():
        async with trained(configure(corpus, shards=shards)) as (job, node):
            vectors, table = WordVectors(node), job.table()
            row = await node.request(RowRequest("b3"))
            np.testing.assert_array_equal(await vectors.get_vector("b3"), table[row])

            units = table / np.linalg.norm(table, axis=1, keepdims=True)
            words, cosines = zip(*await vectors.nearest("b3", 9), strict=True)
            assert sorted(words) == [f"b{i}" for i in range(10) if i != 3]
            np.testing.assert_allclose(cosines, np.sort(units @ units[row])[-2:-11:-1], atol=1e-5)
            assert len(await vectors.nearest("b3", 1000)) == 39
            assert await vectors.nearest("b3", 0) == []

            await vectors.assign("a0", 2 * table[row])
            assert await vectors.nearest("b3", 1) == [("a0", pytest.approx(1))]
            await vectors.assign("a0", 0)
            assert {cosine for _, cosine in await vectors.nearest("a0")} == {0}
            with pytest.raises(ConfigurationError, match="'a0' is not finite"):
                await vectors.assign("a0", np.full(13, 1e99))
            for ask in (vectors.get_vector, vectors.nearest):
                with pytest.raises(ConfigurationError, match="give one word"):
                    await ask(["a1"])
                with pytest.raises(DriverError, match="'zebra' is not among the 40 words"):
                    await ask("zebra")

    run_simulated(main())


def test_an_observer_is_served_during_training(corpus):
    async def main():
        async with serving(configure(corpus, shards=2), delay=0.01) as job:
            async with job.worker(observer=True) as node:
                vectors = WordVectors(node)
                with pytest.raises(DriverError, match="no vectors yet"):
                    await vectors.nearest("a1")
                running = asyncio.create_task(job.run())
                await job.until_trained(5)
                earlier = await vectors.get_vector("a1")
                assert len(await vectors.nearest("a1", 3)) == 3
                assert not np.array_equal(await vectors.get_vector("a1"), earlier)
            assert (await running)["outcome"] == "finished"

    run_simulated(main())


def test_a_frame_gives_each_request_its_loss_and_a_bad_one_changes_nothing(corpus):
    async def main():
        async with trained(configure(corpus, shards=2)) as (job, node):
            one = np.ones(1, np.int32)
            good, other = (SkipGramRequest(one * i, one, one, 0.0, seed=i) for i in (2, 30))
            losses = [await node.request(good), await node.request(other)]
            assert await node.request(Frame([good, other])) == losses
            before = job.table()
            with pytest.raises(DriverError, match="word ids must be from 0 to 39"):
                await node.request(
                    Frame([SkipGramRequest(one * i, one, one, 0.5, 0) for i in (2, 40)])
                )
            with pytest.raises(DriverError, match="only SkipGramRequests"):
                await node.request(Frame([good, RowRequest("a1")]))
            np.testing.assert_array_equal(job.table(), before)

    run_simulated(main())


@pytest.mark.parametrize("name", ["init.txt", "init.bin"])
def test_init_sets_the_words_that_the_file_has(corpus, tmp_path, monkeypatch, name):
    monkeypatch.setattr(model_file, "BLOCK_VALUES", 13 * 2)
    given = np.arange(4 * 13, dtype=np.float32).reshape(4, 13) / 50
    with VectorWriter(tmp_path / name, 4, 13) as writer:
        writer.write([b"d9", b"absent", b"a2", b"d9"], given)
    options = {"init": tmp_path / name, "vectors": tmp_path / name, "alpha": 1e-12}
    run(configure(corpus, options=options, shards=2, workers=2))
    vectors = dict(zip(*load(tmp_path / name), strict=True))
    np.testing.assert_allclose([vectors.pop("d9"), vectors.pop("a2")], given[[0, 2]], atol=1e-6)
    assert np.abs(list(vectors.values())).max() <= 1 / 13


def test_three_sentences_give_a_result(tmp_path):
    path = tmp_path / "three.txt"
    path.write_text("the cat sat\nthe dog sat\nthe cat ran\n")
    options = {"min_count": 1, "vectors": tmp_path / "out.txt"}
    run(configure(path, options=options, shards=2, workers=4))
    assert load(tmp_path / "out.txt")[0] == ["the", "cat", "sat", "dog", "ran"]


@pytest.mark.parametrize(
    ("options", "settings", "complaint"),
    [
        ({"corpus": "absent.txt"}, {}, "absent.txt cannot be read"),
        ({"negative": 0}, {}, "nothing would be trained"),
        ({"epochs": 0}, {}, "epochs"),
        ({"alpha": 0}, {}, "alpha"),
        ({"window": 0}, {}, "window"),
        ({"window": "most"}, {}, "window.*'all'"),
        ({"encoding": "rot13"}, {}, "not a text encoding"),
        ({}, {"shards": 14}, "14 shards cannot share 13 dimensions"),
        ({"vectors": "absent/out.bin"}, {}, "cannot write the vectors"),
        ({"vectors": "corpus.txt"}, {}, "would overwrite the corpus"),
        ({"corpus": ".", "vectors": "b.txt"}, {}, "is in the corpus's folder"),
        ({"init": "corpus.txt"}, {}, "record 1"),
    ],
)
def test_what_is_wrong_is_said_before_any_node_starts(corpus, options, settings, complaint):
    config = configure(corpus, options=options, folder=corpus.parent, **settings)
    with pytest.raises(ConfigurationError, match=complaint):
        TrainerProvider.from_config(config).preflight(config)


def test_a_damaged_record_late_in_init_leaves_the_earlier_vectors(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "BLOCK_VALUES", 1)
    path = tmp_path / "vectors.txt"
    path.write_text("a1 0.5\na2 0.25\na3 oops\n")
    options = {"init": path, "vectors": path, "dimensions": 1}

    async def main():
        async with serving(configure(corpus, options=options)) as job:
            async with job.worker() as node:
                with pytest.raises(ConfigurationError, match="record 3: 'a3'"):
                    await WordVectors(node).train()
                with contextlib.suppress(VoidError):
                    await node.finish()
            return await job.master.finish()

    assert run_simulated(main())["outcome"] == "failed"
    assert path.read_text().endswith("oops\n")


def test_earlier_vectors_are_moved_aside_and_so_cannot_be_the_init(corpus, tmp_path):
    output = tmp_path / "run"
    earlier = run(configure(corpus, output=output)).table()
    run(configure(corpus, options={"seed": 2}, output=output))
    np.testing.assert_array_equal(load(output / "earlier" / "1" / "vectors.bin")[1], earlier)
    config = configure(corpus, options={"init": output / "vectors.bin"}, output=output)
    with pytest.raises(ConfigurationError, match="which a new run moves aside"):
        TrainerProvider.from_config(config).preflight(config)


def test_work_on_a_thread_gives_the_same_vectors_and_only_frames_are_updates(corpus, monkeypatch):
    inline = run(configure(corpus, shards=2))
    monkeypatch.setattr(trainer, "_INLINE_PRODUCTS", 0)
    np.testing.assert_array_equal(run(configure(corpus, shards=2)).table(), inline.table())
    assert inline.summary["updates"] == sum(block.windows.frame_count for block in blocks(corpus))


def test_a_folder_corpus_leaves_out_the_jobs_own_files(corpus):
    config = configure(corpus.parent, output=corpus.parent / "run")
    np.testing.assert_array_equal(run(config).table(), run(config).table())
