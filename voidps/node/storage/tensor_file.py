"""Safetensors files, a block at a time.

The library's writer wants every array whole and contiguous in memory. A sharded table is neither,
so the header is written here and the blocks follow as they come.
"""

import contextlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from voidps.errors import ConfigurationError

Array = NDArray[Any]

BLOCK_BYTES = 8 << 20
MAX_HEADER_BYTES = 100_000_000

_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


def dtype_named(name: str) -> np.dtype[Any]:
    """NumPy knows bfloat16 only once ml_dtypes is imported, which takes over a second."""
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


@dataclass(frozen=True)
class Form:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def row_blocks(self) -> Iterator[Any]:
        """Indices along the first axis that cover the array in blocks of a few megabytes."""
        if not self.shape:
            yield ...
        elif self.nbytes:
            rows = max(1, BLOCK_BYTES * self.shape[0] // self.nbytes)
            for start in range(0, self.shape[0], rows):
                yield slice(start, min(start + rows, self.shape[0]))


class TensorWriter:
    """Writes beside `path`. Only `commit` puts the file in its place, whole."""

    def __init__(self, path: Path, forms: Mapping[str, Form], metadata: dict[str, str]) -> None:
        # Widest first, so that every array is aligned for those who map the file.
        self.order = sorted(forms, key=lambda name: (-forms[name].dtype.itemsize, name))
        self.partial = path.with_name(f"{path.name}.partial")
        self._path = path
        header: dict[str, Any] = {"__metadata__": metadata}
        offset = 0
        for name in self.order:
            end = offset + forms[name].nbytes
            header[name] = _describe(forms[name]) | {"data_offsets": [offset, end]}
            offset = end
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        if len(text) > MAX_HEADER_BYTES:
            raise ConfigurationError(
                f"{path.name} would not open again: the names and shapes of its {len(forms):,} "
                f"arrays take {len(text):,} bytes, and safetensors reads {MAX_HEADER_BYTES:,}"
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        self.partial.write_bytes(b"")
        self._unwritten = len(text).to_bytes(8, "little") + text

    def write(self, array: Array) -> None:
        """Append the next array in `order`, or the next rows of it."""
        with self._appending() as file:
            for rows in Form(array.dtype, array.shape).row_blocks():
                block = np.ascontiguousarray(array[rows], array.dtype.newbyteorder("<"))
                file.write(block.reshape(-1).view(np.uint8).data)

    def commit(self) -> None:
        with self._appending() as file:
            file.flush()
            os.fsync(file.fileno())
        self.partial.replace(self._path)

    def discard(self) -> None:
        """Remove whatever was not committed."""
        self.partial.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _appending(self) -> Iterator[BinaryIO]:
        """The file is closed between calls, so a writer whose task is cancelled leaks nothing."""
        with self.partial.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(self._unwritten)
            self._unwritten = b""
            yield file


def _describe(form: Form) -> dict[str, Any]:
    """Safetensors lacks some types. They gain a last axis: of two floats, or of their bytes."""
    if code := _CODES.get(form.dtype.name):
        return {"dtype": code, "shape": form.shape}
    if form.dtype.name == "complex128":
        return {"dtype": "F64", "shape": (*form.shape, 2)}
    return {"dtype": "U8", "shape": (*form.shape, form.dtype.itemsize)}


@dataclass(frozen=True)
class SavedTensor(Form):
    """An array in a checkpoint, not read yet."""

    path: Path
    key: str

    def fits(self, array: Array) -> bool:
        return (self.shape, self.dtype) == (array.shape, array.dtype)

    def read_into(self, array: Array, first_column: int = 0) -> None:
        """Fill `array` with as many columns as it has."""
        spans: list[tuple[Any, Any]]
        if len(self.shape) == 1:
            blocks = Form(self.dtype, array.shape).row_blocks()
            spans = [(b, slice(first_column + b.start, first_column + b.stop)) for b in blocks]
        else:
            columns = [slice(None)] * (array.ndim - 2)
            columns += [slice(first_column, first_column + width) for width in array.shape[-1:]]
            spans = [(rows, (rows, *columns)) for rows in self.row_blocks()]
        for rows, span in spans:
            # Opened anew for each block, because mapped pages count as the node's memory.
            with safe_open(self.path, "numpy") as file:
                block = file.get_slice(self.key)[span] if self.shape else file.get_tensor(self.key)
            flat = np.ascontiguousarray(block).reshape(-1).view(self.dtype)
            array[rows] = flat.reshape(array[rows].shape)

    def read(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        self.read_into(array)
        return array
