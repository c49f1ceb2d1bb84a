"""The two passes that a shard makes over a frame: partial dot products, then the update.

Window p has the input rows `contexts[context_at[p]:context_at[p + 1]]` and the output rows
`targets[target_at[p]:target_at[p + 1]]`. Its hidden vectors are its input rows (skip-gram) or their
mean (CBOW). Dots are ordered by window, tile, hidden vector and target. Callers check the ids.
"""

import numpy as np

from voidps.compression import jit
from voidps.word2vec.arrays import Floats, Ids
from voidps.word2vec.shard.simd import LANES, fma, item, load, splat, store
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

_LOOK_AHEAD = 2  # windows


@jit.inlined
def _fetch(table: Floats, rows: Ids, at: Ids, window: int) -> None:
    if window + 1 < len(at):
        for i in range(item(at, window), item(at, window + 1)):
            fetch_row(table, item(rows, i))


@jit.compiled
def partial_dots(
    inputs: Floats,
    outputs: Floats,
    contexts: Ids,
    context_at: Ids,
    targets: Ids,
    target_at: Ids,
    cbow: bool,
    dots: Floats,
) -> None:
    """Fill `dots` with the products over this shard's columns."""
    width = inputs.shape[1]
    mean = np.empty((1, width), np.float32)
    hidden = mean if cbow else inputs
    done = 0
    for p in range(len(context_at) - 1):
        _fetch(inputs, contexts, context_at, p + _LOOK_AHEAD)
        _fetch(outputs, targets, target_at, p + _LOOK_AHEAD)
        first, last = item(context_at, p), item(context_at, p + 1)
        if cbow:
            mean_of(inputs, contexts, first, last, mean)
        for t in range(item(target_at, p), item(target_at, p + 1), TILE):
            rows = tile_rows(targets, t, width)
            for i in range(first, first + 1 if cbow else last):
                row = 0 if cbow else item(contexts, i) * width
                store(dots, done, tile_dots(hidden, row, outputs, rows))
                done += TILE


@jit.inlined
def _step_one(
    outputs: Floats, targets: Ids, rates: Floats, t: int, g: Floats, mean: Floats, gains: Floats
) -> None:
    """Update the tile at `t` from one hidden vector, and add to what that vector gains."""
    width = outputs.shape[1]
    r0, r1, r2, r3, r4, r5 = tile_rows(targets, t, width)
    g0, g1, g2, g3, g4, g5 = spread(g, 0)
    a0, a1, a2, a3, a4, a5 = spread(rates, t)
    for k in range(0, width, LANES):
        h = load(mean, k)
        even = fma(g0, load(outputs, r0 + k), load(gains, k))
        odd = g1 * load(outputs, r1 + k)
        even, odd = fma(g2, load(outputs, r2 + k), even), fma(g3, load(outputs, r3 + k), odd)
        even, odd = fma(g4, load(outputs, r4 + k), even), fma(g5, load(outputs, r5 + k), odd)
        store(gains, k, even + odd)
        add_to(outputs, r0 + k, g0 * a0, h)
        add_to(outputs, r1 + k, g1 * a1, h)
        add_to(outputs, r2 + k, g2 * a2, h)
        add_to(outputs, r3 + k, g3 * a3, h)
        add_to(outputs, r4 + k, g4 * a4, h)
        add_to(outputs, r5 + k, g5 * a5, h)


@jit.inlined
def _step_many(
    outputs: Floats,
    targets: Ids,
    rates: Floats,
    t: int,
    g: Floats,
    inputs: Floats,
    contexts: Ids,
    first: int,
    count: int,
    gains: Floats,
) -> None:
    """The same for the `count` input rows from `contexts[first]` on."""
    width = outputs.shape[1]
    r0, r1, r2, r3, r4, r5 = tile_rows(targets, t, width)
    for k in range(0, width, LANES):
        v0, v1, v2 = load(outputs, r0 + k), load(outputs, r1 + k), load(outputs, r2 + k)
        v3, v4, v5 = load(outputs, r3 + k), load(outputs, r4 + k), load(outputs, r5 + k)
        d0 = d1 = d2 = d3 = d4 = d5 = splat(0)
        for i in range(count):
            h = load(inputs, item(contexts, first + i) * width + k)
            gain = load(gains, i * width + k)
            g0, g1, g2, g3, g4, g5 = spread(g, i * LANES)
            d0, gain = fma(g0, h, d0), fma(g0, v0, gain)
            d1, gain = fma(g1, h, d1), fma(g1, v1, gain)
            d2, gain = fma(g2, h, d2), fma(g2, v2, gain)
            d3, gain = fma(g3, h, d3), fma(g3, v3, gain)
            d4, gain = fma(g4, h, d4), fma(g4, v4, gain)
            d5, gain = fma(g5, h, d5), fma(g5, v5, gain)
            store(gains, i * width + k, gain)
        a0, a1, a2, a3, a4, a5 = spread(rates, t)
        add_to(outputs, r0 + k, a0, d0)
        add_to(outputs, r1 + k, a1, d1)
        add_to(outputs, r2 + k, a2, d2)
        add_to(outputs, r3 + k, a3, d3)
        add_to(outputs, r4 + k, a4, d4)
        add_to(outputs, r5 + k, a5, d5)


@jit.compiled
def apply_gradients(
    inputs: Floats,
    outputs: Floats,
    contexts: Ids,
    context_at: Ids,
    targets: Ids,
    target_at: Ids,
    context_rates: Floats,
    target_rates: Floats,
    signs: Floats,
    cbow: bool,
    dots: Floats,
) -> float:
    """Update this shard's columns from the whole `dots`. Returns the loss of a hidden vector.

    A target's sign is 1 for the label 1, -1 for the label 0, and 0 for padding.
    """
    width = inputs.shape[1]
    most = 1
    for p in range(0 if cbow else len(context_at) - 1):
        most = max(most, context_at[p + 1] - context_at[p])
    mean = np.empty((1, width), np.float32)
    gains = np.empty(most * width, np.float32)
    g = np.empty(most * LANES, np.float32)
    loss, sampled, done = 0.0, 0, 0
    for p in range(len(context_at) - 1):
        _fetch(inputs, contexts, context_at, p + _LOOK_AHEAD)
        _fetch(outputs, targets, target_at, p + _LOOK_AHEAD)
        first, last = item(context_at, p), item(context_at, p + 1)
        count = 1 if cbow else last - first
        if cbow:
            mean_of(inputs, contexts, first, last, mean)
        for k in range(0, count * width, LANES):
            store(gains, k, splat(0))
        sampled += p % LOSS_EVERY == 0

        for t in range(item(target_at, p), item(target_at, p + 1), TILE):
            if p % LOSS_EVERY == 0:
                loss += tile_loss(signs, t, dots, done)
            sign = load(signs, t)
            for i in range(count):
                store(g, i * LANES, sign * error_of(sign * load(dots, done)))
                done += TILE
            if cbow:
                _step_one(outputs, targets, target_rates, t, g, mean, gains)
            else:
                _step_many(
                    outputs, targets, target_rates, t, g, inputs, contexts, first, count, gains
                )

        for i in range(first, last):
            row, rate = item(contexts, i) * width, splat(item(context_rates, i))
            source = 0 if cbow else (i - first) * width
            for k in range(0, width, LANES):
                add_to(inputs, row + k, rate, load(gains, source + k))
    return loss / sampled
