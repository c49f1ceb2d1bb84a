"""A model's weights, wherever they lie: in NumPy arrays here, or on a GPU in `voidps.torch`."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Protocol

from voidps.replica.layout import Array

Spans = tuple[tuple[str, int, int], ...]
"""Ranges of flat weights, each as a name, a start and a stop."""


class Codec(Protocol):
    """Turns changes to NumPy arrays into bytes and back, as `BlockQuantiser` does."""

    def encode(
        self, new: Mapping[str, Array], old: Mapping[str, Array] | None, spans: Spans
    ) -> Array: ...

    def add(
        self, payload: Array, targets: Mapping[str, Array], spans: Spans, factor: float
    ) -> None: ...

    def require_finite(
        self, new: Mapping[str, Array], old: Mapping[str, Array], names: Collection[str]
    ) -> None: ...


class Weights(Mapping[str, Array]):
    """Flat arrays by name. Indexing may copy a whole model from its device; the methods do not."""

    @staticmethod
    def of(arrays: Mapping[str, Array]) -> "Weights":
        return arrays if isinstance(arrays, Weights) else ArrayWeights(arrays)

    @abstractmethod
    def read_progress(self, spans: Spans, shared: Mapping[str, Array], codec: Codec) -> Array:
        """What the spans have gained over `shared`, encoded. Raises `NonFiniteUpdateError`.

        A device keeps its own copy of `shared`. So an algorithm that calls this changes `shared`
        only through `fold_change`, or in a call in which it indexes these weights too.
        """

    @abstractmethod
    def add_change(self, spans: Spans, payload: Array, factor: float, codec: Codec) -> None:
        """Add `factor` times an encoded change to the spans."""

    def fold_change(
        self, spans: Spans, payload: Array, shared: Mapping[str, Array], codec: Codec
    ) -> None:
        """Add an encoded change to the spans, both here and in `shared`."""
        codec.add(payload, shared, spans, 1)
        self.add_change(spans, payload, 1, codec)

    @abstractmethod
    def require_finite(
        self, shared: Mapping[str, Array], names: Collection[str], codec: Codec
    ) -> None:
        """Raise `NonFiniteUpdateError` if one of `names` has a NaN or infinity that is new."""


class ArrayWeights(dict[str, Array], Weights):
    def read_progress(self, spans: Spans, shared: Mapping[str, Array], codec: Codec) -> Array:
        return codec.encode(self, shared, spans)

    def add_change(self, spans: Spans, payload: Array, factor: float, codec: Codec) -> None:
        codec.add(payload, self, spans, factor)

    def require_finite(
        self, shared: Mapping[str, Array], names: Collection[str], codec: Codec
    ) -> None:
        codec.require_finite(self, shared, names)
