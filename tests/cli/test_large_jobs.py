"""The status of jobs with relays, and of jobs too large for a row each."""

import io
import re

import pytest
from rich.console import Console

from voidps.cli import views
from voidps.cli.display import JobDisplay
from voidps.cli.run import _results
from voidps.node import JobStatus, NodeState

HEALTHY = {"state": "training", "steps": 10, "steps_per_second": 2.0, "lag": 1, "bytes_sent": 1000}
TROUBLES = {
    "failed": {"state": "failed"},
    "held back": {"updates_held_back": 3},
    "not finite": {"figures": {"loss": "nan"}},
    "lost": {"state": "lost"},
    "silent": {"last_contact": 8.0},
    "behind": {"lag": 500},
    "slow": {"steps_per_second": 0.5},
}


def job(workers, parents=(), troubles=None):
    """`parents` has each relay's own relay. Workers are spread over the relays."""
    relays = [{"rank": i, "relay": parent, "state": "serving"} for i, parent in enumerate(parents)]
    rows = [
        HEALTHY
        | {"rank": rank, "relay": rank * len(relays) // workers if relays else None}
        | {"figures": {"loss": 0.5}}
        | (troubles or {}).get(rank, {})
        for rank in range(workers)
    ]
    return JobStatus(state="training", master={}, relays=relays, workers=rows)


def lines(status, **keywords):
    console = Console(file=io.StringIO(), width=200)
    console.print(views.nodes(status, detailed=True, **keywords))
    return console.file.getvalue().splitlines()


def names(shown):
    return [found[0] for line in shown if (found := re.match(r" *(relay|worker) \d+", line))]


def test_a_small_job_lists_each_node_under_its_relay():
    status = job(4, [None, 0], {3: {"relay": None}})
    assert names(lines(status)) == [
        "worker 3",
        "relay 0",
        "  worker 0",
        "  worker 1",
        "  relay 1",
        "    worker 2",
    ]
    assert lines(status)[3].split()[:6] == ["relay", "0", "serving", "3", "30", "6.0"]


def test_no_node_is_dropped_whatever_its_relay_is_said_to_be():
    status = job(4, [1, 0, 2, 9], {0: {"relay": 7}})
    assert sorted(name.strip() for name in names(lines(status))) == [
        f"{role} {number}" for role in ("relay", "worker") for number in range(4)
    ]


def test_a_thousand_workers_are_summed_up_and_the_troubled_ones_named():
    troubles = {900 - 100 * index: each for index, each in enumerate(TROUBLES.values())}
    status = job(1000, [None] * 4 + [0, 1, 2, 3] * 2, troubles)
    shown = lines(status)
    assert shown[0] == "1,000 workers: 998 training, 1 lost, 1 failed; 12 relays: 12 serving"
    assert names(shown)[:4] == ["relay 0", "  relay 4", "  relay 8", "relay 1"]
    [totals] = [line for line in shown if line.startswith("all workers")]
    assert totals.split()[2:7] == ["1,000", "10,000", "1,998.5", "1", "MB"] and "loss=nan" in totals
    for line, rank, why in zip(shown[-7:], troubles, TROUBLES, strict=True):
        assert re.match(rf"worker {rank} +{why} ", line)
    assert len(names(lines(status, all_nodes=True))) == 1012
    assert "1 silent" in views.one_line(status)


def test_a_finished_worker_is_not_slow_and_a_healthy_job_says_so():
    status = job(100, troubles={5: {"state": "finished", "steps_per_second": 0.0}})
    assert lines(status)[1] == "no worker needs attention"


@pytest.mark.parametrize("height", [24, 60])
def test_the_live_picture_fits_the_terminal_when_much_is_wrong(height):
    status = job(1000, [None] * 250, dict.fromkeys(range(300), TROUBLES["lost"]))
    status.relays[200].state = NodeState.GONE
    console = Console(file=io.StringIO(), force_terminal=True, width=80, height=height, _environ={})
    with JobDisplay(console) as display:
        display.status(status)
        picture = console.file.getvalue()
    assert picture.count("\n") < min(height, 40) and "..." not in picture
    assert all(part in picture for part in ("300 lost", "--all", "relay 200", "more relays"))
    assert "all workers" in picture and "worker 0 " in picture


def test_sentences_name_only_a_few_workers():
    status = job(100, troubles=dict.fromkeys(range(40), TROUBLES["held back"]))
    status.held_back = list(range(40))
    assert views.headline(status).endswith(", 40 workers held back")
    assert "35 more workers" in list(_results(status))[6]
