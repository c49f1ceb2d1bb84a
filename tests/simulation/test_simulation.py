import itertools
import re
from collections import Counter

import pytest

from tests.simulation.planted import BUGS
from tests.simulation.simulate import Violation, simulate
from tests.simulation.trees import with_relays

SEEDS, RELAY_SEEDS = 150, 30
SEEDS_FOR_A_BUG = 100
"""At most. The first few of those that are likely to show it usually do."""

MUST_HAPPEN = (
    *(f"fault: {kind}" for kind in ("cut", "partition", "freeze", "slow link", "kill", "stop")),
    *("fault: kill of the master", "fault: stop of the job", "fault: power cut of the job"),
    *("packets lost", "packets held", "writes refused", "adopted", "a shard was lost"),
    *("worker: leave", "guest: crash", "guest: ctrl-c", "observed to the end"),
    *("took up unsent progress", "position checked after a restart", "wild worker held back"),
)
MUST_HAPPEN_BEHIND_RELAYS = (
    *(f"fault: {kind} of a relay" for kind in ("cut", "partition", "freeze", "kill", "stop")),
    *("relay: merged several workers' parts", "relay: merged a relay's parts"),
    "relay: gave previews",
    *("relay: added its debt to a rest", "relay: served a snapshot", "relay: took a snapshot anew"),
    *("fell back on a relay", "fell back on the master", "returned to its relay"),
)


def test_the_guarantees_hold():
    events = Counter()
    for seed in range(SEEDS):
        events += simulate(seed).events
    assert events["confirmed by checksums"] > 0.9 * events["finished"] > 0.7 * SEEDS
    for name in MUST_HAPPEN:
        assert events[name], f"no seed had any {name!r}"


def test_the_guarantees_hold_behind_relays():
    events = sum((simulate(with_relays(seed)).events for seed in range(RELAY_SEEDS)), Counter())
    assert events["confirmed by checksums"] > 0.8 * RELAY_SEEDS
    for name in MUST_HAPPEN_BEHIND_RELAYS:
        assert events[name], f"no seed had any {name!r}"


def test_parts_that_were_merged_with_a_dead_workers_are_sent_again():
    likely = BUGS["spoilt_parts_are_not_sent_again"].likely_scenarios()
    worlds = map(simulate, itertools.islice(likely, SEEDS_FOR_A_BUG))
    assert any(world.events["relay: hung up on"] for world in worlds)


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
