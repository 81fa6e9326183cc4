"""One shard's rows of the symmetric graph, in CSR form, from neighbour lists and back."""

import numpy as np
from numba import njit

from dpipe.graph.lists import Nearest, enter, read_only, write_row
from dpipe.space.points import NO_NODE, Floats, Ints

# Where each row starts, and each entry's node and squared distance.
SparseRows = tuple[Ints, Ints, Floats]


def join_rows(nodes: Ints, squared: Floats, offset: int, edges: Ints, edge_squared: Floats) -> SparseRows:
    """Each row holds its node's neighbours and the nodes that chose it, in rising order.

    `nodes` are the lists of the nodes from `offset` on. Each of `edges` is one of those nodes and a node of
    another shard that chose it, with the latter in rising order.
    """
    rows: SparseRows = _join(read_only(nodes), read_only(squared), offset, edges, edge_squared)
    return rows


def copy_lists(
    graph: SparseRows, keys: Ints, radii: Floats, rows: Ints, nearest: Nearest, targets: Ints
) -> None:
    """The inverse of `join_rows`, from `rows` to `targets`. It skips a row with NO_NODE within its radius."""
    given = map(read_only, (*graph, keys, radii, rows))
    _copy_lists(*given, nearest.nodes, nearest.squared.view(np.int32), nearest.firsts, targets)


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _join(nodes: Ints, squared: Floats, offset: int, edges: Ints, edge_squared: Floats) -> SparseRows:
    rows, count = nodes.shape
    starts = np.zeros(rows + 1, np.int64)
    for node in edges[:, 0]:
        starts[node - offset + 1] += 1
    for node in nodes.ravel():
        if offset <= node < offset + rows:
            starts[node - offset + 1] += 1
    starts = starts.cumsum()

    # The nodes that chose each row arrive in rising order: from earlier shards, this one, and later ones.
    ends = starts[:-1].copy()
    choosers = np.empty(starts[-1], np.int32)
    distances = np.empty(starts[-1], np.float32)

    def append(node: int, chooser: int, distance: float) -> None:
        choosers[ends[node - offset]] = chooser
        distances[ends[node - offset]] = distance
        ends[node - offset] += 1

    earlier = (edges[:, 1] < offset).sum()
    for edge in range(earlier):
        append(edges[edge, 0], edges[edge, 1], edge_squared[edge])
    for row in range(rows):
        for place in range(count):
            if offset <= nodes[row, place] < offset + rows:
                append(nodes[row, place], offset + row, squared[row, place])
    for edge in range(earlier, len(edges)):
        append(edges[edge, 0], edges[edge, 1], edge_squared[edge])

    joined = np.zeros(rows + 1, np.int64)
    columns = np.empty(starts[-1] + nodes.size, np.int32)
    values = np.empty(len(columns), np.float32)
    for row in range(rows):
        first = joined[row]
        end = first
        for entry in range(starts[row], starts[row + 1]):
            columns[end] = choosers[entry]
            values[end] = distances[entry]
            end += 1
        for place in range(count):
            node = nodes[row, place]
            is_there = node == NO_NODE
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                is_there |= choosers[entry] == node
            if not is_there:
                slot = end
                while slot > first and columns[slot - 1] > node:
                    columns[slot] = columns[slot - 1]
                    values[slot] = values[slot - 1]
                    slot -= 1
                columns[slot] = node
                values[slot] = squared[row, place]
                end += 1
        joined[row + 1] = end
    return joined, columns[: joined[-1]], values[: joined[-1]]


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _copy_lists(
    starts: Ints,
    columns: Ints,
    values: Floats,
    keys: Ints,
    radii: Floats,
    rows: Ints,
    nodes: Ints,
    distance_bits: Ints,
    firsts: Ints,
    targets: Ints,
) -> None:
    listed = np.empty(nodes.shape[1] + 1, np.int32)
    ranks = np.empty(len(listed), np.int64)
    bits = values.view(np.int32)
    for index, row in enumerate(rows):
        size = 0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            # Beyond its radius a row has only the nodes that chose it, and there may be nearer ones.
            if values[entry] <= radii[row]:
                if columns[entry] == NO_NODE:
                    size = 0
                    break
                size = enter(listed, ranks, size, columns[entry], bits[entry], keys[entry])
        write_row(listed, ranks, size, nodes, distance_bits, firsts, targets[index])
