"""One member's rows of a symmetric sparse matrix, as tiles on a spill buffer.

A large matrix is read from a scratch file for every product, so it is stored in few bytes. Near nodes have
near numbers, and most entries lie close to the diagonal. Off the diagonal, an entry is of one of three kinds:

- near: stored once for both directions, in the later row, with the gap to its column in 16 bits;
- far: stored in both rows, in CSR form;
- halo: a triple, kept apart so that a product can do the rest while the halo is on its way.
"""

import numpy as np

from dpipe.lanes import add_scaled, load, prefetch, store, zeros
from dpipe.spectral.in_place import HELD_TILES, InPlace
from dpipe.spectral.kernels import Array, Block, compiled
from dpipe.spectral.share import Edges, Share
from dpipe.spectral.spill_buffer import SpillBuffer

LONGEST_GAP = (1 << 16) - 1
# A product asks for the rows of far entries this many entries early.
FAR_LOOKAHEAD = 48

NEAR = ("near starts", "near gaps", "near values")
FAR = ("starts", "columns", "values")
HALO = ("halo rows", "halo columns", "halo values")


class SymmetricMatrix:
    """Fill it with `put`, and then call `normalize`."""

    def __init__(self, share: Share, spill_buffer: SpillBuffer) -> None:
        self._share = share
        self._spill_buffer = spill_buffer

    def put(self, tile: int, edges: Edges) -> None:
        """Store a tile's entries off the diagonal."""
        share = self._share
        # A product in place can add to an earlier row only while its tile is still held.
        reach = min(LONGEST_GAP, (HELD_TILES - 1) * share.tiles[0].stop)
        arrays = _split(edges.starts, edges.columns, edges.values, share.tiles[tile].start, share.rows, reach)
        for name, array in zip((*NEAR, *FAR, *HALO), arrays, strict=True):
            self._spill_buffer.put((name, tile), array)

    def normalize(self, factors: Array) -> None:
        """Set A ← F (A + I) F, where F is diagonal and has the `factors` of the own and the halo nodes."""
        put = self._spill_buffer.put
        for index, tile in enumerate(self._share.tiles):
            put(("diagonal", index), np.square(factors[tile]).astype(np.float32))
            near, far, halo = (self._get(kind, index) for kind in (NEAR, FAR, HALO))
            _scale_both_sides(near, far, halo, tile.start, factors)
            for kind, (*_, values) in ((NEAR, near), (FAR, far), (HALO, halo)):
                put((kind[-1], index), values)

    def triples(self, tile: int) -> tuple[Array, Array, Array]:
        """Return rows, columns and values. Those of all the tiles are the entries off the diagonal."""
        own = self._share.tiles[tile]
        near_starts, gaps, near = self._get(NEAR, tile)
        far_starts, far_columns, far = self._get(FAR, tile)
        halo_rows, halo_columns, halo = self._get(HALO, tile)
        rows = np.arange(own.start, own.stop)
        later = rows.repeat(np.diff(near_starts))
        return (
            np.concatenate([later, later - gaps, rows.repeat(np.diff(far_starts)), rows[halo_rows]]),
            np.concatenate([later - gaps, later, far_columns, halo_columns]),
            np.concatenate([near, near, far, halo]),
        )

    def diagonal(self, tile: int) -> Array:
        return self._spill_buffer.get(("diagonal", tile))

    def multiply(
        self, source: Block, target: Block | InPlace, scale: float, shift: float, carry: float
    ) -> None:
        """target ← scale × (A − shift) source + carry × target. In place, `source` is the target."""
        share = self._share
        if isinstance(target, InPlace):
            sums = target.held
            rooms = target.rooms(source)
            target = source
        else:
            sums = target
            rooms = iter(share.tiles)
        share.send_halos(source)
        for index, room in enumerate(rooms):
            entries = (self._get(NEAR, index), self._get(FAR, index), self.diagonal(index))
            _multiply(*entries, source, share.tiles[index].start, sums, room.start, scale, shift, carry)
        share.receive_halo(source)
        if len(share.halo):
            for index, tile in enumerate(share.tiles):
                _add_entries(self._get(HALO, index), source, target[tile], scale)

    def _get(self, kind: tuple[str, ...], tile: int) -> tuple[Array, ...]:
        return tuple(self._spill_buffer.get((name, tile)) for name in kind)


@compiled
def _split(
    starts: Array, columns: Array, values: Array, first: int, own_rows: int, reach: int
) -> tuple[Array, ...]:
    """Return the arrays of the three kinds."""
    rows = len(starts) - 1
    near_starts = np.zeros(rows + 1, np.uint32)
    far_starts = np.zeros(rows + 1, np.uint32)
    gaps = np.empty(len(columns), np.uint16)
    halo_rows = np.empty(len(columns), np.uint16)
    far_columns = np.empty(len(columns), np.uint32)
    halo_columns = np.empty(len(columns), np.uint32)
    near_values = np.empty_like(values)
    far_values = np.empty_like(values)
    halo_values = np.empty_like(values)
    near = 0
    far = 0
    halo = 0
    for row in range(rows):
        for entry in range(starts[row], starts[row + 1]):
            gap = first + row - columns[entry]
            if columns[entry] >= own_rows:
                halo_rows[halo] = row
                halo_columns[halo] = columns[entry]
                halo_values[halo] = values[entry]
                halo += 1
            elif abs(gap) > reach:
                far_columns[far] = columns[entry]
                far_values[far] = values[entry]
                far += 1
            elif gap > 0:
                gaps[near] = gap
                near_values[near] = values[entry]
                near += 1
        near_starts[row + 1] = near
        far_starts[row + 1] = far
    return (
        *(near_starts, gaps[:near], near_values[:near]),
        *(far_starts, far_columns[:far], far_values[:far]),
        *(halo_rows[:halo], halo_columns[:halo], halo_values[:halo]),
    )


@compiled
def _scale_both_sides(
    near: tuple[Array, ...], far: tuple[Array, ...], halo: tuple[Array, ...], first: int, factors: Array
) -> None:
    near_starts, gaps, near_values = near
    far_starts, far_columns, far_values = far
    halo_rows, halo_columns, halo_values = halo
    for row in range(len(near_starts) - 1):
        for entry in range(near_starts[row], near_starts[row + 1]):
            near_values[entry] *= factors[first + row] * factors[first + row - gaps[entry]]
        for entry in range(far_starts[row], far_starts[row + 1]):
            far_values[entry] *= factors[first + row] * factors[far_columns[entry]]
    for entry, row in enumerate(halo_rows):
        halo_values[entry] *= factors[first + row] * factors[halo_columns[entry]]


@compiled
def _multiply(
    near: tuple[Array, ...],
    far: tuple[Array, ...],
    diagonal: Array,
    source: Block,
    first: int,
    sums: Block,
    room: int,
    scale: float,
    shift: float,
    carry: float,
) -> None:
    """Multiply the tile that begins at row `first` of `source` and at row `room` of `sums`.

    `sums` is a ring: the row before its first is its last.
    """
    near_starts, gaps, near_values = near
    far_starts, far_columns, far_values = far
    # Unsigned indices spare Numba the test for negative ones.
    lookahead = np.uint64(FAR_LOOKAHEAD)
    last = np.uint64(len(far_columns) - 1)
    for row in range(len(diagonal)):
        own = load(source, first + row)
        total = add_scaled(zeros(), diagonal[row] - shift, own)
        for entry in range(np.uint64(far_starts[row]), np.uint64(far_starts[row + 1])):
            prefetch(source, far_columns[min(entry + lookahead, last)])
            total = add_scaled(total, far_values[entry], load(source, far_columns[entry]))
        own = add_scaled(zeros(), scale, own)
        for entry in range(np.uint64(near_starts[row]), np.uint64(near_starts[row + 1])):
            gap = np.int64(gaps[entry])
            total = add_scaled(total, near_values[entry], load(source, first + row - gap))
            earlier = room + row - gap
            earlier += len(sums) if earlier < 0 else 0
            store(sums, earlier, add_scaled(load(sums, earlier), near_values[entry], own))
        result = add_scaled(zeros(), scale, total)
        if carry != 0:
            result = add_scaled(result, carry, load(sums, room + row))
        store(sums, room + row, result)


@compiled
def _add_entries(halo: tuple[Array, ...], source: Block, target: Block, scale: float) -> None:
    rows, columns, values = halo
    for entry, row in enumerate(rows):
        store(target, row, add_scaled(load(target, row), scale * values[entry], load(source, columns[entry])))
