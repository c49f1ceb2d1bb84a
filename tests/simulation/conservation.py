"""The workers' half of conservation: every step reaches the log once, or its loss is allowed."""

import math

import numpy as np

from tests.simulation.scenario import MASTER
from tests.simulation.shares import DUST
from tests.simulation.steps import BLOCK, amounts
from tests.simulation.training import rows_of

_EXACT = ("exact sharing", "exact streaming", "averaging", "quick averaging")
"""Their updates hold whole steps."""


def check_lives(world, history):
    for life in world.workers:
        held = np.zeros(BLOCK)
        held[rows_of(life.script, life.iterations)] = life.script.step_size
        held = held + amounts(world.new_model() + life.inherited)
        missing = held - taken_from(world, [life], history)
        who = f"{life.host}, which trained {life.iterations}"
        if world.scenario.mode in _EXACT:
            is_all_or_nothing = np.minimum(abs(missing), abs(missing - held)) < DUST
            assert is_all_or_nothing.all(), f"a step of {who} is not in the log once"
        if abs(missing).max() > DUST and not life.was_killed and life.error is None:
            steps = np.flatnonzero(abs(missing).max(axis=0) > DUST)
            check_loss_is_allowed(world, life, f"{who} lost the rows {steps[:9]}")


def check_loss_is_allowed(world, life, loss):
    if world.books.dropped[life.id]:
        world.events["dropped as late"] += 1
    elif has_left_before_a_crash(world, life):
        world.events["lost with a leaver"] += 1
    else:
        # The guarantee holds if a copy answers the new master in time. Other losses are reported.
        assert missed_a_recovery(world, life), loss
        assert life.stats["updates_lost"], f"{loss}, and did not say so"
        world.events["lost and reported"] += 1


def check_positions(world, history): ...


def taken_from(world, lives, history):
    ids = {life.id for life in lives}
    changes = (part.change for page in history for part in page.parts if part.worker in ids)
    return amounts(sum(changes, world.new_model()))


def has_left_before_a_crash(world, life):
    """Nobody keeps a leaver's updates for the next master."""
    return life.script.ending == "leave" and any(
        master.was_killed and master.ended_at > life.began_at for master in world.lives_of(MASTER)
    )


def missed_a_recovery(world, life):
    spells = world.impairments[life.host] + world.impairments[MASTER]
    return any(
        begin < (master.had_a_model_at or master.ended_at or math.inf) and end > master.began_at
        for master in world.lives_of(MASTER)[1:]
        for begin, end in spells
    )
