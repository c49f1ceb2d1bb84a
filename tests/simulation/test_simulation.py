import itertools
import re
from collections import Counter

import pytest

from tests.simulation.planted import BUGS
from tests.simulation.simulate import Violation, simulate

SEEDS = 250
SEEDS_FOR_A_BUG = 100
"""At most. The first few of those that are likely to show it usually do."""

MUST_HAPPEN = (
    *(f"fault: {kind}" for kind in ("cut", "partition", "freeze", "slow link", "kill", "stop")),
    *("fault: kill of the master", "fault: stop of the job", "fault: power cut of the job"),
    *("packets lost", "packets held", "writes refused", "adopted", "a shard was lost"),
    *("worker: leave", "guest: crash", "guest: ctrl-c", "observed to the end"),
    *("took up unsent progress", "position checked after a restart", "wild worker held back"),
)


def test_the_guarantees_hold():
    events = Counter()
    for seed in range(SEEDS):
        events += simulate(seed).events
    assert events["confirmed by checksums"] > 0.9 * events["finished"] > 0.7 * SEEDS
    for name in MUST_HAPPEN:
        assert events[name], f"no seed had any {name!r}"


def test_a_seed_replays_exactly():
    first, second = simulate(7), simulate(7)
    assert first.network.counters == second.network.counters
    assert first.summary == second.summary


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    bug, symptoms = BUGS[name], []
    with bug.plant():
        for scenario in itertools.islice(bug.likely_scenarios(), SEEDS_FOR_A_BUG):
            try:
                simulate(scenario)
            except Violation as violation:
                if re.search(bug.symptom, str(violation)):
                    return
                symptoms.append(str(violation))
    pytest.fail(f"no seed showed {bug.symptom!r}, only {symptoms}")
