"""A job's tensors are fixed when it starts. A layer may be wrapped later on, as by torch.compile,
but no parameter or persistent buffer may come, go, or be tied or untied.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from torch import Tensor, nn

from voidps.errors import ConfigurationError
from voidps.torch.places import TensorPlace, places_of


class Structure:
    def __init__(self, module: nn.Module, places: list[TensorPlace]) -> None:
        self._module, self._places = module, places
        flat = chain.from_iterable(place.with_ties for place in places)
        self._parameters = [place.parameter for place in flat if place.parameter is not None]
        self._note()

    def require_unchanged(self) -> None:
        if self._outline() == self._noted:
            return
        if changes := self._changes():
            raise ConfigurationError(
                f"{' and '.join(changes)} after it was wrapped, so the job's model would no longer "
                "be this one. Change the module before wrapping it, or call finish() and wrap it "
                "again. To prune later on, wrap it with the masks of torch.nn.utils.prune.identity"
            )
        self._note()

    def _note(self) -> None:
        self._layers = list(self._module.modules())  # kept alive, so that their ids stay theirs
        self._holders = _dicts(d for m in self._layers for d in (m._parameters, m._modules))
        self._buffers = _dicts(layer._buffers for layer in self._layers)
        self._noted = self._outline()

    def _outline(self) -> object:
        """It is cheap, and differs whenever `_changes` could find something."""
        return (
            [*chain.from_iterable(self._holders), *chain.from_iterable(self._buffers)],
            [*map(id, chain.from_iterable(map(dict.values, self._holders)))],
            [buffer is None for buffer in chain.from_iterable(map(dict.values, self._buffers))],
            len({*map(Tensor.data_ptr, self._parameters)}),
        )

    def _changes(self) -> list[str]:
        known = {each: _held_at(each) for place in self._places for each in place.with_ties}
        kept = {tensor for tensor in known.values() if tensor is not None}
        places = places_of(self._module)
        found = {each.tensor: each.name for place in places for each in place.with_ties}
        names = {
            "left the module": [place.name for place in known if known[place] not in found],
            "came into the module": [name for tensor, name in found.items() if tensor not in kept],
        }
        if not any(names.values()):
            retied = chain.from_iterable(_ties(self._places) ^ _ties(places))
            names["were tied or untied in the module"] = sorted({found[each] for each in retied})
        return [f"{which} {what}" for what, which in names.items() if which]


def _dicts(holders: Iterable[Any]) -> list[dict[str, Any]]:
    """A TorchScript module has none, and cannot change."""
    return [holder for holder in holders if isinstance(holder, dict)]


def _held_at(place: TensorPlace) -> Tensor | None:
    held = getattr(place.owner, place.attribute, None)
    is_the_same = isinstance(held, Tensor) if place.parameter is None else held is place.parameter
    return held if is_the_same else None


def _ties(places: list[TensorPlace]) -> set[frozenset[Tensor]]:
    return {frozenset(each.tensor for each in place.with_ties) for place in places}
