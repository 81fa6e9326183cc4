import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial import cKDTree

from dpipe.cluster import plan
from dpipe.query.info import describe
from dpipe_app.cli.summary import summarise_version
from tests.tables import frame_of, served

QUICK = {"components": 2, "levels": [1], "epsilons": [1.0]}


def stored_graph(store):
    opened = served(store)
    situations, graph = opened.node_index.situations["weighted"], opened.version.graph
    nodes = np.arange(situations.nodes.count)
    lengths, columns = graph.shards.lists(situations.store, "starts", "neighbors").take(nodes)
    _, squared = graph.shards.lists(situations.store, "starts", "squared_distances").take(nodes)
    return graph, csr_array((squared, columns, np.r_[0, lengths.cumsum()])), situations.take(nodes)


def true_graph(vectors, count=15):
    distances, nearest = cKDTree(vectors).query(vectors, count + 1)
    rows = np.arange(len(vectors)).repeat(count)
    return csr_array(
        (distances[:, 1:].ravel() ** 2, (rows, nearest[:, 1:].ravel())), shape=(len(vectors),) * 2
    )


@pytest.mark.parametrize("exact_work", [np.inf, 0], ids=["exact", "halo"])
@pytest.mark.slow
def test_shards_of_three_rows_still_give_fifteen_distinct_neighbours(fit_paper, monkeypatch, exact_work):
    monkeypatch.setattr(plan, "EXACT_WORK", exact_work)
    monkeypatch.setattr("dpipe.stages.neighbors.stage.RESCUE_WORK", 0)
    monkeypatch.setattr("dpipe.stages.neighbors.halo._compile", lambda run: None)
    table = frame_of(np.random.default_rng(0).random((40, 3)), action=["a", "b"] * 20)
    graph, matrix, points = stored_graph(fit_paper(table, shard_rows=3, **QUICK))
    truth = true_graph(points.numbers)
    assert len(graph.shards) > 8 and matrix.has_canonical_format
    np.testing.assert_allclose(matrix.toarray(), truth.maximum(truth.T).toarray(), rtol=1e-5)


@pytest.mark.slow
def test_descent_with_a_halo_finds_the_neighbours_and_knows_its_recall(fit_paper, monkeypatch):
    monkeypatch.setattr(plan, "EXACT_WORK", 0)
    monkeypatch.setattr("dpipe.stages.neighbors.stage.RESCUE_WORK", 0)
    random = np.random.default_rng(0)
    table = frame_of(
        random.random((16_000, 4)),
        word=random.integers(40, size=16_000).astype(str),
        action=["a", "b"] * 8000,
    )
    graph, matrix, points = stored_graph(
        fit_paper(table.assign(word="w" + table.word), shard_rows=5000, **QUICK)
    )
    truth = true_graph(np.hstack([points.numbers, np.eye(40)[points.codes[:, 0]] / np.sqrt(2)]))
    both = truth.multiply(matrix > 0).tocsr()
    assert not graph.exact and len(graph.shards) > 2
    assert both.nnz / truth.nnz > 0.97
    assert graph.recall == pytest.approx(both.nnz / truth.nnz, abs=0.01)
    assert abs(matrix.multiply(truth > 0) - both).max() < 1e-5
    assert (matrix != matrix.T).nnz == 0


@pytest.mark.slow
@pytest.mark.parametrize("affordable", [False, True])
def test_a_poor_recall_is_reported_or_mended_by_exact_search(fit_paper, monkeypatch, affordable):
    monkeypatch.setattr(plan, "EXACT_WORK", 0)
    monkeypatch.setattr("dpipe.stages.neighbors.halo._compile", lambda run: None)
    monkeypatch.setattr("dpipe.stages.neighbors.stage.RESCUE_WORK", np.inf if affordable else 0)
    # Noise in many dimensions has no shards that keep neighbours together.
    table = frame_of(np.random.default_rng(0).random((1500, 60)), action=["a", "b"] * 750)
    store = fit_paper(table, shard_rows=50, **QUICK)
    graph = served(store).version.graph
    assert (graph.exact, graph.recall == 1) == (affordable, affordable)
    assert ("misses many true neighbours" in summarise_version(describe(store))) != affordable
