"""A library's `DataLoader` as *groups*: the batches that one optimizer step accumulates.

A job leases out whole groups, so no worker is ever left with half a step's gradients.
"""

import contextlib
import copy
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from voidps.errors import ConfigurationError

_LOADING = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


class BatchGroup(NamedTuple):
    samples: int
    batches: list[Any]


class NominalShare:
    """Shows a library the length that `loader` would have on one worker under DDP."""

    def __init__(self, loader: DataLoader[Any], workers: int) -> None:
        self.whole, self.workers = _unsplit(loader), workers

    def __len__(self) -> int:
        return math.ceil(len(self.whole) / self.workers)

    def __iter__(self) -> Iterator[Any]:
        yield from itertools.islice(self.whole, len(self))

    def __getattr__(self, name: str) -> Any:
        if name == "whole":
            raise AttributeError(name)
        return getattr(self.whole, name)


class SampledGroups(Dataset[BatchGroup]):
    """The first `batches` of each epoch, as the loader's own samplers make them."""

    def __init__(self, share: NominalShare, batches: int, accumulation: int, seed: int) -> None:
        self.per_epoch, self.seed = math.ceil(batches / accumulation), seed
        self.loading = {name: getattr(share, name) for name in _LOADING}
        self._dataset, self._collate = share.dataset, share.collate_fn
        self._is_batched = share.batch_sampler is not None
        self._sampler = share.batch_sampler if self._is_batched else share.sampler
        self._batches, self._accumulation = batches, accumulation

    def order(self, epoch: int) -> Sequence[Any]:
        """Alike on all workers, whatever else they have drawn from their random generators."""
        seed = (self.seed + epoch) % 2**32
        with _random_state(seed):
            keys = list(itertools.islice(_seeded(self._sampler, epoch, seed), self._batches))
        if len(keys) < self._batches:
            raise ConfigurationError(
                f"the sampler gave {len(keys)} batches in epoch {epoch}, though its length is "
                f"{self._batches}. To be shared out, all epochs must be equally long"
            )
        return list(_in_groups(keys, self._accumulation))

    def __getitem__(self, keys: list[Any]) -> BatchGroup:
        samples = sum(map(len, keys)) if self._is_batched else len(keys)
        return BatchGroup(samples, [self._collate(self._fetch(key)) for key in keys])

    def _fetch(self, key: Any) -> Any:
        if not self._is_batched:
            return self._dataset[key]
        at_once = getattr(self._dataset, "__getitems__", None)
        return at_once(key) if at_once else [self._dataset[index] for index in key]


class StreamedGroups(Dataset[BatchGroup]):
    """An iterable data set, over and over. Each worker reads all of it, and keeps its own part."""

    seed = None

    def __init__(self, loader: DataLoader[Any], batches: int, accumulation: int) -> None:
        self.per_epoch = math.ceil(batches / accumulation)
        self.loading: dict[str, Any] = {}  # `loader` has processes of its own
        self._loader, self._accumulation = loader, accumulation
        self._groups, self._next = self._read(), 0

    def order(self, epoch: int) -> Sequence[Any]:
        return range(epoch * self.per_epoch, (epoch + 1) * self.per_epoch)

    def __getitem__(self, number: int) -> BatchGroup:
        if number < self._next:  # another worker has left it untrained
            self._groups, self._next = self._read(), 0
        batches = next(itertools.islice(self._groups, number - self._next, None))
        self._next = number + 1
        return BatchGroup(len(batches) * (self._loader.batch_size or 1), batches)

    def _read(self) -> Iterator[list[Any]]:
        for epoch in itertools.count():
            if set_epoch := getattr(self._loader.dataset, "set_epoch", None):
                set_epoch(epoch)
            group = None
            for group in _in_groups(self._loader, self._accumulation):
                yield group
            if group is None:
                raise ConfigurationError(f"the iterable data set is empty in its pass {epoch + 1}")


def _in_groups(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    rest = iter(items)
    while group := list(itertools.islice(rest, size)):
        yield group


def _unsplit(loader: DataLoader[Any]) -> DataLoader[Any]:
    """A script that comes from DDP may have split the data already, which is now the job's task."""
    split = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if not isinstance(split, DistributedSampler):
        return loader
    whole = copy.copy(split)
    whole.num_replicas, whole.rank = 1, 0
    whole.num_samples = whole.total_size = len(split.dataset)  # type: ignore[arg-type]
    loader = copy.copy(loader)
    vars(loader).update(sampler=whole, batch_sampler=copy.copy(loader.batch_sampler))
    if loader.batch_sampler is not None:
        loader.batch_sampler.sampler = whole  # type: ignore[attr-defined]
    return loader


def _seeded(sampler: Any, epoch: int, seed: int) -> Any:
    sampler = copy.copy(sampler)
    if hasattr(sampler, "sampler"):
        sampler.sampler = _seeded(sampler.sampler, epoch, seed)
    if isinstance(getattr(sampler, "generator", 0), torch.Generator | None):
        sampler.generator = torch.Generator().manual_seed(seed)
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
    return sampler


@contextlib.contextmanager
def _random_state(seed: int) -> Iterator[None]:
    with contextlib.ExitStack() as earlier:
        earlier.callback(random.setstate, random.getstate())
        earlier.callback(np.random.set_state, np.random.get_state())
        earlier.callback(torch.set_rng_state, torch.get_rng_state())
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        yield
