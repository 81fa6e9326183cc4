import numpy as np
import pytest

from dpipe.space.points import Points, squared_distances
from dpipe.version.search import Search
from tests.tables import frame_of, served


@pytest.fixture(scope="module")
def opened(fit_paper):
    random = np.random.default_rng(0)
    # Coarse values make ties everywhere.
    table = frame_of(random.integers(12, size=(6000, 4)), word=random.choice(list("abc"), 6000))
    table["action"] = np.where(random.random(6000) < 0.1, random.choice(["go", "wait"], 6000), None)
    return served(fit_paper(table, epsilons=[1.0], components=4, levels=[1], shard_rows=1500))


@pytest.fixture(scope="module")
def queries():
    random = np.random.default_rng(1)
    return Points(
        (random.integers(12, size=(150, 4)) / 11).astype(np.float32),
        random.integers(-1, 3, (150, 1), np.int32),
    )


def brute_force(situations, nodes, queries, count):
    stored, keys = situations.take(nodes), situations.node_keys.take(nodes)
    rows = [squared_distances(queries[np.full(len(nodes), row)], stored) for row in range(len(queries))]
    return np.array([nodes[np.lexsort((keys, row))[:count]] for row in rows])


@pytest.fixture(autouse=True, params=["compiled", "NumPy"])
def each_way(request, monkeypatch):
    if request.param == "NumPy":
        monkeypatch.setenv("DPIPE_COMPILED", "0")
        monkeypatch.setattr("dpipe.compiled.loading.LOADER.kernels", None)


@pytest.mark.parametrize("voters_only", [False, True])
def test_a_full_scan_is_exact_with_ties_in_order(opened, queries, voters_only):
    situations, part_group = (
        opened.node_index.situations["weighted"],
        opened.node_index.part_groups["weighted"][0],
    )
    nodes = np.arange(situations.nodes.count)
    if voters_only:
        nodes = nodes[part_group.ballots(nodes[:, None]).known[:, 0] > 0]
    found, _ = Search(situations, part_group if voters_only else None, 10**6).nearest(queries, 20)
    np.testing.assert_array_equal(found, brute_force(situations, nodes, queries, 20))


def test_a_partial_scan_finds_most_and_the_same_alone_as_in_a_batch(opened, queries):
    situations = opened.node_index.situations["weighted"]
    search = Search(situations, None, 1500)
    together, _ = search.nearest(queries, 10)
    np.testing.assert_array_equal(
        together, [search.nearest(queries[i : i + 1], 10)[0][0] for i in range(150)]
    )
    exact = brute_force(situations, np.arange(situations.nodes.count), queries, 10)
    assert np.mean([np.isin(a, b).mean() for a, b in zip(together, exact, strict=True)]) > 0.9


def test_a_scan_widens_until_it_has_enough(opened, queries):
    found, squared = Search(
        opened.node_index.situations["weighted"], opened.node_index.part_groups["weighted"][0], 1
    ).nearest(queries, 100)
    assert (found >= 0).all() and (np.diff(squared) >= 0).all()
