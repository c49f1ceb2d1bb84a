"""A `DataLoader` whose batches are those that the job leases to this worker."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from torch.utils.data import DataLoader, Dataset

from voidps.errors import ConfigurationError
from voidps.replica.leases.table import DataPlan, LeasedSpan
from voidps.torch.data.sources import JobLeases, LeaseSource, SoloLeases
from voidps.torch.solo import SoloSync
from voidps.torch.sync import ModuleSync

Order = Callable[[int], Sequence[Any]]


class _LeasedKeys:
    """The sampler. It must not refer to the loader: if only the garbage collector can free that,
    PyTorch waits 5 s for each of its processes.
    """

    leases: LeaseSource

    def __init__(self, plan: DataPlan, order: Order, *, is_batched: bool) -> None:
        self.loading: deque[LeasedSpan] = deque()
        self._plan, self._is_batched = plan, is_batched
        self._order = lru_cache(maxsize=2)(order)  # samples that are given back may be older

    def __iter__(self) -> Iterator[Any]:
        self.loading.clear()
        while leased := self.leases.draw():
            self.loading.append(leased)
            epoch, first = divmod(leased.start, self._plan.per_epoch)
            keys = self._order(epoch)[first : first + leased.stop - leased.start]
            yield list(keys) if self._is_batched else keys[0]


class LeasedBatches:
    """Iterating gives this worker's batches of all epochs, and ends when the job's data does.

    `order(epoch)` gives the keys of `dataset`, alike on all workers. With no `batch_size`, each
    item is a batch already. The `keywords` are `DataLoader`'s.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        sync: ModuleSync | SoloSync,
        plan: DataPlan,
        order: Order,
        batch_size: int | None,
        **keywords: Any,
    ) -> None:
        self._server, self._plan = sync.server, plan
        self._keys = _LeasedKeys(plan, order, is_batched=batch_size is not None)
        if batch_size is None:
            self._loader = DataLoader(dataset, batch_size=None, sampler=self._keys, **keywords)
        else:
            self._loader = DataLoader(dataset, batch_sampler=self._keys, **keywords)
        ahead = self._loader.num_workers * (self._loader.prefetch_factor or 0)
        self._leases = self._keys.leases = (
            SoloLeases(sync, plan, batch_size or 1)
            if isinstance(sync, SoloSync)
            else JobLeases(sync, plan, batch_size or 1, ahead)
        )
        self._trained = self._passes = 0
        self._is_spent = False
        self.epoch = plan.epoch_of(min(self.trained, plan.total - 1))
        """That of the last batch; before the first, the one that the job has reached."""

    @property
    def trained(self) -> int:
        """Samples, by the whole job. It never falls."""
        self._trained = max(self._trained, self._leases.trained)
        return self._trained

    @property
    def progress(self) -> float:
        """From 0 to 1, over all workers and epochs."""
        return self.trained / self._plan.total

    def __iter__(self) -> Iterator[Any]:
        if self._is_spent:
            raise ConfigurationError(
                "this loader has given all its epochs. One loop over it covers them all: pass "
                "epochs=, and read loader.epoch, instead of looping over the epochs yourself"
            )
        self._passes += 1
        this_pass = self._passes
        self._leases.rewind()
        while True:
            for batch in self._loader:
                if self._server.should_stop:
                    return
                leased = self._keys.loading.popleft()
                self._leases.hand_out(leased)
                self.epoch = self._plan.epoch_of(leased.start)
                yield batch
                if self._passes != this_pass:
                    raise ConfigurationError("a second loop over this loader began inside this one")
            if not self._leases.wait_for_more():
                self._is_spent = True
                return
