"""The solver's vectors, in blocks of 16: one working block in memory, and others in the spill buffer.

Each member of a team holds its own rows of every block. What a method returns is summed over the team.
"""

from collections.abc import Sequence

import numpy as np

from dpipe.lanes import WIDTH
from dpipe.spectral import kernels
from dpipe.spectral.in_place import InPlace
from dpipe.spectral.kernels import Array, Block, new_block
from dpipe.spectral.operator import Operator
from dpipe.spectral.share import TILE_ROWS
from dpipe.spectral.team import total


class Basis:
    """In the methods' formulas, W is the block `work`, and V is the spilled blocks `slots`, side by side."""

    def __init__(self, operator: Operator, seed: int, *, frugal: bool = False) -> None:
        """With `frugal`, products overwrite W, which saves a block of memory but allows no `carry`."""
        # A filter then takes other steps, and a product mixes the members' rows, so all must do alike.
        frugal = bool(total(operator.team, np.array([int(frugal)]))[0])
        self.operator = operator
        self.team = operator.team
        self.work = operator.spill_buffer.working_block(operator.share.extent)
        self.frugal = frugal
        self._spare = new_block(0 if frugal else operator.share.extent)
        self._in_place = InPlace(operator.share, operator.spill_buffer) if frugal else None
        self._spill_buffer = operator.spill_buffer
        self._tiles = list(enumerate(operator.share.tiles))
        self._random = np.random.default_rng([seed, operator.share.start])
        self._partial = new_block(WIDTH)

    def multiply(self, scale: float = 1.0, shift: float = 0.0, carry: float = 0.0) -> None:
        """Set W ← scale × (T − shift) W + carry × U, where U is the W from before the previous product."""
        if self._in_place is not None:
            assert not carry
            self.operator.multiply(self.work, self._in_place, scale, shift, 0.0)
            return
        self.operator.multiply(self.work, self._spare, scale, shift, carry)
        self.work, self._spare = self._spare, self.work

    def tile(self, slot: int, index: int) -> Block:
        return self._spill_buffer.get(("block", slot, index))

    def load(self, slot: int) -> None:
        for index, tile in self._tiles:
            self.work[tile] = self.tile(slot, index)

    def save(self, slot: int) -> None:
        for index, tile in self._tiles:
            self._spill_buffer.put(("block", slot, index), self.work[tile])

    def randomize(self, columns: Array | slice = slice(None)) -> None:
        """Fill columns of W with noise of about unit length."""
        spread = np.float32(np.sqrt(12 / self.operator.share.nodes))
        for _, tile in self._tiles:
            noise = self._random.random(self.work[tile].shape, np.float32)[:, columns]
            noise -= 0.5
            noise *= spread
            self.work[tile, columns] = noise

    def gram(self) -> Array:
        """Return Wᵀ W."""
        return self.subtract([], np.zeros((0, WIDTH)))

    def overlap(self, slots: Sequence[int]) -> Array:
        """Return Vᵀ W."""
        products = np.zeros((len(slots), WIDTH, WIDTH))
        for index, tile in self._tiles:
            for slot, product in zip(slots, products, strict=True):
                kernels.add_overlap(self.tile(slot, index), self.work[tile], product, self._partial)
        return total(self.team, products).reshape(-1, WIDTH)

    def subtract(self, slots: Sequence[int], amounts: Array) -> Array:
        """Set W ← W − V amounts. Return the new Wᵀ W, which is cheap while each tile is in the cache."""
        matrices = _squares(-amounts)[:, 0]
        gram = np.zeros((WIDTH, WIDTH))
        for index, tile in self._tiles:
            rows = self.work[tile]
            for slot, matrix in zip(slots, matrices, strict=True):
                kernels.mix(self.tile(slot, index), matrix, rows, 1.0)
            kernels.add_overlap(rows, rows, gram, self._partial)
        return total(self.team, gram)

    def transform(self, matrix: Array) -> None:
        """W ← W matrix."""
        rows = self.work[: self.operator.share.rows]
        kernels.mix(rows, _squares(matrix)[0, 0], rows, 0.0)

    def combine(self, slots: Sequence[int], matrix: Array, targets: Sequence[int]) -> None:
        """Store the product V @ matrix in the slots `targets`, which may be among `slots`."""
        squares = _squares(matrix)
        sums = [new_block(min(TILE_ROWS, len(self.work))) for _ in targets]
        for index, tile in self._tiles:
            for position, slot in enumerate(slots):
                source = self.tile(slot, index)
                for square, block in zip(squares[position], sums, strict=True):
                    kernels.mix(source, square, block, float(position > 0))
            for target, block in zip(targets, sums, strict=True):
                self._spill_buffer.put(("block", target, index), block[: tile.stop - tile.start])


def _squares(matrix: Array) -> Array:
    """Cut a matrix into a grid of contiguous 16 × 16 pieces."""
    grid = matrix.reshape(len(matrix) // WIDTH, WIDTH, matrix.shape[1] // WIDTH, WIDTH)
    return np.ascontiguousarray(grid.swapaxes(1, 2), np.float32)
