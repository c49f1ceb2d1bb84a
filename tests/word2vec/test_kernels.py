import heapq
from dataclasses import replace

import numpy as np
import pytest

from tests.word2vec import reference
from voidps.errors import DriverError
from voidps.word2vec import SkipGramRequest
from voidps.word2vec.settings import Settings
from voidps.word2vec.shard.rates import rate_cap
from voidps.word2vec.shard.tables import Tables
from voidps.word2vec.shard.targets import alias_table, node_depths, subtree_totals
from voidps.word2vec.shard.tiles import SLACK
from voidps.word2vec.text.windows import Passage
from voidps.word2vec.tree import huffman

COUNTS = 5000 // np.arange(1, 41)
OBJECTIVES = [
    {"negative": 5},
    {"negative": 1},
    {"negative": 14},
    {"negative": 0, "hs": True},
    {"negative": 5, "hs": True},
]


def tables_of(dimensions, columns=None, cbow=False, **options):
    settings = Settings(cbow, dimensions=dimensions, **options)
    return Tables(COUNTS, columns or slice(0, dimensions), settings)


def request_of(windows=50, seed=0, alpha=0.1):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 12, windows, np.int32)
    words, contexts = (random.integers(0, len(COUNTS), n, np.int32) for n in (windows, sizes.sum()))
    return SkipGramRequest(words, sizes, contexts, alpha, seed)


@pytest.mark.parametrize("cbow", [False, True])
@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
@pytest.mark.parametrize("dimensions", [1, 8, 13, 50])
def test_a_step_matches_numpy(dimensions, objective, cbow):
    tables = tables_of(dimensions, cbow=cbow, **objective)
    tables.arrays["syn0"][:] = np.random.default_rng(1).normal(size=(len(COUNTS), dimensions))
    inputs, outputs = tables._inputs.astype(np.float64), tables._outputs.astype(np.float64)
    before = inputs.copy()
    step = tables.plan(request_of())

    dots = tables.dots([step])
    expected = np.concatenate(reference.dots(inputs, outputs, step, cbow), axis=None)
    np.testing.assert_allclose(dots[:-SLACK], expected, atol=1e-5)

    tables.update(step, dots)
    reference.train(inputs, outputs, step, cbow)
    assert np.abs(inputs - before).max() > 0.01
    np.testing.assert_allclose(tables._inputs, inputs, atol=2e-4, rtol=2e-4)
    np.testing.assert_allclose(tables._outputs, outputs, atol=2e-4, rtol=2e-4)
    assert not tables._outputs[-1].any()
    assert not tables._inputs[:, dimensions:].any()


@pytest.mark.parametrize("cbow", [False, True])
@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
@pytest.mark.parametrize("dimensions", [1, 13, 50])
def test_one_pass_matches_numpy(dimensions, objective, cbow):
    tables, random = tables_of(dimensions, cbow=cbow, **objective), np.random.default_rng(1)
    tables.arrays["syn0"][:] = random.normal(scale=3, size=(len(COUNTS), dimensions))
    inputs, outputs = tables._inputs.astype(np.float64), tables._outputs.astype(np.float64)
    before, alphas = inputs.copy(), (0.025, 0.01)
    text = random.permutation(len(COUNTS)).astype(np.int32)
    passage = Passage(text, 9, *random.integers(1, 10, (2, 22), np.int32))

    tables.train(passage, alphas, seed=5)
    drawn, group = tables._draw_targets(passage.centres, 5), 3 if objective.get("hs") else 10
    reference.train_passage(inputs, outputs, passage, drawn, alphas, cbow, group)
    assert np.abs(inputs - before).max() > 0.01
    np.testing.assert_allclose(tables._inputs, inputs, atol=2e-3)
    np.testing.assert_allclose(tables._outputs, outputs, atol=2e-3)
    assert not tables._outputs[-1].any()
    assert not tables._inputs[:, dimensions:].any()


def test_the_loss_of_knowing_nothing_is_log_2_a_target():
    tables = tables_of(8, negative=0, hs=True)
    tables.arrays["syn1"][:] = 0
    request = request_of(windows=1)
    step = tables.plan(request)
    depth = node_depths(huffman(COUNTS))[request.words[0]]
    assert tables.update(step, tables.dots([step])) == pytest.approx(depth * np.log(2))
    tables.arrays["syn1"][:] = 0
    one = np.ones(1, np.int32)
    passage = Passage(np.array([1, request.words[0], 2], np.int32), 1, one, one)
    assert tables.train(passage, (0.0, 0.0), seed=0) == pytest.approx(depth * np.log(2))


def test_first_values_do_not_depend_on_the_split():
    whole = tables_of(13, hs=True).arrays
    parts = [tables_of(13, slice(*edges), hs=True).arrays for edges in [(0, 1), (1, 9), (9, 13)]]
    for name, table in whole.items():
        np.testing.assert_array_equal(np.hstack([part[name] for part in parts]), table)
        assert len(np.unique(table)) > 0.99 * table.size
    assert not np.array_equal(tables_of(13, seed=2).arrays["syn0"], whole["syn0"])


@pytest.mark.parametrize("exponent", [0.75, 0, -0.5])
def test_negatives_follow_the_count_to_the_exponent(exponent):
    tables = tables_of(1, ns_exponent=exponent)
    zeros = np.zeros(40_000, np.int32)
    step = tables.plan(SkipGramRequest(zeros, zeros + 1, zeros, 0.1, seed=3))
    signs = step.signs[:-SLACK]
    assert set(step.targets[signs == 1]) == {0}
    drawn = np.bincount(step.targets[signs == -1], minlength=len(COUNTS))
    expected = 5 * len(zeros) * COUNTS**exponent / (COUNTS**exponent).sum()
    assert drawn[0] == 0, "a word is never its own negative"
    assert (np.abs(drawn - expected) < 5 * np.sqrt(expected))[1:].all()


def test_the_alias_table_gives_every_word_its_exact_share():
    weights = np.random.default_rng(0).pareto(1, 500)
    chance, alias = alias_table((weights / weights.mean()).astype(np.float32))
    shares = chance + np.bincount(alias, 1 - chance, len(weights))
    np.testing.assert_allclose(shares, weights / weights.mean(), rtol=1e-4, atol=1e-4)


def test_the_huffman_tree_is_optimal_and_its_leaves_share_all_probability():
    heap, cost = sorted(COUNTS), 0
    while len(heap) > 1:
        joined = heapq.heappop(heap) + heapq.heappop(heap)
        heapq.heappush(heap, joined)
        cost += joined
    counts = np.random.default_rng(0).permutation(COUNTS)
    links = huffman(counts)
    assert node_depths(links)[: len(COUNTS)] @ counts == cost
    assert subtree_totals(links, counts.astype(np.float32)).sum() == cost

    tables = tables_of(1, negative=0, hs=True)
    words = np.arange(len(COUNTS), dtype=np.int32)
    step = tables.plan(SkipGramRequest(words, np.ones_like(words), words, 0.1, 0))
    scores = np.random.default_rng(0).normal(size=len(COUNTS) + 1)[step.targets]
    signs = step.signs[:-SLACK]
    turns = np.where(signs == 0, 1, 1 / (1 + np.exp(-signs * scores)))
    assert np.multiply.reduceat(turns, step.target_at[:-1]).sum() == pytest.approx(1)


def test_only_a_hot_row_is_slowed_and_more_so_with_more_frames_in_flight():
    contexts = np.array([7] * 1000 + [3], np.int32)
    request = SkipGramRequest(contexts, np.ones_like(contexts), contexts, 0.025, 0)
    for in_flight in (1, 16):
        rates = tables_of(1).plan(replace(request, in_flight=in_flight)).context_rates
        assert rates[:-1].sum() * in_flight == pytest.approx(1.2 / 6, rel=0.05)
    assert tables_of(1).plan(request).context_rates[-1] == np.float32(0.025)


def test_a_common_word_is_slowed_for_its_uses_in_other_frames_too():
    words = np.array([0, 39], np.int32)
    request = SkipGramRequest(words, np.ones_like(words), words, 0.025, 0, in_flight=64)
    common, rare = tables_of(1, sample=0).plan(request).context_rates
    assert rare == np.float32(0.025)
    assert common < rare / 3


def test_the_cap_rises_with_the_variety_of_the_text_and_not_with_a_long_tail():
    even = np.full(50_000, 1 / 50_000, np.float32)
    tailed = np.concatenate([np.full(40, 0.9 / 40, np.float32), even / 10])
    assert [rate_cap(even), rate_cap(tailed)] == [4.8, 1.2]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"words": np.full(50, 40, np.int32)}, "from 0 to 39"),
        ({"contexts": -request_of().contexts}, "from 0 to 39"),
        ({"sizes": request_of().sizes + 1}, "use them all"),
        ({"sizes": np.zeros(50, np.int32)}, "at least one context"),
        ({"words": np.zeros((50, 1), np.int32)}, "flat int32"),
        ({"words": np.zeros(0, np.int32)}, "not empty"),
        ({"alpha": float("nan")}, "alpha must be finite"),
        ({"in_flight": 0}, "in_flight"),
    ],
)
def test_a_malformed_request_never_reaches_the_kernels(change, complaint):
    with pytest.raises(DriverError, match=complaint):
        tables_of(8).plan(replace(request_of(), **change))
