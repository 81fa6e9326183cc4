"""`squared_distances` from one point to a tuple of rows, eight columns at a time.

Numba's own loop spends longer on a short row's last columns than on the rest, so this is written in LLVM's
vector type. The query's arrays are padded to a multiple of `LANES`: numbers with NaN, and costs with 0.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dpipe.compiled.records import WORD_LANES

LANES = 8
# A rough sum, in float32, times this is surely no more than the exact one.
ROUGH_MARGIN = 1 - 1e-3

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_FLOATS, None)


def _positive(builder: Any, lanes: Any) -> Any:
    """0 for the others. A number that is left out is NaN, which also fails the comparison."""
    return builder.select(builder.fcmp_ordered(">", lanes, _ZEROS), lanes, _ZEROS)


def _squares(builder: Any, stored: Any, asked: Any) -> Any:
    gaps = builder.fsub(stored, asked)
    return _positive(builder, builder.fmul(gaps, gaps))


def _squares_below(builder: Any, stored: Any, asked: Any) -> Any:
    gaps = _positive(builder, builder.fsub(stored, asked))
    return builder.fmul(gaps, gaps)


def _squares_above(builder: Any, stored: Any, asked: Any) -> Any:
    return _squares_below(builder, asked, stored)


def _costs(builder: Any, stored: Any, asked: Any, costs: Any) -> Any:
    return builder.select(builder.icmp_signed("!=", stored, asked), costs, _ZEROS)


def _sum_over_rows(terms: Callable[..., Any], total: Any) -> Callable[..., Any]:
    """Generate the sum of float32 `terms` for each of some rows of a matrix, with some padded arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, *padded = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[1:], arguments[1:], strict=True)
        )
        width = builder.extract_value(matrix.shape, 1)
        rows = [
            builder.gep(matrix.data, [builder.mul(row, width)])
            for row in cgutils.unpack_tuple(builder, arguments[0])
        ]
        lanes = ir.VectorType(context.get_value_type(total), LANES)
        sums = [cgutils.alloca_once_value(builder, ir.Constant(lanes, None)) for _ in rows]

        def lanes_at(data: Any, start: Any) -> Any:
            vector = ir.VectorType(data.type.pointee, LANES)
            return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())

        def add(start: Any, load: Callable[[Any], Any]) -> None:
            asked = [builder.load(lanes_at(each.data, start), align=4) for each in padded]
            for row, so_far in zip(rows, sums, strict=True):
                added = builder.fpext(terms(builder, load(lanes_at(row, start)), *asked), lanes)
                builder.store(builder.fadd(builder.load(so_far), added), so_far)

        whole = builder.and_(width, _INT64(-LANES))
        with cgutils.for_range_slice(builder, _INT64(0), whole, _INT64(LANES)) as (start, _):
            add(start, partial(builder.load, align=4))
        with builder.if_then(builder.icmp_signed("!=", whole, width)):
            add(whole, partial(_load_first, builder, builder.sub(width, whole)))
        totals = [_add_lanes(builder, builder.load(each)) for each in sums]
        return context.make_tuple(builder, signature.return_type, totals)

    return generate


def _load_first(builder: Any, count: Any, pointer: Any) -> Any:
    """Reading a whole vector could run past the end of the array."""
    vector = pointer.type.pointee
    indices = ir.VectorType(_INT32, LANES)
    counts = _repeated(builder, builder.trunc(count, _INT32), LANES)
    mask = builder.icmp_signed("<", ir.Constant(indices, list(range(LANES))), counts)
    kind = ir.FunctionType(vector, [pointer.type, _INT32, mask.type, vector])
    name = f"llvm.masked.load.v{LANES}{vector.element.intrinsic_name}.p0"
    load = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(load, [pointer, _INT32(4), mask, ir.Constant(vector, None)])


def _repeated(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, lanes), None))


def _add_lanes(builder: Any, lanes: Any) -> Any:
    while (half := lanes.type.count // 2) > 0:
        low, high = (
            builder.shuffle_vector(lanes, lanes, ir.Constant(ir.VectorType(_INT32, half), list(places)))
            for places in (range(half), range(half, 2 * half))
        )
        lanes = builder.fadd(low, high)
    return builder.extract_element(lanes, _INT32(0))


def _signature(total: Any, rows: Any, *arrays: Any) -> Any:
    return types.UniTuple(total, len(rows))(types.UniTuple(types.int64, len(rows)), *arrays)


def _over_numbers(terms: Callable[..., Any], total: Any) -> Any:
    def typed(_: Any, rows: Any, numbers: Any, asked: Any) -> Any:
        assert numbers.dtype == asked.dtype == types.float32
        return _signature(total, rows, numbers, asked), _sum_over_rows(terms, total)

    return intrinsic(typed)


def _over_words(total: Any) -> Any:
    def typed(_: Any, rows: Any, codes: Any, asked: Any, costs: Any) -> Any:
        assert codes.dtype == asked.dtype == types.int32 and costs.dtype == types.float32
        return _signature(total, rows, codes, asked, costs), _sum_over_rows(_costs, total)

    return intrinsic(typed)


def _cheap_words(_: Any, stored: Any, start: Any, codes: Any, costs: Any, limit: Any) -> Any:
    assert stored.dtype == costs.dtype == types.uint8 and codes.dtype == types.int32
    byte = ir.IntType(8)
    vector = ir.VectorType(byte, WORD_LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, asked, prices = (
            context.make_array(signature.args[place])(context, builder, arguments[place])
            for place in (0, 2, 3)
        )
        words, width = cgutils.unpack_tuple(builder, matrix.shape)
        kind = ir.FunctionType(vector, [vector, vector])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.uadd.sat.v{WORD_LANES}i8")
        sums = cgutils.alloca_once_value(builder, ir.Constant(vector, None))
        with cgutils.for_range(builder, words) as loop:
            first = builder.gep(matrix.data, [builder.add(builder.mul(loop.index, width), arguments[1])])
            theirs = builder.load(builder.bitcast(first, vector.as_pointer()), align=1)
            code = builder.trunc(builder.load(builder.gep(asked.data, [loop.index])), byte)
            cost = _repeated(builder, builder.load(builder.gep(prices.data, [loop.index])), WORD_LANES)
            differs = builder.icmp_unsigned("!=", theirs, _repeated(builder, code, WORD_LANES))
            added = builder.select(differs, cost, ir.Constant(vector, None))
            builder.store(builder.call(add, [builder.load(sums), added]), sums)
        most = _repeated(builder, builder.trunc(arguments[4], byte), WORD_LANES)
        return builder.bitcast(builder.icmp_unsigned("<=", builder.load(sums), most), ir.IntType(WORD_LANES))

    return types.uint64(stored, types.int64, codes, costs, types.int64), generate


# A bit for each of `WORD_LANES` nodes from a start, if its differing words cost at most a limit below 255.
cheap_words = intrinsic(_cheap_words)
squared_gaps = _over_numbers(_squares, types.float64)
word_costs = _over_words(types.float64)
rough_gaps = _over_numbers(_squares, types.float32)
rough_costs = _over_words(types.float32)
# Over only the columns in which the query is below the row, or above it.
rough_gaps_below = _over_numbers(_squares_below, types.float32)
rough_gaps_above = _over_numbers(_squares_above, types.float32)
