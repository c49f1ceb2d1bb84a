"""Arrays on the wire: type and shape go in the header, the bytes in a frame of their own."""

import math
from functools import cache
from typing import Any

import numpy as np

from voidps.wire.walk import Mismatch, Walk

MAX_DIMENSIONS = 32

_NUMPY_CODES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
_DTYPES = {
    dtype.str: dtype for dtype in (np.dtype(end + code) for code in _NUMPY_CODES for end in "<>")
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


@cache
def _ml_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def _check_elements(dtype: np.dtype[Any], elements: tuple[type, ...]) -> None:
    if not issubclass(dtype.type, elements):
        names = " or ".join(element.__name__ for element in elements)
        raise Mismatch(f"expected an array of {names}, got one of {dtype}")


def pack_array(array: Any, walk: Walk, elements: tuple[type, ...] = (np.generic,)) -> list[Any]:
    """Add the array's bytes to the frames, copied only if they are not in C order."""
    if not isinstance(array, (np.ndarray, np.generic)):  # arithmetic on 0-d arrays gives scalars
        raise Mismatch.expected("an array", array)
    _check_elements(array.dtype, elements)
    name = _NAMES.get(array.dtype)
    if name is None:
        name = array.dtype.name
        if name not in _ML_DTYPES or not array.dtype.isnative:
            raise Mismatch(f"arrays of type {array.dtype} cannot be sent")
    if array.ndim > MAX_DIMENSIONS:
        raise Mismatch(f"the array has more than {MAX_DIMENSIONS} dimensions")
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise Mismatch("a masked array would lose its mask")
    walk.frames.append(np.asarray(array).ravel().view(np.uint8).data)
    return [name, *array.shape]


def unpack_array(raw: Any, walk: Walk, elements: tuple[type, ...] = (np.generic,)) -> Any:
    """View the next frame as an array, copied only if it is unaligned or read-only."""
    if type(raw) is not list or not raw or type(raw[0]) is not str:
        raise Mismatch.expected("an array", raw)
    name, *shape = raw
    dtype = _DTYPES.get(name)
    if dtype is None:
        if name not in _ML_DTYPES:
            raise Mismatch(f"{name[:40]!r} is not an array type")
        dtype = _ml_dtype(name)
    _check_elements(dtype, elements)
    if len(shape) > MAX_DIMENSIONS or not all(type(n) is int and n >= 0 for n in shape):
        raise Mismatch("the array's shape is malformed")
    if walk.used == len(walk.frames):
        raise Mismatch("the array's frame is missing")
    frame = walk.frames[walk.used]
    walk.used += 1
    claimed, present = math.prod(shape) * dtype.itemsize, memoryview(frame).nbytes
    if claimed != present:
        raise Mismatch(f"the array claims {claimed} bytes, but its frame holds {present}")
    array = np.ndarray(shape, dtype, frame)
    flags = array.flags
    return array if flags.aligned and flags.writeable else array.copy()
