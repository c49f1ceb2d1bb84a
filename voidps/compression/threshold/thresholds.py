"""Which residuals are sent, and as quanta of what size, judged from a sample.

Each segment's threshold follows its own typical residual. Under one threshold for the whole model,
a part that drifts steadily, as a language model's output layer does, takes most of the quanta.

The kernel compares sizes in their own precision, and this module compares them divided by a level.
The two must agree on ties, so levels are either equal or far more than a rounding error apart.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from voidps.compression.threshold.encoding import MAX_QUANTUM
from voidps.compression.threshold.space import SEGMENT
from voidps.replica import Array

_OVERSHOOT = 1.5
"""More progress in the same bytes. From 2 on, sending would no longer shrink a residual."""
_PRIOR_ELEMENTS = SEGMENT // 8
"""The whole model's mean counts as this many of each segment's residuals, so that a segment that is
short, mostly still or nearly at rest stays near the common threshold."""
_LEVELS_AN_OCTAVE = 64
_JUST_UNDER = 1 - 2**-50


@dataclass(frozen=True)
class Sample:
    sizes: Mapping[int, Array]
    """By segment, those of the `seen` residuals that are finite and not zero."""
    seen: int
    stride: int
    """The elements for which each residual stands."""

    @property
    def moved(self) -> int:
        return sum(map(len, self.sizes.values()))

    @property
    def root_mean_square(self) -> float:
        sizes = np.concatenate([np.empty(0), *self.sizes.values()])
        return math.sqrt(np.square(sizes).sum() / max(self.seen, 1))

    def levels(self) -> dict[int, float]:
        """Each segment's mean size over the model's. Empty for a small model or a census."""
        if len(self.sizes) == 1 or self.stride == 1:
            return {}
        sums = {segment: float(sizes.sum()) for segment, sizes in self.sizes.items()}
        mean, prior = sum(sums.values()) / self.moved, _PRIOR_ELEMENTS / self.stride
        return {
            segment: _on_grid((sums[segment] / mean + prior) / (len(sizes) + prior))
            for segment, sizes in self.sizes.items()
        }


@dataclass(frozen=True)
class Thresholds:
    """A residual is sent if its size, divided by its segment's level, reaches `common`."""

    common: float
    levels: Mapping[int, float] = field(default_factory=dict)
    share_of_ties: float = 1.0
    overshoot: float = 1.0

    @classmethod
    def for_density(cls, sample: Sample, density: float) -> Self:
        """`common` is at least the median, or tiny quanta would keep large residuals waiting."""
        levels, wanted = sample.levels(), math.ceil(density * sample.seen)
        sizes = np.concatenate(
            [s / levels.get(segment, 1.0) for segment, s in sample.sizes.items()]
        )
        rank = min(wanted, (len(sizes) + 1) // 2)
        common = float(np.partition(sizes, -rank)[-rank])
        above, equal = np.count_nonzero(sizes > common), np.count_nonzero(sizes == common)
        return cls(
            min(common, MAX_QUANTUM),
            levels,
            share_of_ties=min(float((wanted - above) / equal), 1.0),
            overshoot=_OVERSHOOT if 2 * wanted < len(sizes) else 1.0,
        )

    def threshold(self, segment: int) -> float:
        if segment not in self.levels:
            return float(self.common)
        # Rounding must not lift it above the size from which `common` came.
        return min(self.common * self.levels[segment] * _JUST_UNDER, MAX_QUANTUM)

    def quantum(self, segment: int) -> float:
        size = self.overshoot * self.common * self.levels.get(segment, 1.0)
        return min(max(size, math.ulp(0)), MAX_QUANTUM)

    def is_clear(self, segment: int, sizes: Array) -> Array:
        """Which of the sizes that reach the threshold are no ties."""
        mask: Array = sizes / self.levels.get(segment, 1.0) > self.common
        return mask


def _on_grid(level: float) -> float:
    return math.exp2(round(math.log2(level) * _LEVELS_AN_OCTAVE) / _LEVELS_AN_OCTAVE)
