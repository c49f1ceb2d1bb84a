"""`ElasticLoader`: a data set, shared out among a job's workers as they come and go."""

import operator
from collections.abc import Sequence, Sized
from functools import partial
from typing import Any, NoReturn

import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset

from voidps.errors import ConfigurationError
from voidps.replica.leases.table import END_OF_ORDER, DataPlan
from voidps.torch.data.batches import LeasedBatches
from voidps.torch.optimizer import DistributedOptimizer

_NO_SAMPLER = "the job decides which samples go where. Select or repeat samples with Subset"
_CANNOT_APPLY = {
    "sampler": (None, _NO_SAMPLER),
    "batch_sampler": (None, _NO_SAMPLER),
    "in_order": (True, "it counts what has been trained by the order of its batches"),
}
"""`DataLoader`'s keywords, each with the one value that it may have, and the reason."""


class ElasticLoader(LeasedBatches):
    """Iterating gives this worker's batches, of all `epochs`. Each sample goes to one worker.

    A batch counts as trained with the next `optimizer.step()`, once that step's work has reached
    the job. Whatever a worker leaves untrained goes to the others. All workers must give the same
    data, `epochs`, `shuffle` and `seed`. Other keywords are `DataLoader`'s.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        optimizer: DistributedOptimizer,
        batch_size: int | None = 1,
        *,
        epochs: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        **keywords: Any,
    ) -> None:
        if not isinstance(optimizer, DistributedOptimizer):
            raise ConfigurationError(
                "ElasticLoader's second argument is the DistributedOptimizer, "
                f"but this one is of the type {type(optimizer).__name__}"
            )
        for name, (allowed, reason) in _CANNOT_APPLY.items():
            if keywords.pop(name, allowed) is not allowed:
                raise ConfigurationError(f"ElasticLoader takes no {name}=: {reason}")
        self.dataset = dataset
        self.batch_size = None if batch_size is None else _whole("batch_size", batch_size, 1)
        plan = DataPlan(
            _length_of(dataset),
            _whole("epochs", epochs, 1),
            _whole("seed", seed, 0) if shuffle else None,
            (self.batch_size or 1) if drop_last else 1,
        )
        if not plan.per_epoch:
            cause = f"{plan.samples} samples, less than one batch" if plan.samples else "no samples"
            raise ConfigurationError(f"there is nothing to train on: the data set has {cause}")
        if plan.total >= END_OF_ORDER:
            raise ConfigurationError(f"epochs={epochs} is too many")
        order = partial(_order, plan)
        super().__init__(dataset, optimizer._sync, plan, order, self.batch_size, **keywords)

    def __len__(self) -> NoReturn:
        raise TypeError(
            "an ElasticLoader has no length, since a worker's share depends on its speed. "
            "Schedule by loader.progress, which runs from 0 to 1"
        )

    def __bool__(self) -> bool:
        return True


def _order(plan: DataPlan, epoch: int) -> Sequence[int]:
    if plan.seed is None:
        return range(plan.samples)
    # Unlike NumPy's newer generators, this one gives the same numbers in every version.
    generator = np.random.RandomState([*divmod(plan.seed, 2**32), *divmod(epoch, 2**32)])
    return generator.permutation(plan.samples).data  # its items are plain ints


def _length_of(dataset: object) -> int:
    if isinstance(dataset, DataLoader):
        raise ConfigurationError("ElasticLoader replaces the DataLoader, so give it the data set")
    is_indexed = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or not is_indexed:
        raise ConfigurationError(
            f"ElasticLoader needs len(dataset) and dataset[i], and {type(dataset).__name__} is "
            "not such a data set. For a stream, give it a data set whose items are the stream's "
            "files or shards, with batch_size=None; or split the stream by optimizer.server.rank "
            "and use a plain DataLoader"
        )
    return len(dataset)  # type: ignore[arg-type]


def _whole(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) < 2**64:
        raise ConfigurationError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return operator.index(value)
