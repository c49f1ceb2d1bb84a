import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sharing import reference
from voidps.compression import ThresholdCodec
from voidps.compression.threshold import encoding
from voidps.compression.threshold.space import SEGMENT, IndexSpace
from voidps.errors import ConfigurationError, NonFiniteUpdateError
from voidps.sharing import GradientsAccumulator

tensors = st.tuples(st.sampled_from([0, 1, 63, 64, 65, 300]), st.sampled_from("fd"))


def zeros(size, dtype=np.float32):
    params = {"w": np.zeros(size, dtype)}
    return params["w"], GradientsAccumulator(params), reference.shared_copy(params).weights


def count(update, size):
    return np.count_nonzero(reference.signs_of(update, size))


def check_three_updates_against_numpy(shapes, threshold, seed):
    random = np.random.default_rng(seed)
    params = {f"t{i}": random.normal(size=n).astype(kind) for i, (n, kind) in enumerate(shapes)}
    shared, sent = reference.shared_copy(params).weights, []
    accumulator = GradientsAccumulator(params)
    for _ in range(3):
        for array in params.values():
            array += random.normal(size=array.size)
        before = reference.joined(params), reference.joined(shared)
        update = accumulator.encode(shared, sent, threshold=threshold)
        expected = reference.expected_signs(params, shared, sent, threshold)
        np.testing.assert_array_equal(reference.signs_of(update, len(expected)), expected)
        np.testing.assert_array_equal((reference.joined(params), reference.joined(shared)), before)
        sent += [update] if update else []
        threshold *= 0.9


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(tensors, min_size=1, max_size=6), st.floats(0.01, 4), st.integers(0, 99))
def test_quanta_match_numpy_with_updates_on_their_way(shapes, threshold, seed):
    check_three_updates_against_numpy(shapes, threshold, seed)


def test_quanta_match_numpy_where_tensors_straddle_segments():
    check_three_updates_against_numpy([(SEGMENT - 7, "f"), (100, "d"), (SEGMENT, "f")], 2.5, 0)


def test_a_step_that_undoes_a_sent_quantum_is_sent_back():
    w, accumulator, shared = zeros(200)
    w[70] = 1
    sent = accumulator.encode(shared, threshold=1)
    assert accumulator.encode(shared, [sent], threshold=1) is None
    w[70] = 0
    assert reference.signs_of(accumulator.encode(shared, [sent], threshold=1), 200)[70] == -1


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e30])
def test_the_threshold_lets_the_density_through_at_any_scale(scale):
    w, accumulator, shared = zeros(500_000)
    w += scale * np.random.default_rng(0).standard_normal(w.size)
    counts = [count(accumulator.encode(shared), w.size) for _ in range(20)]
    assert np.mean(counts) == pytest.approx(1000, rel=0.15)
    assert accumulator.residual == pytest.approx(scale, rel=0.05, abs=0)


def test_the_sample_leaves_out_what_is_on_its_way():
    w, accumulator, shared = zeros(100_000)
    w += np.random.default_rng(0).random(w.size)
    w[::10] += 10
    sent = accumulator.encode(shared, threshold=10)
    amounts = reference.amounts_of(accumulator.encode(shared, [sent]), w.size)
    assert amounts.max() == pytest.approx(1.5, rel=0.01)


def test_equal_residuals_do_not_flood_and_all_get_their_turn():
    w, accumulator, shared = zeros(100_000)
    w += 1
    updates = [accumulator.encode(shared, density=0.01) for _ in range(5)]
    assert [count(update, w.size) for update in updates] == pytest.approx([1000] * 5, rel=0.05)
    assert len({update.payload.tobytes() for update in updates}) > 1


def test_a_few_changes_that_the_sample_misses_are_sent_at_their_own_size():
    w, accumulator, shared = zeros(2 * SEGMENT)
    assert accumulator.encode(shared) is None
    w[[5, 777_777, SEGMENT + 3]] = 1e-9, -3, 4
    amounts = reference.amounts_of(accumulator.encode(shared), w.size)
    assert {place: amounts[place] for place in np.flatnonzero(amounts)} == {
        777_777: -3,
        SEGMENT + 3: 3,
    }


def shares_by_segment(spreads, tail=0):
    """How many times its share of the quanta each segment gets."""
    w, accumulator, shared = zeros(len(spreads) * SEGMENT - tail)
    w += np.random.default_rng(0).standard_normal(w.size, np.float32)
    w *= np.repeat(np.float32(spreads), SEGMENT)[: w.size]
    signs = reference.signs_of(accumulator.encode(shared, density=0.02), w.size)
    return [np.mean(part != 0) / 0.02 for part in np.split(signs, range(0, w.size, SEGMENT)[1:])]


def test_a_segment_that_moves_twice_as_far_does_not_starve_the_others():
    # Under one threshold, the first would get 2.99 times its share, and the others 0.006.
    first, *others = shares_by_segment([2, 1, 1])
    assert first < 2 and min(others) > 0.5


def test_a_segment_that_is_nearly_at_rest_leaves_its_quanta_to_the_others():
    assert shares_by_segment([1, 1e-3]) == pytest.approx([2, 0], rel=0.25)


def test_a_short_last_segment_goes_by_the_models_threshold():
    assert shares_by_segment([1, 3], tail=SEGMENT - 5000)[1] > 15


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [0.3, 1.1, 7.7])
def test_ties_in_one_segment_neither_flood_nor_stall(dtype, size):
    w, accumulator, shared = zeros(2 * SEGMENT, dtype)
    w += 0.1
    w[SEGMENT:] = size
    assert count(accumulator.encode(shared), w.size) == pytest.approx(0.002 * w.size, rel=0.05)


@pytest.mark.parametrize("size", [0.1, 0.7])
def test_ties_across_segments_do_not_flood(size):
    w, accumulator, shared = zeros(int(6.3 * SEGMENT), np.float64)
    w += size
    assert count(accumulator.encode(shared), w.size) == pytest.approx(0.002 * w.size, rel=0.05)


def test_equal_steps_that_rounding_tells_apart_do_not_flood():
    params = {"w": 0.02 * np.random.default_rng(0).standard_normal(12 * SEGMENT, np.float32)}
    shared, size = reference.shared_copy(params).weights, params["w"].size
    params["w"] += 0.01
    assert count(GradientsAccumulator(params).encode(shared), size) < 1.3 * 0.002 * size


@pytest.mark.parametrize("size", [5e-324, 1e308])
def test_the_extremes_of_float64_give_a_valid_update(size):
    w, accumulator, shared = zeros(2 * SEGMENT, np.float64)
    w[::3] = size
    assert reference.amounts_of(accumulator.encode(shared), w.size).max() > 0


def test_the_residual_of_a_worker_that_has_stopped_drains():
    w, accumulator, shared = zeros(500)
    w += np.random.default_rng(0).normal(size=w.size)
    for _ in range(200):
        update = accumulator.encode(shared, density=0.05)
        shared["w"] += reference.amounts_of(update, w.size).astype(np.float32)
    np.testing.assert_allclose(shared["w"], w, atol=1e-3)


def test_frozen_tensors_are_neither_sent_nor_counted_until_they_thaw():
    random = np.random.default_rng(0)
    params = {"a": np.zeros(90_000, np.float32), "b": np.zeros(10_000, np.float32)}
    shared, accumulator = reference.shared_copy(params).weights, GradientsAccumulator(params)
    for array in params.values():
        array += random.normal(size=array.size)
    accumulator.local.set_trainable(["b"])
    signs = reference.signs_of(accumulator.encode(shared), 100_000)
    assert (np.count_nonzero(signs[:90_000]), np.count_nonzero(signs)) == (0, 20)
    accumulator.local.set_trainable([])
    assert accumulator.encode(shared) is None
    accumulator.local.set_trainable(["a", "b"])
    assert reference.signs_of(accumulator.encode(shared), 100_000)[:90_000].any()


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("index", [0, 100, 129])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_new_non_finite_value_names_its_tensor(poison, index, dtype):
    params = {name: np.zeros(130, dtype) for name in ("a", "bad", "c")}
    shared, accumulator = reference.shared_copy(params).weights, GradientsAccumulator(params)
    params["bad"][index] = poison
    for attempt in (accumulator.encode, accumulator.require_finite):
        with pytest.raises(NonFiniteUpdateError, match="'bad'"):
            attempt(shared)


def test_constant_infinities_and_nans_are_not_progress():
    params = {"mask": np.tile(np.float32([-np.inf, np.nan, 0]), 50)}
    shared, accumulator = reference.shared_copy(params).weights, GradientsAccumulator(params)
    assert accumulator.encode(shared) is None
    params["mask"] += 1
    accumulator.require_finite(shared)
    signs = reference.signs_of(accumulator.encode(shared, threshold=1), 150)
    assert signs.tolist() == [0, 0, 1] * 50


def test_an_array_that_the_caller_rebinds_is_followed():
    params = {"w": np.zeros(100, np.float32)}
    shared, accumulator = reference.shared_copy(params).weights, GradientsAccumulator(params)
    for index in range(20):
        params["w"] = np.eye(100, dtype=np.float32)[index].copy()
        accumulator.local.pull()
        assert reference.signs_of(accumulator.encode(shared), 100).argmax() == index


def test_a_replaced_shared_model_is_not_kept_alive():
    _, accumulator, shared = zeros(100)
    accumulator.encode(shared)
    old = weakref.ref(shared.pop("w"))
    gc.collect()
    assert old() is None


@pytest.mark.parametrize("wrong", [np.zeros(99, "f"), np.zeros(100, "d"), np.zeros(200, "f")[::2]])
def test_a_shared_model_that_does_not_fit_is_refused_before_it_is_read(wrong):
    with pytest.raises(ConfigurationError, match="'w' must be a flat"):
        zeros(100)[1].encode({"w": wrong})


def test_indices_beyond_two_to_the_31(tmp_path):
    def model(name):
        """Its big tensor is a sparse file, of which only the last page is ever touched."""
        big = np.memmap(tmp_path / name, np.float32, "w+", shape=2**31 + SEGMENT + 5)
        return {"big": big, "tail": np.zeros(100, np.float32)}

    params, shared = model("local"), model("shared")
    accumulator = GradientsAccumulator(params)
    accumulator.local.set_trainable(["tail"])
    params["tail"][42] = -2
    update = accumulator.encode(shared)
    space = IndexSpace(accumulator.local.layout)
    [record] = encoding.records(update.payload, space.size)
    assert record.segment * SEGMENT + int(record.codes()[0]) // 2 == len(params["big"]) + 42
    codec = ThresholdCodec(space.layout)
    codec.add(update.payload, shared)
    np.testing.assert_array_equal(shared["tail"], params["tail"])

    last = encoding.encode(record.segment, np.int32([2 * 4]), 3.0, space.size)
    codec.add(np.frombuffer(last, np.uint8), shared)
    assert shared["big"][-2:].tolist() == [0, 3]
