"""The few items with the lowest ranks so far, in a heap that has the highest of those first."""

import numpy as np

from dpipe.compiled.kernels.jit import inlined, kernel
from dpipe.space.points import NO_NODE, Ints

# The rank of an empty place: an infinite distance with the last key.
UNRANKED = 0x7F800000_7FFFFFFF


@inlined
def rank_of(squared: float, key: int) -> int:
    """By distance and then by key. A float that is not negative is ordered as its bits are."""
    return int(np.int64(np.float32(squared).view(np.int32)) << 32 | key)


@inlined
def squared_of(rank: int) -> float:
    return np.int32(rank >> 32).view(np.float32)


@kernel
def empty_heap(ranks: Ints, items: Ints, unranked: int) -> None:
    for place in range(len(ranks)):
        ranks[place] = unranked
        items[place] = NO_NODE


@inlined
def replace_highest(ranks: Ints, items: Ints, size: int, rank: int, item: int) -> None:
    place = np.uint64(0)
    while True:
        child = np.uint64(2) * place + np.uint64(1)
        if child >= size:
            break
        sibling = min(child + np.uint64(1), np.uint64(size - 1))
        child += np.uint64(ranks[sibling] > ranks[child])
        if ranks[child] <= rank:
            break
        ranks[place] = ranks[child]
        items[place] = items[child]
        place = child
    ranks[place] = rank
    items[place] = item


@kernel
def sort_heap(ranks: Ints, items: Ints) -> None:
    """Lowest first."""
    for size in range(len(ranks) - 1, 0, -1):
        rank = ranks[size]
        item = items[size]
        ranks[size] = ranks[0]
        items[size] = items[0]
        replace_highest(ranks, items, size, rank, item)
