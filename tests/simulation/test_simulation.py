from collections import Counter

import pytest

from tests.simulation.checks import Violation, simulate
from tests.simulation.planted import BUGS
from tests.simulation.scenario import Fault, Scenario

SEEDS_IN_A_BATCH = 100


@pytest.mark.parametrize("batch", range(-1, 3))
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


@pytest.mark.parametrize("seed", [1012, 1333])
def test_a_job_that_lost_all_its_updates_fails(seed):
    assert simulate(seed).summary["outcome"] == "failed"


def test_a_successor_that_reaches_the_door_with_its_dead_predecessor_gets_the_rank():
    restart = Fault(at=0.019, kind="kill", rank=2, lasts=0.07)
    world = simulate(Scenario(5893, "lossless", 4, 4, 0.2, 2048, 1, 0.001, 1e9, (restart,)))
    assert [life.steps for life in world.lives if life.rank == 2] == [0, 4]


def test_a_seed_replays_exactly():
    first, second = simulate(7), simulate(7)
    assert first.network.counters == second.network.counters
    assert first.summary == second.summary


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    with BUGS[bug](), pytest.raises(Violation, match="--replay"):
        for seed in range(300):
            simulate(seed)
