"""Batches: how large one is, the queue that holds them, and reading them from any iterable.

A batch is whatever the model takes: an array, or arrays nested in tuples, lists, mappings and
dataclasses. Only `shape` and `nbytes` are looked at, so tensors count as arrays.
"""

import asyncio
import dataclasses
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def count_samples(batch: Any) -> int:
    """The length of the batch's first array; 1 if it has none."""
    return next((int(array.shape[0]) for array in _arrays_in(batch) if len(array.shape)), 1)


def _arrays_in(batch: Any) -> Iterator[Any]:
    if hasattr(batch, "shape"):
        yield batch
        return
    parts: Iterable[Any] = ()
    if isinstance(batch, Mapping):
        parts = batch.values()
    elif isinstance(batch, tuple | list):
        parts = batch
    elif dataclasses.is_dataclass(batch):
        parts = (getattr(batch, field.name) for field in dataclasses.fields(batch))
    for part in parts:
        yield from _arrays_in(part)


class BatchQueue(asyncio.Queue[Any]):
    """Full at `maxsize` batches or `max_bytes` of arrays. An empty one admits any batch."""

    def __init__(self, maxsize: int, max_bytes: int) -> None:
        super().__init__(maxsize)
        self._max_bytes = max_bytes
        self._sizes: deque[int] = deque()
        self.changed = asyncio.Event()
        """Set whenever a batch is put or taken. Whoever waits on it clears it first."""

    def full(self) -> bool:
        return super().full() or sum(self._sizes) >= self._max_bytes

    def put_nowait(self, item: Any) -> None:
        size = sum(getattr(array, "nbytes", 0) for array in _arrays_in(item))
        super().put_nowait(item)
        self._sizes.append(size)
        self.changed.set()

    def get_nowait(self) -> Any:
        item = super().get_nowait()
        self._sizes.popleft()
        self.changed.set()
        return item

    def clear(self) -> None:
        while not self.empty():
            self.get_nowait()
            self.task_done()


async def read_batches(batches: Iterable[Any] | AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    """A plain iterable is read on a thread, since loading a batch may take long."""
    if isinstance(batches, AsyncIterable):
        async for batch in batches:
            yield batch
        return
    loop, iterator, end = asyncio.get_running_loop(), iter(batches), object()
    reader = ThreadPoolExecutor(1, "voidps-batches")
    try:
        while (batch := await loop.run_in_executor(reader, next, iterator, end)) is not end:
            yield batch
    finally:
        reader.shutdown(wait=False)
