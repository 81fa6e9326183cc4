"""Nested blocks of nodes that lie together in the graph, within which the basis is rotated."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

Indices = NDArray[np.intp]


def places_of(operator: sparse.csr_array, block_size: int) -> Indices:
    """Order the nodes so that halves, quarters and so on are compact, and return each node's position."""
    links = sparse.csr_array(operator != 0)

    def ordered(nodes: Indices) -> Indices:
        if len(nodes) <= block_size:
            return nodes
        along = nodes[_end_to_end(links[nodes][:, nodes])]
        half = len(nodes) // 2
        return np.concatenate([ordered(along[:half]), ordered(along[half:])])

    return np.argsort(ordered(np.arange(links.shape[0])))


def blocks_of(places: Indices, nodes: int, block_size: int) -> list[Indices]:
    """Group the functions centred at `places`, by halving the order until each block fits `block_size`."""
    order = np.argsort(places)
    ascending = places[order]

    def within(start: int, stop: int) -> list[Indices]:
        members = order[np.searchsorted(ascending, start) : np.searchsorted(ascending, stop)]
        if len(members) <= block_size:
            return [members] if len(members) else []
        middle = start + (stop - start) // 2
        return within(start, middle) + within(middle, stop)

    return within(0, nodes)


def _end_to_end(links: sparse.csr_array) -> Indices:
    """Order the nodes by component, and those of the largest component from one end to the other."""
    component = csgraph.connected_components(links, directed=False)[1]
    inside = component == np.bincount(component).argmax()

    def hops(node: np.intp) -> NDArray[np.float64]:
        return np.where(inside, csgraph.dijkstra(links, indices=node, unweighted=True), -1.0)

    from_first = hops(hops(inside.argmax()).argmax())
    from_last = hops(from_first.argmax())
    return np.lexsort((from_first, from_first - from_last, component))
