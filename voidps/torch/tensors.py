"""A module's parameters and buffers as the named NumPy arrays that a server updates in place.

A CPU tensor and its array are the same memory. A tensor on another device has a staging buffer,
which `stage` fills and `write_back` copies to the device.
"""

from collections.abc import Container, Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from voidps.errors import ConfigurationError
from voidps.node import dtype_named
from voidps.replica import Array
from voidps.torch.changes.frozen import FrozenTensors
from voidps.torch.changes.structure import Structure
from voidps.torch.changes.watch import MEMORY, WRITES, Watch
from voidps.torch.places import TensorPlace, places_of

_STATISTICS = ("running_mean", "running_var")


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
    """A shared place, and its array."""

    def __init__(self, place: TensorPlace) -> None:
        self.place = place
        self.staging: Tensor | None = None
        self._form: tuple[object, torch.Size, torch.dtype] | None = None
        self._first_stamp = place.stamp
        self.staged_version: object = None

    def may_change(self) -> bool:
        """Whether it is trained, or has been written to, as a moving average of weights is."""
        place = self.place
        return place.is_trained or self._first_stamp is None or place.stamp != self._first_stamp

    @property
    def is_stale(self) -> bool:
        """Whether the tensor has been written to, or replaced, since it was last staged."""
        stamp = self.place.stamp
        return stamp is None or self.staged_version != (self.place.tensor.data_ptr(), stamp)

    def stage(self) -> None:
        if self.staging is not None:
            tensor = self.place.tensor
            self.staging.copy_(tensor.detach())
            self.staged_version = (tensor.data_ptr(), self.place.stamp)

    def rebind(self) -> Array | None:
        """The tensor's array, if it is not the one that was last returned."""
        tensor = self.place.tensor
        staged = needs_staging(tensor)
        memory = None if staged else (tensor.data_ptr(), tensor.stride())
        form = (memory, tensor.shape, tensor.dtype)
        if form == self._form:
            return None
        if self._form and form[1:] != self._form[1:]:
            raise ConfigurationError(
                f"{self.place.name!r} was {self._form[2]} {tuple(self._form[1])} when the module "
                f"was wrapped, and is now {tensor.dtype} {tuple(tensor.shape)}. Change it before "
                "wrapping, or call finish() and wrap the module again"
            )
        self._form, self.staging = form, None
        if staged:
            with torch.inference_mode(False):  # the node's thread writes to it too
                self.staging = torch.empty(
                    tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda
                )
            self.stage()
        try:
            return as_array(tensor if self.staging is None else self.staging)
        except TypeError:
            raise ConfigurationError(
                f"{self.place.name!r} has the unsupported type {tensor.dtype}"
            ) from None


class ModuleArrays:
    """What a module's `state_dict` holds, with tied tensors under their first name only."""

    def __init__(self, module: nn.Module, *, share_frozen: bool = True) -> None:
        self._all_places = places = places_of(module)
        self.left_out = FrozenTensors(() if share_frozen else places)
        self.places = {p.name: p for p in places if p.name not in self.left_out.checksums}
        """Those that are shared."""
        if not self.places:
            kind = "parameters" if share_frozen else "parameters that require a gradient"
            raise ConfigurationError(f"this {type(module).__name__} has no {kind} to share")
        self._structure = Structure(module, places)
        self._slots = {name: _Slot(place) for name, place in self.places.items()}
        self.params: dict[str, Array] = {}
        self.off_host: dict[str, Tensor] = {}
        """The tensors that have a staging buffer, as `look` last found them."""
        self.buffers = _buffer_groups(self.places.values())
        self._frozen = {n: s for n, s in self._slots.items() if s.place.is_parameter}
        self.trainable: list[str] = []
        """It only grows: a layer that is frozen again may still have progress to hand in."""
        parameters = [slot.place for slot in self._frozen.values()]
        self._memory, self._writes = Watch(parameters, MEMORY), Watch(parameters, WRITES)
        # Apart, since many modules replace a buffer in every step.
        self._buffers_memory = Watch((self.places[name] for name in self.buffers), MEMORY)
        self.look()

    def parameter_names(self) -> dict[Tensor, str]:
        names: dict[Tensor, str] = {}
        for place in self._all_places:
            for each in place.with_ties:
                names.setdefault(each.tensor, each.name)
        return names

    def tensors(self) -> set[Tensor]:
        """Those that are shared."""
        return {each.tensor for place in self.places.values() for each in place.with_ties}

    def require_unchanged(self) -> None:
        """Raise if the module has changed in a way that the job could not follow."""
        self._structure.require_unchanged()
        self.left_out.require_unchanged()

    def look(self) -> bool:
        """Find the module's tensors as they are now. True if `trainable` has grown."""
        trained = len(self.trainable)
        self._writes.on_change(self._thaw)
        self._memory.on_change(lambda: self._rebind(self._slots))
        self._buffers_memory.on_change(lambda: self._rebind(self.buffers))
        return len(self.trainable) > trained

    def _thaw(self) -> None:
        if thawed := [name for name, slot in self._frozen.items() if slot.may_change()]:
            self.trainable += [self._frozen.pop(name).place.name for name in thawed]
            self._writes = Watch((slot.place for slot in self._frozen.values()), WRITES)

    def _rebind(self, names: Iterable[str]) -> None:
        for name in names:
            slot = self._slots[name]
            if (array := slot.rebind()) is not None:
                self.params[name] = array
            if slot.staging is not None:
                self.off_host[name] = slot.place.tensor
            elif self.off_host:
                self.off_host.pop(name, None)

    def pull(self, *, only_written: bool = False) -> None:
        """Make `params` show the module as it is now."""
        self.require_unchanged()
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
                slot.place.write(slot.staging)

    def mark_stale(self, names: Iterable[str]) -> None:
        """For tensors that have been written through `.data`."""
        for name in names:
            self._slots[name].staged_version = None


def _buffer_groups(places: Iterable[TensorPlace]) -> dict[str, str]:
    """A layer's buffers are a group, named after the first. Known statistics are in none."""
    firsts: dict[nn.Module, str] = {}
    return {
        p.name: "" if p.attribute in _STATISTICS else firsts.setdefault(p.owner, p.name)
        for p in places
        if not p.is_parameter
    }
