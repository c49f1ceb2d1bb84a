"""How voidps compiles its loops. Importing this module imports numba, which takes half a second.

A loop is compiled on its first call, kept on disk, and run without the GIL or fast-math. The disk
cache watches only the loop's own file: touch that after changing something that it inlines.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

__all__ = ["compiled", "inlined", "intrinsic", "kernel", "prefetch"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def compiled(function: _Function) -> _Function:
    """A loop that may allocate arrays."""
    return _compile(function, _nrt=True)


def kernel(function: _Function) -> _Function:
    """A loop that allocates nothing, and so does without numba's slow, atomic reference counts."""
    return _compile(function, _nrt=False)


def inlined(function: _Function) -> _Function:
    """A piece of a compiled loop."""
    register = extending.register_jitable(forceinline=True, error_model="numpy")
    return cast(_Function, register(function))


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """On a full disk the loop is only not kept."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own first imports all that compiling needs, and SciPy: half a second more.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            # Numba writes its index first, which may now name a file of an older source's code.
            with contextlib.suppress(OSError):
                Path(self._cache_file._index_path).unlink()


def _compile(function: _Function, **options: bool) -> _Function:
    loop = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written: compile in every process
        loop._cache = _OptionalCache(function)
    return cast(_Function, loop)


@intrinsic
def prefetch(_context: Any, _address: Any) -> Any:
    """Start to fetch the cache line at an address, for writing."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = builder.inttoptr(args[0], ir.IntType(8).as_pointer())
        write, keep_close, data = (ir.IntType(32)(flag) for flag in (1, 3, 1))
        operands = [address, write, keep_close, data]
        form = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=form), operands)
        return context.get_dummy_value()

    return types.void(types.int64), generate
