import numpy as np

from voidps import Clipboard, DotAggregation, VectorAggregation, VoidMessage

TASK = VoidMessage(originator_id="a", task_id=1)


def test_pieces_combine_in_shard_order_and_a_repeat_counts_once():
    clipboard = Clipboard()
    for shard, piece in [(2, [3]), (0, [1]), (0, [9]), (1, [2])]:
        assert not clipboard.is_ready("a", 1)
        clipboard.pin(VectorAggregation(TASK, 3)).add(shard, np.array(piece))
    assert clipboard.is_ready("a", 1)
    assert list(clipboard.unpin("a", 1).result) == [1, 2, 3]
    assert len(clipboard) == 0


def test_a_sum_does_not_depend_on_who_came_first():
    dot = DotAggregation(TASK, 3)
    for shard, piece in [(2, 1.0), (0, 1e20), (1, -1e20)]:
        dot.add(shard, np.float64(piece))
    assert dot.result == 1.0


def test_a_stale_entry_expires_naming_the_missing_shard():
    clipboard = Clipboard()
    clipboard.pin(DotAggregation(TASK, 2), deadline=5).add(0, 1.0)
    assert clipboard.expire(4.9) == []
    [(_, error)] = clipboard.expire(5)
    assert "shard 1" in str(error)
    assert len(clipboard) == 0
