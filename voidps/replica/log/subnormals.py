"""Arithmetic that keeps subnormal numbers, whatever mode the thread is in.

`torch.set_flush_denormal`, or a library built with fast-math, makes the CPU take them for zero. A
copy that was folded in that mode would differ from the others.
"""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

_ENVIRONMENT_BYTES = 64  # more than C's fenv_t takes on x86-64 or ARM64


def are_flushed() -> bool:
    return sys.float_info.min / 2 == 0


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Threads that start inside inherit the mode. The caller gets its own back."""
    if not are_flushed():
        yield
        return
    c, callers = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    c.fegetenv(callers)
    # C's macro FE_DFL_ENV.
    c.fesetenv(c["_FE_DFL_ENV"] if sys.platform == "darwin" else ctypes.c_void_p(-1))
    try:
        yield
    finally:
        c.fesetenv(callers)
