"""A bounded log with one cursor for each consumer."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class IndexedTail(Generic[_Item]):
    """The newest items that fit `budget` bytes. Indices rise by one, from `last_index + 1`.

    Appending never waits: a consumer that is too slow falls behind, and has to catch up some other
    way. An item larger than the whole budget stays only until all have read it or the next comes.
    """

    def __init__(self, budget: int, last_index: int = 0) -> None:
        self.budget = budget
        self.last_index = last_index
        self.nbytes = 0
        self._items: deque[tuple[_Item, int]] = deque()
        self._starts: deque[int] = deque()
        """For each item, the bytes that had been appended before it."""
        self._appended_bytes = 0
        self._cursors: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._items)

    def append(self, item: _Item, size: int) -> int:
        while self._items and self.nbytes + size > self.budget:
            self._drop_oldest()
        self._items.append((item, size))
        self._starts.append(self._appended_bytes)
        self._appended_bytes += size
        self.nbytes += size
        self.last_index += 1
        return self.last_index

    def holds_all_after(self, index: int) -> bool:
        return self.last_index - len(self._items) <= index <= self.last_index

    def bytes_after(self, index: int) -> int:
        """The size of all that follows `index`, which has to be held."""
        count = self.last_index - index
        return self._appended_bytes - self._starts[-count] if count else 0

    def add_consumer(self, consumer: Hashable, after: int | None = None) -> None:
        """Let it read what follows index `after`; by default, all that is still held."""
        self._cursors[consumer] = self.last_index - len(self._items) if after is None else after

    def remove_consumer(self, consumer: Hashable) -> None:
        self._cursors.pop(consumer, None)

    def is_behind(self, consumer: Hashable) -> bool:
        """Whether items that it has not read were dropped."""
        return not self.holds_all_after(self._cursors[consumer])

    def read(self, consumer: Hashable) -> tuple[int, _Item, int] | None:
        """The next index, item and size; None if there is none, or the consumer is behind."""
        index = self._cursors[consumer] + 1
        if index > self.last_index or self.is_behind(consumer):
            return None
        self._cursors[consumer] = index
        return index, *self._items[index - self.last_index - 1]

    def trim(self) -> None:
        """Let an oversized item go, if no consumer is about to read it."""
        if self.nbytes > self.budget and self.last_index - 1 not in self._cursors.values():
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        self.nbytes -= self._items.popleft()[1]
        self._starts.popleft()
