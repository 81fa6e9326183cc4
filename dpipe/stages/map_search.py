"""Voters' nearest voters in a diffusion map. No search leaves its component."""

from functools import lru_cache, partial

import numpy as np

from dpipe.graph import exact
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
    store = part_group.situations.store
    offsets = part_group.situations.offsets
    psi, components = (Rows.of_array(store, f"{spectrum.folder}/{name}") for name in ("psi", "component"))
    nearest = np.full((len(nodes), count), NO_NODE, np.int32)
    asked = np.flatnonzero(nodes != NO_NODE)
    labels = components.take(nodes[asked])
    for component, leading in spectrum.leading.items():
        rows = asked[labels == component]
        if len(rows):
            scale = level_scale(np.array(spectrum.eigenvalues), leading, level)
            load = partial(_candidates, part_group, psi, components, component, scale)
            box = partial(_scaled_box, store, spectrum.folder, offsets, scale)
            queries = _scaled(psi.take(nodes[rows]), scale)
            nearest[rows] = exact.search(queries, nodes[rows], visible[rows], count, offsets, load, box).nodes
    return nearest


def _scaled(psi: Floats, scale: Floats) -> Points:
    kept = scale >= min(SMALLEST_SCALE, scale.max())
    numbers = psi if kept.all() else psi[:, kept]
    return Points(numbers * scale[kept].astype(np.float32), np.empty((len(psi), 0), np.int32))


def _scaled_box(store: Store, folder: str, offsets: Ints, scale: Floats, shard: int) -> exact.Box:
    low, high = _scaled(_box(store, folder, *offsets[shard : shard + 2].tolist()), scale).numbers
    return low, high


@lru_cache(maxsize=1 << 16)
def _box(store: Store, folder: str, start: int, stop: int) -> Floats:
    """A shard's bounds in ψ, which serve every level. Each worker finds them once."""
    return np.array(exact.box_of(Rows.of_array(store, f"{folder}/psi").between(start, stop)))


def _candidates(
    part_group: PartGroup, psi: Rows, components: Rows, component: int, scale: Floats, shard: int
) -> exact.Candidates:
    situations = part_group.situations
    start, stop = situations.offsets[shard : shard + 2]
    folds = part_group.folds(shard)
    rows = np.flatnonzero((folds != 0) & (components.between(start, stop) == component))
    points = _scaled(psi.between(start, stop)[rows], scale)
    return exact.Candidates(points, rows + start, situations.node_keys.chunk(shard)[rows], folds[rows])
