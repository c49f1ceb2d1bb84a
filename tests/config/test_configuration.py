import os
import pickle
from pathlib import Path

import pytest

from voidps.config import Address, VoidConfiguration
from voidps.errors import ConfigurationError

TORCHRUN = {"RANK": "0", "WORLD_SIZE": "4", "MASTER_ADDR": "node-a", "MASTER_PORT": "29500"}


@pytest.fixture
def environ(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return os.environ


def test_keywords_are_validated_and_frozen():
    config = VoidConfiguration(workers="2", buffer_bytes="1kB", args=["--n", 3], output="out")
    assert (config.workers, config.buffer_bytes, config.args) == (2, 1000, ["--n", "3"])
    assert config.output == Path.cwd() / "out"
    assert VoidConfiguration().output is None
    assert config.replace(rank=1).rank == 1
    assert pickle.loads(pickle.dumps(config)) == config
    with pytest.raises(ValueError, match="frozen"):
        config.workers = 3
    with pytest.raises(ConfigurationError, match="did you mean 'shards'"):
        config.replace(shard=1)


@pytest.mark.parametrize(
    ("text", "host", "loopback"),
    [
        ("127.0.1.1:0", "127.0.1.1", True),
        ("[::1]:7070", "::1", True),
        ("localhost:1", "localhost", True),
        ("0.0.0.0:65535", "0.0.0.0", False),
    ],
)
def test_addresses(text, host, loopback):
    address = Address.parse(text)
    assert (address.host, address.is_loopback(), str(address)) == (host, loopback, text)


@pytest.mark.parametrize("text", ["", "7070", ":7070", "::1:7070", "a:65536", "tcp://a:1", "a b:1"])
def test_what_is_no_address(text):
    with pytest.raises(ConfigurationError, match="host:port"):
        Address.parse(text)


def test_a_job_crosses_the_environment_with_its_lines(environ, tmp_path):
    (tmp_path / "job.yaml").write_text(
        "workers: 2\nargs: [é]\nscript: a.py\ndrivers: {a: {b: .inf}}"
    )
    config = VoidConfiguration.from_yaml(tmp_path / "job.yaml").replace(rank=1, launch_token="t")
    environ.update(config.to_env() | TORCHRUN)
    received = VoidConfiguration.from_env()
    assert received == config
    assert str(received.error_at("script", cause="x")) == f"{tmp_path}/job.yaml:3: script: x"
    assert VoidConfiguration.from_env(rank=5, workers=9) == config.replace(rank=5, workers=9)
    assert VoidConfiguration().rank is None


def test_no_job_is_told_apart_from_a_broken_one(environ):
    assert not VoidConfiguration.in_env()
    with pytest.raises(ConfigurationError, match="no job in the environment"):
        VoidConfiguration.from_env()
    environ["VOIDPS_CONFIG"] = "job.yaml"
    assert VoidConfiguration.in_env()
    with pytest.raises(ConfigurationError, match="does not hold a job"):
        VoidConfiguration.from_env()


def test_torchrun_across_machines(environ):
    environ.update(TORCHRUN)
    assert VoidConfiguration.from_env() == VoidConfiguration(
        master="node-a:29501", bind="0.0.0.0:29501", workers=4, rank=0, hosts_master=True
    )
    environ["RANK"] = "3"
    assert VoidConfiguration.from_env() == VoidConfiguration(
        master="node-a:29501", workers=4, rank=3
    )
    environ["WORLD_SIZE"] = "four"
    with pytest.raises(ConfigurationError, match="WORLD_SIZE"):
        VoidConfiguration.from_env()


def test_torchrun_on_one_machine_stays_on_loopback(environ):
    environ.update(TORCHRUN, LOCAL_WORLD_SIZE="4")
    config = VoidConfiguration.from_env()
    assert (config.master, config.bind) == ("127.0.0.1:29501", None)


def test_torchruns_local_rank_outlives_its_variable(environ):
    environ.update(TORCHRUN, RANK="3", LOCAL_RANK="1")
    handed_on = VoidConfiguration.from_env().to_env()
    del environ["LOCAL_RANK"]
    environ.update(handed_on)
    config = VoidConfiguration.from_env()
    assert (config.rank, config.local_rank) == (3, 1)
    assert "LOCAL_RANK" not in handed_on


def test_torchrun_takes_the_rest_from_a_job_file(environ, tmp_path):
    (tmp_path / "job.yaml").write_text("master: a:1\nworkers: 2\ndrivers: averaging")
    environ.update(TORCHRUN, VOIDPS_JOB=str(tmp_path / "job.yaml"))
    config = VoidConfiguration.from_env()
    assert (config.master, config.workers, config.drivers) == ("a:1", 4, {"averaging": {}})


def test_the_secret_is_read_on_demand_and_never_shown(environ, tmp_path):
    assert VoidConfiguration().secret() is None
    environ["VOIDPS_SECRET"] = "from-variable"
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbffrom-file\r\n")
    configs = [VoidConfiguration(), VoidConfiguration(secret_file=tmp_path / "key")]
    assert [config.secret() for config in configs] == ["from-variable", "from-file"]
    shown = repr([(config, config.to_env(), config.job_settings()) for config in configs])
    assert "from-" not in shown


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such"), (b"\n", "empty"), (b"\xff", "UTF")]
)
def test_a_useless_secret_file_is_an_error(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "key").write_bytes(content)
    with pytest.raises(ConfigurationError, match=f"secret_file: .*key .*{cause}"):
        VoidConfiguration(secret_file=tmp_path / "key").secret()
