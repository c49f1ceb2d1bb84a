"""Bugs put in on purpose, to show that each check would notice one."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest import mock

from tests.simulation.scenario import EVERYONE, MASTER, Scenario
from tests.simulation.trees import with_relays
from voidps.averaging.algorithm import Averaging, open_round
from voidps.compression import BlockQuantiser
from voidps.node.membership import Membership
from voidps.node.requests.tasks import Tasks
from voidps.node.storage.arrays import Storage
from voidps.node.storage.room import Room
from voidps.replica.feeding.feeds import Feeds
from voidps.replica.log.algorithm import UpdateSize
from voidps.replica.log.copy import Copy
from voidps.replica.master import guard, recovery
from voidps.replica.master.intake import Intake
from voidps.replica.master.role import LogMaster
from voidps.replica.master.saves import WorkerSaves
from voidps.replica.master.sequencer import Sequencer
from voidps.replica.reader.role import LogObserver
from voidps.replica.saved.moment import Moment
from voidps.replica.worker import own_state
from voidps.replica.worker.calls import WorkerCalls
from voidps.sharing.algorithm import GradientSharing
from voidps.sharing.residuals import ResidualSum
from voidps.sharing.step_function import StepFunction
from voidps.streaming.algorithm import Streaming
from voidps.streaming.combiner import PartCombiner
from voidps.streaming.merger import Merger
from voidps.transport.pacing import Pacer


@dataclass(frozen=True)
class Bug:
    plant: Callable
    symptom: str
    """A pattern for what the check that catches it says."""
    may_show_in: Callable[[Scenario], bool]
    seed: int
    """One that has shown it. Any change of timing may undo that, so later ones are tried next."""
    draw: Callable[[int], Scenario]

    def likely_scenarios(self):
        return filter(self.may_show_in, map(self.draw, itertools.count(self.seed)))


BUGS = {}


def bug(symptom, may_show_in, seed=0, draw=Scenario.of):
    def register(plant):
        BUGS[plant.__name__] = Bug(plant, symptom, may_show_in, seed, draw)

    return register


def after(owner, name, spoil):
    """Patch a method, so that `spoil(self, result)` gives its result."""
    method = getattr(owner, name)
    return mock.patch.object(owner, name, lambda self, *args: spoil(self, method(self, *args)))


@bug("echoed", lambda job: job.mode == "exact sharing" and job.has("freeze", lasting=3), seed=711)
def no_deduplication():
    return mock.patch.object(Sequencer, "is_repeat", lambda *_: False)


@bug(
    "differ|once|echoed",
    lambda job: (
        job.mode == "exact sharing"
        and job.buffer_bytes < job.blocks * 1024
        and job.workers > 2
        and job.opens_with("partition")
    ),
    seed=17809,
)
def snapshot_one_entry_off():
    take_snapshot, header = Feeds.take_snapshot, Copy.header

    def earlier_header(copy):
        true = header(copy)
        return replace(true, position=replace(true.position, index=true.position.index - 1))

    def take_mislabelled_snapshot(feeds):
        with mock.patch.object(Copy, "header", earlier_header if len(feeds.log) else header):
            return take_snapshot(feeds)

    return mock.patch.object(Feeds, "take_snapshot", take_mislabelled_snapshot)


@bug(
    "differ|once|echoed",
    lambda job: (
        job.mode == "exact sharing"
        and job.workers > 2
        and job.opens_with("kill", MASTER)
        and job.has("partition", lasting=4)
    ),
    seed=25136,
)
def no_term_check():
    def lies_on_log(feeds, position):
        return feeds.log.holds_all_after(position.index)

    return mock.patch.object(Feeds, "lies_on_log", lies_on_log)


@bug("lost the steps", lambda job: job.mode == "sharing", seed=7)
def residual_never_handed_in():
    return mock.patch.object(GradientSharing, "finish", lambda *_: ())


@bug("no mean of its parts", lambda job: job.mode == "streaming" and job.workers > 1, seed=3)
def master_without_error_feedback():
    def forget_what_was_missed(merger, payload):
        for owed in merger.owed.values():
            owed[:] = 0
        return payload

    return after(Merger, "pay", forget_what_was_missed)


@bug("not in the log once", lambda job: job.mode == "exact streaming", seed=9)
def part_taken_in_twice():
    gather = Sequencer._gather

    def gather_twice(sequencer, *arguments):
        gather(sequencer, *arguments)
        return gather(sequencer, *arguments)

    return mock.patch.object(Sequencer, "_gather", gather_twice)


@bug(
    "lost the steps",
    lambda job: job.mode == "quick averaging" and job.has("freeze", lasting=2),
    seed=329,
)
def late_work_dropped_silently():
    gather = Averaging.gather

    def gather_if_in_time(averaging, update, giver, shared, now):
        verdict = gather(
            averaging,
            replace(update, round=-99) if update.round < open_round(shared) else update,
            giver,
            shared,
            now,
        )
        averaging.lateness.dropped_steps = 0
        return verdict

    return mock.patch.object(Averaging, "gather", gather_if_in_time)


@bug(
    "has a share of",
    lambda job: job.mode == "averaging" and len({s.steps for s in job.scripts}) > 1,
    seed=44,
)
def rounds_ignore_the_amount_of_work():
    return mock.patch.object(Averaging, "_weight", lambda *_: 1.0)


@bug("has a share of", lambda job: job.mode == "sharing" and job.has_an_idler, seed=430)
def idler_dilutes_the_residuals():
    add = ResidualSum.add
    return mock.patch.object(ResidualSum, "add", lambda sum, part: add(sum, replace(part, steps=1)))


@bug("has a share of", lambda job: job.mode == "streaming" and job.has_an_idler, seed=213)
def idler_dilutes_the_parts():
    return mock.patch.object(BlockQuantiser, "is_zero", lambda *_: False)


@bug("add up to", lambda job: job.driver == "averaging" and job.workers > 1, seed=44)
def rounds_are_summed():
    return after(
        Averaging,
        "publish",
        lambda _, mean: (
            mean
            and replace(
                mean,
                changes={name: len(mean.ranks) * change for name, change in mean.changes.items()},
            )
        ),
    )


@bug("misscaled", lambda job: job.mode == "exact sharing" and job.workers > 1, seed=5)
def sum_is_scaled():
    return mock.patch.object(StepFunction, "scale", lambda _, workers: 1 / workers)


@bug(
    "debt was forgotten",
    lambda job: job.mode == "streaming" and job.opens_with("stop", EVERYONE),
    seed=1440,
)
def debt_left_out_of_the_checkpoint():
    return mock.patch.object(Merger, "load", lambda *_: None)


@bug("a stop took", lambda job: job.mode == "averaging" and job.has("stop"), seed=687)
def stop_saves_nothing():
    return mock.patch.object(WorkerCalls, "_save_for_a_stop", mock.AsyncMock())


@bug("position is ahead", lambda job: job.mode == "streaming" and job.has("stop"), seed=3)
def position_restored_without_its_progress():
    return mock.patch.object(own_state, "add_packed", lambda *_: None)


@bug(
    "position is ahead",
    lambda job: (
        job.mode == "sharing"
        and job.opens_with("power cut")
        and job.checkpoint_every < job.faults[0].at
    ),
    seed=5513,
)
def checkpoint_without_the_workers_state():
    return mock.patch.object(WorkerSaves, "ask", lambda _: lambda: True)


@bug("twice", lambda job: job.mode == "exact sharing" and job.has("stop"), seed=158)
def logged_updates_restored_as_unsent():
    return after(Moment, "beyond", lambda _, found: (range(found[0].stop), found[1]))


@bug(
    "No such file", lambda job: not job.shards and job.has("full disk", MASTER, lasting=2), seed=25
)
def full_disk_is_not_waited_out():
    async def try_once(room, what, write, _):
        await room.attempt(what, write)
        return True

    return mock.patch.object(Room, "insist", try_once)


@bug(
    "lost the steps",
    lambda job: job.workers > 2 and job.buffer_bytes < 4096 and job.opens_with("lost disk", MASTER),
    seed=6739,
)
def adoption_takes_the_oldest_copy():
    return mock.patch.object(recovery, "max", min, create=True)


@bug("wild update", lambda job: job.mode == "streaming" and job.wild_rank is not None, seed=14)
def guard_sleeps():
    return mock.patch.object(guard, "_WILD_RATIO", math.inf)


@bug(
    "honest", lambda job: job.mode == "averaging" and job.workers > 2 and job.rank_with(2), seed=869
)
def guard_is_too_strict():
    return mock.patch.multiple(guard, _WILD_RATIO=1.5, _PLAIN_RATIO=1)


@bug("failed for good", lambda job: not job.shards and job.scripts[-1].ending == "crash", seed=7)
def guest_fails_the_job():
    return mock.patch.object(Membership, "is_guest", lambda *_: False)


@bug("observer's copy differs", lambda job: job.observer_starts_at is not None, seed=1)
def observer_drifts():
    def drift(role, _):
        if role.copy is not None:
            role.copy.shared.weights["w"][0] += 1

    return after(LogObserver, "tell_subscribers", drift)


@bug(
    "held up",
    lambda job: (
        job.mode == "streaming" and job.opens_with("freeze", "worker-1") and len(job.faults) == 1
    ),
    seed=8013,
)
def steps_wait_for_the_slowest():
    return mock.patch.object(Streaming, "must_wait", lambda _, work: work.lead > 1)


@bug(
    "lost a live master",
    lambda job: job.blocks > 4 and job.mode == "exact sharing" and job.has("slow link", lasting=4),
    seed=6927,
)
def chunk_hides_the_heartbeats():
    return mock.patch.object(Pacer, "allowance", lambda *_: 1 << 20)


@bug(
    "in some columns only",
    lambda job: job.shards > 1 and job.workers > 1 and job.delay > 0.01,
    seed=244,
)
def checkpoint_without_a_pause():
    return mock.patch.multiple(Tasks, pause=lambda _: None, is_idle=True)


@bug("were answered", lambda job: job.shards and job.opens_with("stop"), seed=925)
def shard_starts_from_an_empty_table():
    return mock.patch.object(Storage, "restore", lambda *_: None)


@bug(
    "never logged",
    lambda job: job.mode == "exact sharing" and job.opens_with("stop", EVERYONE),
    seed=310,
)
def checkpoint_is_read_wrongly():
    def spoil(role, _):
        role.leader.recovery.checkpoint.shared.weights["w"][0] += 1

    return after(LogMaster, "load_state", spoil)


@bug(
    "an exact job", lambda job: job.mode == "exact sharing" and job.wild_rank is not None, seed=126
)
def guard_judges_exact_jobs():
    def size_of(_, update, *__):
        return UpdateSize(float(abs(update.changes["w"]).max())) if update.changes else None

    return mock.patch.object(GradientSharing, "size_of", size_of)


def relay_bug(symptom, may_show_in, seed=0):
    return bug(symptom, may_show_in, seed, with_relays)


@relay_bug("a relay's update is no mean", lambda job: job.mode == "streaming", seed=46)
def relay_without_error_feedback():
    def forget_what_was_missed(combiner, merged):
        combiner._owed = {}
        return merged

    return after(PartCombiner, "_merge", forget_what_was_missed)


@relay_bug("debt to .* was forgotten", lambda job: job.mode == "streaming", seed=1)
def relay_keeps_its_debt():
    add = PartCombiner.add

    def add_all_but_rests(combiner, source, givers, update, now):
        return not update.is_complete and add(combiner, source, givers, update, now)

    return mock.patch.object(PartCombiner, "add", add_all_but_rests)


@relay_bug(
    "does not stand for", lambda job: job.mode == "streaming" and job.wild_rank is not None, seed=77
)
def relay_merges_wild_updates():
    return mock.patch.object(Sequencer, "merge_limit", math.inf)


@relay_bug(
    "lost the steps",
    lambda job: job.mode == "exact streaming" and any(each.is_reported for each in job.faults),
    seed=215,
)
def spoilt_parts_are_not_sent_again():
    def carry_on(intake, _):
        intake.to_hang_up.clear()
        intake._refused_relays.clear()

    return after(Intake, "_apply_merged", carry_on)
