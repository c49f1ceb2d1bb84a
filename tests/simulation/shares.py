"""The master's half of conservation: each entry moves the model by what it stands for."""

from collections import defaultdict

import numpy as np

from tests.simulation.scenario import MASTER

DUST = 1e-3
"""Rounding, as a part of the largest value in play."""


def check_shares(world, page):
    if page.is_merged:
        check_mean(world, page)
    else:
        check_scale(world, page)


def check_scale(world, page):
    """Gradient sharing logs an update as it is, and may scale each value down as far as 1/N."""
    (part,) = page.parts
    is_sum = world.scenario.mode != "sharing" and type(part.update).__name__ != "LeaverResidual"
    least = 1 if is_sum else 1 / page.live_workers
    low, high = np.sort([least * part.change, part.change], axis=0)
    dust = DUST * max(abs(part.change).max(), 1)
    assert ((low - dust <= page.gain) & (page.gain <= high + dust)).all(), "an update is misscaled"


def check_mean(world, page):
    shares = shares_in(page)
    by_worker = defaultdict(float)
    for part, share in shares:
        assert share > DUST, f"a {type(part.update).__name__} was taken in, and has no share"
        by_worker[part.worker] = max(by_worker[part.worker], share)
    total = sum(by_worker.values())
    assert total < 1 + DUST, f"a round's shares add up to {total:g}"


def shares_in(page):
    """How much of each part the entry holds. It may hold nothing else."""
    parts = [part for part in page.parts if abs(part.change).max() > DUST]
    changes = np.array([part.change for part in parts], float).reshape(-1, page.gain.size)
    shares = np.linalg.lstsq(changes.T, page.gain)[0] if parts else np.zeros(0)
    unexplained = abs(page.gain - shares @ changes).max()
    assert unexplained < 4 * DUST * abs(changes).max(initial=1), "an entry is no mean of its parts"
    return list(zip(parts, shares, strict=True))


def check_debts(world, history):
    """What a streaming master's quantiser has missed is paid in the end, unless it crashes."""
    may_forget = world.scenario.mode == "streaming"
    for page, next_page in zip(history, [*history[1:], None], strict=False):
        if abs(page.owed - (next_page.owed_before if next_page else 0)).max() > DUST:
            is_last_word = next_page is None or next_page.master is not page.master
            masters = world.lives_of(MASTER)
            has_crashed = any(m.was_killed for m in masters[masters.index(page.master) :])
            assert may_forget and is_last_word and has_crashed, "a debt was forgotten"
            world.events["debt died with its master"] += 1
