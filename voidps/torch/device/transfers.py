"""Work on a device from the node's thread, in order with the work of the caller's thread.

The caller waits while the node works. So arithmetic that is queued on the caller's stream comes
after its step and before its next one, with no events. Only copies use a side stream.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from voidps.replica import Array


class Transfers:
    """For a device without streams."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @staticmethod
    def of(device: torch.device) -> "Transfers":
        return _CudaTransfers(device) if device.type == "cuda" else Transfers(device)

    def follow_caller(self) -> None:
        """On the caller's thread: note its current stream."""

    def as_caller(self) -> contextlib.AbstractContextManager[None]:
        """On the node's thread: the block for all work on the device, transfers included."""
        return torch.inference_mode()  # which may write to the tensors of either mode

    def upload(self, array: Array) -> Tensor:
        """A flat array's copy on the device. The array may change as soon as this returns."""
        return torch.from_numpy(array.copy()).to(self.device)

    def download(self, tensor: Tensor) -> Array:
        """A flat tensor's values, for reading, once the work that is queued has made them."""
        return tensor.cpu().numpy()


class _CudaTransfers(Transfers):
    _MOST_PINNED_BYTES = 1 << 23
    """PyTorch never frees pinned memory, and larger arrays cross only once in a while."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._side = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self.follow_caller()

    def follow_caller(self) -> None:
        self._callers = torch.cuda.current_stream(self.device)

    @contextlib.contextmanager
    def as_caller(self) -> Iterator[None]:
        # The device comes first, or leaving the stream would open a context on device 0.
        with torch.cuda.device(self.device), torch.cuda.stream(self._callers), super().as_caller():
            yield

    def upload(self, array: Array) -> Tensor:
        if array.nbytes > self._MOST_PINNED_BYTES:
            return super().upload(array)
        pinned = _pinned(array.size, getattr(torch, array.dtype.name))
        np.copyto(pinned.numpy(), array)
        # The allocators hold each block back until the streams that use it have passed this point.
        with torch.cuda.stream(self._side):
            tensor = pinned.to(self.device, non_blocking=True)
        self._callers.wait_stream(self._side)
        tensor.record_stream(self._callers)
        return tensor

    def download(self, tensor: Tensor) -> Array:
        if tensor.nbytes > self._MOST_PINNED_BYTES:
            return super().download(tensor)
        pinned = _pinned(tensor.numel(), tensor.dtype)
        self._side.wait_stream(self._callers)
        with torch.cuda.stream(self._side):
            pinned.copy_(tensor, non_blocking=True)
        self._side.synchronize()
        return pinned.numpy()


def _pinned(size: int, dtype: torch.dtype) -> Tensor:
    return torch.empty(size, dtype=dtype, device="cpu", pin_memory=True)
