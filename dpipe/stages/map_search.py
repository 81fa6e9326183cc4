"""Voters' nearest voters in a diffusion map. No search leaves its component."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from dpipe.graph import exact
from dpipe.graph.tree import Queries
from dpipe.space.points import NO_NODE, Floats, Ints, Points
from dpipe.version.coordinates import level_scale
from dpipe.version.part_group import PartGroup
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store

# A coordinate that is scaled below this has a square that float32 cannot hold.
SMALLEST_SCALE = 1e-15


def nearest_in_map(
    part_group: PartGroup, spectrum: Eigenpairs, level: int, nodes: Ints, visible: Ints, count: int
) -> Ints:
    """For each node, the nearest that have a voter in its `visible` folds, itself first.

    A row is all NO_NODE where the node is, or where its component has no map.
    """
    return nearest_at_levels(part_group, spectrum, [level], nodes, visible, count)[0]


def nearest_at_levels(
    part_group: PartGroup, spectrum: Eigenpairs, levels: Sequence[int], nodes: Ints, visible: Ints, count: int
) -> list[Ints]:
    """The same at several levels, which share each shard's tree."""
    store = part_group.situations.store
    offsets = part_group.situations.offsets
    psi, components = (Rows.of_array(store, f"{spectrum.folder}/{name}") for name in ("psi", "component"))
    lists: list[Ints] = [np.full((len(nodes), count), NO_NODE, np.int32) for _ in levels]
    asked = np.flatnonzero(nodes != NO_NODE)
    labels = components.take(nodes[asked])

    def box(shard: int) -> exact.Box:
        return _box(store, spectrum.folder, *offsets[shard : shard + 2].tolist())

    for component, leading in spectrum.leading.items():
        rows = asked[labels == component]
        if len(rows):
            scales = [_scale(spectrum, leading, level) for level in levels]
            load = partial(_candidates, part_group, psi, components, component, np.mean(scales, axis=0))
            queries = Queries.of(_as_points(psi.take(nodes[rows])), nodes[rows], visible[rows])
            for listed, found in zip(
                lists, exact.search(queries, count, offsets, load, box, scales), strict=True
            ):
                listed[rows] = found.nodes
    return lists


def _scale(spectrum: Eigenpairs, leading: int, level: int) -> Floats:
    scale = level_scale(np.array(spectrum.eigenvalues), leading, level)
    return np.where(scale >= min(SMALLEST_SCALE, scale.max()), scale, 0).astype(np.float32)


def _as_points(psi: Floats) -> Points:
    return Points(psi, np.empty((len(psi), 0), np.int32))


@lru_cache(maxsize=1 << 16)
def _box(store: Store, folder: str, start: int, stop: int) -> exact.Box:
    """A shard's bounds in ψ, which serve every level. Each worker finds them once."""
    return exact.box_of(Rows.of_array(store, f"{folder}/psi").between(start, stop))


def _candidates(
    part_group: PartGroup, psi: Rows, components: Rows, component: int, scale: Floats, shard: int
) -> exact.Candidates:
    situations = part_group.situations
    start, stop = situations.offsets[shard : shard + 2]
    folds = part_group.folds(shard)
    rows = np.flatnonzero((folds != 0) & (components.between(start, stop) == component))
    points = _as_points(psi.take(rows + start))
    return exact.Candidates(points, rows + start, situations.node_keys.chunk(shard)[rows], folds[rows], scale)
