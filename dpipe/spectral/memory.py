"""What a solve takes on each member of a team, in bytes, beyond the interpreter and its libraries."""

from dataclasses import dataclass

from dpipe.lanes import WIDTH
from dpipe.spectral.in_place import HELD_TILES
from dpipe.spectral.kernels import CACHE_LINE
from dpipe.spectral.share import TILE_EDGES, TILE_ROWS
from dpipe.spectral.solver import DENSE_NODES, basis_blocks, ritz_blocks

# The entries of ψ in one stored chunk.
CHUNK_ENTRIES = 1 << 21
# What must stay in memory of a working block that is in a file. A smaller block is never put there.
MAPPED_WINDOW_BYTES = 128 << 20
# Before there is any block, building the operator holds so much for each node.
BUILDING_BYTES = 32
# A solve usually ends with a basis of so many times its Ritz vectors.
USUAL_BASIS = 3


@dataclass(frozen=True)
class Footprint:
    # These bytes must be in memory.
    working: int
    # A product's second block. Without room for it, at most as much waits in the spill buffer.
    spare: int
    # The operator and the basis at its fullest, which stream from a scratch file where they do not fit.
    spilled: int
    # How many of the working bytes are saved if the working block is in a file too, at a cost in time.
    mappable: int
    # How many of the spilled bytes a usual solve never writes.
    seldom_spilled: int
    # How many of the spilled bytes the operator usually takes.
    operator: int


def footprint(rows: int, halo: int, edges: int, pairs: int) -> Footprint:
    """Estimate the bytes for a member with this many rows, halo nodes and stored entries."""
    blocks = basis_blocks(pairs + 1) + ritz_blocks(pairs + 1)
    block = CACHE_LINE * (rows + halo)
    # Three copies of a halo can exist at once: the rows sent, those received, and a faster member's next.
    in_flight = 3 * CACHE_LINE * halo
    tiles = 32 * min(edges, TILE_EDGES) + 4 * CACHE_LINE * min(rows, TILE_ROWS) * ritz_blocks(pairs + 1)
    tiles += CACHE_LINE * min(rows, HELD_TILES * TILE_ROWS)
    chunks = 4 * 4 * min(CHUNK_ENTRIES, rows * pairs)
    matrices = 6 * 8 * min(max(DENSE_NODES, blocks * WIDTH), rows + halo) ** 2
    spilled = 8 * edges + (20 + CACHE_LINE * blocks) * rows
    # Each array on the spill buffer is padded to a cache line.
    spilled += spilled // 100 + (1 << 16)
    least = max(MAPPED_WINDOW_BYTES + in_flight, BUILDING_BYTES * (rows + halo))
    mappable = max(0, block + in_flight - least)
    # Most entries are stored once for both directions, and a solve seldom fills its basis.
    operator = 4 * edges
    seldom = operator + CACHE_LINE * rows * (basis_blocks(pairs + 1) - USUAL_BASIS * ritz_blocks(pairs + 1))
    working = block + in_flight + tiles + chunks + matrices
    return Footprint(working, block, spilled, mappable, seldom, operator)
