"""The graph that a tree is built on. Its vertices are a version's nodes, or cells of those nodes.

The weight between two cells is the sum of the weights between their nodes. One step of the coarse walk
therefore moves between cells as the fine walk does in its steady state.
"""

from functools import partial

import numpy as np
from scipy import sparse

from dpipe.cluster.run import Run
from dpipe.extensions.wavelets.coarse import split_into_cells
from dpipe.extensions.wavelets.stored import Vertices
from dpipe.space.kernels import KERNELS
from dpipe.spectral.affinity import weigh
from dpipe.version.record import Fit
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.layout import Eigenpairs, Shards
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store, fresh_name


def assign_vertices(run: Run, fit: Fit, epsilon: float, count: int, folder: str) -> Vertices:
    """Merge the nodes into about `count` cells, each within one shard. With enough cells, none merge."""
    offsets = fit.nodes.shards.offsets
    shares = np.diff(np.array(offsets) * min(count, fit.nodes.count) // fit.nodes.count).clip(min=1)
    jobs = zip(range(len(shares)), (shares.cumsum() - shares).tolist(), shares.tolist(), strict=True)
    task = partial(_assign, Situations(run.store, fit.schema, fit.nodes), fit.maps.spectrum(epsilon), folder)
    return Vertices(Shards(tuple(run.each("assigning vertices", task, jobs)), offsets), int(shares.sum()))


def weights_between(run: Run, fit: Fit, epsilon: float, vertices: Vertices) -> sparse.csr_array:
    task = partial(_weights, run.store, fit, epsilon, vertices)
    first, *others = run.each("summing affinities", task, range(len(vertices.shards)))
    return sum(others, first)


def _assign(situations: Situations, spectrum: Eigenpairs, folder: str, job: tuple[int, int, int]) -> str:
    shard, first, count = job
    folder = fresh_name(f"{folder}/shard")
    points = situations.shard(shard)
    cells = np.arange(count)
    if count < len(points):
        components = Rows.of_array(situations.store, f"{spectrum.folder}/component")
        own = components.between(*situations.offsets[shard : shard + 2])
        cells = split_into_cells(situations.sketch(points), own, count)
    write_array(situations.store, f"{folder}/vertex", (first + cells).astype(np.int32), ["node"])
    return folder


def _weights(store: Store, fit: Fit, epsilon: float, vertices: Vertices, shard: int) -> sparse.csr_array:
    """Sum the weights of one shard's edges by vertex, using the same affinities as the version's maps."""
    graph = fit.graph.shards
    kernel = KERNELS[fit.settings.kernel]
    starts, ends, squared = (
        graph.rows(store, name).chunk(shard) for name in ("starts", "neighbors", "squared_distances")
    )
    own = np.arange(*graph.offsets[shard : shard + 2])
    radii = graph.rows(store, "radius")
    left = own.repeat(np.diff(starts))
    affinities = kernel.exponent(squared, radii.take(left), radii.take(ends)).astype(np.float64)
    # `weigh` wants the multiplicities of the rows, and then those of whatever the columns count.
    copies = fit.nodes.shards.rows(store, "multiplicity")
    columns = len(own) + np.arange(len(ends))
    counts = copies.take(np.append(own, ends))
    weigh(starts.astype(np.int64), columns, affinities, 0, counts, kernel.rate(epsilon), np.empty(len(own)))
    # Each node's loop is one more edge.
    kept = affinities > 0
    vertex = vertices.of_nodes(store)
    left = np.append(left[kept], own)
    right = np.append(ends[kept], own)
    mass = Rows.of_array(store, f"{fit.maps.spectrum(epsilon).folder}/mass") if fit.settings.alpha else copies
    weights = np.append(affinities[kept], np.ones(len(own))) * mass.take(left) * mass.take(right)
    return sparse.csr_array((weights, (vertex.take(left), vertex.take(right))), shape=(vertices.count,) * 2)
