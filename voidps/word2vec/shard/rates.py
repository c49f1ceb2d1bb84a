"""Lower learning rates for the rows that are used most, which would otherwise diverge.

All uses of a row that are in flight were given the same stale dots. Each makes the same correction,
and together they overshoot. So the rates of a row's uses in flight may only add up to a cap.

A frame's own uses are counted. Those in other frames are estimated, from the vocabulary or from
this frame, whichever says more. That needs no state, so every shard finds the same rates whatever
the order in which frames reach it.
"""

import math
from typing import Any

import numpy as np

from voidps.compression import jit
from voidps.word2vec.arrays import Floats, Ids
from voidps.word2vec.text.windows import RUN

_CHANCE_REPEATS = 2 * RUN  # a run uses even a rare row several times, which says nothing of others


def rate_cap(shares: Floats) -> float:
    """What the rates of a row's dots in flight may add up to, given each word's share of the text.

    In a small vocabulary all rows are at the cap and swing together, from about 2 on. In a varied
    one few are, and they pull different ways, so the cap rises with the perplexity.
    """
    perplexity = math.exp(-float(shares @ np.log(shares.clip(1e-30))))
    return 1.2 * min(max(math.sqrt(perplexity / 500), 1), 4)


class RowUse:
    def __init__(self, expected: Floats) -> None:
        """`expected` is how often each row is used, for each unit of a frame's size."""
        self._expected = expected
        self._tally = np.zeros(len(expected), np.int32)

    def rates(self, rows: Ids, size: int, alpha: float, cap: float, in_flight: int) -> Floats:
        """A rate for each of a frame's `rows`: `alpha`, or less."""
        numbers = map(np.float32, (size, alpha, cap, in_flight - 1))
        return _rates(rows, self._expected, self._tally, *numbers)


@jit.compiled
def _rates(
    rows: Ids, expected: Floats, tally: Ids, size: Any, alpha: Any, cap: Any, other_frames: Any
) -> Floats:
    """`tally` is all zeros, before and after."""
    rates, usual = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        tally[np.uint32(rows[i])] += 1
    for i in range(len(rows)):
        rates[i], usual[i] = tally[np.uint32(rows[i])], expected[np.uint32(rows[i])]
    for i in range(len(rows)):
        tally[np.uint32(rows[i])] = 0
    for i in range(len(rows)):  # on its own, so that it is vectorised
        elsewhere = max(usual[i] * size, rates[i] - np.float32(_CHANCE_REPEATS))
        rates[i] = min(alpha, cap / (rates[i] + other_frames * elsewhere))
    return rates
