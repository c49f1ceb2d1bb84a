"""A module's parameters and buffers as the named NumPy arrays that a server updates in place.

A CPU tensor and its array are the same memory. A tensor on another device has a staging buffer,
which `stage` fills and `write_back` copies to the device.
"""

from collections import defaultdict
from collections.abc import Container, Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from voidps.errors import ConfigurationError
from voidps.node import dtype_named
from voidps.replica import Array


def as_array(tensor: Tensor) -> Array:
    """A CPU tensor's own memory."""
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(dtype_named("bfloat16"))
    return tensor.detach().numpy()


def as_tensor(array: Array) -> Tensor:
    """A copy of an array, which may be read-only."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def require_kinds(module: object, optimizer: object) -> None:
    for given, kind in ((optimizer, Optimizer), (module, nn.Module)):
        if not isinstance(given, kind):
            raise ConfigurationError(
                f"expected a PyTorch {kind.__name__} in the place of a {type(given).__name__}"
            )


def require_held(parameters: Iterable[Tensor], held: Container[Tensor]) -> None:
    if strays := [tuple(p.shape) for p in parameters if p not in held]:
        raise ConfigurationError(
            f"the optimizer trains tensors of shapes {strays} that the module did not hold "
            "when it was wrapped, so they would not be shared. Wrap a module that holds them "
            "all; a layer that is needed only later can wait in it, frozen"
        )


def needs_staging(tensor: Tensor) -> bool:
    return not tensor.is_cpu


class _Slot:
    """One place in a module. It is looked up anew each time, as modules do replace buffers."""

    def __init__(self, name: str, owner: nn.Module, attribute: str) -> None:
        self.name, self._owner, self._attribute = name, owner, attribute
        self.ties: list[_Slot] = []
        """Other places that hold this memory, or a part of it."""
        self.staging: Tensor | None = None
        self._place: object = None
        self._version = self.tensor._version
        self.staged_version: tuple[int, int] | None = None

    @property
    def tensor(self) -> Tensor:
        held, key = self._owner._parameters, self._attribute  # faster than Module.__getattr__
        tensor = held[key] if key in held else getattr(self._owner, key, None)
        if not isinstance(tensor, Tensor):
            raise ConfigurationError(f"{self.name!r} left the module after the job was joined")
        return tensor

    def may_change(self) -> bool:
        """Whether it is trained, or has been written to, as a moving average of weights is."""
        tensor = self.tensor
        return (
            tensor.requires_grad
            or tensor._version != self._version
            or any(tie.may_change() for tie in self.ties)
        )

    @property
    def is_stale(self) -> bool:
        """Whether the tensor has been written to, or replaced, since it was last staged."""
        return self.staged_version != (self.tensor.data_ptr(), self.tensor._version)

    def stage(self) -> None:
        if self.staging is not None:
            tensor = self.tensor
            self.staging.copy_(tensor.detach())
            self.staged_version = (tensor.data_ptr(), tensor._version)

    def rebind(self) -> Array | None:
        """The tensor's array, if it is not the one that was last returned."""
        tensor = self.tensor
        staged = needs_staging(tensor)
        memory = None if staged else (tensor.data_ptr(), tensor.stride())
        place = (memory, tensor.shape, tensor.dtype)
        if place == self._place:
            return None
        self._place, self.staging = place, None
        if staged:
            self.staging = torch.empty(
                tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda
            )
            self.stage()
        try:
            return as_array(tensor if self.staging is None else self.staging)
        except TypeError:
            raise ConfigurationError(
                f"{self.name!r} has the unsupported type {tensor.dtype}"
            ) from None


class ModuleArrays:
    """What a module's `state_dict` holds, with tied tensors under their first name only."""

    def __init__(self, module: nn.Module) -> None:
        slots = _untie(_slots_of(module))
        self._slots = {slot.name: slot for slot in slots}
        self._module = module
        self._note_layers()
        self.params: dict[str, Array] = {}
        self.off_host: dict[str, Tensor] = {}
        """The tensors that have a staging buffer, as `look` last found them."""
        self.buffers = [s.name for s in slots if not isinstance(s.tensor, nn.Parameter)]
        self._frozen = {s.name: s for s in slots if isinstance(s.tensor, nn.Parameter)}
        self.trainable: list[str] = []
        """It only grows: a layer that is frozen again may still have progress to hand in."""
        self.look()

    def parameter_names(self) -> dict[Tensor, str]:
        places = (place for slot in self._slots.values() for place in (slot, *slot.ties))
        names: dict[Tensor, str] = {}
        for place in places:
            names.setdefault(place.tensor, place.name)
        return names

    def look(self) -> bool:
        """Find the module's tensors as they are now. True if `trainable` has grown."""
        self._require_same_layers()
        thawed = [name for name, slot in self._frozen.items() if slot.may_change()]
        for name in thawed:
            self.trainable.append(self._frozen.pop(name).name)
        for slot in self._slots.values():
            if (array := slot.rebind()) is not None:
                self.params[slot.name] = array
        self.off_host = {n: s.tensor for n, s in self._slots.items() if s.staging is not None}
        return bool(thawed)

    def pull(self, *, only_written: bool = False) -> None:
        """Make `params` show the module as it is now."""
        self.look()
        self.stage(self.off_host, only_written=only_written)

    def push(self) -> None:
        """Make the module show `params`. Frozen tensors too: another worker may train them."""
        self.write_back(self.off_host)

    def stage(self, names: Iterable[str], *, only_written: bool = False) -> None:
        """With `only_written`, it copies only tensors that PyTorch has seen change."""
        for name in names:
            if not (only_written or name in self._frozen) or self._slots[name].is_stale:
                self._slots[name].stage()

    def write_back(self, names: Iterable[str]) -> None:
        for name in names:
            if (slot := self._slots[name]).staging is not None:
                slot.tensor.data.copy_(slot.staging)  # through .data, it counts as no write

    def mark_stale(self, names: Iterable[str]) -> None:
        """For tensors that have been written through `.data`."""
        for name in names:
            self._slots[name].staged_version = None

    def _require_same_layers(self) -> None:
        """A layer may be wrapped later on, as by torch.compile, but not replaced by another."""
        if [layer._modules for layer in self._layers] == self._children:
            return
        held = {*self._module.parameters(), *self._module.buffers()}
        if gone := [slot.name for slot in self._slots.values() if slot.tensor not in held]:
            raise ConfigurationError(
                f"{gone} left the module after it was wrapped, and their successors would not be "
                "shared: replace layers before wrapping"
            )
        self._note_layers()

    def _note_layers(self) -> None:
        self._layers = list(self._module.modules())
        self._children = [dict(layer._modules.items()) for layer in self._layers]


def _slots_of(module: nn.Module) -> list[_Slot]:
    if any(isinstance(m, nn.parallel.DistributedDataParallel) for m in module.modules()):
        raise ConfigurationError("voidps replaces DistributedDataParallel: pass the plain module")
    places = {
        id(tensor): (owner, attribute)
        for owner in module.modules()
        for attribute, tensor in (
            *owner.named_parameters(recurse=False),
            *owner.named_buffers(recurse=False),
        )
    }
    slots = []
    for key, tensor in module.state_dict(keep_vars=True).items():
        if id(tensor) not in places:
            continue  # extra state, which only the module understands
        if tensor.layout != torch.strided and not tensor.requires_grad:
            continue  # a constant, such as a graph's adjacency matrix
        name = key.replace("_orig_mod.", "")  # which torch.compile adds
        _check(name, tensor)
        slots.append(_Slot(name, *places[id(tensor)]))
    if not slots:
        raise ConfigurationError(f"this {type(module).__name__} has no parameters to share")
    return slots


def _check(name: str, tensor: Tensor) -> None:
    if nn.parameter.is_lazy(tensor):
        raise ConfigurationError(f"{name!r} is lazy and has no shape yet: call the module once")
    if tensor.is_meta:
        raise ConfigurationError(f"{name!r} is on the meta device, so it has no values to share")
    if tensor.layout != torch.strided or type(tensor.data) is not Tensor:
        raise ConfigurationError(f"{name!r} is sparse or sharded; only plain tensors can be shared")


def _untie(slots: list[_Slot]) -> list[_Slot]:
    """Leave out each slot whose memory lies within another's, or it would be moved twice."""
    by_storage: dict[object, list[_Slot]] = defaultdict(list)
    for slot in slots:
        if (tensor := slot.tensor).numel():
            by_storage[tensor.device, tensor.untyped_storage().data_ptr()].append(slot)
    for sharers in by_storage.values():
        whole: list[_Slot] = []
        for slot in sorted(sharers, key=lambda slot: -slot.tensor.numel()):
            holder = _holder(slot.tensor, whole)
            (holder.ties if holder else whole).append(slot)
    tied = {tie.name for slot in slots for tie in slot.ties}
    return [slot for slot in slots if slot.name not in tied]


def _holder(tensor: Tensor, candidates: Iterable[_Slot]) -> _Slot | None:
    start, stop = _span(tensor)
    for slot in candidates:
        other = slot.tensor
        low, high = _span(other)
        same_view = (low, other.shape, other.stride()) == (start, tensor.shape, tensor.stride())
        if same_view or (high - low == other.nbytes and low <= start and stop <= high):
            return slot
    return None


def _span(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()
