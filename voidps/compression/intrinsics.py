"""The few machine operations that the kernels need and numba lacks, in portable LLVM IR."""

from typing import Any

from llvmlite import ir
from numba import types

from voidps.compression.jit import inlined, intrinsic, prefetch

BLOCK = 64
_INT64 = ir.IntType(64)

FETCHED_BYTES = 1024
_LINE_BYTES, _PAGE_BYTES = 64, 4096


@inlined
def fetch_ahead(address: int) -> None:
    """Prefetch `FETCHED_BYTES`, a page further on. The CPU's own prefetcher stops at each page."""
    for line in range(0, FETCHED_BYTES, _LINE_BYTES):
        prefetch(address + _PAGE_BYTES + line)


@intrinsic
def pointer_at(_context: Any, address: Any, like: Any) -> Any:
    """A pointer to values of the type of `like`. Indexing it checks nothing."""
    pointer = types.CPointer(like)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return pointer(types.int64, like), generate


@intrinsic
def cast_like(_context: Any, value: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return context.cast(builder, args[0], value, like)

    return like(value, like), generate


@intrinsic
def trailing_zeros(_context: Any, _word: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), generate


@intrinsic
def load_word(_context: Any, _address: Any) -> Any:
    """Eight bytes, which need not be aligned."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], _INT64.as_pointer()), align=1)

    return types.int64(types.int64), generate


@intrinsic
def store_word(_context: Any, _address: Any, _word: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        builder.store(args[1], builder.inttoptr(args[0], _INT64.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), generate


@intrinsic
def far_apart(_context: Any, first: Any, second: Any, _start: Any, threshold: Any) -> Any:
    """A bit for each of `BLOCK` pairs whose bits differ and whose distance is not below threshold.

    A distance of NaN is not below anything. The comparison runs on whole vectors, with no branch.
    """

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        floats = ir.VectorType(context.get_value_type(threshold), BLOCK)
        bits = ir.VectorType(ir.IntType(threshold.bitwidth), BLOCK)
        new, old = (
            builder.load(
                builder.bitcast(builder.gep(pointer, [args[2]]), floats.as_pointer()), align=1
            )
            for pointer in args[:2]
        )
        limit = builder.insert_element(ir.Constant(floats, None), args[3], ir.IntType(32)(0))
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), BLOCK), None)
        limit = builder.shuffle_vector(limit, limit, first_lane)
        no_sign = ir.Constant(bits, [(1 << threshold.bitwidth - 1) - 1] * BLOCK)
        distance = builder.and_(builder.bitcast(builder.fsub(new, old), bits), no_sign)
        far = builder.fcmp_unordered(">=", builder.bitcast(distance, floats), limit)
        differ = builder.icmp_unsigned("!=", builder.bitcast(new, bits), builder.bitcast(old, bits))
        return builder.bitcast(builder.and_(far, differ), _INT64)

    return types.int64(first, second, types.int64, threshold), generate
