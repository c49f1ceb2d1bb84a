"""Stepping a scheduler on while this worker's optimizer stands still."""

import contextlib
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def without_order_warning() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step")
        yield
