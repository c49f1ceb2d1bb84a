"""Moves a result by its strategy, for an averager and for every copy of a job's model alike."""

import numpy as np

from voidps.averaging.strategies import Strategy
from voidps.replica import Array

_LARGEST_BFLOAT16 = (2 - 2**-7) * 2.0**127  # ml_dtypes knows it too, but is slow to import


def largest(dtype: str) -> np.floating:
    """The largest finite value of the floating-point type with this name."""
    return np.longdouble(_LARGEST_BFLOAT16 if dtype == "bfloat16" else np.finfo(dtype).max)


def outer_step(
    strategy: Strategy, step: int, result: Array, change: Array, momentum: Array, limit: np.floating
) -> Array:
    """Move one block of `result` in place, and return how far it moved.

    An element that would pass `limit` stays where it is and loses its momentum, so an average
    never makes a weight infinite or NaN, and never touches one that already is.
    """
    bound = result.dtype.type(limit)
    with np.errstate(over="ignore", invalid="ignore"):
        move = strategy.move(change, momentum, step)
        moved = result + move
        if not -bound <= moved.min() <= moved.max() <= bound:
            fits = np.abs(moved) <= bound
            moved, move = np.where(fits, moved, result), np.where(fits, move, 0)
            if strategy.has_momentum:
                momentum[~fits] = 0
    np.copyto(result, moved)
    return move
