"""How this package compiles. Importing this module imports numba, which takes half a second."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on the first call, keep the result on disk, and run without the GIL."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written: compile in every process
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """A piece of a compiled function. Python cannot call it."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


@inlined
def random_bits(seed: int, index: int) -> np.uint64:
    """Number `index` of the SplitMix64 stream `seed`. Any node can compute any of them."""
    z = np.uint64(seed) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def below(bits: np.uint64, limit: int) -> int:
    """A number in [0, limit), from the upper half of `bits`."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))  # type: ignore[return-value]


@inlined
def fraction(bits: np.uint64) -> np.float32:
    """A number in [0, 1), from the lowest 24 of `bits`."""
    return np.float32(np.int32(bits & np.uint64(0xFFFFFF))) * np.float32(2.0**-24)
