"""Codecs and their kernels: arrays in, bytes out. Any driver may use them.

It imports `voidps.replica` and the layers below. numba is imported when a kernel first runs, or
with `jit`, the module that compiles them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from voidps.compression.blocks.quantiser import BlockQuantiser
from voidps.compression.blocks.spans import Span
from voidps.compression.finite import require_finite
from voidps.compression.threshold.codec import ThresholdCodec

__all__ = ["BlockQuantiser", "Span", "ThresholdCodec", "jit", "require_finite"]

if TYPE_CHECKING:
    from voidps.compression import jit
else:

    def __getattr__(name: str) -> Any:
        if name != "jit":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.jit")
