"""The wavelets stage: a tree on a version's graph or, where its powers would not fit, on a coarsened one."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from math import isclose, isqrt
from typing import Any

from dask.system import CPU_COUNT
from scipy import sparse
from threadpoolctl import threadpool_limits

from dpipe.errors import InputError
from dpipe.multiscale.wavelets.coarse import normalized, reach_of
from dpipe.multiscale.wavelets.tree import BLOCK_SIZE, MOST_ENTRIES, FillInError, build_tree, check_precision
from dpipe.query.version import Fit, Version, read_version
from dpipe.stages.cluster import Cluster
from dpipe.stages.multiscale.wavelets_graph import Vertices, assign_vertices, weights_between
from dpipe.stages.multiscale.wavelets_stored import KIND, StoredTree, write_tree
from dpipe.stages.plan import IDLE_WORKER_BYTES, LARGEST_SHARD
from dpipe.stages.run import Plan, Progress, Run, require_shared
from storage.arrays import write_array
from storage.attachments import attach
from storage.log import read_state
from storage.store import Store, fresh_name

PRECISION = 1e-5
CELLS = 2048
# Any graph up to this size is taken whole. Its powers are dense, and take so much for each pair of vertices.
MOST_DENSE_VERTICES, BYTES_PER_PAIR = 4096, 120
# A larger one must be as sparse as a surface, on which the rank falls before the powers fill in.
MOST_SPARSE_VERTICES, BYTES_PER_VERTEX = 20_000, 170_000
MOST_DEGREE, MOST_REACH = 32, 1200
# Of a power while it is being made, with the one before it.
BYTES_PER_ENTRY = 36


@dataclass(frozen=True)
class Request:
    """A version and the options, checked before any worker starts."""

    store: Store
    number: int
    version: Version
    epsilon: float
    precision: float
    cells: int | None


def request_of(location: str, precision: float, epsilon: float | None, cells: int | None) -> Request:
    check_precision(precision)
    if cells is not None and not (isinstance(cells, int) and 2 <= cells <= MOST_DENSE_VERTICES):
        raise InputError(f"--cells is {cells!r}. Give a whole number from 2 to {MOST_DENSE_VERTICES:,}.")
    store = Store.open(location)
    number, version = read_version(store, read_state(store))
    stored = [pairs.epsilon for pairs in version.maps.spectra]
    if not (matching := [each for each in stored if epsilon is None or isclose(each, epsilon)]):
        raise InputError(f"--epsilon is {epsilon}. Use one of this version's: {', '.join(map(str, stored))}.")
    return Request(store, number, version, matching[0], precision, cells)


def attach_wavelets(request: Request, cluster: Cluster, progress: Progress) -> StoredTree:
    store, version, plan = request.store, request.version, Plan(*cluster.size, LARGEST_SHARD)
    if min(request.cells or 0, version.nodes.count) > (most := dense_limit(plan)):
        raise InputError(
            f"--cells is {request.cells:,}, and a worker has memory for {most:,}. Raise --memory-limit."
        )
    run = Run(cluster.client(), store, version.settings, plan, progress)
    require_shared(run.client, store)
    options = request.epsilon, request.precision, request.cells
    inputs = (metadata.version("dpipe"), version.maps, options, most, _sparse_limit(plan))
    return attach(store, request.number, KIND, inputs, StoredTree, partial(grow_tree, run, version, *options))


def describe_tree(number: int, stored: StoredTree) -> dict[str, Any]:
    """What `dpipe wavelets --json` prints."""
    sizes = stored.sizes
    levels = zip((sizes[0], *sizes), sizes, stored.entries, strict=False)
    return {
        "version": number,
        "epsilon": stored.epsilon,
        "precision": stored.precision,
        "graph": "coarsened" if stored.coarsened else "direct",
        "reason": stored.coarsened,
        "nodes": stored.vertices.shards.offsets[-1],
        "vertices": stored.vertices.count,
        "folder": stored.folder,
        "levels": [
            {"steps": 2**level, "scaling_functions": size, "wavelets": before - size, "entries": entries}
            for level, (before, size, entries) in enumerate(levels)
        ],
    }


def dense_limit(plan: Plan) -> int:
    """The most vertices whose powers fit a worker however they fill in."""
    return min(MOST_DENSE_VERTICES, isqrt(_room(plan) // BYTES_PER_PAIR))


def _sparse_limit(plan: Plan) -> int:
    return min(MOST_SPARSE_VERTICES, _room(plan) // BYTES_PER_VERTEX)


def _room(plan: Plan) -> int:
    return plan.worker_memory - IDLE_WORKER_BYTES


def grow_tree(
    run: Run, fit: Fit, epsilon: float, precision: float, cells: int | None, folder: str
) -> StoredTree:
    def graph(count: int) -> tuple[Vertices, sparse.csr_array]:
        vertices = assign_vertices(run, fit, count, folder)
        return vertices, weights_between(run, fit, epsilon, vertices)

    def grown(vertices: Vertices, weights: sparse.csr_array, coarsened: str | None) -> StoredTree:
        task = partial(_grow, run.store, run.plan, precision, folder)
        ((written, sizes, entries),) = run.each("building the tree", task, [weights])
        return StoredTree(written, epsilon, precision, vertices, coarsened, sizes, entries)

    nodes, reason = fit.nodes.count, "the powers of its own graph fill in"
    if nodes <= (cells or dense_limit(run.plan)):
        return grown(*graph(nodes), None)
    if cells:
        reason = "that was asked for"
    elif nodes > MOST_SPARSE_VERTICES:
        reason = f"it has over {MOST_SPARSE_VERTICES:,} nodes"
    elif nodes > _sparse_limit(run.plan):
        reason = "its own graph needs a higher --memory-limit"
    elif fit.graph.edges <= MOST_DEGREE * nodes:
        vertices, weights = graph(nodes)
        if reach_of(weights) <= MOST_REACH:
            with suppress(FillInError):
                return grown(vertices, weights, None)
    return grown(*graph(cells or min(CELLS, dense_limit(run.plan))), reason)


def _grow(
    store: Store, plan: Plan, precision: float, folder: str, weights: sparse.csr_array
) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    operator, degrees = normalized(weights)
    # Blocks gain nothing on a small graph, and with one the levels are as small as they can be.
    block_size = len(degrees) if len(degrees) <= min(CELLS, dense_limit(plan)) else BLOCK_SIZE
    most_entries = min(MOST_ENTRIES, _room(plan) // BYTES_PER_ENTRY)
    # The other workers are idle meanwhile.
    with threadpool_limits(min(plan.workers, CPU_COUNT), "blas"):
        tree = build_tree(operator, precision, block_size=block_size, most_entries=most_entries)
    folder = fresh_name(f"{folder}/tree")
    write_array(store, f"{folder}/degrees", degrees, ["vertex"])
    write_tree(store, folder, tree)
    levels = tree.levels
    return folder, tuple(level.size for level in levels), tuple(int(level.power.nnz) for level in levels)
