"""What gradient sharing sends."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voidps.replica import Array, Arrays, Update


@dataclass(frozen=True)
class SilentUpdatesMessage(Update):
    """Quanta, whose places, signs and sizes `payload` encodes."""

    payload: NDArray[np.uint8]
    workers: int | None = None
    """How many are at work, as its sender sees it, if that is fewer than are live."""


@dataclass(frozen=True)
class DenseUpdate(Update):
    """All that a worker had not sent, flat and exact. Tensors that did not change are left out."""

    changes: Arrays

    @property
    def is_complete(self) -> bool:
        return True


@dataclass(frozen=True)
class LeaverResidual(DenseUpdate):
    """A leaving worker's residual. Whatever the scale, it counts by `share`, as at the end."""

    share: float = 1.0
    steps: int = 1


@dataclass(frozen=True)
class RoundedValues:
    """So many float32 values, at 8 bits each."""

    size: int
    payload: NDArray[np.uint8]


@dataclass(frozen=True)
class ResidualPart(Update):
    """A finished worker's residual in one segment. Pieces that are all zero are left out."""

    segment: int
    changes: Mapping[str, Array | RoundedValues]
    steps: int = 1
    """The work behind it, which is 0 from a worker that has never moved."""


@dataclass(frozen=True)
class MeanResidual(Update):
    """The weighted mean of the finished workers' residuals, which only the master may log."""

    changes: Mapping[str, Array | RoundedValues]
