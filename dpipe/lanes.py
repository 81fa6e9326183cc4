"""Sixteen float32 lanes as one Numba value: a row of a block, and one cache line.

Numba does not keep a loop over 16 floats in registers, so the kernels say it in LLVM's vector type, which
compiles to whatever width the processor has. Arrays must be C-contiguous; nothing checks bounds.
"""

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


def _add_scaled(_: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """total + factor × lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar = context.cast(builder, arguments[1], signature.args[1], types.float32)
        first = builder.insert_element(ir.Constant(_VECTOR, None), scalar, _INDEX(0))
        spread = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INDEX, WIDTH), None))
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
