"""The driver's own methods, with the log played by hand."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.sharing import reference
from voidps.compression.threshold.space import SEGMENT
from voidps.errors import ConfigurationError, NonFiniteUpdateError, ProtocolError
from voidps.replica import Ledger, LocalModel, Member, Occasion, Verdict
from voidps.sharing import SilentTrainingDriver, SilentUpdatesMessage
from voidps.sharing.messages import (
    DenseUpdate,
    LeaverResidual,
    MeanResidual,
    ResidualPart,
    RoundedValues,
)


class Worker(SimpleNamespace):
    def __init__(self, size=1000, dtype=np.float32, workers=8, **options):
        params = {"a": np.zeros(size, dtype), "b": np.zeros(10, dtype)}
        super().__init__(rank=0, steps=0, unshared_steps=0, lead=0, on_their_way=[], **params)
        self.unshared_seconds, self.restored_steps = 0.0, 0
        self.ledger = Ledger({str(rank): Member(str(rank), rank) for rank in range(workers)})
        self.driver = SilentTrainingDriver(**options)
        self.local, self.shared = LocalModel(params), reference.shared_copy(params)
        self.shared.state = self.driver.new_state(self.shared.layout)

    def share(self, occasion=Occasion.STEP):
        self.steps += 1
        self.unshared_steps += 1
        if update := self.driver.share(self, occasion):
            self.driver.check(update, self.shared.layout)
            self.on_their_way.append(update)
            self.unshared_steps = 0
        return update

    def fold_own(self, workers=1):
        update = self.on_their_way.pop(0)
        self.driver.add(update, self.local.weights, -1)
        self.driver.fold(update, self.shared, self.local.weights, workers)


def ledger_with(*others_steps):
    members = (Member(str(r), r, sequence=n, steps=n) for r, n in enumerate((0, *others_steps)))
    return Ledger({member.worker: member for member in members})


def closing_mean(parts, model):
    master = SilentTrainingDriver()
    for part in parts:
        master.check(part, model.layout)
        assert master.gather(part, Member("w", 0), model, 0) is Verdict.HOLD
    assert master.publish(model, Ledger(), 0, last=False) is None
    return master.publish(model, Ledger(), 0, last=True)


@pytest.mark.parametrize("options", [{"threshold": 0.5}, {"density": 0.05}])
def test_what_was_sent_plus_the_residual_is_the_sum_of_the_steps(options):
    random, worker = np.random.default_rng(0), Worker(dtype=np.float64, **options)
    steps, sent = np.zeros(1000), np.zeros(1010)
    for _ in range(60):
        steps += (step := random.normal(size=1000))
        worker.a += step
        if update := worker.share():
            sent += reference.amounts_of(update, 1010)
        while worker.on_their_way and random.random() < 0.5:
            worker.fold_own(workers=4)
    [part] = worker.driver.finish(worker)
    assert np.count_nonzero(sent) > 500
    np.testing.assert_allclose(sent[:1000] + part.changes["a"], steps, atol=1e-10)
    leaving = worker.share(Occasion.LEAVE)
    np.testing.assert_allclose(leaving.changes["a"], part.changes["a"], atol=1e-10)
    assert set(leaving.changes) == set(part.changes) == {"a"}


def test_the_density_starts_ten_times_higher_and_settles_after_thirty_steps():
    random, worker, counts = np.random.default_rng(0), Worker(size=19_990), []
    for _ in range(40):
        worker.a += random.normal(size=worker.a.size)
        update = worker.share()
        counts.append(np.count_nonzero(reference.signs_of(update, 20_000)) if update else 0)
        if update:
            worker.fold_own()
    assert counts[0] == pytest.approx(400, rel=0.3)
    assert counts[15] == pytest.approx(126, rel=0.3)
    assert counts[30:] == pytest.approx([0, 80, 0, 0, 0, 160, 0, 0, 0, 160], rel=0.3)


@pytest.mark.parametrize(
    ("options", "rank", "seconds", "sending"),
    [
        ({}, 0, 0, [32, 36]),
        ({}, 1, 0, [31, 35]),
        ({"workers": 100}, 1, 0, [31, 35]),
        ({"workers": 6}, 0, 0, [35]),
        ({"workers": 4}, 1, 0, [31]),
        ({"workers": 1}, 6, 0, [34]),
        ({"workers": 4, "density": 0.004}, 0, 0, [32, 36]),
        ({"density": 0.004}, 0, 0, [32, 34, 36]),
        ({}, 0, 1, [31, 32, 33, 34, 35, 36]),
        ({"max_staleness": 9}, 0, 0, [31, 32, 33, 34, 35, 36]),
        ({"threshold": 0.1}, 0, 0, [31, 32, 33, 34, 35, 36]),
    ],
)
def test_after_the_warm_up_an_update_stands_for_several_steps(options, rank, seconds, sending):
    random, worker, sent_at = np.random.default_rng(0), Worker(**options), []
    worker.steps, worker.rank, worker.unshared_seconds = 30, rank, seconds
    for _ in range(6):
        worker.a += random.normal(size=1000)
        if worker.share():
            sent_at.append(worker.steps)
            worker.fold_own()
    assert sent_at == sending


def test_with_an_update_of_several_steps_on_its_way_it_trains_on_and_then_waits():
    worker, story = Worker(), []
    worker.steps = 31
    for _ in range(7):
        worker.a += 1
        story.append((worker.share() is not None, worker.driver.must_wait(worker)))
    assert story == [(True, False)] + [(False, False)] * 5 + [(False, True)]


def test_with_two_updates_on_their_way_it_trains_on_and_then_waits():
    worker, story = Worker(threshold=1), []
    for _ in range(6):
        worker.a += 1
        story.append((worker.share() is not None, worker.driver.must_wait(worker)))
    assert story == [(True, False)] * 2 + [(False, False)] * 3 + [(False, True)]
    worker.b[3] = np.nan
    with pytest.raises(NonFiniteUpdateError, match="'b'"):
        worker.share()
    worker.fold_own()
    assert not worker.driver.must_wait(worker)


@pytest.mark.parametrize("compression", ["threshold", "none"])
@pytest.mark.parametrize("occasion", Occasion)
def test_poison_is_caught_on_every_occasion(compression, occasion):
    worker = Worker(compression=compression)
    worker.b[0] = np.inf
    with pytest.raises(NonFiniteUpdateError, match="'b'"):
        worker.share(occasion)


@pytest.mark.parametrize(
    ("others", "share"), [((95, 100, 92), 1 / 4), ((0, 0, 0), 1), ((600, 100, 0), 1 / 8)]
)
def test_a_leavers_residual_counts_by_its_part_of_the_work_whatever_the_scale(others, share):
    worker = Worker(scale="sum")
    worker.ledger, worker.steps = ledger_with(*others), 99
    worker.a += 8
    worker.share(Occasion.LEAVE)
    worker.fold_own(workers=4)
    assert set(worker.shared.weights["a"]) == {8 * share}


@pytest.mark.parametrize(
    ("paces", "scale", "workers"),
    [
        ((1, 1, 1), "auto", None),
        ((1, 0.6, 2), "auto", None),
        ((1, 1, 0), "auto", 3),
        ((0.25, 0.25, 0), "auto", 2),
        ((0, 0.01, 0), "auto", 1),
        ((0, 0, 0), "mean", None),
    ],
)
def test_under_auto_others_lower_the_scale_only_as_far_as_they_work(paces, scale, workers):
    random, worker = np.random.default_rng(0), Worker(scale=scale)
    for step in range(1, 201):
        worker.ledger = ledger_with(*(int(step * pace) for pace in paces))
        worker.a += random.normal(size=1000)
        if update := worker.share():
            last = update
            worker.fold_own(workers=4)
    assert last.workers == workers


def test_residuals_are_averaged_by_the_steps_of_those_who_moved():
    busy, still, idle, dying = workers = [Worker(size=SEGMENT + 5) for _ in range(4)]
    busy.steps, still.steps, dying.steps = 3, 50, 1
    busy.a += 6
    dying.a += 2
    busy.local.set_trainable([])
    parts = [list(worker.driver.finish(worker)) for worker in workers]
    mean = closing_mean([*parts[0], *parts[1], *parts[2], parts[3][0]], idle.shared)
    assert set(mean.changes) == {"a"}
    assert np.unique(mean.changes["a"][:SEGMENT]) == pytest.approx([(3 * 6 + 2) / 4])
    assert set(mean.changes["a"][SEGMENT:]) == {6}


def test_counters_tell_sparse_from_dense():
    worker = Worker(threshold=1)
    for place in (slice(3), slice(3), slice(None)):
        worker.a[place] += 1
        worker.share()
        worker.fold_own()
    driver = worker.driver
    assert (driver.updates_counter, driver.sparse_counter, driver.dense_counter) == (3, 2, 1)


GOOD = reference.message(np.eye(1010)[5], 1.0).payload
TEN = np.ones(10, np.float32)


@pytest.mark.parametrize(
    "update",
    [
        *(reference.message(np.eye(1010)[5], size) for size in (0.0, -1.0, np.nan, np.inf, 1e39)),
        SilentUpdatesMessage(GOOD[:-1]),
        SilentUpdatesMessage(GOOD.reshape(1, -1)),
        reference.message(np.arange(2000) == 1010, 1.0),
        DenseUpdate({"a": TEN}),
        DenseUpdate({"c": TEN}),
        LeaverResidual({"b": TEN * np.nan}),
        LeaverResidual({"b": TEN}, share=1.5),
        SilentUpdatesMessage(GOOD, workers=-1),
        ResidualPart(0, {}, steps=-1),
        ResidualPart(1, {}),
        ResidualPart(0, {"a": TEN}),
        ResidualPart(0, {"c": TEN}),
        ResidualPart(0, {"b": TEN.astype(np.float64)}),
        ResidualPart(0, {"b": TEN * np.inf}),
        ResidualPart(0, {"b": RoundedValues(10, np.zeros(5, np.uint8))}),
        ResidualPart(0, {"b": RoundedValues(10**15, np.zeros(12, np.uint8))}),
        ResidualPart(0, {"b": RoundedValues(10, np.full(12, 255, np.uint8))}),
        MeanResidual({"b": TEN}),
    ],
)
def test_the_master_refuses_updates_that_do_not_fit(update):
    worker = Worker()
    worker.driver.check(SilentUpdatesMessage(GOOD), worker.shared.layout)
    with pytest.raises(ProtocolError):
        worker.driver.check(update, worker.shared.layout)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"density": 0}, "density"),
        ({"density": 1.5}, "density"),
        ({"threshold": float("nan")}, "threshold"),
        ({"threshold": 0.1, "density": 0.1}, "not both"),
        ({"scale": "median"}, "scale"),
        ({"max_staleness": -1}, "max_staleness"),
        ({"compression": "zip"}, "compression"),
        ({"densty": 0.1}, "density"),
    ],
)
def test_bad_options_are_named(options, named):
    with pytest.raises(ConfigurationError, match=named):
        SilentTrainingDriver(**options)


def test_options_and_lossless_sharing_do_not_load_numba():
    script = """
import sys, types, numpy as np
from voidps.replica import Occasion
from voidps.replica import LocalModel, SharedModel
from voidps.sharing import SilentTrainingDriver
SilentTrainingDriver(density=0.1)
driver, local = SilentTrainingDriver(compression="none"), LocalModel({"w": np.ones(3)})
shared = SharedModel.of(local.layout, {"w": np.zeros(3)}, copy=True)
work = types.SimpleNamespace(local=local, shared=shared, on_their_way=[])
update = driver.share(work, Occasion.STEP)
driver.check(update, local.layout)
driver.fold(update, shared, None, 2)
print(shared.weights["w"][0], "numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.5 False\n"
