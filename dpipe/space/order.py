"""The canonical order of experiences, which follows what they hold and not where they stood in a table.

Rows are sorted by their encoded values, and a row's place among them is scrambled into its **order key**.
Folds, samples and ties go by these keys. Rows that are alike in everything get different keys, and it makes
no difference which gets which.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Ints
from dpipe.space.schema import Schema

Cells = NDArray[np.uint32]

KEY_BITS = 31


def parts_by_name(schema: Schema) -> list[int]:
    """The indices of the action's parts, in an order that their columns' order does not change.

    Amounts come last, since their codes are no numbers of values.
    """
    parts = schema.parts
    return sorted(
        range(len(parts)), key=lambda index: (kind_of_part(parts[index]).is_estimated, parts[index].name)
    )


def as_cells(arrays: Sequence[NDArray[Any]]) -> Cells:
    """The rows of these arrays side by side, in 32-bit pieces. A 64-bit value has its upper half first."""
    columns = [array if array.ndim == 2 else array[:, None] for array in arrays]
    pieces = [np.ascontiguousarray(each, each.dtype.newbyteorder(">")).view(">u4") for each in columns]
    return np.hstack(pieces, dtype=np.uint32)


def sortable(cells: Cells) -> NDArray[np.bytes_]:
    """Each row as one string of bytes, so that rows compare cell by cell.

    Unlike a hash, this order stays as it is when a column comes in another unit or is rounded otherwise.
    """
    return np.ascontiguousarray(cells, ">u4").view(f"S{4 * cells.shape[1]}")[:, 0]


def order_keys(rows: NDArray[np.bytes_], first: int) -> NDArray[np.int32]:
    """The keys of rows that take the places from `first` on."""
    places = np.empty(len(rows), np.int64)
    places[rows.argsort(kind="stable")] = np.arange(first, first + len(rows))
    return _scramble(places)


def _scramble(places: Ints) -> NDArray[np.int32]:
    """Unscrambled, every tie on a grid would go to the lower neighbour, and bias the votes.

    Each step can be undone, so different places get different keys.
    """
    mask = (1 << KEY_BITS) - 1
    keys = places.astype(np.int64)
    for odd in (0x21F0AAAD, 0x735A2D97, 0x2C1B3C6D):
        keys = (keys + 1) * odd & mask
        keys ^= keys >> 15
    return keys.astype(np.int32)
