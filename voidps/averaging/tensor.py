"""One array of a `ParameterAverager`, and the arithmetic on it.

It goes block by block, so each input is read once and the temporaries stay in the cache.
"""

from collections.abc import Mapping

import numpy as np

from voidps import ConfigurationError
from voidps.averaging.outer_step import largest, outer_step
from voidps.averaging.strategies import Strategy
from voidps.replica import Array, dense


class AveragedTensor:
    """The result for one array, in the shape and type of `like`.

    16-bit types are worked on in float32, which keeps the small moves that they round away.
    Complex numbers are worked on as pairs of reals.
    """

    def __init__(self, index: int, like: Array, strategy: Strategy) -> None:
        self._index = index
        self._strategy = strategy
        is_float = like.dtype.kind in "fc" or like.dtype.name == "bfloat16"
        dtype = np.dtype(like.dtype.type if is_float else np.float64)
        self._wide = np.promote_types(dtype, np.float32)
        self._limit = largest(dtype.name)
        self._shape = like.shape
        self._dtype = dtype
        self._real = np.finfo(self._wide).dtype
        self._size = like.size * self._wide.itemsize // self._real.itemsize
        self._momentum = np.zeros(self._size if strategy.has_momentum else 0, self._real)

    def start(self, flat: Array) -> None:
        """Take over what `mean` returned as the first result."""
        self._flat = flat
        self._narrow = None if self._dtype == self._wide else self._shaped().astype(self._dtype)

    @property
    def result(self) -> Array:
        # No view is kept, because copying or pickling would cut it off from its base.
        return self._shaped() if self._narrow is None else self._narrow

    def reset(self) -> None:
        for array in (self._flat, self._momentum, self.result):
            array[...] = 0

    def mean(self, arrays: Mapping[str, Array], weights: Mapping[str, float]) -> Array:
        """The weighted mean, flat, of arrays keyed by whose they are. Changes nothing."""
        for owner, array in arrays.items():
            self._check(owner, array)
        mean = np.empty(self._size, self._real)
        items = mean.view(self._wide)
        total = sum(weights.values())
        with np.errstate(over="ignore", invalid="ignore"):
            for part in dense.blocks(items.size, 2 * dense.BLOCK):
                out = items[part].view(self._real)
                pieces = {owner: self._read(array, part) for owner, array in arrays.items()}
                _weighted_sum(pieces, weights, out)
                out /= total
                if not self._fits(out):
                    for owner, array in arrays.items():
                        self._check_values(owner, array.flat[part])
                    out[:] = self._careful_mean(pieces, weights)
        return mean

    def advance(self, mean: Array, step: int) -> None:
        """Run the strategy on what `mean` returned. It cannot fail."""
        if self._strategy.takes_mean(step):
            np.copyto(self._flat, mean)
        else:
            for part in dense.blocks(self._size):
                result = self._flat[part]
                change = _change(mean[part], result)
                outer_step(self._strategy, step, result, change, self._momentum[part], self._limit)
        if self._narrow is not None:
            np.copyto(self._narrow, self._shaped(), casting="unsafe")

    def _shaped(self) -> Array:
        return self._flat.view(self._wide).reshape(self._shape)

    def _check(self, owner: str, array: Array) -> None:
        if array.shape != self._shape:
            raise self._error(owner, f"has the shape {array.shape}, not {self._shape}")
        if not np.can_cast(array.dtype, self._wide, "same_kind"):
            raise self._error(owner, f"has the type {array.dtype}, not {self._dtype}")

    def _read(self, array: Array, part: slice) -> Array:
        block = array.reshape(-1)[part] if array.flags.c_contiguous else array.flat[part]
        return block.astype(self._wide, copy=False).view(self._real)

    def _fits(self, block: Array) -> bool:
        return bool(-self._limit <= block.min() <= block.max() <= self._limit)

    def _check_values(self, owner: str, block: Array) -> None:
        if np.isnan(block).any():
            raise self._error(owner, "holds NaN")
        if (np.isfinite(block) & np.isinf(block.astype(self._dtype))).any():
            raise self._error(owner, f"holds a value too large for {self._dtype}")

    def _careful_mean(self, pieces: Mapping[str, Array], weights: Mapping[str, float]) -> Array:
        """For a block with an infinity, or whose sum overflowed."""
        total = sum(weights.values())
        counted = {owner: piece for owner, piece in pieces.items() if weights[owner]}
        first = next(iter(counted.values()))
        for owner, piece in counted.items():
            if ((np.isinf(piece) | np.isinf(first)) & (piece != first)).any():
                culprit = owner if np.isinf(piece).sum() >= np.isinf(first).sum() else None
                cause = "holds an infinity that the other nodes do not"
                raise self._error(culprit or next(iter(counted)), cause)
        mean = np.empty_like(first)
        _weighted_sum(counted, {owner: weights[owner] / total for owner in counted}, mean)
        return np.where(np.isinf(first), first, np.clip(mean, -self._limit, self._limit))

    def _error(self, owner: str, cause: str) -> ConfigurationError:
        return ConfigurationError(f"array {self._index} of {owner} {cause}")


def _weighted_sum(pieces: Mapping[str, Array], weights: Mapping[str, float], out: Array) -> None:
    terms = (p if weights[owner] == 1 else p * weights[owner] for owner, p in pieces.items())
    np.add(next(terms), next(terms, 0), out=out)
    for term in terms:
        out += term


def _change(mean: Array, result: Array) -> Array:
    """`mean - result`. Where that is not finite, `result` becomes the mean and the change 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        change: Array = mean - result
    if not (finite := np.isfinite(change)).all():
        np.copyto(result, mean, where=~finite)
        change[~finite] = 0
    return change
