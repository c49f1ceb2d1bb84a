"""A script's own tables on shards, with real processes and sockets."""

import contextlib
import json
import os
import threading
from dataclasses import replace

import numpy as np
import psutil
import pytest

from tests.launch.commands import Job
from tests.word2vec.jobs import configure, serving, share_with_a_neighbour_on_topic
from tests.word2vec.models import SENTENCES
from tests.word2vec.spools import SMALL, train
from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError, DriverError, PeerLostError
from voidps.word2vec.files import model_file
from voidps.word2vec.local.training import Training, first_tables
from voidps.word2vec.messages import LendRows, LendTables, ReturnRows
from voidps.word2vec.shard.tables import warm_up
from voidps.word2vec.text.spool import Spool

SCRIPT = """
from tests.word2vec.models import SENTENCES, small
from voidps import VoidConfiguration
from voidps.word2vec.text import schedule

schedule.FEWEST_ROUNDS = 10
for sentences, dimensions in ((SENTENCES, 13), ([["a", "b", "c"]], 20)):
    config = VoidConfiguration.from_env()
    model = small(sentences, vector_size=dimensions, min_count=1, sg=1, config=config)
    words, _ = model.train(sentences, epochs=1)
    print("trained", model.syn1neg.shape, words)
"""


def test_shards_of_its_own_train_and_a_dead_one_costs_only_the_epoch(monkeypatch):
    warm_up(hs=True)  # or every shard would compile for itself
    monkeypatch.setattr(model_file, "BLOCK_VALUES", 13 * 7)
    settings, before = replace(SMALL, hs=True), set(psutil.Process().children())
    threads = threading.active_count()
    with Spool.of_sentences(SENTENCES) as spool:
        rows, tables = np.arange(40, dtype=np.int32), first_tables(spool.counts, settings)
        with Training(spool, rows, spool.counts, tables, settings, shards=2) as training:
            first, second = training.epoch(0), training.epoch(1)
            trained = tables["syn0"].copy()
            shard, _ = set(psutil.Process().children()) - before
            shard.kill()
            with pytest.raises(PeerLostError, match=r"shard \d exited with -9"):
                training.epoch(2)
    assert (first.words, second.words) == (3600, 3600)
    assert second.loss < first.loss
    assert share_with_a_neighbour_on_topic(spool.words, trained) == 1
    np.testing.assert_array_equal(tables["syn0"], trained)
    assert set(psutil.Process().children()) == before
    assert threading.active_count() == threads


def test_shards_of_its_own_come_and_go_without_a_word(capfd, caplog):
    assert train(sentences=[["a", "b"]], shards=1)[2][-1].words == 2
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")


def test_a_job_serves_one_model_after_another(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    (tmp_path / "train.py").write_text(SCRIPT)
    settings = {"script": "train.py", "shards": 1, "output": "run", "drivers": {"skipgram": {}}}
    (tmp_path / "job.yaml").write_text(json.dumps(settings))
    with contextlib.closing(Job(tmp_path)) as job:
        output = job.start("run", "job.yaml").ends_with(0)
    assert "trained (40, 13) 3600" in output
    assert "trained (3, 20) 3" in output
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["updates"] > 0


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ({"drivers": {"cbow": {}}}, "should have skipgram"),
        ({"drivers": {"skipgram": {"corpus": "a.txt"}}}, "corpus: should be left out"),
        ({"drivers": {"skipgram": {}}, "workers": 2}, "workers: should be 1"),
        ({"drivers": {"skipgram": {}}, "shards": 14}, "14 shards cannot share 13 dimensions"),
    ],
)
def test_a_job_that_does_not_fit_is_refused(job, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        train(config=VoidConfiguration(**job))


async def test_lent_rows_come_back_whole_and_a_false_tree_is_refused():
    counts, values = np.ones(5, np.int64), np.arange(39, dtype=np.float32).reshape(3, 13)
    async with serving(configure(None, shards=3)) as job, job.worker() as node:
        await node.request(LendTables(SMALL, counts, None))
        await node.request(LendRows("syn1neg", 2, values))
        np.testing.assert_array_equal(await node.request(ReturnRows("syn1neg", 2, 9)), values)
        with pytest.raises(DriverError, match="not one of 5 words"):
            await node.request(LendTables(SMALL, counts, np.full(9, 99, np.int32)))
