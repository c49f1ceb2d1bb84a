"""A look at hundreds of tensors that runs no Python code for each, to spare the closer look."""

from collections.abc import Callable, Iterable
from operator import attrgetter, getitem
from typing import Any

from torch import Tensor

from voidps.torch.places import TensorPlace

_Readers = tuple[Callable[[Any], object], ...]

MEMORY: _Readers = (Tensor.data_ptr, Tensor.stride, attrgetter("shape", "dtype"))
WRITES: _Readers = (attrgetter("requires_grad", "_version"),)


class Watch:
    def __init__(self, places: Iterable[TensorPlace], readers: _Readers) -> None:
        flat = [each for place in places for each in place.with_ties]
        self._holders = [place.holder for place in flat]
        self._keys = [place.attribute for place in flat]
        self._readers = (id, *readers)
        self._tensors: list[object] = []  # kept alive, so that their ids stay theirs
        self._seen: list[list[object]] | None = None

    def on_change(self, look_closer: Callable[[], None]) -> None:
        """Call it unless all is as it was when it last returned."""
        try:
            tensors = [*map(getitem, self._holders, self._keys)]
            seen = [[*map(read, tensors)] for read in self._readers]
        except (KeyError, TypeError, AttributeError, RuntimeError):
            look_closer()  # a tensor has gone, or is from inference_mode
            return
        if seen != self._seen:
            look_closer()
            self._tensors, self._seen = tensors, seen
