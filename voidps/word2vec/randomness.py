"""Random numbers for compiled code. Importing this module imports numba."""

import numpy as np

from voidps.compression import jit


@jit.inlined
def random_bits(seed: int, index: int) -> np.uint64:
    """Number `index` of the SplitMix64 stream `seed`. Any node can compute any of them."""
    z = np.uint64(seed) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit.inlined
def below(bits: np.uint64, limit: int) -> int:
    """A number in [0, limit), from the upper half of `bits`."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))  # type: ignore[return-value]


@jit.inlined
def fraction(bits: np.uint64) -> np.float32:
    """A number in [0, 1), from the lowest 24 of `bits`."""
    return np.float32(np.int32(bits & np.uint64(0xFFFFFF))) * np.float32(2.0**-24)
