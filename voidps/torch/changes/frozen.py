"""The parameters that `share_frozen=False` leaves out of a job. Only their checksums travel."""

from collections.abc import Iterable

import torch
import xxhash
from torch import Tensor

from voidps.errors import ConfigurationError
from voidps.torch.changes.watch import WRITES, Watch
from voidps.torch.places import TensorPlace

_BYTES_AT_ONCE = 1 << 26


class FrozenTensors:
    def __init__(self, places: Iterable[TensorPlace]) -> None:
        self._stamps = {
            place: place.stamp
            for place in places
            if not place.is_trained and all(each.is_parameter for each in place.with_ties)
        }
        self.checksums = {place.name: _checksum(place.tensor) for place in self._stamps}
        self._watch = Watch(self._stamps, WRITES)

    def require_unchanged(self) -> None:
        self._watch.on_change(self._look_closer)

    def _look_closer(self) -> None:
        for place, stamp in self._stamps.items():
            if place.is_trained:
                raise _changed(place, "requires a gradient now")
            if place.stamp != stamp:
                # Loading a checkpoint of the whole model writes the same values again.
                if _checksum(place.tensor) != self.checksums[place.name]:
                    raise _changed(place, "has been written to since")
                self._stamps[place] = place.stamp


def _checksum(tensor: Tensor) -> str:
    """Of the type, the shape and the values, whatever the device and the layout in memory."""
    digest = xxhash.xxh3_64(f"{tensor.dtype} {tuple(tensor.shape)}".encode())
    raw = tensor.detach().contiguous().view(-1).view(torch.uint8)
    for part in torch.split(raw, _BYTES_AT_ONCE):
        digest.update(part.cpu().numpy().data)
    return digest.hexdigest()


def _changed(place: TensorPlace, change: str) -> ConfigurationError:
    return ConfigurationError(
        f"{place.name!r} was frozen when the module was wrapped, so share_frozen=False left it out "
        f"of the job, but it {change}. Wrap with share_frozen=True, or let it require a gradient "
        "while you wrap and freeze it afterwards"
    )
