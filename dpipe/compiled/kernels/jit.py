"""How kernels are compiled and cached, and how they read a pinned record."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dpipe.compiled.cache import source_digest
from dpipe.compiled.pinned import ArrayField, fields_of

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record")

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_WORD = ir.IntType(64)


def kernel(function: Function) -> Function:
    """For a function that only other kernels call."""
    return cast(Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function))


def inlined(function: Function) -> Function:
    """For a small function that is called in a loop, where passing its arrays would cost more than it."""
    return cast(Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function))


def entry(*arguments: Any) -> Callable[[Function], Function]:
    """Compile now, for arguments of these types, or load from the cache."""

    def compile(function: Function) -> Function:
        # Numba would notice a change only in this function's own file.
        function.__qualname__ += f"_{source_digest()}"
        try:
            dispatcher = numba.njit(**_OPTIONS, cache=True)(function)
        except RuntimeError:  # no folder for the cache is writable
            dispatcher = numba.njit(**_OPTIONS)(function)
        dispatcher.compile(arguments)
        dispatcher.disable_compile()
        return cast(Function, dispatcher)

    return compile


def array(dtype: Any, dimensions: int = 1, *, readonly: bool = False) -> Any:
    return types.Array(dtype, dimensions, "C", readonly=readonly)


def _type_of(field: ArrayField | type) -> Any:
    if isinstance(field, ArrayField):
        return array(numba.from_dtype(field.dtype), field.dimensions, readonly=True)
    return types.float64 if field is float else types.int64


def _record_at(_: Any, kind: Any, address: Any) -> Any:
    members = [_type_of(field) for field in fields_of(kind.instance_class)]
    record = types.BaseTuple.from_types(members, kind.instance_class)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.inttoptr(arguments[1], _WORD.as_pointer())
        places = iter(range(3 * len(members)))

        def word() -> Any:
            return builder.load(builder.gep(start, [_WORD(next(places))]))

        def member(of_type: Any) -> Any:
            if not isinstance(of_type, types.Array):
                return builder.bitcast(word(), context.get_value_type(of_type))
            view = context.make_array(of_type)(context, builder)
            data = builder.inttoptr(word(), view.data.type)
            shape = [word() for _ in range(of_type.ndim)]
            size = _WORD(of_type.dtype.bitwidth // 8)
            strides = [*(builder.mul(size, length) for length in shape[1:]), size]
            context.populate_array(view, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
            return view._getvalue()

        return context.make_tuple(builder, record, [member(each) for each in members])

    return record(kind, types.int64), generate


# In a kernel: the record of this kind that is pinned at an address.
record_at = cast(Callable[[type[Record], int], Record], intrinsic(_record_at))
