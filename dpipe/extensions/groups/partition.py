"""Cutting every group in two, one depth at a time. Group g is cut into 2g and 2g + 1.

A connected group is cut by the sign of its own first non-trivial eigenvector. A group with several components
is cut between them. No edge says which components belong together, so their centres are clustered.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from dpipe.extensions.groups.fiedler import Eigenvector, first_eigenvectors
from dpipe.extensions.groups.pieces import Piece, label_components, piece_of
from dpipe.space.hashing import uniform
from dpipe.space.points import Floats, Ints, Mask
from dpipe.spectral.share import Share
from dpipe.spectral.team import agree, total

# A component below this share of its group's largest gets no cut of its own, or a few outliers would use
# up every depth. It joins the nearest large component.
LEAST_COMPONENT_SHARE = 0.01
MOST_ANCHORS = 256

# The situations of a range of nodes, as vectors.
Vectors = Callable[[int, int], Floats]


@dataclass(frozen=True)
class Split:
    group: int
    sizes: tuple[int, int]  # experiences in its two children, the larger first
    # None for a cut between components.
    eigenvalue: float | None
    residual: float | None
    converged: bool


def partition(
    share: Share, weights: sparse.csr_array, vectors: Vectors, *, depth: int, min_size: int, seed: int
) -> tuple[Ints, list[Split]]:
    """Return the smallest group of each of the worker's rows and its halo, and the splits from the top."""
    groups = np.ones(share.extent, np.int32)
    splits = []
    copies = share.multiplicity()[: share.rows]
    start = np.concatenate([np.empty(0), *(_draw(share, tile, seed) for tile in share.tiles)])
    for level in range(depth):
        nodes, sizes = _count(share, groups[: share.rows], copies, 2 << level)
        wanted = [g for g in range(1 << level, 2 << level) if sizes[g] >= min_size and nodes[g] > 1]
        if not wanted:
            break
        sides, found = _cut(share, [piece_of(weights, groups, g) for g in wanted], vectors, copies, start)
        own = groups[: share.rows]
        _, halves = _count(share, 2 * own + sides, copies, 4 << level)
        for group, vector in zip(wanted, found, strict=True):
            first = int(halves[2 * group])
            second = int(halves[2 * group + 1])
            rows = own == group
            own[rows] = 2 * group + (sides[rows] != (second > first))
            solved = (vector.eigenvalue, vector.residual, vector.converged) if vector else (None, None, True)
            splits.append(Split(group, (max(first, second), min(first, second)), *solved))
        share.fill_halo(groups)
    return groups, splits


def _draw(share: Share, tile: slice, seed: int) -> Floats:
    return uniform(share.read(share.source.identity, tile), seed) - 0.5


def _count(share: Share, labels: Ints, copies: Ints, count: int) -> Ints:
    """Count the nodes and the experiences that have each label, over all workers. −1 means no label."""
    counts = [np.bincount(labels + 1, each, count + 1)[1:] for each in (None, copies)]
    return total(share.team, np.array(counts, np.int64))


def _cut(
    share: Share, pieces: list[Piece], vectors: Vectors, copies: Ints, start: Floats
) -> tuple[Mask, list[Eigenvector | None]]:
    """Return each row's side of its cut, and each piece's eigenvector if it was cut by one."""
    count, labels = label_components(share, pieces)
    nodes, sizes = _count(share, labels, copies, count)
    owners = np.zeros(count, np.int64)
    for index, piece in enumerate(pieces):
        owners += index * np.bincount(labels[piece.rows], minlength=count)
    owners = total(share.team, owners) // nodes
    owned = [np.flatnonzero(owners == index) for index in range(len(pieces))]
    anchors = [_large_components(each, nodes, sizes) for each in owned]

    whole = [index for index, each in enumerate(anchors) if len(each) == 1]
    within = np.isin(labels, [anchors[index][0] for index in whole])
    solved = first_eigenvectors(share, [pieces[index] for index in whole], within, start)
    found = dict(zip(whole, solved, strict=True))
    # The positive part becomes a component of its own.
    for label, (index, vector) in enumerate(found.items(), count):
        labels[pieces[index].rows[vector.values > 0]] = label
        owned[index] = np.append(owned[index], label)
        anchors[index] = np.append(anchors[index], label)

    sides = np.zeros(count + len(found), bool)
    sides[[each[1] for each in anchors]] = True
    if any(len(each) > 2 for each in owned):
        _, sizes = _count(share, labels, copies, len(sides))
        centres = _sum_vectors(share, vectors, labels, copies, len(sides)) / sizes[:, None]
        for own, large in zip(owned, anchors, strict=True):
            sides[own] = agree(share.team, partial(_sides_by_centre, centres, sizes, own, large))
    return sides[labels], [found.get(index) for index in range(len(pieces))]


def _large_components(components: Ints, nodes: Ints, sizes: Ints) -> Ints:
    """Return the components that are large enough to decide a group's cut."""
    largest = components[np.argsort(-sizes[components], kind="stable")[:MOST_ANCHORS]]
    anchors: Ints = largest[sizes[largest] >= LEAST_COMPONENT_SHARE * sizes[largest[0]]]
    # Copies of one situation cannot be separated.
    return largest if nodes[anchors].sum() == 1 else anchors


def _sum_vectors(share: Share, vectors: Vectors, labels: Ints, copies: Ints, count: int) -> Floats:
    sums = np.zeros((count + 1, vectors(0, 1).shape[1]))
    for tile in share.tiles:
        np.add.at(sums, labels[tile], share.read(vectors, tile) * copies[tile, None])
    return total(share.team, sums[:-1])


def _sides_by_centre(centres: Floats, sizes: Ints, components: Ints, anchors: Ints) -> Mask:
    sides = _halves(centres[anchors], sizes[anchors])
    nearest = cdist(centres[components], centres[anchors]).argmin(axis=1)
    # Concentric components share a centre.
    nearest[components.searchsorted(anchors)] = np.arange(len(anchors))
    chosen: Mask = sides[nearest]
    return chosen


def _halves(centres: Floats, sizes: Ints) -> Mask:
    """Split the centres into the last two clusters of Ward's linkage. SciPy's version takes no weights."""
    centres = centres.copy()
    masses = sizes.astype(np.float64)
    clusters = np.arange(len(sizes))
    while len(left := np.unique(clusters)) > 2:
        costs = cdist(centres[left], centres[left], "sqeuclidean") / np.add.outer(*[1 / masses[left]] * 2)
        np.fill_diagonal(costs, np.inf)
        pair = left[list(divmod(int(costs.argmin()), len(left)))]
        centres[pair[0]] = np.average(centres[pair], axis=0, weights=masses[pair])
        masses[pair[0]] = masses[pair].sum()
        clusters[clusters == pair[1]] = pair[0]
    halves: Mask = clusters != clusters[0]
    return halves
