"""A module as a worker's local model, whose weights stay on their devices for as long as they can.

A call to the server starts with only the buffers on the host. The first time that it indexes the
weights, they are all *staged*: copied to the host, worked on there, and written back at its end.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from voidps.compression import BlockQuantiser, Span
from voidps.replica import Array, Codec, LocalModel, Weights, dense
from voidps.torch.device.weights import DeviceWeights
from voidps.torch.tensors import ModuleArrays

_Spans = tuple[Span, ...]


class ModuleModel(LocalModel):
    """The caller's thread must `look` before each call to the server."""

    def __init__(self, arrays: ModuleArrays) -> None:
        super().__init__(arrays.params, arrays.buffers)
        constants = tuple(sorted(arrays.left_out.checksums.items()))
        self.layout = replace(self.layout, constants=constants)
        self.on_device = DeviceWeights(self.layout)
        self.is_on_host = True
        """Whether this call finds all weights on the host."""
        self.loan = ExitStack()
        """While the module holds other weights, closing it gives the module its own back."""
        self._arrays = arrays
        self._buffer_checksums: dict[str, str] = {}
        self._lazy = _LazyWeights(self)
        self.set_trainable(arrays.trainable)
        self.look()

    @property
    def weights(self) -> Weights:
        return self._weights if self.is_on_host else self._lazy

    @property
    def host_weights(self) -> Weights:
        """As they are, without staging."""
        return self._weights

    def look(self) -> None:
        """Find the module's tensors, which of them are trained, and the caller's streams."""
        if self._arrays.look():
            self.set_trainable(self._arrays.trainable)
        if self._arrays.off_host or self.on_device.tensors:
            self.on_device.look_at(self._arrays.off_host)

    def pull(self) -> None:
        self.loan.close()  # a signal saves the worker's state wherever the script is
        away = self.on_device.tensors
        self.is_on_host = not away
        if buffers := [name for name in self._arrays.off_host if name not in away]:
            with self.as_caller():
                self._arrays.stage(buffers)
        self._buffer_checksums = {name: dense.checksum(self.params[name]) for name in buffers}
        self._bind_replaced()
        self._take_in(self._staged.keys() - away.keys())

    def push(self) -> None:
        away = self.on_device.tensors
        self._give_back(self._staged.keys() - (() if self.is_on_host else away.keys()))
        seen = self._buffer_checksums
        changed = [name for name in seen if dense.checksum(self.params[name]) != seen[name]]
        if names := [*changed, *(away if self.is_on_host else ())]:
            with self.as_caller():
                self._arrays.write_back(names)

    def stage(self) -> Weights:
        """Bring the weights to the host for the rest of this call."""
        if not self.is_on_host:
            away = self.on_device.tensors
            with self.as_caller():
                self._arrays.stage(away)
            self._take_in(self._staged.keys() & away.keys())
            for name, remainder in self.on_device.hand_over():
                rounded = self.layout.weights[name].flatten(self.params[name])
                np.add(rounded, remainder, out=self._weights[name])
            self.is_on_host = True
        return self._weights

    def add_on_device(
        self, spans: _Spans, payload: Array, factor: float, codec: BlockQuantiser, is_shared: bool
    ) -> None:
        self._arrays.mark_stale(name for name, _, _ in spans)
        self.on_device.add_change(spans, payload, factor, self._weights, codec, is_shared=is_shared)

    def as_caller(self) -> ExitStack:
        """The block in which the node's thread may use the caller's tensors."""
        with ExitStack() as stack:
            for transfers in self.on_device.transfers.values():
                stack.enter_context(transfers.as_caller())
            return stack.pop_all()


class _LazyWeights(Weights):
    """The devices know only `BlockQuantiser`. For another codec, the weights are staged."""

    def __init__(self, model: ModuleModel) -> None:
        self._model = model

    def __getitem__(self, name: str) -> Array:
        return self._model.stage()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._model.layout.weights)

    def __len__(self) -> int:
        return len(self._model.layout.weights)

    def __contains__(self, name: object) -> bool:
        return name in self._model.layout.weights

    def read_progress(self, spans: _Spans, shared: Mapping[str, Array], codec: Codec) -> Array:
        model = self._model
        if model.is_on_host or not isinstance(codec, BlockQuantiser):
            return model.stage().read_progress(spans, shared, codec)
        return model.on_device.read_progress(spans, model.host_weights, shared, codec)

    def add_change(self, spans: _Spans, payload: Array, factor: float, codec: Codec) -> None:
        if self._model.is_on_host or not isinstance(codec, BlockQuantiser):
            self._model.stage().add_change(spans, payload, factor, codec)
        else:
            self._model.add_on_device(spans, payload, factor, codec, is_shared=False)

    def fold_change(
        self, spans: _Spans, payload: Array, shared: Mapping[str, Array], codec: Codec
    ) -> None:
        if self._model.is_on_host or not isinstance(codec, BlockQuantiser):
            self._model.stage().fold_change(spans, payload, shared, codec)
        else:
            codec.add(payload, shared, spans)
            self._model.add_on_device(spans, payload, 1, codec, is_shared=True)

    def require_finite(
        self, shared: Mapping[str, Array], names: Collection[str], codec: Codec
    ) -> None:
        model = self._model
        away = {} if model.is_on_host else model.on_device.tensors
        if near := [name for name in names if name not in away]:
            model.host_weights.require_finite(shared, near, codec)
        model.on_device.require_finite(shared, [name for name in names if name in away])
