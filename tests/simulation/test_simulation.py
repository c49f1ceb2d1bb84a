import itertools
import re
from collections import Counter

import pytest

from tests.simulation.planted import BUGS
from tests.simulation.scenario import Fault, Scenario, Script
from tests.simulation.simulate import Violation, simulate

SEEDS_IN_A_BATCH = 150
SEEDS_FOR_A_BUG = 100
"""At most. The first few of those that are likely to show it usually do."""


@pytest.mark.parametrize("batch", range(2))
def test_the_guarantees_hold(batch):
    events = Counter()
    for seed in range(batch * SEEDS_IN_A_BATCH, (batch + 1) * SEEDS_IN_A_BATCH):
        events += simulate(seed).events
    assert events["confirmed by checksums"] > 0.9 * events["finished"] > 0.7 * SEEDS_IN_A_BATCH
    for name in (
        *("kill", "kill of the master", "power cut", "freeze", "partition", "packets lost"),
        *(
            "packets held",
            "worker: leave",
            "guest: crash",
            "stop",
            "adopted",
            "writes refused",
            "observed to the end",
        ),
    ):
        assert events[name], f"no seed had any {name!r}"


def test_a_successor_that_reaches_the_door_with_its_dead_predecessor_gets_the_rank():
    scripts = tuple(Script(rank, steps=4, step_seconds=0.2) for rank in range(4))
    restart = Fault(at=0.019, kind="kill", host="worker-2", lasts=0.07)
    world = simulate(Scenario(5893, "exact sharing", 4, scripts, (restart,)))
    assert [len(life.iterations) for life in world.lives_of("worker-2")] == [0, 4]


def test_a_seed_replays_exactly():
    first, second = simulate(7), simulate(7)
    assert first.network.counters == second.network.counters
    assert first.summary == second.summary


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    bug, symptoms = BUGS[name], []
    with bug.plant():
        for seed in itertools.islice(bug.likely_seeds(), SEEDS_FOR_A_BUG):
            try:
                simulate(seed)
            except Violation as violation:
                if re.search(bug.symptom, str(violation)):
                    return
                symptoms.append(str(violation))
    pytest.fail(f"no seed showed {bug.symptom!r}, only {symptoms}")
