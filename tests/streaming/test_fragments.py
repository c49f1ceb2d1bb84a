import random
from collections import Counter

import pytest

from voidps.compression import BlockQuantiser
from voidps.replica import Layout, TensorSpec
from voidps.streaming.fragments import Fragments, Stretch


def fragments_of(sizes, bits=1):
    specs = (TensorSpec(f"w{index:03}", (size,), "float32") for index, size in enumerate(sizes))
    return Fragments(Layout(tuple(specs)), BlockQuantiser(bits))


@pytest.mark.parametrize("seed", range(20))
def test_any_lap_covers_each_value_once(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([0, 1, 10, 256, 1000, 70_000, 3_000_000]) for _ in range(rng.randint(1, 9))]
    fragments = fragments_of(sizes, rng.choice([1, 8, 32]))
    start = rng.randrange(100)
    cut = rng.randint(start, start + fragments.count)
    spans = fragments.spans(Stretch(start, cut))
    spans += fragments.spans(Stretch(cut, start + fragments.count))
    covered = Counter()
    for name, first, stop in sorted(spans):
        assert first == covered[name]
        covered[name] = stop
    assert [covered[name] for name in fragments.layout.weights] == sizes


@pytest.mark.parametrize("bits", [1, 32])
def test_a_round_of_a_billion_values_needs_no_turn(bits):
    fragments = fragments_of([50_000_000] * 20, bits)
    spans = fragments.spans(Stretch(5, 5 + fragments.widest))
    assert 1 << 20 < BlockQuantiser(bits).nbytes(spans, fragments.layout) < 4 << 20


def test_tensors_that_are_left_out_have_no_spans():
    fragments = fragments_of([10] * 20)
    left_out = fragments.left_out_but(("w003", "w017"))
    assert fragments.spans(Stretch(0, 1, left_out)) == (("w003", 0, 10), ("w017", 0, 10))
