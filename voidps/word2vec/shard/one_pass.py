"""Training where one process has all the columns: dots and update while the rows are in cache.

Every window meets the rows as the one before left them, so rates need no cap. Threads share the
tables without locks, as in the original word2vec, and now and then one undoes a step of another.
"""

from typing import Any

import numpy as np

from voidps.compression import jit
from voidps.word2vec.arrays import Floats, Ids
from voidps.word2vec.settings import Settings
from voidps.word2vec.shard.simd import LANES, clip, fma, item, load, splat, store
from voidps.word2vec.shard.tiles import (
    LOSS_EVERY,
    TILE,
    add_to,
    error_of,
    fetch_row,
    mean_of,
    spread,
    tile_dots,
    tile_loss,
    tile_rows,
)
from voidps.word2vec.text.windows import Passage

GROUP_RATE = 0.25
"""Skip-gram contexts step in groups, from the same dots. If a group's rates came to more than this,
they would overshoot."""
TREE_GROUP_RATE = 0.08
"""The same with the hierarchical softmax, whose top rows are stepped by every window."""
LOST_MARGIN = 6
"""Dots that are more wrong than this fade out, which keeps rows bounded at too high a rate."""

_LARGEST_GROUP = 10
_LOOK_AHEAD = 2  # windows


def train_passage(
    inputs: Floats,
    outputs: Floats,
    passage: Passage,
    targets: tuple[Ids, Ids, Floats],
    alphas: tuple[float, float],
    settings: Settings,
) -> float:
    """Returns the mean loss of a prediction. `targets` are as `draw_targets` gives them."""
    contexts = np.empty(int(passage.before.max() + passage.after.max()), np.int32)
    g = np.empty(group_size(max(alphas), settings.hs) * LANES, np.float32)
    mean, gains = np.empty((2, inputs.shape[1]), np.float32)
    windows = passage.text, passage.first, passage.before, passage.after
    return _train(
        inputs, outputs, *windows, *targets, *alphas, settings.cbow, contexts, g, mean, gains
    )


def group_size(alpha: float, hs: bool) -> int:
    most = TREE_GROUP_RATE if hs else GROUP_RATE
    return _LARGEST_GROUP if alpha * _LARGEST_GROUP <= most else max(int(most / alpha), 1)


@jit.inlined
def _step_contexts(
    inputs: Floats, outputs: Floats, contexts: Ids, first: int, count: int, rows: Any, g: Floats
) -> None:
    """Update `count` input rows and a tile from each other. `g` has a vector of steps for each."""
    width = outputs.shape[1]
    r0, r1, r2, r3, r4, r5 = rows
    for k in range(0, width, LANES):
        v0, v1, v2 = load(outputs, r0 + k), load(outputs, r1 + k), load(outputs, r2 + k)
        v3, v4, v5 = load(outputs, r3 + k), load(outputs, r4 + k), load(outputs, r5 + k)
        d0 = d1 = d2 = d3 = d4 = d5 = splat(0)
        for i in range(count):
            at = item(contexts, first + i) * width + k
            h = load(inputs, at)
            g0, g1, g2, g3, g4, g5 = spread(g, i * LANES)
            d0, moved = fma(g0, h, d0), fma(g0, v0, h)
            d1, moved = fma(g1, h, d1), fma(g1, v1, moved)
            d2, moved = fma(g2, h, d2), fma(g2, v2, moved)
            d3, moved = fma(g3, h, d3), fma(g3, v3, moved)
            d4, moved = fma(g4, h, d4), fma(g4, v4, moved)
            d5, moved = fma(g5, h, d5), fma(g5, v5, moved)
            store(inputs, at, moved)
        store(outputs, r0 + k, load(outputs, r0 + k) + d0)
        store(outputs, r1 + k, load(outputs, r1 + k) + d1)
        store(outputs, r2 + k, load(outputs, r2 + k) + d2)
        store(outputs, r3 + k, load(outputs, r3 + k) + d3)
        store(outputs, r4 + k, load(outputs, r4 + k) + d4)
        store(outputs, r5 + k, load(outputs, r5 + k) + d5)


@jit.inlined
def _step_mean(outputs: Floats, rows: Any, g: Floats, mean: Floats, gains: Floats) -> None:
    """Update a tile from the mean of a context, and add to what the context gains."""
    r0, r1, r2, r3, r4, r5 = rows
    g0, g1, g2, g3, g4, g5 = spread(g, 0)
    for k in range(0, outputs.shape[1], LANES):
        h = load(mean, k)
        even = fma(g0, load(outputs, r0 + k), load(gains, k))
        odd = g1 * load(outputs, r1 + k)
        even, odd = fma(g2, load(outputs, r2 + k), even), fma(g3, load(outputs, r3 + k), odd)
        even, odd = fma(g4, load(outputs, r4 + k), even), fma(g5, load(outputs, r5 + k), odd)
        store(gains, k, even + odd)
        add_to(outputs, r0 + k, g0, h)
        add_to(outputs, r1 + k, g1, h)
        add_to(outputs, r2 + k, g2, h)
        add_to(outputs, r3 + k, g3, h)
        add_to(outputs, r4 + k, g4, h)
        add_to(outputs, r5 + k, g5, h)


@jit.kernel
def _train(
    inputs: Floats,
    outputs: Floats,
    text: Ids,
    first: int,
    before: Ids,
    after: Ids,
    targets: Ids,
    target_at: Ids,
    signs: Floats,
    first_alpha: float,
    last_alpha: float,
    cbow: bool,
    contexts: Ids,
    g: Floats,
    mean: Floats,
    gains: Floats,
) -> float:
    """The last four arrays are room to work in. `g` has a vector for each context of a group."""
    width, windows, group = inputs.shape[1], len(before), len(g) // LANES
    fall = (first_alpha - last_alpha) / windows
    loss, fetched = 0.0, first
    for p in range(windows):
        ahead = p + _LOOK_AHEAD
        if ahead < windows:
            for t in range(item(target_at, ahead), item(target_at, ahead + 1)):
                fetch_row(outputs, item(targets, t))
            while fetched <= first + ahead + item(after, ahead):
                fetch_row(inputs, item(text, fetched))
                fetched += 1
        left, count = item(before, p), item(before, p) + item(after, p)
        for i in range(count):
            contexts[np.uint64(i)] = item(text, first + p - left + i + (i >= left))
        alpha = splat(first_alpha - p * fall)
        if cbow:
            mean_of(inputs, contexts, 0, count, mean)
            for k in range(0, width, LANES):
                store(gains, k, splat(0))

        for t in range(item(target_at, p), item(target_at, p + 1), TILE):
            rows, sign = tile_rows(targets, t, width), load(signs, t)
            for start in range(0, 1 if cbow else count, group):
                size = 1 if cbow else min(group, count - start)
                if cbow:
                    store(g, 0, tile_dots(mean, 0, outputs, rows))
                for i in range(0 if cbow else size):
                    row = item(contexts, start + i) * width
                    store(g, i * LANES, tile_dots(inputs, row, outputs, rows))
                if p % LOSS_EVERY == 0 and start == 0:
                    loss += tile_loss(signs, t, g, 0)
                for at in range(0, size * LANES, LANES):
                    margin = sign * load(g, at)
                    heeded = clip(margin + splat(LOST_MARGIN + 1), splat(0), splat(1))
                    store(g, at, alpha * sign * heeded * error_of(margin))
                if cbow:
                    _step_mean(outputs, rows, g, mean, gains)
                else:
                    _step_contexts(inputs, outputs, contexts, start, size, rows, g)

        for i in range(count if cbow else 0):
            row = item(contexts, i) * width
            for k in range(0, width, LANES):
                store(inputs, row + k, load(inputs, row + k) + load(gains, k))
    return loss / ((windows + LOSS_EVERY - 1) // LOSS_EVERY)
