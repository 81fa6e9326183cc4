"""The graph that a tree is built on: a version's own, or one whose vertices are cells of its nodes.

Between two cells the weight is the sum of those between their nodes, so the coarse walk is the fine one,
started in its steady state and seen cell by cell.
"""

from functools import partial

import numpy as np
from scipy import sparse

from dpipe.multiscale.wavelets.coarse import split_into_cells
from dpipe.multiscale.wavelets.stored import Vertices
from dpipe.query.situations import Situations
from dpipe.query.version import Fit
from dpipe.space.kernels import KERNELS
from dpipe.spectral.affinity import LARGEST_EXPONENT
from dpipe.stages.run import Run
from storage.arrays import write_array
from storage.layout import Shards
from storage.mapped import Rows
from storage.store import Store, fresh_name


def assign_vertices(run: Run, fit: Fit, count: int, folder: str) -> Vertices:
    """About `count` cells, none across shards. With as many as there are nodes, each node is its own."""
    offsets = fit.nodes.shards.offsets
    shares = np.diff(np.array(offsets) * min(count, fit.nodes.count) // fit.nodes.count).clip(min=1)
    jobs = zip(range(len(shares)), (shares.cumsum() - shares).tolist(), shares.tolist(), strict=True)
    task = partial(_assign, Situations(run.store, fit.schema, fit.nodes), folder)
    return Vertices(Shards(tuple(run.each("assigning vertices", task, jobs)), offsets), int(shares.sum()))


def weights_between(run: Run, fit: Fit, epsilon: float, vertices: Vertices) -> sparse.csr_array:
    task = partial(_weights, run.store, fit, epsilon, vertices)
    first, *others = run.each("summing affinities", task, range(len(vertices.shards)))
    return sum(others, first)


def _assign(situations: Situations, folder: str, job: tuple[int, int, int]) -> str:
    (shard, first, count), folder = job, fresh_name(f"{folder}/shard")
    points = situations.shard(shard)
    cells = np.arange(count) if count == len(points) else split_into_cells(situations.sketch(points), count)
    write_array(situations.store, f"{folder}/vertex", (first + cells).astype(np.int32), ["node"])
    return folder


def _weights(store: Store, fit: Fit, epsilon: float, vertices: Vertices, shard: int) -> sparse.csr_array:
    """The affinities of the version's spectrum, for the edges that leave one shard's nodes."""
    graph, kernel = fit.graph.shards, KERNELS[fit.settings.kernel]
    starts, ends, squared = (
        graph.rows(store, name).chunk(shard) for name in ("starts", "neighbors", "squared_distances")
    )
    own = np.arange(*graph.offsets[shard : shard + 2])
    # Each node's loop is one more edge, of length 0.
    left, right = np.append(own.repeat(np.diff(starts)), own), np.append(ends, own)
    radii, copies = graph.rows(store, "radius"), fit.nodes.shards.rows(store, "multiplicity")
    exponents = kernel.exponent(np.pad(squared, (0, len(own))), radii.take(left), radii.take(right))
    exponents = exponents.astype(np.float64) * kernel.rate(epsilon)
    kept = exponents <= LARGEST_EXPONENT + np.log(np.maximum(copies.take(left), copies.take(right)))
    left, right, vertex = left[kept], right[kept], vertices.of_nodes(store)
    mass = Rows.of_array(store, f"{fit.maps.spectrum(epsilon).folder}/mass") if fit.settings.alpha else copies
    weights = np.exp(-exponents[kept]) * mass.take(left) * mass.take(right)
    return sparse.csr_array((weights, (vertex.take(left), vertex.take(right))), shape=(vertices.count,) * 2)
