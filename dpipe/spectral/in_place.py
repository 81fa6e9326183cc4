"""Replacing a block by its product with a matrix, without a second block.

A row's old value is needed until the last tile with a neighbour of it has been multiplied. Near nodes have
near numbers, so for most rows that is a few tiles later. Only the other rows wait in the spill buffer.
"""

from collections.abc import Iterator

import numpy as np

from dpipe.lanes import load, store
from dpipe.spectral.kernels import Array, Block, compiled, new_block
from dpipe.spectral.share import Share
from dpipe.spectral.spill_buffer import SpillBuffer

# How many tiles of new values stay in memory.
HELD_TILES = 32


class InPlace:
    """For the matrix whose "starts" and "columns" are in the spill buffer. Its pattern must be symmetric."""

    def __init__(self, share: Share, spill_buffer: SpillBuffer) -> None:
        self._tiles = share.tiles
        self._spill_buffer = spill_buffer
        # A ring of the latest tiles' new values.
        self.held = new_block(sum(tile.stop - tile.start for tile in share.tiles[:HELD_TILES]))
        # No row waits in the tiles that are still held at the end.
        self._early = share.tiles[:-HELD_TILES]
        for index, later in enumerate(share.tiles[HELD_TILES:]):
            starts = spill_buffer.get(("starts", index))
            columns = spill_buffer.get(("columns", index))
            waits = _has_column_between(starts, columns, later.start, share.rows)
            spill_buffer.put(("waiting rows", index), np.flatnonzero(waits).astype(np.uint16))

    def rooms(self, block: Block) -> Iterator[slice]:
        """Yield the rows of `held` for each tile's new values. When it is exhausted, `block` has them all."""
        get = self._spill_buffer.get
        for index in range(len(self._tiles)):
            if index >= HELD_TILES:
                self._overwrite(block, index - HELD_TILES)
            yield self._room(index)
        for index, tile in enumerate(self._tiles):
            if index < len(self._early):
                _put_rows(block[tile], get(("waiting rows", index)), get(("waiting values", index)))
            else:
                block[tile] = self.held[self._room(index)]

    def _room(self, index: int) -> slice:
        tile = self._tiles[index]
        start = self._tiles[index % HELD_TILES].start
        return slice(start, start + tile.stop - tile.start)

    def _overwrite(self, block: Block, index: int) -> None:
        old = block[self._tiles[index]]
        new = self.held[self._room(index)]
        rows = self._spill_buffer.get(("waiting rows", index))
        self._spill_buffer.put(("waiting values", index), new.take(rows, axis=0))
        _put_rows(new, rows, old.take(rows, axis=0))
        old[...] = new


@compiled
def _has_column_between(starts: Array, columns: Array, low: int, high: int) -> Array:
    found = np.zeros(len(starts) - 1, np.bool_)
    for row in range(len(found)):
        for entry in range(starts[row], starts[row + 1]):
            found[row] |= low <= columns[entry] < high
    return found


@compiled
def _put_rows(block: Block, rows: Array, values: Block) -> None:
    for place, row in enumerate(rows):
        store(block, row, load(values, place))
