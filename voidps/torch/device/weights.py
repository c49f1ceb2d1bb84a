"""Reading progress from tensors on their devices, and adding changes to them there.

Two kinds of flat tensor lie beside the module's, each made on its first use:

- A *mirror* of a shared weight, from which progress is measured. It gets each published change.
- A 16-bit weight's *remainder*: the digits that its type rounds away. The weight is their sum.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from voidps.compression import BlockQuantiser, Span
from voidps.compression.blocks.spans import BLOCK
from voidps.errors import NonFiniteUpdateError
from voidps.replica import Array, Layout
from voidps.torch.device import quantising
from voidps.torch.device.batches import Batch, batches_of
from voidps.torch.device.transfers import Transfers

_Tensors = dict[str, Tensor]


class DeviceWeights:
    """In its methods, `host` holds each weight flat, as it was when last on the host."""

    def __init__(self, layout: Layout) -> None:
        self.tensors: _Tensors = {}
        """The weights that are on a device, real and without autograd."""
        self.transfers: dict[torch.device, Transfers] = {}
        self._layout = layout
        self._mirrors: _Tensors = {}
        self._remainders: _Tensors = {}

    def look_at(self, tensors: _Tensors) -> None:
        """On the caller's thread: take note of all its tensors that are on a device."""
        devices = {name: tensor.device for name, tensor in tensors.items()}
        for device in set(devices.values()):
            if device not in self.transfers:
                self.transfers[device] = Transfers.of(device)
            self.transfers[device].follow_caller()
        self.tensors = {
            name: torch.view_as_real(tensor.data) if tensor.is_complex() else tensor.data
            for name, tensor in tensors.items()
            if name in self._layout.weights
        }
        for beside in (self._mirrors, self._remainders):
            for name in [name for name in beside if beside[name].device != devices.get(name)]:
                del beside[name]

    def hand_over(self) -> Iterable[tuple[str, Array]]:
        """Give up the remainders, and the mirrors, since the host may now change any weight."""
        self._mirrors.clear()
        while self._remainders:
            name, remainder = self._remainders.popitem()
            with self._transfers_of(name).as_caller():
                values = self._transfers_of(name).download(remainder)
            yield name, values

    def read_progress(
        self,
        spans: tuple[Span, ...],
        host: Mapping[str, Array],
        shared: Mapping[str, Array],
        codec: BlockQuantiser,
    ) -> Array:
        payload = np.empty(codec.nbytes(spans, self._layout), np.uint8)
        for batch in batches_of(spans, codec.bits, self._layout, self._home):
            if batch.is_padded:
                with self._transfers_of(batch.spans[0][0]).as_caller():
                    batch.put(self._encode(batch, host, shared, codec.bits), payload)
            else:
                batch.put(codec.encode(host, shared, batch.spans), payload)
        return payload

    def add_change(
        self,
        spans: tuple[Span, ...],
        payload: Array,
        factor: float,
        host: Mapping[str, Array],
        codec: BlockQuantiser,
        *,
        is_shared: bool,
    ) -> None:
        codec.check(payload, spans, self._layout)
        for batch in batches_of(spans, codec.bits, self._layout, self._home):
            if not batch.is_padded:
                codec.add(batch.take(payload), host, batch.spans, factor)
                continue
            name = batch.spans[0][0]
            transfers, dtype = self._transfers_of(name), _flat_type(self.tensors[name])
            with transfers.as_caller():
                encoded = transfers.upload(batch.take(payload))
                change = quantising.decode(encoded, codec.bits, factor, dtype)
                self._add(batch.spans, change, host)
                if is_shared:
                    _add_to(self._mirrors, batch.spans, change)

    def require_finite(self, shared: Mapping[str, Array], names: Collection[str]) -> None:
        """It waits once for each device and type, and only the tensors' norms cross."""
        groups: dict[Hashable, list[str]] = defaultdict(list)
        for name in names:
            if self.tensors[name].numel():
                groups[self._home(name)].append(name)
        for group in groups.values():
            transfers = self._transfers_of(group[0])
            with transfers.as_caller():
                norms = torch.stack(torch._foreach_norm([self.tensors[name] for name in group]))
                # Finite numbers can have an infinite norm, above all in float16.
                for index in np.flatnonzero(~transfers.download(norms.isfinite())):
                    new = self.tensors[group[index]].reshape(-1)
                    if not new.isfinite().all():
                        old = self._mirror(group[index], shared)
                        if not (new.isfinite() | _has_stayed(new, old)).all():
                            raise _spoilt(group[index])

    def _home(self, name: str) -> Hashable:
        tensor = self.tensors.get(name)
        return None if tensor is None else (tensor.device, tensor.dtype)

    def _transfers_of(self, name: str) -> Transfers:
        return self.transfers[self.tensors[name].device]

    def _mirror(self, name: str, shared: Mapping[str, Array]) -> Tensor:
        if name not in self._mirrors:
            self._mirrors[name] = self._transfers_of(name).upload(shared[name])
        return self._mirrors[name]

    def _remainder(self, name: str, host: Mapping[str, Array]) -> Tensor:
        if name not in self._remainders:
            precise = self._transfers_of(name).upload(host[name])
            self._remainders[name] = _rounded_away(precise, precise.to(self.tensors[name].dtype))
        return self._remainders[name]

    def _flat(self, spans: Sequence[Span]) -> _Tensors:
        """Views of the spans' tensors, or copies of those that are not contiguous."""
        return {name: self.tensors[name].reshape(-1) for name, _, _ in spans}

    def _values(self, flat: _Tensors, spans: Sequence[Span], host: Mapping[str, Array]) -> Tensor:
        values = _gather(flat, spans)
        if values.dtype == _flat_type(values):
            return values
        return _gather({name: self._remainder(name, host) for name in flat}, spans).add_(values)

    def _encode(
        self, batch: Batch, host: Mapping[str, Array], shared: Mapping[str, Array], bits: int
    ) -> Array:
        flat, transfers = self._flat(batch.spans), self._transfers_of(batch.spans[0][0])
        counts, new = transfers.upload(batch.counts), self._values(flat, batch.spans, host)
        old = _gather({name: self._mirror(name, shared) for name in flat}, batch.spans)
        progress = new - old
        encoded = transfers.download(quantising.encode(progress.view(-1, BLOCK), counts, bits))
        if encoded[-1]:
            return encoded
        progress.masked_fill_(_has_stayed(new, old), 0)
        if not progress.isfinite().all():
            parts = zip(batch.spans, _scatter(progress, batch.spans), strict=True)
            raise _spoilt(next(span[0] for span, part in parts if not part.isfinite().all()))
        if bits != quantising.EXACT:
            progress.clamp_(torch.finfo(torch.float32).min, torch.finfo(torch.float32).max)
        return transfers.download(quantising.encode(progress.view(-1, BLOCK), counts, bits))

    def _add(self, spans: Sequence[Span], change: Tensor, host: Mapping[str, Array]) -> None:
        flat = self._flat(spans)
        if (dtype := flat[spans[0][0]].dtype) == change.dtype:
            _add_to(flat, spans, change)
        else:
            precise = self._values(flat, spans, host).add_(change)
            rounded = precise.to(dtype)
            for targets, values in (
                (flat, rounded),
                (self._remainders, _rounded_away(precise, rounded)),
            ):
                parts = [targets[name][start:stop] for name, start, stop in spans]
                torch._foreach_copy_(parts, _scatter(values, spans))
        for name, values in flat.items():
            if not (tensor := self.tensors[name]).is_contiguous():
                tensor.copy_(values.clone().view(tensor.shape))  # `values` may be a view of it


def _flat_type(tensor: Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def _gather(flat: _Tensors, spans: Sequence[Span]) -> Tensor:
    """A copy of the spans, one after another, each filled up to whole blocks with zeros."""
    parts, zeros = [], flat[spans[0][0]].new_zeros(BLOCK)
    for name, start, stop in spans:
        parts.append(flat[name][start:stop])
        if missing := (start - stop) % BLOCK:
            parts.append(zeros[:missing])
    return torch.cat(parts)


def _scatter(gathered: Tensor, spans: Sequence[Span]) -> list[Tensor]:
    """A view of each span in what `_gather` has made."""
    sizes = [size for _, start, stop in spans for size in (stop - start, (start - stop) % BLOCK)]
    return list(gathered.split_with_sizes(sizes)[::2])


def _add_to(flat: _Tensors, spans: Sequence[Span], change: Tensor) -> None:
    """Spans of tensors that `flat` lacks are left out."""
    parts = zip(spans, _scatter(change, spans), strict=True)
    if pairs := [(flat[name][a:b], part) for (name, a, b), part in parts if name in flat]:
        torch._foreach_add_([target for target, _ in pairs], [part for _, part in pairs])


def _rounded_away(precise: Tensor, rounded: Tensor) -> Tensor:
    return (precise - rounded).nan_to_num_(0, 0, 0)


def _has_stayed(new: Tensor, old: Tensor) -> Tensor:
    return (new == old) | (new.isnan() & old.isnan())


def _spoilt(name: str) -> NonFiniteUpdateError:
    return NonFiniteUpdateError(f"the step made {name!r} NaN or infinite, and was undone")
