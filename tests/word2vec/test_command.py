"""Real processes and sockets."""

import contextlib
import inspect
import io
import json
import signal
import subprocess
import sys

import psutil
import pytest
from rich.console import Console

from tests.launch.commands import Job
from tests.word2vec.jobs import SMALL, share_with_a_neighbour_on_topic
from voidps.cli.word2vec import default_threads, word2vec
from voidps.cli.word2vec_threads import Progress
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.shard.tables import warm_up
from voidps.word2vec.text.schedule import Trained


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


def test_without_shards_the_command_trains_in_its_own_process(job):
    (job.folder / "first.txt").write_text("b3 " + " ".join(["0.01"] * 13))
    flags = ["--dimensions", 13, "--sample", 0, "--threads", 3, "--init", "first.txt"]
    output = job.start("word2vec", "corpus.txt", "-o", "out.txt", *flags).ends_with(0)
    assert output.splitlines() == [
        "40 words in 3,600 tokens",
        f"1 words start from their vectors in {job.folder / 'first.txt'}",
        "The vectors are in out.txt",
    ]
    assert_learnt(job.folder / "out.txt")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=str)
def test_stopping_the_threads_keeps_earlier_vectors(job, stop):
    (job.folder / "out.bin").write_text("earlier")
    command = job.start("word2vec", "corpus.txt", "-o", "out.bin", "--epochs", 10**7)
    command.expect("40 words in")
    assert not psutil.Process(command.process.pid).children()
    command.process.send_signal(stop)
    assert "Traceback" not in command.ends_with(130)
    assert (job.folder / "out.bin").read_text() == "earlier"


@pytest.mark.parametrize(
    ("cores", "has_seed", "threads"), [(2, False, 2), (2, True, 1), (1, True, 1), (8, True, 8)]
)
def test_a_given_seed_repeats_on_a_small_machine(monkeypatch, cores, has_seed, threads):
    monkeypatch.setattr("voidps.launch.cores.usable_cores", lambda: cores)
    assert default_threads(100, has_seed) == threads


@pytest.mark.parametrize("on_terminal", [False, True])
def test_progress_shows_the_recent_loss_and_the_time_left(on_terminal):
    screen, times = io.StringIO(), iter([100, 110])
    console = Console(
        file=screen, force_interactive=on_terminal, force_terminal=on_terminal, width=120
    )
    with Progress(console, times.__next__) as progress:
        progress.add(Trained(1, 1, 1, 9.0, progress=0.1))
        progress.add(Trained(50_000, 1, 4, 10.0, progress=0.2))
    assert "loss=2.5 words_per_second=5,000, 20%, 0:01:20 left" in screen.getvalue()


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
        (["--min-count", 1000], "`min_count` (--min-count) is 1000"),
        (["--threads", 2, "--shards", 1], "--threads is for one process"),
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
