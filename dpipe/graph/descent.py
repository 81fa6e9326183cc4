"""Approximate neighbours within one shard and its halo, by pynndescent."""

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np
from llvmlite import binding as llvm
from platformdirs import user_cache_path

from dpipe.graph.lists import Nearest, measure
from dpipe.space.cells import WORD_WIDTH, sketch
from dpipe.space.points import Floats, Ints, Points

# Nearest-neighbour descent searches along the lists themselves, so short lists give poor recall.
SHORTEST_LIST = 16
# Trees only give descent its start. More than these cost time and found no more neighbours.
TREES = 4
# Numba's default threading layer aborts the process if two threads enter it at once.
_one_at_a_time = threading.Lock()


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


def is_compiled() -> bool:
    """Tell whether the files from `compile_apart` are unchanged, and suit this Python and processor."""
    try:
        stamps = json.loads(_receipt().read_bytes())
        return bool(stamps) and stamps == _stamps(map(Path, stamps))
    except (OSError, ValueError):
        return False


def _receipt() -> Path:
    """Return the path of the list of Numba's cached files. Its name depends on all that Numba checks."""
    package = importlib.util.find_spec("pynndescent")
    assert package is not None and package.origin is not None
    conditions = [
        sys.version,
        metadata.version("numba"),
        metadata.version("llvmlite"),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
        [os.environ.get(f"NUMBA_{name}") for name in ("CACHE_DIR", "CPU_NAME", "CPU_FEATURES")],
        _stamps(sorted(Path(package.origin).parent.glob("*.py"))),
    ]
    name = hashlib.sha256(json.dumps(conditions).encode()).hexdigest()[:16]
    return Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("dpipe"), f"pynndescent-{name}.json")


def _stamps(files: Iterable[Path]) -> dict[str, list[int]]:
    return {str(file): [file.stat().st_size, file.stat().st_mtime_ns] for file in files}


def compile_apart() -> None:
    """Fill Numba's cache in a process of its own: compiling takes a gigabyte that is never given back."""
    subprocess.run([sys.executable, "-P", "-m", __name__], check=True)


def _compile() -> None:
    from pynndescent.pynndescent_ import nn_descent_squared_euclidean as cached

    _propose(np.random.default_rng(0).random((2000, 8), np.float32), SHORTEST_LIST, 0)
    _write_receipt(Path(cached.stats.cache_path))


def _write_receipt(cache: Path) -> None:
    # Without a receipt the next fit only checks the cache again.
    with suppress(OSError):
        _receipt().parent.mkdir(parents=True, exist_ok=True)
        _receipt().write_text(json.dumps(_stamps(cache.glob("*.nb[ic]"))))


if __name__ == "__main__":
    _compile()
