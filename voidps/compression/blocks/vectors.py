"""The quantiser's arithmetic on whole vectors, in portable LLVM IR. Nothing here checks bounds.

The order of all operations is written out, so it is the same whatever the CPU's vector width.
`bits` is a tuple of that length: numba knows a tuple's length, but not a number's value.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from voidps.compression.blocks.spans import BLOCK
from voidps.compression.jit import intrinsic

LANES = 16
_WIDE = 64
_FLOAT, _DOUBLE, _BYTE, _INT = ir.FloatType(), ir.DoubleType(), ir.IntType(8), ir.IntType(32)
_ROUNDER = 1.5 * 2**23
"""Adding it leaves a small float32's nearest integer in the lowest bits."""


def _constant(kind: Any, values: Any) -> Any:
    return ir.Constant(ir.VectorType(kind, len(values)), list(values))


def _like(vector: Any, value: float) -> Any:
    return ir.Constant(vector.type, [value] * vector.type.count)


def _as(builder: Any, vector: Any, kind: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(kind, vector.type.count))


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, _constant(_INT, lanes))


def _splat(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, _INT(0))
    return _pick(builder, one, [0] * count)


def _at(builder: Any, pointer: Any, index: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [_INT(index)]), kind.as_pointer())


def _quarters(builder: Any, pointer: Any, element: Any = _FLOAT) -> list[Any]:
    kind = ir.VectorType(element, _WIDE)
    return [builder.load(_at(builder, pointer, i, kind), align=1) for i in range(0, BLOCK, _WIDE)]


def _unsigned(builder: Any, floats: Any) -> Any:
    """The bits of the magnitudes. They are ordered as the magnitudes are, with NaN on top."""
    words = _as(builder, floats, _INT)
    return builder.and_(words, _like(words, 0x7FFFFFFF))


@intrinsic
def new_block(_context: Any) -> Any:
    """A pointer to a block of float32 on the stack."""

    def generate(_context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        block = cgutils.alloca_once(builder, ir.ArrayType(_FLOAT, BLOCK))
        block.align = 64
        return builder.bitcast(block, _FLOAT.as_pointer())

    return types.CPointer(types.float32)(), generate


@intrinsic
def subtract_block(_context: Any, new: Any, old: Any, block: Any) -> Any:
    """`block = new - old`, rounded to float32."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        element, kind = context.get_value_type(new.dtype), ir.VectorType(_FLOAT, _WIDE)
        pairs = zip(*(_quarters(builder, pointer, element) for pointer in args[:2]), strict=True)
        for index, pair in enumerate(pairs):
            difference = builder.fptrunc(builder.fsub(*pair), kind)
            builder.store(difference, _at(builder, args[2], index * _WIDE, kind), align=4)

    return types.void(new, old, block), generate


@intrinsic
def magnitude(_context: Any, block: Any, bits: Any) -> Any:
    """The Euclidean norm for 1 and 2 bits, or else the largest magnitude. A NaN gives NaN.

    It combines the block's second half with its first, and so on until one value is left.
    """

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def combine(x: Any, y: Any) -> Any:
            if len(bits) > 2:
                return builder.select(builder.icmp_signed(">", x, y), x, y)
            return builder.fadd(x, y)

        def size_of(values: Any) -> Any:
            if len(bits) > 2:
                return _unsigned(builder, values)
            wide = builder.fpext(values, ir.VectorType(_DOUBLE, _WIDE))
            return builder.fmul(wide, wide)  # in float32 it could overflow, or vanish

        a, b, c, d = map(size_of, _quarters(builder, args[0]))
        left = combine(combine(a, c), combine(b, d))
        while half := left.type.count // 2:
            left = combine(*(_pick(builder, left, range(i, i + half)) for i in (0, half)))
        total = builder.extract_element(left, _INT(0))
        if len(bits) > 2:
            return builder.bitcast(total, _FLOAT)
        root = builder.call(builder.module.declare_intrinsic("llvm.sqrt", [_DOUBLE]), [total])
        return builder.fptrunc(root, _FLOAT)

    return types.float32(block, bits), generate


def _codes(builder: Any, values: Any, scale: Any, bits: int) -> Any:
    """A byte for each value, or a bit for 1 bit."""
    is_negative = builder.fcmp_ordered("<", values, _like(values, 0))
    small = ir.VectorType(_BYTE, _WIDE)
    if bits == 1:
        return is_negative
    if bits == 2:
        sizes = _as(builder, _unsigned(builder, values), _FLOAT)
        is_far = builder.fcmp_ordered(
            ">", sizes, _splat(builder, builder.fadd(scale, scale), _WIDE)
        )
        codes = builder.xor(builder.sext(is_negative, small), builder.zext(is_far, small))
    else:
        is_zero = builder.fcmp_ordered("==", scale, _FLOAT(0))
        inverse = builder.select(is_zero, scale, builder.fdiv(_FLOAT(1), scale))
        levels, top = builder.fmul(values, _splat(builder, inverse, _WIDE)), 2 ** (bits - 1) - 1
        for order, limit in (("<", _like(levels, top)), (">", _like(levels, -top))):
            levels = builder.select(builder.fcmp_ordered(order, levels, limit), levels, limit)
        rounded = builder.fadd(levels, _like(levels, _ROUNDER))
        codes = builder.trunc(_as(builder, rounded, _INT), small)
    return builder.and_(codes, _like(codes, 2**bits - 1))


@intrinsic
def pack_block(_context: Any, block: Any, _scale: Any, _address: Any, bits: Any) -> Any:
    """Write a whole block's codes."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        width, out = len(bits), builder.inttoptr(args[2], _BYTE.as_pointer())
        nbytes, in_a_byte = _WIDE * width // 8, 8 // width
        for index, values in enumerate(_quarters(builder, args[0])):
            codes = _codes(builder, values, args[1], width)
            if width == 1:
                codes = builder.bitcast(codes, ir.IntType(_WIDE))
            elif width < 8:
                words = builder.bitcast(codes, ir.VectorType(ir.IntType(8 * in_a_byte), nbytes))
                for shift in (4,) if width == 4 else (6, 12):
                    words = builder.or_(words, builder.lshr(words, _like(words, shift)))
                codes = builder.trunc(words, ir.VectorType(_BYTE, nbytes))
            builder.store(codes, _at(builder, out, index * nbytes, codes.type), align=1)

    return types.void(block, types.float32, types.int64, bits), generate


def _levels(builder: Any, address: Any, bits: int) -> Any:
    """What `LANES` codes of 2 bits or more stand for, as int32."""
    if bits == 8:
        pointer = builder.inttoptr(address, ir.VectorType(_BYTE, LANES).as_pointer())
        return builder.sext(builder.load(pointer, align=1), ir.VectorType(_INT, LANES))
    pointer = builder.inttoptr(address, ir.VectorType(_INT, bits // 2).as_pointer())
    firsts = range(0, LANES * bits, bits)
    words = _pick(builder, builder.load(pointer, align=1), [first // 32 for first in firsts])
    on_top = builder.shl(words, _constant(_INT, [32 - bits - first % 32 for first in firsts]))
    if bits == 2:
        return builder.or_(builder.ashr(on_top, _like(words, 29)), _like(words, 1))
    return builder.ashr(on_top, _like(words, 32 - bits))


@intrinsic
def add_lanes(
    _context: Any, target: Any, _codes: Any, _part: Any, _scale: Any, factor: Any, bits: Any
) -> Any:
    """`target += factor * (level * scale)` for one part, of `LANES` values, of a block."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer, address, part, scale, gain, _ = args
        address = builder.add(address, builder.mul(part, part.type(LANES * len(bits) // 8)))
        kind = ir.VectorType(gain.type, LANES)
        if len(bits) == 1:
            word = builder.load(builder.inttoptr(address, ir.IntType(LANES).as_pointer()), align=1)
            is_negative = builder.bitcast(word, ir.VectorType(ir.IntType(1), LANES))
            step = _splat(builder, builder.fmul(scale, gain), LANES)
            change = builder.select(is_negative, builder.fneg(step), step)
        else:
            levels = builder.sitofp(_levels(builder, address, len(bits)), kind)
            decoded = builder.fmul(levels, _splat(builder, scale, LANES))
            change = builder.fmul(decoded, _splat(builder, gain, LANES))
        pointer = builder.gep(builder.bitcast(pointer, kind.as_pointer()), [part])
        builder.store(builder.fadd(builder.load(pointer, align=1), change), pointer, align=1)

    return types.void(target, types.int64, types.int64, factor, factor, bits), generate


@intrinsic
def nearest_bfloat16(_context: Any, _value: Any) -> Any:
    """The bits of the bfloat16 nearest to a float32 magnitude. Ties go up."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.lshr(builder.add(builder.bitcast(args[0], _INT), _INT(0x8000)), _INT(16))

    return types.int32(types.float32), generate


@intrinsic
def from_bfloat16(_context: Any, _word: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(args[0], _INT(16)), _FLOAT)

    return types.float32(types.int32), generate
