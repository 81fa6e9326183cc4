"""A kernel's affinities w_ij, and the connected components of the graph that they form."""

import math

import numpy as np

from dpipe.spectral.kernels import Array, compiled
from dpipe.spectral.share import Share
from dpipe.spectral.team import gather, total

# A weaker link is dropped. In float32 it would only add an eigenvalue that cannot be told from 1.
LEAST_AFFINITY = 1e-6
LARGEST_EXPONENT = -math.log(LEAST_AFFINITY)


@compiled
def _is_kept(exponent: float, copies: int) -> bool:
    # The affinity to a node is multiplied by its copies, so a weak link to many copies still counts.
    return exponent <= LARGEST_EXPONENT or exponent <= LARGEST_EXPONENT + math.log(copies)


@compiled
def weigh(
    starts: Array,
    columns: Array,
    values: Array,
    first: int,
    multiplicity: Array,
    rate: float,
    degrees: Array,
) -> None:
    """Turn exponents into affinities, and set d_i = m_i Σ_j m_j w_ij, with w_ii = 1."""
    for row in range(len(starts) - 1):
        own = multiplicity[first + row]
        pull = float(own)
        for entry in range(starts[row], starts[row + 1]):
            exponent = values[entry] * rate
            other = multiplicity[columns[entry]]
            values[entry] = math.exp(-exponent) if _is_kept(exponent, max(own, other)) else 0.0
            pull += float(other) * values[entry]
        degrees[first + row] = own * pull


@compiled
def _root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled
def _join(
    starts: Array,
    columns: Array,
    exponents: Array,
    first: int,
    multiplicity: Array,
    rate: float,
    parents: Array,
) -> None:
    for row in range(len(starts) - 1):
        root = _root(parents, first + row)
        for entry in range(starts[row], starts[row + 1]):
            other = np.int64(columns[entry])
            if parents[other] == root:
                continue
            copies = max(multiplicity[first + row], multiplicity[other])
            if _is_kept(exponents[entry] * rate, copies):
                joined = _root(parents, int(other))
                parents[max(root, joined)] = min(root, joined)
                root = min(root, joined)


@compiled
def _spread_least(parents: Array, labels: Array) -> int:
    """Give each set its least label, and count the labels that change."""
    changes = 0
    for node in range(len(labels)):
        root = _root(parents, node)
        if labels[node] < labels[root]:
            labels[root] = labels[node]
            changes += 1
    for node in range(len(labels)):
        least = labels[_root(parents, node)]
        changes += labels[node] != least
        labels[node] = least
    return changes


def find_components(share: Share, epsilon: float) -> tuple[int, Array]:
    """Return the number of connected components at ε, and the component of each of this member's rows.

    Each member runs union-find on its own rows. Each set's lowest node then spreads through the halos.
    """
    multiplicity = share.multiplicity()
    parents = np.arange(share.extent, dtype=np.int32)
    for tile in share.tiles:
        edges = share.edges(tile)
        rows = (edges.starts, edges.columns, edges.values, tile.start)
        _join(*rows, multiplicity, share.kernel.rate(epsilon), parents)
    labels = share.ids()
    while total(share.team, np.array([_spread_least(parents, labels)]))[0]:
        share.fill_halo(labels)
    labels = labels[: share.rows]
    least = np.concatenate(gather(share.team, labels[labels == share.ids()[: share.rows]]))
    return len(least), least.searchsorted(labels).astype(np.int32)
