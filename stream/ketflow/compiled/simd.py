"""A vector of 16 float32 lanes for numba code.

LLVM maps it onto what the processor has: one AVX-512 register, two of AVX2 or four of NEON.
Lanes never mix, except in `total`, `any_lane` and `transpose`. Vectors take
`+ - * / < > >=` and `abs`, and a number in place of a vector fills every lane.

Memory is a C-contiguous float32 array of any shape, or a `pointer` into one, and is indexed by
flat element. Nothing is bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

Vector: TypeAlias = Any
Pointer: TypeAlias = Any

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTS = ir.VectorType(_I32, LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    """The numba type of a vector, and of the mask that comparing two gives."""


vector = _Lanes("float32x16")
mask = _Lanes("boolx16")
register_model(_Lanes)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS if kind == vector else _BITS)
)


_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic  # numba's own has no types


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _math(name: str) -> Callable[..., Any]:
    return lambda builder, *args: _call(builder, f"llvm.{name}.v16f32", _FLOATS, *args)


def _broadcast(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, value, _I32(0)), empty, _INTS(None))


def _lanewise(emit: Callable[..., Any], kinds: tuple[Any, ...], result: Any = vector) -> Any:
    """Type an operation on vectors, turning any number among its arguments into one."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vectors = [
            arg
            if isinstance(kind, _Lanes)
            else _broadcast(builder, context.cast(builder, arg, kind, types.float32))
            for arg, kind in zip(args, kinds, strict=True)
        ]
        return emit(builder, *vectors)

    return result(*kinds), generate


def _unary(emit: Callable[..., Any], result: Any = vector) -> Any:
    return _intrinsic(lambda _, a: _lanewise(emit, (a,), result))


def _binary(emit: Callable[..., Any], result: Any = vector) -> Any:
    return _intrinsic(lambda _, a, b: _lanewise(emit, (a, b), result))


def _ternary(emit: Callable[..., Any]) -> Any:
    return _intrinsic(lambda _, a, b, c: _lanewise(emit, (a, b, c)))


def _sum_of_lanes(builder: Any, a: Any) -> Any:
    for step in (8, 4, 2, 1):
        a = builder.fadd(a, builder.shuffle_vector(a, a, _INTS([i ^ step for i in range(LANES)])))
    return builder.extract_element(a, _I32(0))


def _pick(comparison: str) -> Callable[..., Any]:
    """Choose b where it compares so with a. A NaN in a comes through."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, b, a), b, a)


def _on_bits(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda builder, *args: builder.bitcast(
        emit(builder, *(builder.bitcast(arg, _INTS) for arg in args)), _FLOATS
    )


def _fraction_of_product(builder: Any, a: Any, factor: float) -> Any:
    product = builder.fmul(builder.fpext(a, _DOUBLES), _DOUBLES([factor] * LANES))
    whole = _call(builder, "llvm.rint.v16f64", _DOUBLES, product)
    return builder.fptrunc(builder.fsub(product, whole), _FLOATS)


splat = _unary(lambda _, a: a)
sqrt = _unary(_math("sqrt"))
rint = _unary(_math("rint"))
fma = _ternary(_math("fmuladd"))  # a * b + c
minimum = _binary(_pick("<"))
maximum = _binary(_pick(">"))
select = _ternary(ir.IRBuilder.select)  # select(a < b, where_true, where_false)
total = _unary(_sum_of_lanes, types.float32)
any_lane = _unary(
    lambda builder, a: builder.icmp_unsigned(
        "!=", builder.bitcast(a, ir.IntType(LANES)), ir.IntType(LANES)(0)
    ),
    types.boolean,
)

# For simd_math.
bits_xor = _binary(_on_bits(ir.IRBuilder.xor))
bits_to_sign = _unary(_on_bits(lambda builder, a: builder.shl(a, _INTS([31] * LANES))))
bits_to_exponent = _unary(_on_bits(lambda builder, a: builder.shl(a, _INTS([23] * LANES))))
bits_as_number = _unary(lambda builder, a: builder.sitofp(builder.bitcast(a, _INTS), _FLOATS))
fraction_of_turn = _unary(lambda builder, a: _fraction_of_product(builder, a, 0.15915494309189535))


def _address(context: Any, builder: Any, kind: Any, memory: Any, at: Any) -> Any:
    if isinstance(kind, types.Array):
        memory = context.make_array(kind)(context, builder, memory).data
    return builder.gep(memory, [at])


def _on_memory(emit: Callable[..., Any], result: Any, memory: Any, *others: Any) -> Any:
    """Type an operation whose first two arguments are float32 memory and an index into it."""
    if memory.dtype != types.float32 or getattr(memory, "layout", "C") != "C":
        return None

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, memory, *args[:2])
        value = emit(context, builder, builder.bitcast(address, _FLOATS.as_pointer()), *args[2:])
        return context.get_dummy_value() if result == types.void else value

    return result(memory, types.intp, *others), generate


def _first(builder: Any, count: Any) -> Any:
    limit = _broadcast(builder, builder.trunc(count, _I32))
    return builder.icmp_signed("<", _INTS(list(range(LANES))), limit)


@_intrinsic
def pointer(_: Any, memory: Any, at: Any) -> Any:
    """The address of an element, of any type. numba frees an array after its last mention."""
    return (
        types.CPointer(memory.dtype)(memory, types.intp),
        lambda context, builder, _, args: _address(context, builder, memory, *args),
    )


@_intrinsic
def aligned(_: Any, memory: Any) -> Any:
    """A pointer to the first 64-byte boundary in the memory, at most 15 elements in."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = _address(context, builder, memory, args[0], _I32(0))
        excess = builder.and_(builder.neg(builder.ptrtoint(start, _I32)), _I32(63))
        return builder.gep(start, [builder.lshr(excess, _I32(2))])

    return types.CPointer(types.float32)(memory), generate


@_intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    """Fill every lane with the float32 that has the bits of an int32."""
    return vector(types.int32), lambda _, builder, __, args: builder.bitcast(
        _broadcast(builder, args[0]), _FLOATS
    )


@_intrinsic
def load(_: Any, memory: Any, at: Any) -> Any:
    return _on_memory(lambda _, builder, address: builder.load(address, align=4), vector, memory)


@_intrinsic
def store(_: Any, memory: Any, at: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, address: Any, value: Any) -> None:
        builder.store(value, address, align=4)

    return _on_memory(emit, types.void, memory, vector)


def _has_avx512(context: Any) -> bool:
    return "+avx512f" in context.codegen().magic_tuple()[2]


@_intrinsic
def has_room_for_pairs(_: Any) -> Any:
    """Whether the registers hold 32 vectors, and not 8. It is a constant of the compiled code."""
    return types.boolean(), lambda context, *_: ir.IntType(1)(_has_avx512(context))


def _by_count(
    context: Any, builder: Any, count: Any, whole: Callable[[], Any], masked: Callable[[], Any]
) -> None:
    """Without AVX-512, a masked move can take ten times as long as a branch around it."""
    if _has_avx512(context):
        masked()
        return
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (full, partial):
        with full:
            whole()
        with partial, builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            masked()


@_intrinsic
def load_first(_: Any, memory: Any, at: Any, count: Any) -> Any:
    """Read `count` lanes (none if negative, 16 at most); the others are zero."""

    def emit(context: Any, builder: Any, address: Any, count: Any) -> Any:
        value = cgutils.alloca_once_value(builder, _FLOATS(None))

        def masked() -> None:
            args = address, _I32(4), _first(builder, count), _FLOATS(None)
            builder.store(_call(builder, "llvm.masked.load.v16f32.p0", _FLOATS, *args), value)

        def whole() -> None:
            builder.store(builder.load(address, align=4), value)

        _by_count(context, builder, count, whole, masked)
        return builder.load(value)

    return _on_memory(emit, vector, memory, types.intp)


@_intrinsic
def store_first(_: Any, memory: Any, at: Any, value: Any, count: Any) -> Any:
    """Write `count` lanes (none if negative, 16 at most)."""

    def emit(context: Any, builder: Any, address: Any, value: Any, count: Any) -> None:
        def masked() -> None:
            args = value, address, _I32(4), _first(builder, count)
            _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), *args)

        _by_count(context, builder, count, lambda: builder.store(value, address, align=4), masked)

    return _on_memory(emit, types.void, memory, vector, types.intp)


@_intrinsic
def load_scaled(_: Any, doubles: Any, at: Any, centre: Any, gain: Any) -> Any:
    """(x - centre) * gain of 16 float64 numbers, which is rounded to float32 only at the end."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, doubles, *args[:2])
        values = builder.load(builder.bitcast(address, _DOUBLES.as_pointer()), align=8)
        gaps = builder.fsub(values, _broadcast(builder, args[2]))
        return builder.fptrunc(builder.fmul(gaps, _broadcast(builder, args[3])), _FLOATS)

    return vector(doubles, types.intp, types.float64, types.float64), generate


@_intrinsic
def first(_: Any, count: Any) -> Any:
    """The mask of the first `count` lanes."""
    return mask(types.intp), lambda _, builder, __, args: _first(builder, args[0])


@_intrinsic
def transpose(_: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Any:
    """Of a 16 x 16 block, from one pointer to another or the same. A step leads to the next row."""

    def places(builder: Any, start: Any, step: Any) -> list[Any]:
        starts = [builder.gep(start, [builder.mul(step, step.type(i))]) for i in range(LANES)]
        return [builder.bitcast(each, _FLOATS.as_pointer()) for each in starts]

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        rows = [builder.load(place, align=4) for place in places(builder, *args[:2])]
        # Swapping ever smaller blocks suits AVX2, whose shuffles mostly stay within four lanes.
        for size in (8, 4, 2, 1):
            upper = [i + (LANES - size if i & size else 0) for i in range(LANES)]
            rows = [
                builder.shuffle_vector(
                    rows[row & ~size], rows[row | size], _INTS([i + (row & size) for i in upper])
                )
                for row in range(LANES)
            ]
        for row, place in zip(rows, places(builder, *args[2:]), strict=True):
            builder.store(row, place, align=4)
        return context.get_dummy_value()

    floats = types.CPointer(types.float32)
    return types.void(floats, types.intp, floats, types.intp), generate


def _define(symbols: tuple[Any, ...], operation: Any) -> None:
    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(
            lambda a, b: (lambda a, b: operation(a, b)) if vector in (a, b) else None
        )


def _define_unary(symbol: Any, operation: Any) -> None:
    overload(symbol, jit_options={"forceinline": True})(
        lambda a: (lambda a: operation(a)) if a == vector else None
    )


def _comparison(symbol: str) -> Any:
    return _binary(lambda builder, a, b: builder.fcmp_ordered(symbol, a, b), mask)


_define((operator.add, operator.iadd), _binary(ir.IRBuilder.fadd))
_define((operator.sub, operator.isub), _binary(ir.IRBuilder.fsub))
_define((operator.mul, operator.imul), _binary(ir.IRBuilder.fmul))
_define((operator.truediv, operator.itruediv), _binary(ir.IRBuilder.fdiv))
_define((operator.lt,), _comparison("<"))
_define((operator.gt,), _comparison(">"))
_define((operator.ge,), _comparison(">="))
_define_unary(operator.neg, _unary(ir.IRBuilder.fneg))
_define_unary(abs, _unary(_math("fabs")))
