"""Long vectors, 16 to a block: two blocks at hand to work on, and numbered ones on the shelf.

A member holds its own rows of each. Whatever a method returns is summed over the team.
"""

from collections.abc import Sequence

import numpy as np

from dpipe.spectral import kernels
from dpipe.spectral.kernels import Array, Block, new_block
from dpipe.spectral.lanes import WIDTH
from dpipe.spectral.operator import Operator
from dpipe.spectral.share import TILE_ROWS
from dpipe.spectral.team import total


class Basis:
    """W is the block `work`, and V stands for the shelved blocks in `slots`, side by side."""

    def __init__(self, operator: Operator, seed: int) -> None:
        self.operator = operator
        self.team = operator.team
        self.work = new_block(operator.share.extent)
        self.spare = new_block(operator.share.extent)
        self._shelf = operator.shelf
        self._tiles = list(enumerate(operator.share.tiles))
        self._random = np.random.default_rng([seed, operator.share.start])
        self._partial = new_block(WIDTH)

    def exchange(self) -> None:
        self.work, self.spare = self.spare, self.work

    def tile(self, slot: int, index: int) -> Block:
        return self._shelf.get(("block", slot, index))

    def load(self, slot: int) -> None:
        for index, tile in self._tiles:
            self.work[tile] = self.tile(slot, index)

    def save(self, slot: int) -> None:
        for index, tile in self._tiles:
            self._shelf.put(("block", slot, index), self.work[tile])

    def randomize(self, columns: Array | slice = slice(None)) -> None:
        """Fill columns of W with noise of about unit length."""
        spread = np.float32(np.sqrt(12 / self.operator.share.nodes))
        for _, tile in self._tiles:
            noise = self._random.random(self.work[tile].shape, np.float32)[:, columns]
            noise -= 0.5
            noise *= spread
            self.work[tile, columns] = noise

    def inner(self, left: Block, right: Block) -> Array:
        """leftᵀ right."""
        product = np.zeros((WIDTH, WIDTH))
        rows = self.operator.share.rows
        kernels.add_overlap(left[:rows], right[:rows], product, self._partial)
        return total(self.team, product)

    def overlap(self, slots: Sequence[int]) -> Array:
        """Vᵀ W."""
        products = np.zeros((len(slots), WIDTH, WIDTH))
        for index, tile in self._tiles:
            for slot, product in zip(slots, products, strict=True):
                kernels.add_overlap(self.tile(slot, index), self.work[tile], product, self._partial)
        return total(self.team, products).reshape(-1, WIDTH)

    def subtract(self, slots: Sequence[int], amounts: Array) -> Array:
        """W ← W − V amounts. Returns the new Wᵀ W, while each tile is still in the cache."""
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
        """Shelve V matrix in `targets`, which may be among `slots`."""
        squares = _squares(matrix)
        sums = [new_block(min(TILE_ROWS, len(self.work))) for _ in targets]
        for index, tile in self._tiles:
            for position, slot in enumerate(slots):
                source = self.tile(slot, index)
                for square, block in zip(squares[position], sums, strict=True):
                    kernels.mix(source, square, block, float(position > 0))
            for target, block in zip(targets, sums, strict=True):
                self._shelf.put(("block", target, index), block[: tile.stop - tile.start])


def _squares(matrix: Array) -> Array:
    """A matrix as a grid of contiguous 16 × 16 pieces."""
    grid = matrix.reshape(len(matrix) // WIDTH, WIDTH, matrix.shape[1] // WIDTH, WIDTH)
    return np.ascontiguousarray(grid.swapaxes(1, 2), np.float32)
