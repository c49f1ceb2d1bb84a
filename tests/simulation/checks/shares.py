"""The master's half of conservation: each entry moves the model by what it stands for."""

from collections import Counter, defaultdict

import numpy as np

from tests.simulation.scenario import MASTER, WILD
from tests.simulation.steps import amounts
from voidps.sharing.messages import LeaverResidual
from voidps.streaming.messages import StreamingRest

DUST = 1e-3
"""Rounding, as a part of the largest value in play."""


def check_shares(world, page):
    if page.is_merged:
        check_mean(world, page)
    else:
        check_scale(world, page)


def check_scale(world, page):
    """Gradient sharing logs an update as it is, and by default scales each value down to 1/N."""
    (part,) = page.parts
    least = 1 / len(page.live) if world.scenario.mode == "sharing" else 1
    if isinstance(part.update, LeaverResidual):
        least = least_share(world, page, part)
    low, high = np.sort([least * part.change, part.change], axis=0)
    dust = DUST * max(abs(part.change).max(), 1)
    assert ((low - dust <= page.gain) & (page.gain <= high + dust)).all(), "an update is misscaled"


def check_mean(world, page):
    shares, by_parcel = shares_in(page), defaultdict(float)
    for part, share in shares:
        least = least_share(world, page, part)
        assert share > max(least - DUST, DUST), f"work has a share of {share:.3f}, not {least:.3f}"
        by_parcel[part.parcel] += share
    # A relay divides a parcel's share by its own credits, so only their sum is the master's doing.
    by_team = defaultdict(float)
    for parcel, share in by_parcel.items():
        team = Counter(part.worker for part in page.parts if part.parcel is parcel)
        by_team[frozenset(team)] = max(by_team[frozenset(team)], share / max(team.values()))
    # The rests make up a whole without the last part of a worker that has vanished.
    # One that has left with an empty rest is like it.
    rests = (part for part in page.parts if isinstance(part.update, StreamingRest))
    resting = {rest.worker for rest in rests if rest.parcel.value.any()}
    total = _largest_sum(by_team, page.live | resting if resting else frozenset().union(*by_team))
    assert total < 1 + DUST, f"a round's shares add up to {total:g}"


def _largest_sum(by_team, workers):
    """Of the shares of teams among `workers`, in which none counts twice."""
    teams = (team for team in by_team if team <= workers)
    return max((by_team[t] + _largest_sum(by_team, workers - t) for t in teams), default=0)


def least_share(world, page, part):
    """Its work as a part of all the work that can weigh against it. An idle worker's does not."""
    if world.scenario.driver == "averaging":
        return _least_in_a_round(page, part, world.options.frequency)
    life = next(life for life in world.workers if life.id == part.worker)
    others = [x for x in world.workers if x is not life and x.began_at < page.at]
    if world.scenario.driver == "streaming":
        # Credit fades, and some is kept for those who have not been heard from yet.
        pages = (each for each in page.history() if each.master is page.master)
        heard = {given.worker for each in pages for given in each.parts}
        rivals = sum(bool(x.script.step_size) or x.id not in heard for x in others)
        return 1 / (1 + 2 * rivals * max(script.steps for script in world.scenario.scripts))
    own = max(len(life.iterations) - life.impatient_syncs, 1)
    if isinstance(part.update, LeaverResidual):  # for all it knows, the others are level with it
        return own / (own + sum(max(x.script.steps, own) for x in others))
    # A rank's earlier processes count for it, up to as much again.
    busy = [x for x in others if x.script.step_size]
    return own / (own + sum(x.script.steps * len(world.lives_of(x.host)[:2]) for x in busy))


def _least_in_a_round(page, part, frequency):
    def work(part):
        return min(np.count_nonzero(abs(amounts(part.change)[0]) > DUST), frequency)

    own = (work(each) for each in page.parts if each.worker == part.worker)
    return min(filter(None, own)) / sum(map(work, page.parts))


def shares_in(page):
    """How much of each part the entry holds, or a relay owes it. It may hold nothing else."""
    parts = {id(part.change): part for part in page.parts}
    parcels = dict.fromkeys(part.parcel for part in page.parts)
    shares = list(_unpacked(page.gain, parcels, "an entry"))
    for parcel, _ in shares:
        assert id(parcel.value) in parts, "an entry holds work that it does not stand for"
    return [(parts[id(parcel.value)], share) for parcel, share in shares]


def _unpacked(gain, parcels, what):
    """The workers' own parcels, each with its share of `gain`."""
    parcels = [parcel for parcel in parcels if abs(parcel.value).max() > DUST]
    values = np.array([parcel.value for parcel in parcels], float).reshape(-1, gain.size)
    shares = np.linalg.lstsq(values.T, gain)[0] if parcels else np.zeros(0)
    unexplained = abs(gain - shares @ values).max()
    assert unexplained < 4 * DUST * abs(values).max(initial=1), f"{what} is no mean of its parts"
    for parcel, share in zip(parcels, shares, strict=True):
        if parcel.made_of:
            inner = _unpacked(parcel.gain, parcel.made_of, "a relay's update")
            yield from ((own, share * inner_share) for own, inner_share in inner)
        else:
            yield parcel, share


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


def check_relays_debts(world, history):
    """A worker's rest takes up what its relays owe, unless the link on which they merged broke."""
    lives = {life.id: life for life in world.workers}
    rests = (p for page in history for p in page.parts if isinstance(p.update, StreamingRest))
    rested = {rest.worker for rest in rests}
    for account in (each for each in world.books.accounts if np.max(abs(each.owed)) > DUST):
        assert world.scenario.mode == "streaming", f"{account.host} owes something in an exact job"
        for life, merged_at in ((lives[worker], at) for worker, at in account.creditors.items()):
            if life.has_ended_well and life.script.step_size != WILD:
                # A guest need not come back, and `check_lives` judges the loss of its rest.
                is_stranded = not world.is_needed(life.host) and life.id not in rested
                has_broken = life.linked_at > merged_at or is_stranded
                assert has_broken, f"{account.host}'s debt to {life.host} was forgotten"
                world.events["a relay's debt died with a link"] += 1
