import copy
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.averaging.reference import STRATEGIES, Reference
from voidps.averaging import (
    Arithmetic,
    ExponentialMovingAverage,
    Federated,
    Momentum,
    OuterNesterov,
    ParameterAverager,
    WeightedByData,
    WeightedByTime,
)
from voidps.errors import ConfigurationError


def vector(*values, dtype=np.float32):
    return [np.array(values, dtype)]


PAIR = [(0, vector(1, 2)), (1, vector(3, 4))]


@pytest.mark.parametrize("initialize", [True, False])
@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (Arithmetic(), [2, 3]),
        (WeightedByData(), [1.5, 2.5]),
        (WeightedByTime(), [1.5, 2.5]),
        (Federated(), [1.5, 2.5]),
        (Momentum(0.9), [2, 3]),
        (ExponentialMovingAverage(0.9), [1.1, 2.1]),
        (OuterNesterov(), [2.33, 3.33]),
    ],
)
def test_check_values(strategy, expected, initialize):
    averager = ParameterAverager(strategy, num_nodes=2)
    averager.set_node_weight(0, 3)
    averager.set_node_weight(1, 1)
    assert not averager.is_initialized
    if initialize:
        averager.initialize(vector(1, 2))
    averager.average_parameters(PAIR)
    np.testing.assert_allclose(averager.get_averaged_parameters()[0], expected, rtol=1e-6)
    assert (averager.step_count, averager.num_nodes, averager.strategy) == (1, 2, strategy)
    assert averager.is_initialized


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(STRATEGIES), st.integers(0, 2**32), st.sampled_from([5, 140_000]))
def test_many_steps_follow_the_textbook_formulas(strategy, seed, size):
    rng = np.random.default_rng(seed)
    start, weights = rng.normal(size=size), rng.uniform(0.1, 5, 4)
    averager, reference = ParameterAverager(strategy, 4), Reference(strategy, start)
    averager.initialize([start])
    for node, weight in enumerate(weights):
        averager.set_node_weight(node, weight)
    for _ in range(4):
        nodes = rng.permutation(4)[: rng.integers(1, 5)]
        sets = rng.random((len(nodes), size))
        averager.average_parameters([(n, [s]) for n, s in zip(nodes, sets, strict=True)])
        reference.step(sets, weights[nodes])
        assert np.abs(averager.get_averaged_parameters()[0] - reference.result).max() < 1e-12


@pytest.mark.parametrize("strategy", [Arithmetic(), ExponentialMovingAverage(0.5)])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (2, 3, 1, 2, 2)])
@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.longdouble, np.complex64]
)
def test_any_float_type_and_rank(dtype, shape, strategy):
    averager = ParameterAverager(strategy, 2)
    averager.average_parameters([(n, [np.full(shape, 1 + 4 * n, dtype)]) for n in range(2)])
    (result,) = averager.get_averaged_parameters()
    assert (result.shape, result.dtype) == (shape, dtype)
    assert (result == (3 if strategy == Arithmetic() else 2)).all()


def test_strided_complex_swapped_and_whole_inputs():
    grid = np.arange(12.0).reshape(3, 4)
    averager = ParameterAverager("arithmetic", 2)
    averager.average_parameters(
        [
            (0, [grid.T, grid * 1j, grid.astype(">f4"), [1, 2]]),
            (1, [3 * grid.T, grid, 3 * grid, [2, 3]]),
        ]
    )
    expected = [2 * grid.T, grid * (0.5 + 0.5j), 2 * grid, [1.5, 2.5]]
    for result, wanted in zip(averager.get_averaged_parameters(), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_half_precision_keeps_moves_that_it_cannot_show():
    averager = ParameterAverager(ExponentialMovingAverage(0.9999), 1)
    averager.initialize(vector(1, dtype=np.float16))
    for _ in range(200):
        averager.average_parameters([(0, vector(2, dtype=np.float16))])
    assert averager.get_averaged_parameters()[0][0] == pytest.approx(2 - 0.9999**200, abs=1e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_huge_values_and_a_constant_infinity_survive(strategy, dtype):
    values = vector(np.finfo(dtype).max, -np.inf, 1, dtype=dtype)
    averager = ParameterAverager(strategy, 2)
    for _ in range(2):
        averager.average_parameters([(0, values), (1, values)])
    np.testing.assert_array_equal(averager.get_averaged_parameters()[0], values[0])


def test_momentum_never_carries_a_weight_to_infinity():
    averager = ParameterAverager(OuterNesterov(), 1)
    averager.initialize(vector(0, 0, dtype=np.float16))
    averager.average_parameters([(0, vector(60_000, 100, dtype=np.float16))])
    np.testing.assert_array_equal(averager.get_averaged_parameters()[0], [0, 133])


def test_views_are_read_only_and_clones_are_independent():
    averager = ParameterAverager(Arithmetic(), 2)
    own = vector(1, 2)
    averager.initialize(own)
    (view,), (clone,) = (
        averager.get_averaged_parameters(),
        averager.get_averaged_parameters_cloned(),
    )
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 9
    averager.average_parameters(PAIR)
    assert (view.tolist(), clone.tolist(), own[0].tolist()) == ([2, 3], [1, 2], [1, 2])
    clone[0] = 9
    assert view[0] == 2


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_reset_is_a_start_from_zero_with_the_same_weights(strategy):
    used, fresh = ParameterAverager(strategy, 2), ParameterAverager(strategy, 2)
    for averager in (used, fresh):
        averager.set_node_weight(0, 3)
    used.average_parameters(PAIR)
    used.reset()
    assert (used.step_count, used.is_initialized) == (0, True)
    assert not used.get_averaged_parameters()[0].any()
    fresh.initialize(vector(0, 0))
    for averager in (used, fresh):
        averager.average_parameters(PAIR)
    np.testing.assert_array_equal(used.get_averaged_parameters(), fresh.get_averaged_parameters())


def two(*last):
    return vector(5, 6) + vector(*last)


@pytest.mark.parametrize("strategy", [Arithmetic(), OuterNesterov()])
@pytest.mark.parametrize(
    ("submissions", "cause"),
    [
        ([], "no parameters"),
        ([(2, two(1))], "node id"),
        ([(-1, two(1))], "node id"),
        ([("0", two(1))], "node id"),
        ([(0, two(1)), (0, two(1))], "node 0 is given twice"),
        ([(0, two(1)), (1, vector(1, 2))], "node 1 gave 1 arrays"),
        ([(0, [])], "no arrays"),
        ([(0, {"w": np.ones(2)})], "list of arrays"),
        ([np.ones(2)], "pair"),
        ([(0, two(1)), (1, two(1, 2))], r"array 1 of node 1 has the shape \(2,\)"),
        ([(0, two(1)), (1, two(np.nan))], "array 1 of node 1 holds NaN"),
        ([(0, two(np.inf)), (1, two(1))], "array 1 of node 0 holds an infinity"),
        ([(0, two(1)), (1, two(-np.inf))], "array 1 of node 1 holds an infinity"),
        ([(0, two(np.inf)), (1, two(-np.inf))], "infinity"),
        ([(0, two(1)), (1, [np.ones(2), np.array([1j])])], "complex128"),
        ([(0, two(1)), (1, [np.ones(2), np.array([1e300])])], "array 1 of node 1"),
        ([(0, [np.ones(2), np.array([1e300])])], "too large for float32"),
        ([(0, [np.ones(2), np.array(["1"])])], "type"),
    ],
)
def test_wrong_input_raises_and_changes_nothing(submissions, cause, strategy):
    troubled, untroubled = ParameterAverager(strategy, 2), ParameterAverager(strategy, 2)
    good = [(0, two(1)), (1, vector(7, 8) + vector(3))]
    for averager in (troubled, untroubled):
        averager.average_parameters(good)
    with pytest.raises(ConfigurationError, match=cause):
        troubled.average_parameters(submissions)
    for _ in range(2):
        assert troubled.step_count == untroubled.step_count
        results = troubled.get_averaged_parameters(), untroubled.get_averaged_parameters()
        assert all(np.array_equal(a, b) for a, b in zip(*results, strict=True))
        for averager in (troubled, untroubled):
            averager.average_parameters(good)


def test_a_failed_start_leaves_the_averager_uninitialized():
    averager = ParameterAverager(Arithmetic(), 2)
    with pytest.raises(ConfigurationError, match="NaN"):
        averager.average_parameters([(0, two(np.nan))])
    with pytest.raises(ConfigurationError, match="NaN"):
        averager.initialize(two(np.nan))
    with pytest.raises(ConfigurationError, match="no result"):
        averager.get_averaged_parameters()
    averager.initialize(vector(1))
    with pytest.raises(ConfigurationError, match="already"):
        averager.initialize(vector(2))
    assert averager.get_averaged_parameters()[0] == 1


def test_weights():
    averager = ParameterAverager(WeightedByData(), 2)
    for node, weight in [(0, -1), (0, np.nan), (0, np.inf), (0, "3"), (2, 1)]:
        with pytest.raises(ConfigurationError):
            averager.set_node_weight(node, weight)
    averager.set_node_weight(1, 1.5)
    averager.average_parameters(PAIR)
    np.testing.assert_allclose(averager.get_averaged_parameters()[0], [2.5, 3.5])
    averager.set_node_weight(0, 0)
    with pytest.raises(ConfigurationError, match="sum to zero"):
        averager.average_parameters(PAIR[:1])
    with pytest.raises(ConfigurationError, match="node 0 holds NaN"):
        averager.average_parameters([(0, vector(np.nan, 0)), PAIR[1]])
    averager.average_parameters(PAIR)
    assert (averager.get_averaged_parameters()[0].tolist(), averager.step_count) == ([3, 4], 2)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ParameterAverager(Arithmetic(), 0),
        lambda: ParameterAverager(Arithmetic, 2),
        lambda: Momentum(1),
        lambda: Momentum(-0.1),
        lambda: ExponentialMovingAverage(float("nan")),
        lambda: OuterNesterov(lr=0),
        lambda: OuterNesterov(momentum="0.9"),
    ],
)
def test_wrong_settings(build):
    with pytest.raises(ConfigurationError):
        build()


def test_an_average_takes_little_more_than_one_set_of_memory():
    sets = [(node, [np.full((2000, 2000), node, np.float32)]) for node in range(8)]
    averager = ParameterAverager(Arithmetic(), 8)
    tracemalloc.start()
    averager.average_parameters(sets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * sets[0][1][0].nbytes


def test_a_copied_averager_goes_on_by_itself():
    averager = ParameterAverager(Arithmetic(), num_nodes=1)
    averager.average_parameters([(0, [np.array([1.0])])])
    copied = copy.deepcopy(averager)
    copied.average_parameters([(0, [np.array([9.0])])])
    assert (averager.get_averaged_parameters(), copied.get_averaged_parameters()) == ([1], [9])


def test_a_bare_array_is_not_taken_for_a_list_of_its_rows():
    with pytest.raises(ValueError, match="should be a list of arrays"):
        ParameterAverager(Arithmetic(), num_nodes=1).average_parameters([(0, np.ones(2))])
