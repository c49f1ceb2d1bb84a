from voidps.replica import IndexedTail


def test_each_consumer_has_its_own_cursor_and_a_slow_one_falls_behind():
    tail = IndexedTail(budget=10)
    tail.add_consumer("fast")
    tail.add_consumer("slow")
    for index, item in enumerate("abc", 1):
        assert tail.append(item, 4) == index
        assert tail.read("fast") == (index, item, 4)
    assert tail.nbytes == 8
    assert tail.read("fast") is None
    assert tail.is_behind("slow")
    assert tail.read("slow") is None
    tail.add_consumer("slow", after=2)
    assert tail.read("slow") == (3, "c", 4)


def test_an_oversized_item_gets_through_and_is_then_let_go():
    tail = IndexedTail(budget=10)
    tail.add_consumer("reader")
    tail.append("huge", 99)
    tail.trim()
    assert tail.read("reader") == (1, "huge", 99)
    tail.trim()
    assert (tail.nbytes, tail.is_behind("reader")) == (0, False)
