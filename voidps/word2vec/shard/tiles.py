"""The pieces that the kernels are made of.

Hidden vectors against targets is one small matrix product, done a tile of six targets at a time,
which is what sixteen vector registers hold. Rows are padded with zeros to whole vectors, and
targets to whole tiles. Nothing here checks bounds.
"""

from typing import Any

import numpy as np

from voidps.compression import jit
from voidps.word2vec.arrays import Floats, Ids
from voidps.word2vec.shard.simd import LANES, clip, fma, item, load, splat, store, sums

TILE = 6
SLACK = LANES - TILE  # a tile is read and written as a whole vector: arrays of them end in this
LOSS_EVERY = 16  # windows; a logarithm for every dot would cost as much as the update

_CACHE_LINE = 16  # in floats


@jit.inlined
def fetch_row(table: Floats, row: int) -> None:
    width = table.shape[1]
    start = np.int64(table.ctypes.data) + 4 * row * width
    for column in range(0, width, _CACHE_LINE):
        jit.prefetch(start + 4 * column)
    jit.prefetch(start + 4 * (width - 1))


@jit.inlined
def mean_of(inputs: Floats, contexts: Ids, first: int, last: int, out: Floats) -> None:
    width = inputs.shape[1]
    share = splat(1 / (last - first))
    for k in range(0, width, LANES):
        total = splat(0)
        for i in range(first, last):
            total = total + load(inputs, item(contexts, i) * width + k)
        store(out, k, total * share)


@jit.inlined
def tile_rows(targets: Ids, t: int, width: int) -> tuple[int, int, int, int, int, int]:
    return (
        item(targets, t) * width,
        item(targets, t + 1) * width,
        item(targets, t + 2) * width,
        item(targets, t + 3) * width,
        item(targets, t + 4) * width,
        item(targets, t + 5) * width,
    )


@jit.inlined
def spread(values: Floats, t: int) -> tuple[Any, ...]:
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
def add_to(table: Floats, index: int, rate: Any, change: Any) -> None:
    store(table, index, fma(rate, change, load(table, index)))


@jit.inlined
def error_of(margin: Any) -> Any:
    """1 - sigmoid(margin), to 1e-5: a short series for exp(margin / 32), squared five times."""
    one = splat(1)
    x = clip(margin, splat(-12), splat(12)) * splat(1 / 32)
    power = fma(fma(fma(fma(splat(1 / 24), x, splat(1 / 6)), x, splat(1 / 2)), x, one), x, one)
    for _ in range(5):
        power = power * power
    return one / (one + power)


@jit.inlined
def tile_dots(hidden: Floats, start: int, outputs: Floats, rows: tuple[int, ...]) -> Any:
    """The products of the vector at flat index `start` of `hidden` with a tile's six rows."""
    r0, r1, r2, r3, r4, r5 = rows
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0)
    for k in range(0, outputs.shape[1], LANES):
        h = load(hidden, start + k)
        s0 = fma(h, load(outputs, r0 + k), s0)
        s1 = fma(h, load(outputs, r1 + k), s1)
        s2 = fma(h, load(outputs, r2 + k), s2)
        s3 = fma(h, load(outputs, r3 + k), s3)
        s4 = fma(h, load(outputs, r4 + k), s4)
        s5 = fma(h, load(outputs, r5 + k), s5)
    return sums(s0, s1, s2, s3, s4, s5)


@jit.inlined
def tile_loss(signs: Floats, t: int, dots: Floats, first: int) -> float:
    """The loss of the tile at `t`, whose dots start at `first`."""
    loss = 0.0
    for j in range(TILE):
        if signs[t + j]:
            loss += np.logaddexp(np.float32(0), -signs[t + j] * dots[first + j])
    return loss
