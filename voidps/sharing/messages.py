"""What gradient sharing sends."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voidps.replica import Arrays, Update


@dataclass(frozen=True)
class SilentUpdatesMessage(Update):
    """Quanta, whose places, signs and sizes `payload` encodes."""

    payload: NDArray[np.uint8]


@dataclass(frozen=True)
class DenseUpdate(Update):
    """All that a worker had not sent, flat and exact. Tensors that did not change are left out."""

    changes: Arrays

    @property
    def is_complete(self) -> bool:
        return True


@dataclass(frozen=True)
class LeaverResidual(DenseUpdate):
    """A leaving worker's residual. It counts 1/N whatever the scale, as it would at the end."""


@dataclass(frozen=True)
class ResidualPart(Update):
    """A finished worker's residual in one segment. Pieces that are all zero are left out."""

    segment: int
    changes: Arrays


@dataclass(frozen=True)
class MeanResidual(Update):
    """The mean of the finished workers' residuals, which only the master may log."""

    changes: Arrays
