"""Each peer on a fitted store's own input, in a process of its own: python -m benchmarks.peers NAME STORE …

Every peer gets the table already encoded, and both cores. Compilation is left out of its time.
"""

import json
import signal
import sys
import time
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import subspace_angles

import dpipe
from benchmarks.inputs import read
from dpipe.query.served import Served, open_served
from dpipe.query.tables.frames import encode_frame
from dpipe.space.points import Points
from dpipe_storage.store import Store

RECALL_ROWS = 500
SINGLE_ROWS = 300
PEER_VOTERS = 10
WARM_ROWS = 10_000
COMPARED_COORDINATES = 8
SAME_EIGENVALUE = 1e-4


def one_hot(served: Served, points: Points) -> np.ndarray:
    counts = served.encoder.word_counts
    words = [
        (codes[:, None] == np.arange(n)) * np.sqrt(cost / 2)
        for codes, n, cost in zip(points.codes.T, counts, points.word_costs, strict=True)
    ]
    return np.hstack([points.numbers, *words])


def stored_vectors(served: Served, space: str = "euclidean") -> np.ndarray:
    """A row for each experience, in the table's order."""
    situations = served.node_index.situations[space]
    nodes = situations.nodes.of_experiences(situations.store)
    return one_hot(served, situations.take(nodes.between(0, len(nodes))))


def recall(vectors: np.ndarray, queries: np.ndarray, distances: np.ndarray) -> float:
    """The share of these distances that are within each query's true k-th."""
    from sklearn.neighbors import NearestNeighbors

    true, _ = (
        NearestNeighbors(n_neighbors=distances.shape[1], algorithm="brute").fit(vectors).kneighbors(queries)
    )
    return float((distances <= true[:, -1:] * (1 + 1e-4) + 1e-6).mean())


def eigsh(served: Served, epsilon: str) -> dict[str, Any]:
    from scipy.sparse.linalg import eigsh

    situations, graph = served.node_index.situations["weighted"], served.version.graph.shards
    spectrum, nodes = served.version.maps.spectrum(float(epsilon)), np.arange(situations.nodes.count)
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
    ours = np.array(spectrum.eigenvalues)
    missed = int((values < ours.min() - SAME_EIGENVALUE).sum())
    if missed:
        # It gave smaller ones in place of repeated ones, so only those within our range can be matched.
        gaps = np.abs(values[values >= ours.min(), None] - np.append(ours, 1)).min(axis=1)
    else:
        gaps = np.abs(np.sort(values)[:wanted][::-1] - ours)
    difference = gaps.max(initial=0)
    return {"seconds": seconds, "difference": float(difference), "missed": missed}


def pynndescent(served: Served) -> dict[str, Any]:
    from pynndescent import NNDescent

    vectors, count = stored_vectors(served, "weighted"), served.version.graph.neighbors + 1
    NNDescent(vectors[:WARM_ROWS].copy(), n_neighbors=count, n_jobs=2)
    started = time.perf_counter()
    _, distances = NNDescent(vectors, n_neighbors=count, random_state=0, n_jobs=2).neighbor_graph
    seconds = time.perf_counter() - started
    sample = np.random.default_rng(0).choice(len(vectors), RECALL_ROWS, replace=False)
    with_itself = recall(vectors, vectors[sample], distances[sample])
    return {"seconds": seconds, "recall": (with_itself * count - 1) / (count - 1)}


def scanpy(served: Served, most_seconds: str) -> dict[str, Any]:
    import scanpy

    def embed(vectors: np.ndarray) -> np.ndarray:
        data = scanpy.AnnData(vectors)
        scanpy.pp.neighbors(data, n_neighbors=served.version.graph.neighbors + 1, use_rep="X")
        scanpy.tl.diffmap(data, n_comps=served.version.settings.components + 1)
        return data.obsm["X_diffmap"]

    scanpy.settings.n_jobs = 2
    vectors = stored_vectors(served)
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


def knn(served: Served, base: str, unseen: str) -> dict[str, Any]:
    from sklearn.neighbors import KNeighborsClassifier

    parts, k = list(served.values), PEER_VOTERS
    actions = read(base)[parts].apply(lambda part: pd.factorize(part.astype(str), sort=True)[0])
    points = encode_frame(served, unseen).points
    vectors, queries = stored_vectors(served), one_hot(served, points)
    model = KNeighborsClassifier(k).fit(vectors, actions.squeeze(axis=1).to_numpy())
    singles = []
    for query in queries[:SINGLE_ROWS]:
        started = time.perf_counter()
        model.predict(query[None])
        singles.append(time.perf_counter() - started)
    started = time.perf_counter()
    predicted = model.predict(queries).reshape(len(queries), -1)
    seconds = time.perf_counter() - started

    names = [np.sort(part.astype(str).unique()) for _, part in read(base)[parts].items()]
    theirs = np.column_stack([values[codes] for values, codes in zip(names, predicted.T, strict=True)])
    ours = dpipe.open(served.store.root).decide_many(read(unseen))[parts].astype(str)
    # Our recall is measured in the space where the served round searches.
    node_index, space, asked = served.node_index, served.rounds[-1].space, points[:RECALL_ROWS]
    placer = node_index.placer
    asked = (
        placer.guided(asked, placer.chances(asked, None))
        if space == "guided"
        else placer.stored(space, asked, None)
    )
    nodes, squared = node_index.nearest(space, None, asked, k)
    copies = node_index.situations[space].rows("multiplicity").take(nodes.ravel()).reshape(nodes.shape)
    distances = np.sqrt([row.repeat(count)[:k] for row, count in zip(squared, copies, strict=True)])
    return {
        "p50": float(np.median(singles)),
        "p99": float(np.quantile(singles, 0.99)),
        "batch": seconds,
        "agreement": float((ours.to_numpy() == theirs).mean()),
        "our_recall": recall(stored_vectors(served, space), one_hot(served, asked), distances),
    }


if __name__ == "__main__":
    peer = {"eigsh": eigsh, "pynndescent": pynndescent, "scanpy": scanpy, "knn": knn}[sys.argv[1]]
    print(json.dumps(peer(open_served(Store.open(sys.argv[2]), None, keep=False), *sys.argv[3:])))
