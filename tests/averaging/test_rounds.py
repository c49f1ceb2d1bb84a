import numpy as np
import pytest

from voidps.averaging.messages import Contribution
from voidps.averaging.rounds import Attendance
from voidps.averaging.sums import SEGMENT, RoundSum, Segments
from voidps.replica import Layout, Member
from voidps.wire import VoidMessage

A, B, C = (Member(name, rank) for rank, name in enumerate("abc"))


def mean_of(model, *pieces):
    segments = Segments(Layout.of(model))
    total = RoundSum(VoidMessage(), segments)
    for source, (worker, weight, segment, changes) in enumerate(pieces):
        views = segments.views(model, segment)
        arrays = {name: np.full_like(views[name], value) for name, value in changes.items()}
        total.add(source, (worker, Contribution(0, arrays, weight, segment=segment)))
    return {name: np.unique(change).tolist() for name, change in total.result.items()}


def test_the_sum_is_weighted_and_a_missing_tensor_has_not_moved():
    model = {"w": np.zeros(1), "v": np.zeros(1)}
    pieces = [("a", 0, 0, {"w": 9}), ("b", 2, 0, {"w": 1}), ("c", 6, 0, {"w": 5, "v": 4})]
    assert mean_of(model, *pieces) == {"w": [4], "v": [3]}
    assert mean_of(model, pieces[0]) == {}


def test_an_upload_that_is_cut_short_dilutes_nothing():
    pieces = [("a", 1, 0, {"w": 2}), ("b", 1, 0, {"w": 4}), ("b", 1, 1, {"w": 4})]
    assert mean_of({"w": np.zeros(SEGMENT + 1)}, *pieces) == {"w": [3, 4]}


def test_segments_cover_each_weight_once():
    sizes = {"a": SEGMENT - 1, "b": 0, "c": 2 * SEGMENT + 1, "d": 5}
    model = {name: np.zeros(size, np.float32) for name, size in sizes.items()}
    segments = Segments(Layout.of(model))
    assert len(segments.places) == 4
    for segment in range(4):
        for view in segments.views(model, segment).values():
            view += 1
    assert all((array == 1).all() for array in model.values())


def give(rounds, member, now, *, is_last=True):
    piece = Contribution(0, {}, 1.0, is_last=is_last)
    rounds.add(member, piece, now, is_late=False, is_kept=True)


def test_a_masters_first_round_begins_at_its_first_contribution():
    rounds = Attendance(5)
    assert not rounds.is_due([A], 0)
    give(rounds, A, 0)
    assert rounds.missing([A, B]) == [B]
    assert rounds.missing([A, B, C]) == [B]


def test_a_joiner_is_waited_for_once_it_has_contributed_or_the_others_have_gone():
    rounds = Attendance(5)
    give(rounds, A, 0)
    assert rounds.is_due([A], 0)
    rounds.close([A, B, C], 0)
    assert (rounds.missing([A, B, C]), rounds.missing([C])) == ([A], [C])
    give(rounds, B, 0)
    rounds.close([A, B, C], 0)
    assert rounds.missing([A, B, C]) == [A, B]


def test_time_runs_only_while_a_giver_waits():
    rounds = Attendance(5)
    give(rounds, A, 0)
    assert not rounds.is_due([B, C], 0)
    assert rounds.deadline is None
    give(rounds, B, 100)
    assert [rounds.is_due([B, C], now) for now in (100, 104, 105)] == [False, False, True]


@pytest.mark.parametrize(
    ("timeout", "others", "deadline"), [(60, [B], 7), (60, [B, C], 63), (None, [B], None)]
)
def test_a_slow_upload_is_left_behind_only_once_half_have_given(timeout, others, deadline):
    rounds = Attendance(timeout)
    for member in A, *others:
        give(rounds, member, 0, is_last=False)
    give(rounds, A, 3)
    assert not rounds.is_due([A, *others], 3)
    assert rounds.deadline == deadline


def test_a_link_that_is_always_a_little_slow_is_no_longer_waited_for_until_it_is_quick_again():
    rounds, now, waits = Attendance(60), 0, []
    for transit in [0.3] * 7 + [0, 0]:
        give(rounds, A, now)
        waits.append(not rounds.is_due([A, B], now))
        give(rounds, B, now := now + transit)
        rounds.close([A, B], now)
    assert waits == [True] * 6 + [False] * 2 + [True]  # the first transit has no known start
