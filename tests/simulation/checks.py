"""Guarantees 1 to 3 and the queues' budgets, checked on a world that has run."""

import logging
import tempfile
from pathlib import Path

from safetensors.numpy import load_file

from tests.simulation.scenario import FAILURE_TIMEOUT, REJOIN_TIMEOUT, Scenario
from tests.simulation.world import World
from voidps import PeerLostError
from voidps.testing import run_simulated

TIME_LIMIT = 300


class Violation(AssertionError):
    pass


def simulate(scenario, quiet=True):
    """Run a seed or a scenario, and return its world, or raise `Violation`."""
    scenario = Scenario.of(scenario) if isinstance(scenario, int) else scenario
    with tempfile.TemporaryDirectory() as folder:
        world = World(scenario, Path(folder))
        logging.disable(logging.CRITICAL if quiet else logging.NOTSET)
        try:
            run_simulated(world.run(), TIME_LIMIT)
            check(world)
        except Exception as error:
            replay = f"python -m tests.simulation --replay {scenario.seed}"
            raise Violation(f"{type(error).__name__}: {error}\nreplay it with: {replay}") from error
        finally:
            logging.disable(logging.NOTSET)
    return world


def check(world):
    survivors = [life for life in world.lives if not life.was_killed]
    check_budgets(world)
    if world.master_died_at is not None:
        check_no_wait_outlasts_its_timeout(world, survivors)
        return
    for life in survivors:
        assert life.error is None, f"worker {life.rank} failed: {life.error}"
    if world.summary["outcome"] != "finished":
        check_all_was_lost_and_said_so(world, survivors)
        return
    model = load_file(world.config.output / "model.safetensors")["cells"]
    # It is None if a fault took the workers' last messages. The copies are compared here anyway.
    assert world.summary["identical"] is not False, "the master found copies that differ"
    assert model.any() or any(life.missed_a_recovery for life in world.lives), "nothing was applied"
    for life in survivors:
        assert life.final.tobytes() == model.tobytes(), f"worker {life.rank}'s copy differs"
    for life in world.lives:
        check_applied_once(world, life, model[life.number])


def check_all_was_lost_and_said_so(world, survivors):
    """If no worker answers a new master in time, a short job can end with nothing trained."""
    assert world.summary["reason"] == "nothing was trained", world.summary["reason"]
    for life in survivors:
        assert not life.final.any(), f"worker {life.rank} holds a trained model"
        assert not life.steps or (life.missed_a_recovery and life.reported_lost), "a silent loss"


def check_applied_once(world, life, applied):
    who = f"life {life.number} of worker {life.rank} made {life.steps} steps, applied {applied}"
    if "streaming" in world.scenario.mode:
        check_streamed_once(world, life, applied, who)
        return
    assert not applied[life.steps :].any(), who
    if world.scenario.mode == "averaging":
        shares = [0, *(1 / givers for givers in range(1, len(world.lives) + 1))]
        assert all(min(abs(cell - share) for share in shares) < 1e-6 for cell in applied), who
        return
    assert set(applied) <= {0, 1}, who
    # The guarantee holds if a copy answers the new master in time. Other losses must be reported.
    if not life.was_killed and (missing := life.steps - applied.sum()):
        assert life.missed_a_recovery, who
        # A compressed update may carry several steps.
        assert life.reported_lost >= (missing if world.scenario.mode == "lossless" else 1), who


def check_streamed_once(world, life, applied, who):
    """A step counts by its worker's share, which is 1 for a job's only process."""
    if world.scenario.mode == "streaming" and world.recoveries:
        return  # what the quantiser had missed died with the master
    # A worker's later parts undo the quantiser's noise, but only in part if its share has changed.
    is_noisy = world.scenario.mode == "streaming" and len(world.lives) > 1
    made, noise = applied[: life.steps], 0.25 if is_noisy else 1e-4
    assert (abs(applied[life.steps :]) < noise).all(), who
    is_whole = not life.was_killed and not life.reported_lost
    if is_whole and len(world.lives) == 1:
        assert (abs(made - 1) < 1e-4).all(), who
    if world.scenario.mode == "exact streaming":
        assert (made < 1 + noise).all(), who
        assert not is_whole or (made > 0).all(), who


def check_no_wait_outlasts_its_timeout(world, survivors):
    faults_end = max(fault.at + fault.lasts for fault in world.scenario.faults)
    limit = max(world.master_died_at, faults_end) + REJOIN_TIMEOUT + 3 * FAILURE_TIMEOUT
    for life in survivors:
        if life.error is not None:
            assert isinstance(life.error, PeerLostError), repr(life.error)
            assert f"master at {world.config.master}" in str(life.error), str(life.error)
        assert life.ended_at <= limit, f"worker {life.rank} waited until {life.ended_at:g} s"


def check_budgets(world):
    largest_message = world.lives[0].cells.nbytes + 3500
    limit = world.scenario.buffer_bytes + largest_message
    for queue, peak in world.peaks.items():
        assert peak <= limit, f"the {queue} held {peak} bytes"
    assert world.network.peak_unread_bytes <= limit + (64 << 10), "a link held too much"
