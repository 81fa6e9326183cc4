"""Building a tree on a version's graph, or on a coarsened graph if the powers would not fit in memory."""

from contextlib import suppress
from functools import partial
from math import isqrt

from scipy import sparse
from threadpoolctl import threadpool_limits

from dpipe.cluster.plan import IDLE_WORKER_BYTES
from dpipe.cluster.process import local_cores
from dpipe.cluster.run import Plan, Run
from dpipe.extensions.wavelets.coarse import normalized, reach_of
from dpipe.extensions.wavelets.graph import assign_vertices, weights_between
from dpipe.extensions.wavelets.options import MOST_CELLS, WaveletOptions
from dpipe.extensions.wavelets.stored import StoredTree, Vertices, write_tree
from dpipe.extensions.wavelets.tree import BLOCK_SIZE, MOST_ENTRIES, FillInError, build_tree
from dpipe.version.coordinates import spectrum_at
from dpipe.version.record import Fit
from dpipe_storage.arrays import write_array
from dpipe_storage.store import Store, fresh_name

CELLS = 2048
# A graph up to this size is never too dense, although its powers need memory for every pair of vertices.
MOST_DENSE_VERTICES = MOST_CELLS
BYTES_PER_PAIR = 120
# A larger one must be as sparse as a surface, on which the rank falls before the powers fill in.
MOST_SPARSE_VERTICES = 20_000
BYTES_PER_VERTEX = 170_000
MOST_DEGREE = 32
MOST_REACH = 1200
# The memory for each entry of a power while it is computed, including the previous power.
BYTES_PER_ENTRY = 36


def dense_limit(plan: Plan) -> int:
    """Return the most vertices whose powers fit in a worker's memory even if they are dense."""
    return min(MOST_DENSE_VERTICES, isqrt(_free_bytes(plan) // BYTES_PER_PAIR))


def sparse_limit(plan: Plan) -> int:
    return min(MOST_SPARSE_VERTICES, _free_bytes(plan) // BYTES_PER_VERTEX)


def _free_bytes(plan: Plan) -> int:
    return plan.worker_memory - IDLE_WORKER_BYTES


def build_stored_tree(run: Run, fit: Fit, options: WaveletOptions, folder: str) -> StoredTree:
    epsilon = spectrum_at(fit.maps, options.epsilon).epsilon
    precision = options.precision
    cells = options.cells

    def graph(count: int) -> tuple[Vertices, sparse.csr_array]:
        vertices = assign_vertices(run, fit, epsilon, count, folder)
        return vertices, weights_between(run, fit, epsilon, vertices)

    def tree_on(vertices: Vertices, weights: sparse.csr_array, coarsened: str | None) -> StoredTree:
        task = partial(_build_on_worker, run.store, run.plan, precision, folder)
        [(written, sizes, entries)] = run.each("building the tree", task, [weights])
        return StoredTree(written, epsilon, precision, vertices, coarsened, sizes, entries)

    nodes = fit.nodes.count
    reason = "the powers of its own graph fill in"
    if nodes <= (cells or dense_limit(run.plan)):
        return tree_on(*graph(nodes), None)
    if cells:
        reason = "that was asked for"
    elif nodes > MOST_SPARSE_VERTICES:
        reason = f"it has over {MOST_SPARSE_VERTICES:,} nodes"
    elif nodes > sparse_limit(run.plan):
        reason = "its own graph needs a higher --memory-limit"
    elif fit.graph.edges <= MOST_DEGREE * nodes:
        vertices, weights = graph(nodes)
        if reach_of(weights) <= MOST_REACH:
            with suppress(FillInError):
                return tree_on(vertices, weights, None)
    return tree_on(*graph(cells or min(CELLS, dense_limit(run.plan))), reason)


def _build_on_worker(
    store: Store, plan: Plan, precision: float, folder: str, weights: sparse.csr_array
) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    operator, degrees = normalized(weights)
    # Blocks gain nothing on a small graph, and with one the levels are as small as they can be.
    block_size = len(degrees) if len(degrees) <= min(CELLS, dense_limit(plan)) else BLOCK_SIZE
    most_entries = min(MOST_ENTRIES, _free_bytes(plan) // BYTES_PER_ENTRY)
    # The other workers are idle meanwhile.
    with threadpool_limits(min(plan.workers, local_cores()), "blas"):
        tree = build_tree(operator, precision, block_size=block_size, most_entries=most_entries)
    folder = fresh_name(f"{folder}/tree")
    write_array(store, f"{folder}/degrees", degrees, ["vertex"])
    write_tree(store, folder, tree)
    levels = tree.levels
    return folder, tuple(level.size for level in levels), tuple(int(level.power.nnz) for level in levels)
