"""The workers' half of conservation: every step reaches the log once, or its loss is allowed."""

import itertools
import math

import numpy as np

from tests.simulation.checks.shares import DUST
from tests.simulation.scenario import EVERYONE, FAILURE_TIMEOUT, MASTER, WILD
from tests.simulation.steps import BLOCK, amounts
from tests.simulation.training import rows_of

_EXACT = ("exact sharing", "exact streaming", "averaging", "quick averaging")
"""Their updates hold whole steps."""
_HINDRANCES = ("partition", "freeze", "slow link")


def check_lives(world, history):
    """A process that ends in good order has given all that it had, and none gives more."""
    for life in (life for life in world.workers if life.script.step_size != WILD):
        had = _made(life.script, life.iterations) + amounts(world.new_model() + life.inherited)
        missing = had - _taken_from(world, [life], history)
        who = f"{life.host}, which trained {life.iterations},"
        if world.scenario.mode in _EXACT:
            is_all_or_nothing = np.minimum(abs(missing), abs(missing - had)) < DUST
            assert is_all_or_nothing.all(), f"a step of {who} is not in the log once"
        if abs(missing).max() > DUST and life.has_ended_well:
            lost = _steps_in(life.script, abs(missing))
            excuse = _excuse_for_a_loss(world, life, len(lost))
            assert excuse, f"{who} lost the steps {lost}"
            world.events[f"loss: {excuse}"] += 1


def check_positions(world, history):
    """Over all its processes, a rank has given each step below its position, and only once."""
    for script in world.scenario.scripts:
        lives = [life for life in world.lives_of(script.host) if life.has_joined]
        if script.step_size == WILD or len(lives) < 2 or not lives[-1].has_ended_well:
            continue
        check_stops_keep_the_position(world, lives)
        if any(_excuse_for_a_loss(world, life) for life in lives):
            continue
        is_exact = world.scenario.mode in _EXACT
        is_whole = all(_had_to_be_saved(world, life) for life in lives[:-1])
        surplus = _taken_from(world, lives, history) - _made(
            script, range(lives[-1].iterations.stop)
        )
        if is_exact or is_whole:
            lacking = _steps_in(script, -surplus)
            assert surplus.min() > -DUST, (
                f"{script.host}'s position is ahead of the steps {lacking}"
            )
            world.events["position checked after a restart"] += 1
        # After a crash, streaming takes a lap of steps again, of which some fragments had arrived.
        may_repeat = not is_whole and (world.scenario.driver == "streaming" or not is_exact)
        if not may_repeat and not any(life.impatient_syncs for life in lives):
            repeated = _steps_in(script, surplus)
            assert surplus.max() < DUST, f"{script.host} gave the steps {repeated} twice"


def check_stops_keep_the_position(world, lives):
    for life, successor in itertools.pairwise(lives):
        is_free = life.was_stopped and not life.was_killed and not life.impatient_syncs
        if is_free and _had_to_be_saved(world, life) and not _a_master_crashed(world, life):
            stopped_at, resumed_at = life.iterations.stop, successor.iterations.start
            assert resumed_at == stopped_at, (
                f"a stop took {life.host} from {stopped_at} to {resumed_at}"
            )


def _made(script, iterations):
    steps = np.zeros(BLOCK)
    steps[rows_of(script, iterations)] = script.step_size
    return steps


def _taken_from(world, lives, history):
    ids = {life.id for life in lives}
    changes = (part.change for page in history for part in page.parts if part.worker in ids)
    return amounts(sum(changes, world.new_model()))


def _steps_in(script, by_row):
    return np.flatnonzero(by_row.max(axis=0)[rows_of(script, range(script.steps))] > DUST)


def _had_to_be_saved(world, life):
    """Whether the rank's disk must have a moment that goes with the master's log."""
    host = life.host
    if world.spells(["full disk", "lost disk"], host) or world.spells(["lost disk"], MASTER):
        return False
    is_alone = any(math.isclose(at, life.ended_at) for at, _ in world.spells(["kill"], host))
    if life.was_killed and (is_alone or life.was_stopped):
        return False
    # A checkpoint does not wait for ever for a worker that it cannot reach.
    is_hindered = _hindrances(world, host)
    return not (is_hindered and _a_master_crashed(world, life))


def _excuse_for_a_loss(world, life, steps=1):
    if world.books.dropped_steps[life.id] >= max(steps, 1):
        return "dropped as too late, and counted"
    has_left = life.script.ending in ("leave", "ctrl-c") and life.has_ended_well
    if has_left and _a_master_crashed(world, life):
        return "a master crashed after its worker had left"
    stops = world.spells(["stop"], MASTER, EVERYONE)
    met_a_stop = any(life.began_at < at < life.ended_at for at, _ in stops)
    if life.script.ending == "ctrl-c" and met_a_stop:
        return "a guest's Ctrl-C does not wait for a stopped master"
    if has_left_before_an_adoption(world, life):
        return "its worker left with the final model, which no adopted copy had"
    # The guarantee holds if a copy answers the new master in time. Other losses are reported.
    if _missed_a_recovery(world, life) and (not life.stats or life.stats["updates_lost"]):
        return "its worker missed a recovery, and said so"
    is_guest = not world.is_needed(life.host)
    if is_guest and (life.came_late or _hindrances(world, life.host)):
        return "the job ended without a guest"
    return None


def has_left_before_an_adoption(world, life):
    """Only the lost disk knew that the run was over, so the others may have ended it anew."""
    return life.final is not None and any(
        master.adopts and life.ended_at < (master.had_a_model_at or master.ended_at)
        for master in world.lives_of(MASTER)
    )


def _a_master_crashed(world, life):
    masters = world.lives_of(MASTER)
    return any(master.was_killed and master.ended_at > life.began_at for master in masters)


def _missed_a_recovery(world, life):
    """An adopting master does not know whom to wait for, so a relay's end may do that too."""
    relays = world.scenario.relays_above(life.host)
    relays_ends = world.spells(["kill", "lost disk", "stop"], *relays) if relays else []
    detours = [(begin, begin + 4 * FAILURE_TIMEOUT) for begin, _ in relays_ends]
    return any(
        begin < (master.had_a_model_at or master.ended_at) and end > master.began_at
        for master in world.lives_of(MASTER)[1:]
        for begin, end in _hindrances(world, life.host) + detours * master.adopts
    )


def _hindrances(world, host):
    """When its way to the master was blocked or slow."""
    return world.spells(_HINDRANCES, host, *world.scenario.relays_above(host), MASTER)
