"""Approximate neighbours within one shard and its halo, by pynndescent."""

import threading
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dpipe.compiled.cache import NumbaCache
from dpipe.graph.lists import Nearest, measure
from dpipe.space.cells import WORD_WIDTH, sketch
from dpipe.space.points import Floats, Ints, Points

# Nearest-neighbour descent searches along the lists themselves, so short lists give poor recall.
SHORTEST_LIST = 16
# Trees only give descent its start. More than these cost time and found no more neighbours.
TREES = 4
# Numba's default threading layer aborts the process if two threads enter it at once.
_one_at_a_time = threading.Lock()
CACHE = NumbaCache("pynndescent", "dpipe.graph.descent")


def descend(
    points: Points, nodes: Ints, firsts: Ints, word_counts: Sequence[int], count: int, seed: int
) -> Nearest:
    """Find each point's `count` nearest neighbours approximately, and measure their distances exactly."""
    spare = count if any(words > WORD_WIDTH for words in word_counts) else 0
    proposed = _propose(sketch(points, word_counts), max(SHORTEST_LIST, count + spare + 1), seed)
    return measure(points, nodes, firsts, proposed, count)


def _propose(vectors: Floats, count: int, seed: int) -> Ints:
    # Importing takes seconds, which a table that is searched exactly need not pay.
    from pynndescent import NNDescent

    with _one_at_a_time, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        # The progressive build, for wide rows, would be compiled here and cost the worker 500 MB.
        index = NNDescent(
            vectors, n_neighbors=count, random_state=seed, n_trees=TREES, n_jobs=1, progressive_build=False
        )
        return np.asarray(index.neighbor_graph[0])


def _compile() -> None:
    from pynndescent.pynndescent_ import nn_descent_squared_euclidean as cached

    _propose(np.random.default_rng(0).random((2000, 8), np.float32), SHORTEST_LIST, 0)
    CACHE.write_receipt(Path(cached.stats.cache_path).glob("*.nb[ic]"))


if __name__ == "__main__":
    _compile()
