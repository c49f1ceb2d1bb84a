import pytest

from tests.disks import full_disk
from voidps.config import VoidConfiguration
from voidps.launch.backends.backend import Backend
from voidps.launch.backends.child import Child
from voidps.launch.endings import Exit, JobEnding
from voidps.launch.nodes import NodeName, NodeSpec, thread_limits
from voidps.launch.output import NodeOutput
from voidps.launch.run_folder import settle_summary
from voidps.launcher_reports import report_line
from voidps.node import Outcome, Summary

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\n    boom()\n{}\n'


def read(data, code=0, log=None, chunk=1):
    lines, addresses = [], []
    output = NodeOutput(log, lines.append, addresses.append)
    for start in range(0, len(data), chunk):
        output.feed(data[start : start + chunk])
    return output.close(code), lines, addresses


def test_lines_are_whole_however_they_arrive(tmp_path):
    data = "héllo\r\n\n10%\r100%\n".encode() + b"\xff last"
    _, lines, _ = read(data, log=tmp_path / "log")
    assert lines == ["héllo", "", "100%", "\\xff last"]
    assert (tmp_path / "log").read_bytes() == "héllo\r\n\n10%\r100%\n\\xff last\n".encode()


def test_an_endless_line_is_passed_on_in_pieces():
    _, lines, _ = read(b"x" * 1_000_000, chunk=10_000)
    assert sum(map(len, lines)) == 1_000_000
    assert max(map(len, lines)) < 100_000


def test_a_log_that_cannot_be_written_costs_nothing_else(tmp_path):
    assert read(b"a\n", log=tmp_path / "gone" / "log")[1] == ["a"]


def test_reports_reach_the_launcher_and_not_the_user():
    ending = Exit(1, "two\nlines", Outcome.FAILED)
    data = f"unfinished{report_line(listening='[::1]:5')}{ending.report()}".encode()
    assert read(data, code=1) == (ending, ["unfinished"], ["[::1]:5"])


@pytest.mark.parametrize("prefix", ["", "[rank0]: "])
@pytest.mark.parametrize("raised", ["ValueError: x", "voidps.errors.ConfigurationError: x"])
def test_a_scripts_last_traceback_is_its_cause_and_decides_nothing(prefix, raised):
    text = TRACEBACK.format("KeyError: earlier") + TRACEBACK.format(raised)
    data = "".join(prefix + line for line in text.splitlines(keepends=True)).encode()
    traceback = TRACEBACK.format(raised).rstrip()
    assert read(data, code=1)[0] == Exit(1, raised, None, False, traceback)
    assert str(read(data, code=-9)[0]) == "killed by SIGKILL"


@pytest.mark.parametrize(
    ("ending", "misconfigured"),
    [
        ("raise ValueError('x')", False),
        ("raise voidps.PeerLostError('x')", False),
        ("raise ValueError('x') from voidps.ConfigurationError('x')", False),
        ("raise voidps.HandshakeError('x')", True),
        ("raise ExceptionGroup('', [voidps.ConfigurationError('x')])", True),
        ("sys.excepthook = print; raise voidps.ConfigurationError('x')", True),
        ("run('import voidps; raise voidps.HandshakeError'); sys.exit(1)", False),
    ],
)
async def test_a_script_reports_the_class_of_error_that_it_dies_of(tmp_path, ending, misconfigured):
    script = tmp_path / "train.py"
    script.write_text(
        "import subprocess, sys, voidps\n"
        f"def run(code): subprocess.run([sys.executable, '-c', code])\n{ending}\n"
    )
    output = NodeOutput(None, print, print)
    config = VoidConfiguration(script=script)
    code = await Backend().process(NodeSpec(NodeName("worker"), config), output.feed).run()
    assert (code, output.close(code).misconfigured) == (1, misconfigured)


def test_thread_limits_yield_to_the_users(monkeypatch):
    for name in thread_limits(1):
        monkeypatch.delenv(name, raising=False)
    assert set(thread_limits(0).values()) == {"1"}
    monkeypatch.setenv("MKL_NUM_THREADS", "5")
    assert (thread_limits(2)["MKL_NUM_THREADS"], thread_limits(2)["OMP_NUM_THREADS"]) == ("5", "2")
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert thread_limits(2)["OPENBLAS_NUM_THREADS"] == "7"


def test_a_bar_that_ends_no_line_is_shown_now_and_then():
    lines, now = [], 0
    output = NodeOutput(None, lines.append, print, clock=lambda: now)
    for now in range(12):
        output.feed(f"\r{now}%".encode())
    assert lines == ["5%", "10%"]


@pytest.mark.parametrize(
    ("script", "code"), [("exit 137", 137), ("kill -KILL $$", -9), ("kill -TERM $$", -15)]
)
async def test_an_exit_code_is_not_taken_for_a_signal(script, code):
    assert await Child(["/bin/sh", "-c", script], {}).run() == code


def test_a_late_interrupt_leaves_a_finished_summary_alone(tmp_path):
    written = Summary(outcome=Outcome.FINISHED)
    config = VoidConfiguration(output=tmp_path)
    assert settle_summary(config, written, JobEnding(Outcome.INTERRUPTED)) == written
    assert not any(tmp_path.iterdir())


def test_a_log_gets_its_lines_once_there_is_room(tmp_path):
    log = tmp_path / "logs" / "master.log"
    output = NodeOutput(log, print, print)
    output.feed(b"first\n")
    with full_disk(tmp_path) as refused:
        output.feed(b"second\n")
    assert (bool(refused), log.read_text()) == (True, "first\n")
    output.close(0)
    assert log.read_text() == "first\nsecond\n"


def test_a_summary_that_cannot_be_corrected_does_not_stay_wrong(tmp_path, caplog):
    (tmp_path / "summary.json").write_text('{"outcome": "finished"}')
    written, ending = Summary(outcome=Outcome.FINISHED), JobEnding(Outcome.FAILED, "a script")
    with full_disk(tmp_path):
        assert settle_summary(VoidConfiguration(output=tmp_path), written, ending).reason
    assert "summary.json: No space left" in caplog.text
    assert not any(tmp_path.iterdir())
