"""Approximate neighbours within one shard and its halo, by pynndescent."""

import importlib.util
import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dpipe.graph.lists import Nearest, measure
from dpipe.space.cells import WORD_WIDTH, sketch
from dpipe.space.points import Floats, Ints, Points

# Descent walks along the lists themselves, so short ones lose their way.
SHORTEST_LIST = 16
# Trees only give descent its start. More than these cost time and found no more neighbours.
TREES = 4
# Numba's default threading layer aborts the process if two threads enter it at once.
_one_at_a_time = threading.Lock()


def descend(
    points: Points, nodes: Ints, firsts: Ints, word_counts: Sequence[int], count: int, seed: int
) -> Nearest:
    """Each point's `count` nearest others, with exact distances."""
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


def is_compiled() -> bool:
    package = importlib.util.find_spec("pynndescent")
    assert package is not None and package.origin is not None
    cache = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(package.origin).parent)
    return any(cache.rglob("pynndescent_.*.nbi"))


def import_if_compiled() -> None:
    if is_compiled():
        importlib.import_module("pynndescent")


def compile_apart() -> None:
    """Fill Numba's cache in a process of its own: compiling takes a gigabyte that is never given back."""
    subprocess.run([sys.executable, "-m", __name__], check=True)


if __name__ == "__main__":
    _propose(np.random.default_rng(0).random((2000, 8), np.float32), SHORTEST_LIST, 0)
