"""The compiled loops over blocks. A block is a C-contiguous float32 array of 16 columns."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from dpipe.lanes import WIDTH, add_scaled, load, prefetch, store, zeros

Array = NDArray[Any]
Block = NDArray[np.float32]
Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE = 64
# Sums run in float32 over this many rows, and in float64 from there.
RUN = 64
# A product waits mostly for the rows that it gathers, so it asks for them this many entries early.
LOOKAHEAD = 384


def compiled(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Allocate zeros that start on a cache line, and take no memory until they are written."""
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + size]


def new_block(rows: int) -> Block:
    return aligned_bytes(rows * CACHE_LINE).view(np.float32).reshape(rows, WIDTH)


@compiled
def multiply(
    starts: Array,
    columns: Array,
    values: Array,
    diagonal: Array,
    first: int,
    source: Block,
    target: Block,
    scale: float,
) -> None:
    """target += scale × P source, for the tile that begins at row `first`."""
    # Unsigned indices spare Numba the test for negative ones.
    one = np.uint64(1)
    lookahead = np.uint64(LOOKAHEAD)
    last = np.uint64(len(columns) - 1)
    for row in range(len(diagonal)):
        even = add_scaled(zeros(), diagonal[row], load(source, first + row))
        odd = zeros()
        entry = np.uint64(starts[row])
        stop = np.uint64(starts[row + 1])
        # Two sums, so that each addition need not wait for the last.
        while entry + one < stop:
            coming = min(entry + lookahead, last - one)
            prefetch(source, columns[coming])
            prefetch(source, columns[coming + one])
            even = add_scaled(even, values[entry], load(source, columns[entry]))
            odd = add_scaled(odd, values[entry + one], load(source, columns[entry + one]))
            entry += one + one
        if entry < stop:
            prefetch(source, columns[min(entry + lookahead, last)])
            even = add_scaled(even, values[entry], load(source, columns[entry]))
        result = add_scaled(zeros(), scale, add_scaled(even, 1.0, odd))
        store(target, row, add_scaled(result, 1.0, load(target, row)))


@compiled
def add_overlap(left: Block, right: Block, total: Array, partial: Block) -> None:
    """total += leftᵀ right. `partial` is room for 16 rows."""
    for start in range(0, len(left), RUN):
        run = left[start : start + RUN]
        for quarter in range(WIDTH // 4):
            k = 4 * quarter
            a = zeros()
            b = zeros()
            c = zeros()
            d = zeros()
            for row in range(len(run)):
                lanes = load(right, start + row)
                a = add_scaled(a, run[row, k], lanes)
                b = add_scaled(b, run[row, k + 1], lanes)
                c = add_scaled(c, run[row, k + 2], lanes)
                d = add_scaled(d, run[row, k + 3], lanes)
            store(partial, k, a)
            store(partial, k + 1, b)
            store(partial, k + 2, c)
            store(partial, k + 3, d)
        for k in range(WIDTH):
            for lane in range(WIDTH):
                total[k, lane] += partial[k, lane]


@compiled
def mix(source: Block, matrix: Block, target: Block, carry: float) -> None:
    """target ← source @ matrix + carry × target. The two blocks may be the same."""
    for row in range(len(source)):
        even = zeros()
        odd = zeros()
        for pair in range(WIDTH // 2):
            even = add_scaled(even, source[row, 2 * pair], load(matrix, 2 * pair))
            odd = add_scaled(odd, source[row, 2 * pair + 1], load(matrix, 2 * pair + 1))
        result = add_scaled(even, 1.0, odd)
        if carry != 0:
            result = add_scaled(result, carry, load(target, row))
        store(target, row, result)


@compiled
def add_by_label(block: Block, weights: Array, labels: Array, totals: Array) -> None:
    """totals[label] += weight × row, for each row."""
    for row in range(len(block)):
        label = np.uint64(labels[row])
        weight = np.float64(weights[row])
        for lane in range(WIDTH):
            totals[label, lane] += weight * block[row, lane]


@compiled
def subtract_by_label(block: Block, weights: Array, labels: Array, amounts: Block) -> None:
    """row −= weight × amounts[label], for each row."""
    for row in range(len(block)):
        store(block, row, add_scaled(load(block, row), -weights[row], load(amounts, labels[row])))
