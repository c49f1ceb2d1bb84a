"""Eight float32 lanes as a numba type, in portable LLVM IR.

Rows are short, often under 64 columns, and numba's own vectoriser spends most of such a loop on
checks and remainders. LLVM lowers these operations to AVX, to pairs of NEON or SSE registers, or to
scalars. Nothing here checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from voidps.compression import jit

LANES = 8

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"voidps.float32x{LANES}")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [args[1]], inbounds=True)


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, LANES), order))


@jit.intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for a negative index that numba would add."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_element(context, builder, signature, args))

    return array.dtype(array, types.intp), emit


@jit.intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes that start at flat `index` of a contiguous float32 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = builder.bitcast(_element(context, builder, signature, args), _VECTOR.as_pointer())
        return builder.load(at, align=4)

    return _lanes(array, types.intp), emit


@jit.intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = builder.bitcast(_element(context, builder, signature, args), _VECTOR.as_pointer())
        builder.store(args[2], at, align=4)

    return types.void(array, types.intp, _lanes), emit


@jit.intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), args[0], _INT(0))
        return _shuffle(builder, first, first, [0] * LANES)

    return _lanes(types.float32), emit


@jit.intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the CPU can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, kind = f"llvm.fmuladd.v{LANES}f32", ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _lanes(_lanes, _lanes, _lanes), emit


@jit.intrinsic
def clip(_: Any, value: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, low, high = args
        x = builder.select(builder.fcmp_ordered(">", x, low), x, low)
        return builder.select(builder.fcmp_ordered("<", x, high), x, high)

    return _lanes(_lanes, _lanes, _lanes), emit


@jit.intrinsic
def sums(_: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    """The totals of six vectors in the first six lanes. Two more lanes repeat the last two."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def add(x: Any, y: Any, left: list[int], distance: int) -> Any:
            right = [lane + distance for lane in left]
            return builder.fadd(_shuffle(builder, x, y, left), _shuffle(builder, x, y, right))

        neighbours = [0, 2, 8, 10, 4, 6, 12, 14]
        ab, cd, ef = (add(args[i], args[i + 1], neighbours, 1) for i in (0, 2, 4))
        abcd, efef = add(ab, cd, neighbours, 1), add(ef, ef, neighbours, 1)
        return add(abcd, efef, [0, 1, 2, 3, 8, 9, 10, 11], 4)

    return _lanes(*[_lanes] * 6), emit


def _define(operation: Any, instruction: str) -> None:
    @jit.intrinsic
    def lanewise(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args)

        return _lanes(_lanes, _lanes), emit

    @overload(operation)
    def choose(a, b):  # type: ignore[no-untyped-def]  # numba compares this to the lambda's
        return (lambda a, b: lanewise(a, b)) if a == b == _lanes else None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
