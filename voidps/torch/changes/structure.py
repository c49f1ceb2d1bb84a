"""A job's tensors are fixed when it starts. A layer may be wrapped later on, as by torch.compile,
but no parameter or persistent buffer may come, go, or be tied or untied.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any

from torch import Tensor, nn

from voidps.errors import ConfigurationError
from voidps.torch.places import TensorPlace, places_of


class Structure:
    def __init__(self, module: nn.Module, places: list[TensorPlace]) -> None:
        self._module, self._places = module, places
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
        places = chain.from_iterable(place.with_ties for place in self._places)
        self._parameters = [place.tensor for place in places if place.is_parameter]
        holders = _dicts(d for m in self._layers for d in (m._parameters, m._modules, m._buffers))
        self._empty = [holder for holder in holders if not holder]
        self._holders = _dicts(d for m in self._layers for d in (m._parameters, m._modules) if d)
        self._buffers = _dicts(layer._buffers for layer in self._layers if layer._buffers)
        self._noted = self._outline()

    def _outline(self) -> object:
        """It is cheap, and differs whenever `_changes` could find something."""
        return (
            any(self._empty),
            [*chain(*self._holders, *self._buffers)],
            [*map(id, chain.from_iterable(map(dict.values, self._holders)))],
            [buffer is None for buffer in chain.from_iterable(map(dict.values, self._buffers))],
            len({*map(Tensor.data_ptr, self._parameters)}),
        )

    def _changes(self) -> list[str]:
        flat = chain.from_iterable(place.with_ties for place in self._places)
        known = {place.name: getattr(place.owner, place.attribute, None) for place in flat}
        kept = set(known.values())
        places = places_of(self._module)
        found = {each.tensor: each.name for place in places for each in place.with_ties}
        names = {
            "left the module": [name for name, tensor in known.items() if tensor not in found],
            "came into the module": [name for tensor, name in found.items() if tensor not in kept],
        }
        if not any(names.values()):
            before, now = _ties(self._places), _ties(places)
            retied = chain.from_iterable((before - now) + (now - before))
            names["were tied or untied in the module"] = sorted({found[each] for each in retied})
        return [f"{which} {what}" for what, which in names.items() if which]


def _dicts(holders: Iterable[Any]) -> list[dict[str, Any]]:
    """A TorchScript module has none, and cannot change."""
    return [holder for holder in holders if isinstance(holder, dict)]


def _ties(places: list[TensorPlace]) -> Counter[frozenset[Tensor]]:
    return Counter(frozenset(each.tensor for each in place.with_ties) for place in places)
