"""Where in a module its parameters and buffers lie, and which of them share their memory."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from voidps.errors import ConfigurationError


class TensorPlace:
    """An entry of a module's `state_dict`."""

    def __init__(self, name: str, owner: nn.Module, attribute: str) -> None:
        self.name, self.owner, self.attribute = name, owner, attribute
        self.ties: list[TensorPlace] = []
        """Other places that hold this memory, or a part of it."""
        self.is_parameter = attribute in owner._parameters
        self.holder: Any = owner._parameters if self.is_parameter else owner._buffers
        """Reading it is faster than `Module.__getattr__`."""

    @property
    def tensor(self) -> Tensor:
        """It is looked up anew each time, as modules do replace their tensors."""
        holder, key = self.holder, self.attribute
        tensor = holder[key] if key in holder else getattr(self.owner, key, None)
        if not isinstance(tensor, Tensor):
            raise ConfigurationError(f"{self.name!r} left the module after it was wrapped")
        return tensor

    def read(self) -> Tensor:
        """A copy on the host."""
        return self.tensor.detach().to("cpu", copy=True)

    def write(self, values: Tensor) -> None:
        """Neither autograd nor `stamp` notices it, and a tensor of any mode allows it."""
        with torch.inference_mode():
            self.tensor.data.copy_(values)

    @property
    def with_ties(self) -> list["TensorPlace"]:
        return [self, *self.ties]

    @property
    def is_trained(self) -> bool:
        return self.tensor.requires_grad or any(tie.is_trained for tie in self.ties)

    @property
    def stamp(self) -> object:
        """It changes when the tensor is replaced or written to.

        It is None for a tensor from `inference_mode`, whose writes PyTorch does not count.
        """
        if (tensor := self.tensor).is_inference():
            return None
        return id(tensor), tensor._version, [tie.stamp for tie in self.ties]


def places_of(module: nn.Module) -> list[TensorPlace]:
    """What the `state_dict` holds, with tied tensors under their first name only."""
    if any(isinstance(m, nn.parallel.DistributedDataParallel) for m in module.modules()):
        raise ConfigurationError("voidps replaces DistributedDataParallel: pass the plain module")
    owners = {
        id(tensor): (owner, attribute)
        for owner in module.modules()
        for attribute, tensor in (
            *owner.named_parameters(recurse=False),
            *owner.named_buffers(recurse=False),
        )
    }
    places = []
    for key, tensor in module.state_dict(keep_vars=True).items():
        if id(tensor) not in owners:
            continue  # extra state, which only the module understands
        if tensor.layout != torch.strided and not tensor.requires_grad:
            continue  # a constant, such as a graph's adjacency matrix
        name = key.replace("_orig_mod.", "")  # which torch.compile adds
        _check(name, tensor)
        places.append(TensorPlace(name, *owners[id(tensor)]))
    return _untie(places)


def _check(name: str, tensor: Tensor) -> None:
    if nn.parameter.is_lazy(tensor):
        raise ConfigurationError(f"{name!r} is lazy and has no shape yet: call the module once")
    if tensor.is_meta:
        raise ConfigurationError(f"{name!r} is on the meta device, so it has no values to share")
    if tensor.layout != torch.strided or type(tensor.data) is not Tensor:
        raise ConfigurationError(f"{name!r} is sparse or sharded; only plain tensors can be shared")


def _untie(places: list[TensorPlace]) -> list[TensorPlace]:
    """Leave out each place whose memory lies within another's, or it would be moved twice."""
    by_storage: dict[object, list[TensorPlace]] = defaultdict(list)
    for place in places:
        if (tensor := place.tensor).numel():
            by_storage[tensor.device, tensor.untyped_storage().data_ptr()].append(place)
    for sharers in by_storage.values():
        whole: list[TensorPlace] = []
        for place in sorted(sharers, key=lambda place: -place.tensor.numel()):
            holder = _holder(place.tensor, whole)
            (holder.ties if holder else whole).append(place)
    tied = {tie.name for place in places for tie in place.ties}
    return [place for place in places if place.name not in tied]


def _holder(tensor: Tensor, candidates: Iterable[TensorPlace]) -> TensorPlace | None:
    start, stop = _span(tensor)
    for place in candidates:
        other = place.tensor
        low, high = _span(other)
        same_view = (low, other.shape, other.stride()) == (start, tensor.shape, tensor.stride())
        if same_view or (high - low == other.nbytes and low <= start and stop <= high):
            return place
    return None


def _span(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()
