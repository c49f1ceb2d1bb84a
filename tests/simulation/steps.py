"""Steps that can be told apart in any sum of them.

Step n adds row n of a scrambled Hadamard matrix to each block of the weights. The rows are
orthogonal, so one product tells how much of every step a vector holds. They are also dense and
look random, as real steps do to a quantiser, and their sums are exact in float32.
"""

import functools

import numpy as np

BLOCK = 256
"""The quantiser's, so that a fragment holds whole rows."""

_HADAMARD = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 8)
ROWS = _HADAMARD * np.random.default_rng(0).choice(np.float32([-1, 1]), BLOCK)


def amounts(vector):
    """How much of each row it holds, by block and row."""
    return vector.reshape(-1, BLOCK) @ ROWS.T / BLOCK
