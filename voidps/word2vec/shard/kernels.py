"""The two passes that a shard makes over a frame: partial dot products, then the update.

Window p has the input rows `contexts[context_at[p]:context_at[p + 1]]` and the output rows
`targets[target_at[p]:target_at[p + 1]]`. Its hidden vectors are its input rows (skip-gram) or their
mean (CBOW). Hidden vectors against targets is one small matrix product, done a tile of six targets
at a time, which is what sixteen vector registers hold. Dots are ordered by window, tile, hidden
vector and target.

Rows are padded with zeros to whole vectors, and targets to whole tiles. Callers check the ids.
"""

from typing import Any

import numpy as np

from voidps.compression import jit
from voidps.word2vec.arrays import Floats, Ids
from voidps.word2vec.shard.simd import LANES, clip, fma, item, load, splat, store, sums

TILE = 6
SLACK = LANES - TILE  # a tile is read and written as a whole vector: arrays of them end in this

_CACHE_LINE = 16  # in floats
_LOOK_AHEAD = 2  # windows
_LOSS_EVERY = 16  # windows; a logarithm for every dot would cost as much as the update


@jit.inlined
def _fetch(table: Floats, rows: Ids, at: Ids, window: int) -> None:
    width = table.shape[1]
    if window + 1 < len(at):
        for i in range(item(at, window), item(at, window + 1)):
            row = np.int64(table.ctypes.data) + 4 * item(rows, i) * width
            for column in range(0, width, _CACHE_LINE):
                jit.prefetch(row + 4 * column)
            jit.prefetch(row + 4 * (width - 1))


@jit.inlined
def _mean(inputs: Floats, contexts: Ids, first: int, last: int, out: Floats) -> None:
    width = inputs.shape[1]
    share = splat(1 / (last - first))
    for k in range(0, width, LANES):
        total = splat(0)
        for i in range(first, last):
            total = total + load(inputs, item(contexts, i) * width + k)
        store(out, k, total * share)


@jit.inlined
def _tile(targets: Ids, t: int, width: int) -> tuple[int, int, int, int, int, int]:
    return (
        item(targets, t) * width,
        item(targets, t + 1) * width,
        item(targets, t + 2) * width,
        item(targets, t + 3) * width,
        item(targets, t + 4) * width,
        item(targets, t + 5) * width,
    )


@jit.inlined
def _spread(values: Floats, t: int) -> tuple[Any, ...]:
    """Each of a tile's six values in all lanes of a vector."""
    return (
        splat(item(values, t)),
        splat(item(values, t + 1)),
        splat(item(values, t + 2)),
        splat(item(values, t + 3)),
        splat(item(values, t + 4)),
        splat(item(values, t + 5)),
    )


@jit.inlined
def _add(table: Floats, index: int, rate: Any, change: Any) -> None:
    store(table, index, fma(rate, change, load(table, index)))


@jit.inlined
def _error(margin: Any) -> Any:
    """1 - sigmoid(margin), to 1e-5: a short series for exp(margin / 32), squared five times."""
    one = splat(1)
    x = clip(margin, splat(-12), splat(12)) * splat(1 / 32)
    power = fma(fma(fma(fma(splat(1 / 24), x, splat(1 / 6)), x, splat(1 / 2)), x, one), x, one)
    for _ in range(5):
        power = power * power
    return one / (one + power)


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
            _mean(inputs, contexts, first, last, mean)
        for t in range(item(target_at, p), item(target_at, p + 1), TILE):
            r0, r1, r2, r3, r4, r5 = _tile(targets, t, width)
            for i in range(first, first + 1 if cbow else last):
                row = 0 if cbow else item(contexts, i) * width
                s0 = s1 = s2 = s3 = s4 = s5 = splat(0)
                for k in range(0, width, LANES):
                    h = load(hidden, row + k)
                    s0 = fma(h, load(outputs, r0 + k), s0)
                    s1 = fma(h, load(outputs, r1 + k), s1)
                    s2 = fma(h, load(outputs, r2 + k), s2)
                    s3 = fma(h, load(outputs, r3 + k), s3)
                    s4 = fma(h, load(outputs, r4 + k), s4)
                    s5 = fma(h, load(outputs, r5 + k), s5)
                store(dots, done, sums(s0, s1, s2, s3, s4, s5))
                done += TILE


@jit.inlined
def _step_one(
    outputs: Floats, targets: Ids, rates: Floats, t: int, g: Floats, mean: Floats, gains: Floats
) -> None:
    """Update the tile at `t` from one hidden vector, and add to what that vector gains."""
    width = outputs.shape[1]
    r0, r1, r2, r3, r4, r5 = _tile(targets, t, width)
    g0, g1, g2, g3, g4, g5 = _spread(g, 0)
    a0, a1, a2, a3, a4, a5 = _spread(rates, t)
    for k in range(0, width, LANES):
        h = load(mean, k)
        even = fma(g0, load(outputs, r0 + k), load(gains, k))
        odd = g1 * load(outputs, r1 + k)
        even, odd = fma(g2, load(outputs, r2 + k), even), fma(g3, load(outputs, r3 + k), odd)
        even, odd = fma(g4, load(outputs, r4 + k), even), fma(g5, load(outputs, r5 + k), odd)
        store(gains, k, even + odd)
        _add(outputs, r0 + k, g0 * a0, h)
        _add(outputs, r1 + k, g1 * a1, h)
        _add(outputs, r2 + k, g2 * a2, h)
        _add(outputs, r3 + k, g3 * a3, h)
        _add(outputs, r4 + k, g4 * a4, h)
        _add(outputs, r5 + k, g5 * a5, h)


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
    r0, r1, r2, r3, r4, r5 = _tile(targets, t, width)
    for k in range(0, width, LANES):
        v0, v1, v2 = load(outputs, r0 + k), load(outputs, r1 + k), load(outputs, r2 + k)
        v3, v4, v5 = load(outputs, r3 + k), load(outputs, r4 + k), load(outputs, r5 + k)
        d0 = d1 = d2 = d3 = d4 = d5 = splat(0)
        for i in range(count):
            h = load(inputs, item(contexts, first + i) * width + k)
            gain = load(gains, i * width + k)
            g0, g1, g2, g3, g4, g5 = _spread(g, i * LANES)
            d0, gain = fma(g0, h, d0), fma(g0, v0, gain)
            d1, gain = fma(g1, h, d1), fma(g1, v1, gain)
            d2, gain = fma(g2, h, d2), fma(g2, v2, gain)
            d3, gain = fma(g3, h, d3), fma(g3, v3, gain)
            d4, gain = fma(g4, h, d4), fma(g4, v4, gain)
            d5, gain = fma(g5, h, d5), fma(g5, v5, gain)
            store(gains, i * width + k, gain)
        a0, a1, a2, a3, a4, a5 = _spread(rates, t)
        _add(outputs, r0 + k, a0, d0)
        _add(outputs, r1 + k, a1, d1)
        _add(outputs, r2 + k, a2, d2)
        _add(outputs, r3 + k, a3, d3)
        _add(outputs, r4 + k, a4, d4)
        _add(outputs, r5 + k, a5, d5)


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
            _mean(inputs, contexts, first, last, mean)
        for k in range(0, count * width, LANES):
            store(gains, k, splat(0))
        sampled += p % _LOSS_EVERY == 0

        for t in range(item(target_at, p), item(target_at, p + 1), TILE):
            for j in range(TILE if p % _LOSS_EVERY == 0 else 0):
                if signs[t + j]:
                    loss += np.logaddexp(np.float32(0), -signs[t + j] * dots[done + j])
            sign = load(signs, t)
            for i in range(count):
                store(g, i * LANES, sign * _error(sign * load(dots, done)))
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
                _add(inputs, row + k, rate, load(gains, source + k))
    return loss / sampled
