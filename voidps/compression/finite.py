"""The check that a step has spoilt no weight."""

from collections.abc import Collection, Mapping

from voidps.compression.addresses import TableCache, locate
from voidps.replica import Array, dense

_locate = TableCache(locate)


def require_finite(
    new: Mapping[str, Array], old: Mapping[str, Array], names: Collection[str]
) -> None:
    """Raise `NonFiniteUpdateError` if one of `names` has a NaN or an infinity that `old` lacks.

    The arrays are flat, contiguous, and float32 or float64. One compiled pass reads all of `new`.
    """
    from voidps.compression.scan import first_non_finite

    arrays = [new[name] for name in names]
    table, row = _locate(arrays), -1
    while (row := first_non_finite(table, row + 1)) < len(arrays):
        dense.require_finite(new, old, [list(names)[row]])
