"""Sixteen float32 lanes as one Numba value: one cache line of a block of vectors, or of a tree's leaf.

Numba does not keep a loop over 16 floats in registers, so the kernels say it in LLVM's vector type, which
compiles to whatever width the processor has. Arrays must be C-contiguous; nothing checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = _Lanes()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


def _is_block(block: Any) -> bool:
    return bool(block.dtype == types.float32 and block.layout == "C")


def _load(_: Any, block: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), typ=_VECTOR, align=4)

    return (_LANES(block, row), generate) if _is_block(block) else None


def _store(_: Any, block: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return (types.void(block, row, lanes), generate) if _is_block(block) else None


def _prefetch(_: Any, block: Any, row: Any) -> Any:
    """Start to bring a row into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        reading = _INDEX(0)
        nearest_cache = _INDEX(3)
        data = _INDEX(1)
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, reading, nearest_cache, data])
        return context.get_dummy_value()

    return (types.void(block, row), generate) if _is_block(block) else None


def _zeros(_: Any) -> Any:
    return _LANES(), lambda *_: ir.Constant(_VECTOR, None)


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Lanes as they are, or a number in every lane."""
    if kind == _LANES:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(_VECTOR, None), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INDEX, WIDTH), None))


def _lane_by_lane(operation: Callable[[Any, Any, Any], Any], result: Any = _LANES) -> Any:
    """A function of two arguments, each lanes or a number. It rounds just as float32 numbers would."""

    def typed(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(signature.args, arguments, strict=True)
            return operation(builder, *(_spread(context, builder, *pair) for pair in pairs))

        return result(left, right), generate

    return intrinsic(typed)


def _at_most(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


def _lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _add_scaled(_: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """total + factor × lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        spread = _spread(context, builder, signature.args[1], arguments[1])
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{WIDTH}f32"
        )
        return builder.call(multiply_add, [spread, arguments[2], arguments[0]])

    return _LANES(total, factor, lanes), generate


load = intrinsic(_load)
store = intrinsic(_store)
prefetch = intrinsic(_prefetch)
zeros = intrinsic(_zeros)
add_scaled = intrinsic(_add_scaled)
plus = _lane_by_lane(lambda builder, a, b: builder.fadd(a, b))
minus = _lane_by_lane(lambda builder, a, b: builder.fsub(a, b))
times = _lane_by_lane(lambda builder, a, b: builder.fmul(a, b))
least = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
most = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# An integer with a bit for each lane in which the first argument is at most the second.
at_most = _lane_by_lane(_at_most, types.int64)
lowest_bit = intrinsic(_lowest_bit)
