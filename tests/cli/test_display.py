import io

import pytest
from rich.console import Console

from voidps.cli import text, views
from voidps.cli.display import JobDisplay
from voidps.cli.run import _results
from voidps.launch.nodes import NodeName
from voidps.node import JobStatus, NodeStatus

HOSTILE = "[red]x[/nope]\x1b]0;title\x07\x9b2J\u202e\n:smile:"
SPELT = "[red]x[/nope]\\x1b]0;title\\x07\\x9b2J\\u202e\\n:smile:"


def status(**figures):
    worker = {"state": "training", "steps": 5, "steps_per_second": 2.5, "bytes_sent": 1500}
    workers = [worker | {"rank": rank, "figures": figures} for rank in range(2)]
    return JobStatus(state="training", updates=10, workers=workers, master={})


def shown(statuses, terminal):
    console = Console(file=io.StringIO(), force_terminal=terminal, width=200, _environ={})
    now = 0.0
    with JobDisplay(console, clock=lambda: now) as display:
        for now, each in statuses:  # noqa: B007
            display.status(each)
    return console.file.getvalue()


def test_without_a_terminal_progress_is_a_plain_line_now_and_then():
    statuses = [
        (now, status(progress=0.5 + now / 100, loss=0.25, words_per_second=1e4))
        for now in (0, 1, 10)
    ]
    line = "[voidps] training, 10 updates, 5.0 steps/s, loss=0.25 words_per_second=20,000"
    assert shown(statuses, False) == f"{line}, 50%\n{line}, 60%, 0:00:40 left\n"


def test_a_terminal_gets_a_bar_only_when_progress_is_reported():
    with_bar = shown([(0, status(progress=0.5)), (10, status(progress=0.75, loss=2))], True)
    assert all(part in with_bar for part in ("━", "75%, 0:00:10 left", "1.5 kB", "loss=2"))
    assert "━" not in shown([(0, status(loss=2, progress=float("nan")))], True)


@pytest.mark.parametrize("terminal", [True, False])
def test_text_from_peers_is_shown_as_text(terminal):
    assert f"{SPELT}={SPELT}" in shown([(0, status(**{HOSTILE: HOSTILE}))], terminal)


def test_a_scripts_output_is_prefixed_and_harmless(capsys):
    JobDisplay(Console(file=io.StringIO())).output(NodeName("worker", 3), f"\x1b[1;32mé {HOSTILE}")
    assert capsys.readouterr().out == f"[worker 3] é {SPELT}\n"


def test_a_dead_workers_figures_are_not_averaged_in():
    job = status(progress=0.8)
    job.workers[1] = NodeStatus(state="lost", figures={"progress": 0.1})
    assert views.progress(job) == 0.8


def test_the_closing_lines_own_up_to_lost_updates():
    workers = [{"steps": 5, "bytes_sent": 1, "updates_lost": count} for count in (0, 3)]
    job = JobStatus(state="finished", updates=7, workers=workers, master={})
    assert "3 of the workers' updates" in "".join(_results(job))


def test_a_column_appears_once_a_worker_has_a_figure_for_it():
    job = status()
    assert "limited by" not in shown([(0, job)], True)
    job.workers[0] = NodeStatus(compression=250, frequency=12.5, lateness=1.5, limited_by="uplink")
    table = shown([(0, job)], True)
    assert all(part in table for part in ("250x", "12.5", "1.5", "limited by", "uplink"))


def test_progress_is_clamped():
    assert views.progress(status(progress=7)) == 1
    assert views.progress(status(progress="half")) is None


def test_sizes():
    sizes = [text.size(count) for count in (0, 999, 999_999, 12_851_000, 2e12)]
    assert sizes == ["0 B", "999 B", "1 MB", "12.9 MB", "2.0 TB"]
