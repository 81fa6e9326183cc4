import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial import cKDTree

import dpipe
from dpipe.cluster import plan
from dpipe.cluster.run import Plan, Run
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import ingest
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.settings import Columns
from dpipe.stages.cells.stage import build_plain_cells
from dpipe.stages.neighbors.reach import try_tree
from dpipe.version.situations import Situations
from dpipe_app.cli.summary import summarise_version
from dpipe_storage.store import Store
from tests.living import fit_here, refit_here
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
@pytest.mark.parametrize("boxes", [0, np.inf], ids=["descent", "tree"])
def test_a_search_with_a_halo_finds_the_neighbours_and_knows_its_recall(fit_paper, monkeypatch, boxes):
    monkeypatch.setattr("dpipe.stages.neighbors.reach.DESCENT_BOXES", boxes)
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
@pytest.mark.parametrize(("dimensions", "beats_descent"), [(3, True), (30, False)])
def test_a_tree_is_chosen_only_where_its_boxes_rule_out_most_nodes(tmp_path, dimensions, beats_descent):
    random = np.random.default_rng(0)
    points = random.random((5000, dimensions)) @ random.normal(size=(dimensions, 30))
    table = frame_of(points, action=["a", "b"] * 2500)
    location = str(tmp_path / "store")
    added = ingest(location, gather(table), Columns(("action",)), Progress())
    run = Run(None, Store.at(location), 0, Plan(1, 0, 8192))
    cells = build_plain_cells(run, added.contents, added.schema, "cells")
    situations = Situations(run.store, cells.schema, cells.layout.nodes)
    assert try_tree(run, situations, 15).beats_descent == beats_descent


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


@pytest.mark.slow
def test_insertion_keeps_a_graph_exact_through_ties_and_lost_nodes(tmp_path):
    random = np.random.default_rng(0)
    cells = np.column_stack(np.unravel_index(random.choice(9**3, 440, replace=False), (9, 9, 9)))
    table = frame_of(cells / 8, action=random.choice(["a", "b"], 440), key=[f"k{i}" for i in range(440)])
    # Filling in an action replaces the experience, and so its node.
    old = table[:400].assign(action=table.action[:400].where(np.arange(400) >= 10))
    store = fit_here(tmp_path / "store", old, ("action",), id="key", shard_rows=100, **QUICK)
    dpipe.add(store, table)
    assert not refit_here(store).full
    graph, matrix, points = stored_graph(store)
    keys = served(store).node_index.situations["weighted"].node_keys.take(np.arange(440))
    squared = np.square(points.numbers[:, None] - points.numbers).sum(axis=2)
    chosen = np.zeros((440, 440), bool)
    np.put_along_axis(chosen, np.array([np.lexsort((keys, row))[1:16] for row in squared]), True, axis=1)
    assert graph.exact and matrix.has_canonical_format
    np.testing.assert_array_equal(matrix.toarray(), squared * (chosen | chosen.T))
