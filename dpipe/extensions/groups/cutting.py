"""Each worker's part in finding groups: it reads its rows of the graph, cuts them and writes its arrays."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from dpipe.cluster.teams import TeamMember
from dpipe.extensions.groups.hierarchy import HAAR_COLUMNS, haar_function
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.groups.partition import Split, partition
from dpipe.extensions.groups.pieces import read_weights
from dpipe.extensions.groups.smoothing import smooth
from dpipe.space.kernels import KERNELS
from dpipe.space.points import Floats
from dpipe.spectral.share import Share
from dpipe.stages.stored_graph import StoredGraph
from dpipe.version.record import Fit
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store, fresh_name


@dataclass(frozen=True)
class Written:
    folder: str
    rows: int
    splits: list[Split]


def cut_share(
    store: Store, fit: Fit, pairs: Eigenpairs, options: GroupOptions, folder: str, member: TeamMember
) -> Written:
    bounds = [fit.nodes.count * rank // member.size for rank in range(member.size + 1)]
    share = Share(member, StoredGraph(store, fit.nodes, fit.graph), bounds, KERNELS[fit.settings.kernel])
    masses = share.multiplicity().astype(np.float32)
    if fit.settings.alpha:
        masses = Rows.of_array(store, f"{pairs.folder}/mass").take(share.ids())
    weights = read_weights(share, pairs.epsilon, masses)
    vectors = partial(_vectors, Situations(store, fit.schema, fit.nodes))
    # Idle BLAS threads spin on the cores that other members need.
    with threadpool_limits(1, "blas"):
        groups, splits = partition(
            share, weights, vectors, depth=options.depth, min_size=options.min_size, seed=fit.settings.seed
        )
    own = fresh_name(f"{folder}/share")
    write_array(store, f"{own}/group", groups[: share.rows], ["node"])
    for block, start in enumerate(range(0, len(splits), HAAR_COLUMNS)):
        some = splits[start : start + HAAR_COLUMNS]
        functions = np.empty((share.extent, len(some)), np.float32)
        for column, split in enumerate(some):
            functions[:, column] = haar_function(groups, split.group, split.sizes)
        smoothed = smooth(share, weights, functions, options.smoothing)
        write_array(store, f"{own}/haar={block}", smoothed, ["node", "cut"])
    return Written(own, share.rows, splits)


def _vectors(situations: Situations, start: int, stop: int) -> Floats:
    return situations.sketch(situations.take(np.arange(start, stop)))
