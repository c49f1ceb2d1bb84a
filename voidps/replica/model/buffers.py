"""Buffers are not trained: fractional statistics are averaged, and all others copied.

A mean never leaves the range of its values, so a variance stays positive whatever the driver does.
The buffers of a group make sense only together, so they are sent and taken in all or not at all.
"""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from voidps.replica import dense
from voidps.replica.layout import Array, Arrays, Layout
from voidps.replica.model.local import LocalModel
from voidps.replica.model.shared import SharedModel

STEPS_BETWEEN_EXCHANGES = 100
"""For drivers whose updates are partial. A complete update always takes the buffers along.

The first pauses double up to it, or the shared model would long keep its initial statistics.
"""


def changed(local: LocalModel, shared: SharedModel) -> Arrays:
    values = local.buffers
    names = {name for name in values if not dense.same_bits(values[name], shared.buffers[name])}
    return {name: values[name].copy() for name in with_their_groups(shared.layout, names)}


def with_their_groups(layout: Layout, names: Collection[str]) -> list[str]:
    groups = {layout.buffers[name].group for name in names} - {""}
    return [name for name, spec in layout.buffers.items() if name in names or spec.group in groups]


def require_finite(values: Mapping[str, Array], shared: SharedModel) -> None:
    names = (name for name in values if shared.layout.buffers[name].is_fractional)
    dense.require_finite(values, shared.buffers, names)


def blend(layout: Layout, name: str, mean: Array, value: Array, count: int) -> None:
    """Turn `mean`, of `count - 1` values, into the mean that includes `value`."""
    if count == 1 or layout.buffers[name].group or not layout.buffers[name].is_fractional:
        np.copyto(mean, value)
        return
    wide = np.complex128 if mean.dtype.kind == "c" else np.float64
    for part in dense.blocks(mean.size):
        old, new = mean[part].astype(wide), value[part].astype(wide)
        with np.errstate(invalid="ignore"):
            mean[part] = np.where(
                np.isfinite(old) & np.isfinite(new), old + (new - old) / count, new
            )


class BufferMean:
    """The mean of each buffer, over those who changed it."""

    def __init__(self) -> None:
        self.means: Arrays = {}
        self._counts: Counter[str] = Counter()

    def add(self, layout: Layout, values: Mapping[str, Array]) -> None:
        for name, value in values.items():
            self._counts[name] += 1
            blend(layout, name, self.means.setdefault(name, value), value, self._counts[name])
