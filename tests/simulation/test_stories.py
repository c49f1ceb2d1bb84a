"""Scenarios written out, for faults that seeds have found."""

from tests.simulation.scenario import MASTER, Fault, Scenario, Script
from tests.simulation.simulate import simulate


def test_a_successor_that_reaches_the_door_with_its_dead_predecessor_gets_the_rank():
    scripts = tuple(Script(rank, steps=4, step_seconds=0.2) for rank in range(4))
    restart = Fault(at=0.019, kind="kill", host="worker-2", lasts=0.07)
    world = simulate(Scenario(5893, "exact sharing", 4, scripts, (restart,)))
    assert [len(life.iterations) for life in world.lives_of("worker-2")] == [0, 4]


def test_an_adopting_master_keeps_the_exits_that_it_hears_of_before_it_has_a_run():
    scripts = Script(0, steps=1, step_seconds=0.1, ending="leave"), Script(1, 6, step_seconds=0.5)
    loss = Fault(at=1, kind="lost disk", host=MASTER, lasts=0.1)
    world = simulate(Scenario(0, "exact sharing", 2, scripts, (loss,)))
    assert world.events["adopted"]
    assert world.summary["outcome"] == "finished"
