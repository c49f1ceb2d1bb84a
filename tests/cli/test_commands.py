import importlib.metadata
import json
import socket
import subprocess
import sys

import pytest

from voidps.cli import main, status


@pytest.fixture
def voidps(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and returns its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["voidps", *arguments])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, *capsys.readouterr()

    return run


def test_help_and_import_load_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "voidps", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert {"voidps", "typer"} <= loaded
    assert not loaded & {"numba", "torch", "ray"}
    for name in ("init", "check", "run", "node", "word2vec", "status", "keygen"):
        assert f"\n  {name} " in result.stdout


@pytest.mark.parametrize(
    "command", ["init", "check", "run", "node", "word2vec", "status", "keygen"]
)
def test_each_command_has_help_and_names_a_missing_argument(voidps, command):
    code, output, _ = voidps(command, "--help")
    assert code == 0 and f"voidps {command} [OPTIONS]" in output
    code, _, errors = voidps(command)
    assert code == 2 and "Missing argument" in errors


def test_version(voidps):
    assert voidps("--version")[:2] == (0, f"voidps {importlib.metadata.version('voidps')}\n")


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("content", ["", "\ufeff\r\n", "# workers: 2\n", "---\n", "{}"])
def test_an_empty_job_file_is_refused(voidps, tmp_path, command, content):
    (tmp_path / "job.yaml").write_text(content)
    code, _, errors = voidps(command, "job.yaml")
    assert code == 2 and "job.yaml: the job file is empty" in errors
    assert voidps("check", "job.yaml", "--set", "workers=2")[0] == 0


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ("module: pack.inner.train", None),
        ("module: pack.inner", None),
        ("module: json.tool", None),
        ("module: pack", "pack is a package without __main__.py"),
        ("module: pack.inner.train.more", "there is no module pack.inner.train.more"),
        ("module: absent.train", "job.yaml:1: module: there is no module absent.train"),
        ("module: pack/train.py", "a file belongs under `script`"),
        ("module: -m pack.train", "should be a name such as package.train"),
        ("{module: pack.inner, script: a.py}", "a `script` or a `module`, not both"),
        ("pass_env: [A, HF_TOKEN=hunter2]", "pass_env: should be a list of variables' names"),
        ("pass_env: {HF_TOKEN: hunter2}", "pass_env: should be a list of variables' names"),
    ],
)
def test_check_of_modules_and_variables(voidps, tmp_path, settings, problem):
    (tmp_path / "job/pack/inner").mkdir(parents=True)
    for name in ("__init__.py", "inner/train.py", "inner/__main__.py"):
        (tmp_path / "job/pack" / name).write_text("raise RuntimeError('it was imported')")
    (tmp_path / "job/job.yaml").write_text(settings)
    code, _, errors = voidps("check", "job/job.yaml")
    assert (code == 2 and problem in errors) if problem else (code, errors) == (0, "")
    assert "hunter2" not in errors


def test_windows_is_told_what_to_use(voidps, tmp_path, monkeypatch):
    (tmp_path / "job.yaml").write_text("workers: 2")
    importlib.import_module("voidps.cli.run")
    for name in ("cli.run", "launch.backends", "launch.backends.backend"):
        monkeypatch.delitem(sys.modules, f"voidps.{name}")
    monkeypatch.setattr(sys, "platform", "win32")
    code, _, errors = voidps("run", "job.yaml")
    assert code == 2 and "on Windows, run it in WSL 2" in errors


def test_check_warns_of_no_script_and_refuses_a_script_as_the_job(voidps, tmp_path):
    (tmp_path / "job.yaml").write_text("workers: 2")
    code, _, errors = voidps("check", "job.yaml")
    assert (code, errors.partition(" to run")[0]) == (
        0,
        "warning: job.yaml: script: workers need a script",
    )
    assert "this is a script" in voidps("check", "train.py")[2]


def test_init_overwrites_nothing(voidps, tmp_path):
    (tmp_path / "train.py").write_text("mine")
    code, _, errors = voidps("init", ".")
    assert (code, errors) == (2, "error: will not overwrite train.py\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert voidps("init", "train.py")[0] == 2


def test_keygen_writes_a_private_secret_once(voidps, tmp_path):
    code, output, _ = voidps("keygen", "key")
    secret = (tmp_path / "key").read_text().strip()
    assert (code, (tmp_path / "key").stat().st_mode & 0o777) == (0, 0o600)
    assert len(secret) >= 43
    assert secret not in output
    assert voidps("keygen", "key")[0] == voidps("keygen", "no/key")[0] == 2
    assert (tmp_path / "key").read_text().strip() == secret


def test_check_prints_the_resolved_job_without_its_secret(voidps, tmp_path, monkeypatch):
    monkeypatch.setenv("VOIDPS_SECRET", "hunter2")
    assert voidps("init", "a/b")[0] == 0
    code, output, _ = voidps("check", "a/b/job.yaml", "--set", "workers=5")
    resolved = json.loads(output)
    assert (code, resolved["workers"], resolved["max_restarts"]) == (0, 5, 3)
    assert resolved["script"] == str(tmp_path / "a/b/train.py")
    assert resolved["drivers"]["streaming"]["frequency"] == "auto"
    assert "hunter2" not in output

    (tmp_path / "again.yaml").write_text(output)
    assert voidps("check", "again.yaml")[1] == output


@pytest.mark.parametrize(
    ("command", "content", "message"),
    [
        ("check", "\nworker: 2", "job.yaml:2: worker: unknown key; did you mean 'workers'?"),
        (
            "run",
            "drivers:\n  gradient_sharing:\n    densty: 1",
            "job.yaml:3: drivers.gradient_sharing.densty: unknown key; did you mean 'density'?",
        ),
        ("check", "drivers:\n  avraging:", "job.yaml:2: drivers.avraging: "),
        ("check", "\nscript: gone.py", "job.yaml:2: script: there is no file"),
        ("run", "workers: 2", "job.yaml: script: workers need a script"),
        ("run", "script: job.yaml\noutput: job.yaml/out", "job.yaml:2: output: cannot write"),
        ("run --resume", "script: job.yaml", "job.yaml: output: there is no run to resume"),
        ("check", "output: job.yaml", "job.yaml:1: output: cannot write there"),
        ("check", "master: 0.0.0.0:7070", "job.yaml:1: master: 0.0.0.0:7070 is beyond loopback"),
        ("run", "bind: 0.0.0.0:0", "job.yaml:1: bind: 0.0.0.0:0 is beyond loopback"),
        ("run", "secret_file: gone", "job.yaml:1: secret_file: "),
        ("node --role shard --rank 2", "shards: 2", "job.yaml:1: shards: the job has 2, so"),
        ("node --role master --count 2", "", "--count is for workers"),
        ("node --role master --rank 0", "", "--rank is for shards and workers"),
    ],
)
def test_a_wrong_job_exits_with_2_and_starts_nothing(voidps, tmp_path, command, content, message):
    (tmp_path / "job.yaml").write_text(content)
    code, output, errors = voidps(*command.split(), "job.yaml")
    assert (code, output) == (2, "")
    assert errors.startswith(f"error: {message}")
    assert [path.name for path in tmp_path.iterdir()] == ["job.yaml"]


def test_status_names_an_address_where_no_master_is(voidps, monkeypatch):
    monkeypatch.setattr(status, "_CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        code, _, errors = voidps("status", address)
    assert code == 1
    assert address in errors
    assert voidps("status", "nonsense")[0] == 2
