"""Real processes and sockets."""

import contextlib
import inspect
import json
import subprocess
import sys

import pytest

from tests.launch.commands import Job
from tests.word2vec.jobs import SMALL, share_with_a_neighbour_on_topic
from voidps.cli.word2vec import word2vec
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.shard.tables import warm_up


@pytest.fixture
def job(tmp_path, corpus):
    warm_up(hs=True)  # or every shard would compile for itself
    with contextlib.closing(Job(tmp_path)) as job:
        yield job


def assert_learnt(path):
    from gensim.models import KeyedVectors

    loaded = KeyedVectors.load_word2vec_format(path, binary=path.suffix == ".bin")
    assert len(loaded) == 40
    assert share_with_a_neighbour_on_topic(loaded.index_to_key, loaded.vectors) == 1


def test_the_command_writes_vectors_that_gensim_loads_and_nothing_else(job):
    flags = ["--shards", 2, "--cbow", "--hs", "--window", "all", "--sample", 0, "--epochs", 1]
    output = job.start("word2vec", "corpus.txt", "-o", "out.bin", *flags).ends_with(0)
    assert "40 words in 3,600 tokens" in output
    assert_learnt(job.folder / "out.bin")
    assert sorted(path.name for path in job.folder.iterdir()) == ["corpus.txt", "out.bin"]


def test_nodes_on_their_own_need_only_their_own_files(job):
    def start(role, master, **files):
        options = SMALL | {"epochs": 1, "corpus": "elsewhere", "vectors": "elsewhere/a"} | files
        settings = {"master": master, "shards": 1, "drivers": {"skipgram": options}}
        (job.folder / f"{role}.yaml").write_text(json.dumps(settings | {"connect_timeout": 150}))
        return job.start("node", f"{role}.yaml", "--role", role)

    master = start("master", "127.0.0.1:0", vectors="out.txt")
    (address,) = master.expect(r"listening at (\S+)")
    for node in (start("shard", address), start("worker", address, corpus="corpus.txt"), master):
        node.ends_with(0)
    assert_learnt(job.folder / "out.txt")


def test_a_shard_that_dies_is_named(job):
    command = job.start("word2vec", "corpus.txt", "-o", "out.bin", "--shards", 1, "--epochs", 10**6)
    command.expect("40 words in")
    command.hosted("shard")[0].kill()
    assert "shard 0" in command.ends_with(1).partition("error:")[2]
    assert not (job.folder / "out.bin").exists()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--min-count", -1], "error: --min-count: should be greater than or equal to 0"),
        (["--min-count", 1000, "--shards", 0], "`min_count` (--min-count) is 1000"),
    ],
)
def test_bad_settings_exit_with_2_and_keep_earlier_vectors(job, flags, complaint):
    (job.folder / "out.bin").write_text("earlier")
    output = job.start("word2vec", "corpus.txt", "-o", "out.bin", *flags).ends_with(2)
    assert complaint in output[output.index("error:") :]
    assert "Traceback" not in output
    assert (job.folder / "out.bin").read_text() == "earlier"


def test_flags_and_job_files_have_the_same_defaults():
    flags = inspect.signature(word2vec).parameters
    for name, field in Word2VecOptions.model_fields.items():
        if name not in ("corpus", "vectors"):
            assert str(flags[name].default) == str(field.default)


def test_checking_a_job_does_not_load_numba(corpus):
    program = f"""
import sys
from voidps.config import VoidConfiguration
from voidps.launch.preflight import check_job
check_job(VoidConfiguration(drivers={{"cbow": {{"corpus": {str(corpus)!r}}}}}))
sys.exit("numba" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
