"""Each peer in a process of its own, with both cores: python -m benchmarks.peers NAME ARGUMENT ...

Those that take a store get its table already encoded. Imports and compilation are left out of a peer's time.
"""

import json
import signal
import sys
import time
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import subspace_angles

import dpipe
from benchmarks.inputs import read
from dpipe.query.serving.opening import open_served
from dpipe.query.serving.served import Served
from dpipe.space.points import Points
from dpipe.stages.neighbors.recall import QUERY_RECALL
from dpipe_storage.store import Store

RECALL_ROWS = 1000
WARM_ROWS = 10_000
COMPARED_COORDINATES = 8
# Cheapest first, ending with its defaults. The first that reaches dpipe's recall counts.
DESCENTS = ({"n_trees": 4, "n_iters": 2}, {"n_trees": 4, "n_iters": 3}, {"n_trees": 4}, {})


def opened(store: str) -> Served:
    return open_served(Store.open(store), None, keep=False)


def one_hot(served: Served, points: Points) -> np.ndarray:
    counts = served.encoder.word_counts
    words = [
        (codes[:, None] == np.arange(n)) * np.sqrt(cost / 2)
        for codes, n, cost in zip(points.codes.T, counts, points.word_costs, strict=True)
    ]
    return np.hstack([points.numbers, *words])


def stored_vectors(served: Served) -> tuple[np.ndarray, np.ndarray]:
    """Each experience's vector and node, in the table's order."""
    situations = served.node_index.situations["weighted"]
    numbering = situations.nodes.of_experiences(situations.store)
    nodes = numbering.between(0, len(numbering))
    return one_hot(served, situations.take(nodes)), nodes


def pair(base: str, unseen: str, parts: str) -> dict[str, Any]:
    from benchmarks.pair import Pair

    started = time.perf_counter()
    fitted = Pair(read(base), parts.split(","))
    seconds = time.perf_counter() - started
    recall = fitted.match_recall(read(unseen), QUERY_RECALL)
    return {"seconds": seconds, "recall": recall, "ef_search": fitted.ef_search}


def eigsh(store: str) -> dict[str, Any]:
    from scipy.sparse.linalg import eigsh

    served = opened(store)
    situations, graph = served.node_index.situations["weighted"], served.version.graph.shards
    spectrum, nodes = served.version.maps.spectra[0], np.arange(situations.nodes.count)
    lengths, columns = graph.lists(situations.store, "starts", "neighbors").take(nodes)
    _, squared = graph.lists(situations.store, "starts", "squared_distances").take(nodes)
    affinity = np.exp(-squared.astype(np.float64) / spectrum.epsilon**2)
    kernel = sparse.csr_array(
        (affinity, columns, np.r_[0, lengths.cumsum()].astype(np.int32))
    ) + sparse.eye_array(len(nodes))
    copies = situations.rows("multiplicity").take(nodes).astype(np.float64)
    scale = sparse.diags_array(np.sqrt(copies / (kernel @ copies)))
    operator = (scale @ kernel @ scale).tocsr().astype(np.float32)
    operator.sort_indices()

    started = time.perf_counter()
    wanted, start = (
        len(spectrum.eigenvalues),
        np.random.default_rng(0).standard_normal(len(nodes), np.float32),
    )
    values, _ = eigsh(operator, wanted + spectrum.components, which="LA", tol=1e-5, v0=start)
    seconds = time.perf_counter() - started
    difference = np.abs(np.sort(values)[:wanted][::-1] - spectrum.eigenvalues).max()
    return {"seconds": seconds, "difference": float(difference)}


def pynndescent(store: str) -> dict[str, Any]:
    from pynndescent import NNDescent
    from sklearn.neighbors import NearestNeighbors

    served = opened(store)
    graph = served.version.graph
    vectors, nodes = stored_vectors(served)
    sample = np.random.default_rng(0).choice(len(vectors), RECALL_ROWS, replace=False)
    exact = NearestNeighbors(n_neighbors=graph.neighbors + 1, algorithm="brute").fit(vectors)
    radii = exact.kneighbors(vectors[sample])[0][:, -1:]

    def recall(distances: np.ndarray) -> float:
        return float((distances <= radii * (1 + 1e-4) + 1e-6).mean())

    lengths, squared = graph.shards.lists(served.store, "starts", "squared_distances").take(nodes[sample])
    rows = np.split(squared, lengths.cumsum()[:-1])
    ours = recall(np.sqrt([np.sort(row)[: graph.neighbors] for row in rows]))
    NNDescent(vectors[:WARM_ROWS].copy(), n_neighbors=graph.neighbors + 1, n_jobs=2)
    for options in DESCENTS:
        started = time.perf_counter()
        index = NNDescent(vectors, n_neighbors=graph.neighbors + 1, random_state=0, n_jobs=2, **options)
        distances = index.neighbor_graph[1]
        seconds = time.perf_counter() - started
        # Each row's first neighbour is itself.
        if (theirs := recall(distances[sample, 1:])) >= ours:
            break
    named = ", ".join(f"{name}={value}" for name, value in options.items()) or "its defaults"
    return {"seconds": seconds, "recall": theirs, "our_recall": ours, "options": named}


def scanpy(store: str, most_seconds: str) -> dict[str, Any]:
    import scanpy

    served = opened(store)

    def embed(vectors: np.ndarray) -> np.ndarray:
        data = scanpy.AnnData(vectors)
        scanpy.pp.neighbors(data, n_neighbors=served.version.graph.neighbors + 1, use_rep="X")
        scanpy.tl.diffmap(data, n_comps=served.version.settings.components + 1)
        return data.obsm["X_diffmap"]

    scanpy.settings.n_jobs = 2
    vectors, _ = stored_vectors(served)
    embed(vectors[:WARM_ROWS].copy())
    started = time.perf_counter()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(int(most_seconds))
    try:
        theirs = embed(vectors)
    except KeyboardInterrupt:
        return {"seconds": time.perf_counter() - started, "spanned": None}
    signal.alarm(0)
    seconds = time.perf_counter() - started
    # Its kernel is another, so the maps can only be alike: how much of our leading coordinates its map spans.
    rows = slice(None, None, max(1, len(vectors) // 50_000))
    ours = dpipe.open(served.store.root).map(served.version.maps.spectra[0].epsilon, 1)
    angles = subspace_angles(ours[rows, :COMPARED_COORDINATES], theirs[rows].astype(np.float64))
    return {"seconds": seconds, "spanned": float(np.mean(np.cos(angles) ** 2))}


if __name__ == "__main__":
    peers = {peer.__name__: peer for peer in (pair, eigsh, pynndescent, scanpy)}
    print(json.dumps(peers[sys.argv[1]](*sys.argv[2:])))
