from collections import Counter

import pytest

from tests.simulation.checks import Violation, simulate
from tests.simulation.planted import BUGS

SEEDS_IN_A_BATCH = 100


@pytest.mark.parametrize("batch", range(3))
def test_the_guarantees_hold(batch):
    faults, confirmed = Counter(), 0
    for seed in range(batch * SEEDS_IN_A_BATCH, (batch + 1) * SEEDS_IN_A_BATCH):
        world = simulate(seed)
        faults += world.network.counters
        faults["recoveries"] += world.recoveries
        confirmed += bool(world.summary and world.summary["identical"])
    assert confirmed > 0.9 * SEEDS_IN_A_BATCH
    for name in ("kills", "freezes", "partitions", "packets_lost", "packets_held", "recoveries"):
        assert faults[name], f"no seed had any {name}"


@pytest.mark.parametrize("seed", [1012, 1850])
def test_a_job_that_lost_all_its_updates_fails(seed):
    assert simulate(seed).summary["outcome"] == "failed"


def test_a_seed_replays_exactly():
    first, second = simulate(7), simulate(7)
    assert first.network.counters == second.network.counters
    assert first.summary == second.summary


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    with BUGS[bug](), pytest.raises(Violation, match="--replay"):
        for seed in range(300):
            simulate(seed)
