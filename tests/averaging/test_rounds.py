import numpy as np

from voidps.averaging.messages import Contribution
from voidps.averaging.rounds import Round, RoundSum
from voidps.replica import Member
from voidps.wire import VoidMessage

A, B, C = (Member(name, rank) for rank, name in enumerate("abc"))


def mean_of(*pieces):
    total = RoundSum(VoidMessage())
    for source, (weight, changes) in enumerate(pieces):
        arrays = {name: np.array([value], np.float32) for name, value in changes.items()}
        total.add(source, Contribution(0, arrays, weight))
    return {name: change.item() for name, change in total.result.items()}


def test_the_sum_is_weighted_and_a_missing_tensor_has_not_moved():
    assert mean_of((0, {"w": 9}), (2, {"w": 1}), (6, {"w": 5, "v": 4})) == {"w": 4, "v": 3}


def test_without_any_weight_the_mean_is_empty():
    assert mean_of((0, {"w": 9}), (0, {"w": 1})) == {}


def test_a_joiner_is_waited_for_only_once_the_others_have_gone():
    round_ = Round(3, [A, B])
    round_.givers["a"] = 0
    assert round_.missing([A, B, C]) == [B]
    assert round_.missing([A, C]) == []
    assert round_.missing([C]) == [C]


def test_a_masters_first_round_begins_at_its_first_contribution():
    round_ = Round(0)
    round_.givers["a"] = 0
    assert round_.missing([A, B]) == [B]
    assert round_.missing([A, B, C]) == [B]


def test_time_runs_only_while_a_giver_waits():
    round_ = Round(0, [A, B, C])
    round_.givers["a"] = 0
    assert not round_.is_overdue([B, C], now=0, timeout=5)
    assert round_.deadline is None
    round_.givers["b"] = 1
    assert not round_.is_overdue([B, C], now=100, timeout=5)
    assert not round_.is_overdue([B, C], now=104, timeout=5)
    assert round_.is_overdue([B, C], now=105, timeout=5)
    assert not round_.is_overdue([B, C], now=999, timeout=None)
