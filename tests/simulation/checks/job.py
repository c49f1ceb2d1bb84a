"""The guarantees of a job on the log, checked on a world that has run."""

import math

from safetensors.numpy import load_file

from tests.simulation.checks.conservation import (
    check_lives,
    check_positions,
    has_left_before_an_adoption,
)
from tests.simulation.checks.guarding import check_guard, wild_parts
from tests.simulation.checks.shares import check_debts, check_relays_debts, check_shares
from tests.simulation.scenario import EVERYONE, FAILURE_TIMEOUT, MASTER, REJOIN_TIMEOUT
from voidps import JobFinishedError, PeerLostError
from voidps.replica.log.protocol import ENTRY_OVERHEAD


def check_training(world):
    check_budgets(world)
    world.events["entries replayed from a journal"] += world.books.replayed
    assert not world.books.forgeries, world.books.forgeries[0]
    check_guard(world)
    # Beside values that are a thousand times larger, rounding would pass for a loss.
    is_measurable = not any(wild_parts(page) for page in world.books.pages)
    for page in world.books.pages if is_measurable else ():
        check_shares(world, page)
    check_no_live_peer_is_lost(world)
    check_nobody_is_held_up(world)
    if world.master_died_at is not None:
        check_no_wait_outlasts_its_timeout(world)
        return
    if world.latest[MASTER].error and has_lost_every_copy(world):
        world.events["no copy outlived the master's disk"] += 1
        return
    check_nobody_failed(world)
    model = final_model(world)
    for life in world.readers:
        if life.final is not None and saw_the_last_end(world, life):
            assert life.final.tobytes() == model.tobytes(), f"{life.host}'s copy differs"
    last_page = world.books.page_of(world.summary["updates"], model)
    assert last_page is not None, "the final model was never logged"
    if is_measurable:
        for check_history in (check_debts, check_relays_debts, check_lives, check_positions):
            check_history(world, last_page.history())
    world.events["finished"] += world.summary["outcome"] == "finished"
    world.events["confirmed by checksums"] += bool(world.summary["identical"])


def saw_the_last_end(world, life):
    return not has_left_before_an_adoption(world, life) and not any(
        master.reopens and life.ended_at < (master.had_a_model_at or master.ended_at)
        for master in world.lives_of(MASTER)
    )


def final_model(world):
    # It is None if a fault took the workers' last messages. The copies are compared anyway.
    assert world.summary["identical"] is not False, "the master found copies that differ"
    if world.summary["outcome"] == "finished":
        return load_file(world.disk(MASTER).folder / "model.safetensors")["w"]
    # If no worker answers a new master in time, a short job can lose all that it had.
    assert world.summary["reason"] == "nothing was trained", world.summary["reason"]
    world.events["nothing was trained"] += 1
    return world.new_model()


def has_lost_every_copy(world):
    def is_held_until(lost_at, until):
        holders = (life for life in world.workers if life.has_joined and life.began_at < lost_at)
        return any(life.ended_at >= until for life in holders)

    gave_up_at = world.latest[MASTER].ended_at
    return not all(is_held_until(at, gave_up_at) for at, _ in world.spells(["lost disk"], MASTER))


def check_nobody_failed(world):
    for life in world.lives:
        came_too_late = isinstance(life.error, JobFinishedError) and not world.is_needed(life.host)
        assert life.error is None or came_too_late, f"{life.host} failed: {life.error}"


def check_no_live_peer_is_lost(world):
    """A link outlives a broken connection, and a slow one is only slow."""
    for life in world.workers:
        masters = (m for m in world.lives_of(MASTER) if m.was_killed)
        relays = world.scenario.relays_above(life.host)
        blocks = world.spells(["partition", "freeze"], life.host, *relays, MASTER)
        ends = world.spells(["stop", "kill", "lost disk"], *relays) if relays else []
        causes = [begin for begin, _ in blocks + ends + world.spells(["stop"], EVERYONE, MASTER)]
        # It moves to a relay that has come late, and sends again what a relay has spoilt.
        causes += [0 for host in relays if world.starts_at(host)]
        causes += [at for at, host in world.hang_ups if host in relays]
        causes += [
            master.ended_at for master in masters if relays or master.ended_at > life.began_at
        ]
        for at in life.lost_the_master_at:
            assert min(causes, default=math.inf) <= at, f"{life.host} lost a live master at {at:g}"


def check_nobody_is_held_up(world):
    """What befalls one worker slows no other's steps, unless rounds or turns make it wait."""
    job = world.scenario
    if job.driver == "averaging" or job.buffer_bytes < 1 << 20 or job.bandwidth < 1e9:
        return
    may_await_the_guard = job.mode in ("sharing", "fixed threshold") and len(job.scripts) > 2
    limit = 0.5 + 8 * job.delay + 2 * may_await_the_guard
    for life in world.workers:
        way = (life.host, *job.relays_above(life.host), MASTER, EVERYONE)
        if not life.lost_the_master_at and not any(fault.host in way for fault in world.struck):
            assert life.longest_sync < limit, f"{life.host} was held up {life.longest_sync:g} s"
            world.events["went on beside another's fault"] += bool(world.struck)


def check_no_wait_outlasts_its_timeout(world):
    faults_end = max(fault.at + fault.lasts for fault in world.scenario.faults)
    limit = faults_end + REJOIN_TIMEOUT + 3 * FAILURE_TIMEOUT
    for life in world.lives:
        if life.error is not None:
            assert isinstance(life.error, PeerLostError), repr(life.error)
            assert f"master at {world.config.master}" in str(life.error), str(life.error)
        assert (life.ended_at or math.inf) <= limit, f"{life.host} waited until {life.ended_at} s"


def check_budgets(world):
    budget, model_bytes = world.scenario.buffer_bytes, world.new_model().nbytes
    limit = budget + model_bytes + ENTRY_OVERHEAD + 300  # one entry, with its fields, may exceed it
    # While a snapshot is fetched, the log may grow as large: the model, and a driver's state.
    room_for_a_snapshot = max(1.25 * model_bytes + 100 - budget, 0)
    for queue, peak in world.peaks.items():
        assert peak <= limit + (queue == "log") * room_for_a_snapshot, (
            f"the {queue} held {peak} bytes"
        )
    assert world.network.peak_unread_bytes <= limit + (64 << 10), "a link held too much"
