"""Bugs put in on purpose, to show that each check would notice one."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest import mock

from tests.simulation.scenario import MASTER, Scenario
from voidps.node.requests.tasks import Tasks
from voidps.replica.log.copy import Copy
from voidps.replica.master.feeds import Feeds
from voidps.replica.master.sequencer import Sequencer
from voidps.sharing.algorithm import GradientSharing
from voidps.streaming.merger import Merger


@dataclass(frozen=True)
class Bug:
    plant: Callable
    symptom: str
    """A pattern for what the check that catches it says."""
    may_show_in: Callable[[Scenario], bool]
    seed: int
    """One that has shown it. Any change of timing may undo that, so later ones are tried next."""

    def likely_seeds(self):
        return (seed for seed in itertools.count(self.seed) if self.may_show_in(Scenario.of(seed)))


BUGS = {}


def bug(symptom, may_show_in, seed=0):
    def register(plant):
        BUGS[plant.__name__] = Bug(plant, symptom, may_show_in, seed)

    return register


def after(owner, name, spoil):
    """Patch a method, so that `spoil(self, result)` gives its result."""
    method = getattr(owner, name)
    return mock.patch.object(owner, name, lambda self, *args: spoil(self, method(self, *args)))


@bug("echoed", lambda job: job.mode == "exact sharing" and job.has("freeze", lasting=3), seed=529)
def no_deduplication():
    return mock.patch.object(Sequencer, "is_repeat", lambda *_: False)


@bug("differ", lambda job: job.mode == "exact sharing" and job.has("kill"), seed=313)
def snapshot_one_entry_off():
    take_snapshot, header = Feeds.take_snapshot, Copy.header

    def earlier_header(copy):
        true = header(copy)
        return replace(true, position=replace(true.position, index=true.position.index - 1))

    def take_mislabelled_snapshot(feeds):
        with mock.patch.object(Copy, "header", earlier_header if len(feeds.log) else header):
            return take_snapshot(feeds)

    return mock.patch.object(Feeds, "take_snapshot", take_mislabelled_snapshot)


@bug("differ", lambda job: job.mode == "exact sharing" and job.has("kill", MASTER), seed=193)
def no_term_check():
    def lies_on_log(feeds, position):
        return feeds.log.holds_all_after(position.index)

    return mock.patch.object(Feeds, "lies_on_log", lies_on_log)


@bug("lost the rows", lambda job: job.mode == "sharing")
def residual_never_handed_in():
    return mock.patch.object(GradientSharing, "finish", lambda *_: ())


@bug("no mean of its parts", lambda job: job.mode == "streaming" and job.workers > 1)
def master_without_error_feedback():
    def forget_what_was_missed(merger, payload):
        for owed in merger.owed.values():
            owed[:] = 0
        return payload

    return after(Merger, "pay", forget_what_was_missed)


@bug(
    "in some columns only",
    lambda job: job.shards > 1 and job.workers > 1 and job.delay > 0.01,
    seed=104,
)
def checkpoint_without_a_pause():
    return mock.patch.multiple(Tasks, pause=lambda _: None, is_idle=True)
