import numpy as np
import pytest

from dpipe.graph import exact
from dpipe.graph.lists import Nearest
from dpipe.graph.tree import BoxTree, Queries, arrange_runs
from dpipe.space.points import NO_NODE, Points


@pytest.mark.parametrize(("numbers", "words"), [(3, 0), (0, 4), (20, 2)])
@pytest.mark.parametrize("offsets", [[0, 700], [0, 3, 64, 129, 700]])
def test_search_agrees_with_brute_force_through_ties_and_tags(numbers, words, offsets):
    random = np.random.default_rng(0)
    # Quarters are exact in float32, so the many ties are true ones.
    points = Points(
        (random.integers(5, size=(700, numbers)) / 4).astype(np.float32),
        random.integers(4, size=(700, words)),
    )
    nodes, firsts, tags, wanted = (
        np.arange(700),
        random.permutation(700),
        1 << random.integers(3, size=700),
        np.full(700, 0b101),
    )

    def load(shard):
        rows = slice(offsets[shard], offsets[shard + 1])
        return exact.Candidates(points[rows], nodes[rows], firsts[rows], tags[rows])

    [found] = exact.search(
        Queries.of(points, nodes, wanted),
        12,
        np.array(offsets),
        load,
        lambda s: exact.box_of(load(s).points.numbers),
    )
    squared = np.square(points.numbers[:, None] - points.numbers).sum(axis=2)
    squared += (points.codes[:, None] != points.codes).sum(axis=2)
    np.fill_diagonal(squared, -1)
    squared[:, tags == 0b010] = np.inf
    np.testing.assert_array_equal(found.nodes, [np.lexsort((firsts, row))[:12] for row in squared])


def gridded(rows, seed):
    """Eighths, halved or not, are exact in float32, so the many ties are true ones."""
    numbers = (np.random.default_rng(seed).integers(9, size=(rows, 4)) / 8).astype(np.float32)
    return Points(numbers, np.empty((rows, 0), np.int32))


def test_one_tree_is_exact_at_every_scale():
    points, nodes, firsts = gridded(5000, 0), np.arange(5000), np.random.default_rng(1).permutation(5000)
    scales = [np.float32(each) for each in ([1, 1, 1, 1], [1, 0.5, 0.25, 0], [0, 0, 0, 1])]
    offsets = np.array([0, 4500, 5000])

    def load(shard):
        rows = slice(*offsets[shard : shard + 2])
        return exact.Candidates(points[rows], nodes[rows], firsts[rows], np.ones(5000, int)[rows], scales[1])

    queries = Queries.of(points[:100], nodes[:100])
    found = exact.search(queries, 40, offsets, load, lambda s: exact.box_of(load(s).points.numbers), scales)
    for scale, nearest in zip(scales, found, strict=True):
        squared = np.square((points.numbers[:100, None] - points.numbers) * scale).sum(axis=2)
        np.fill_diagonal(squared, -1)
        np.testing.assert_array_equal(nearest.nodes, [np.lexsort((firsts, row))[:40] for row in squared])


def test_a_wider_scale_loses_no_neighbour_whose_distance_rounds_upwards():
    # Steps of one unit in the last place, which a scale rounds to none or to one.
    numbers = (1.5 + np.arange(300) * 2.0**-23).astype(np.float32)[:, None]
    points, nodes = Points(numbers, np.empty((300, 0), np.int32)), np.arange(300)
    scales = [np.float32([each]) for each in (1, 0.7, 0.69)]
    candidates = exact.Candidates(points, nodes, nodes, np.ones(300, int))
    found = exact.search(Queries.of(points, nodes), 4, np.array([0, 300]), lambda _: candidates, None, scales)
    for scale, nearest in zip(scales, found, strict=True):
        squared = np.square(numbers * scale - (numbers * scale).T)
        np.fill_diagonal(squared, -1)
        np.testing.assert_array_equal(nearest.nodes, squared.argsort(kind="stable")[:, :4])


def test_a_query_is_offered_to_every_point_whose_radius_reaches_it():
    points, visitors, nodes = gridded(600, 0), gridded(50, 1), np.arange(600)
    radii = np.random.default_rng(2).choice([-1, 1 / 64, 4 / 64, 1], 600, p=[0.3, 0.4, 0.29, 0.01])
    tree = BoxTree(points, nodes, nodes, np.ones(600, int))
    own, nearest = 600 + np.arange(50), Nearest.empty(50, 3)
    reached = tree.search_both_ways(Queries.of(visitors, own), own, nearest, radii, 1.0)
    squared = np.square(points.numbers[:, None] - visitors.numbers).sum(axis=2)
    np.testing.assert_array_equal(nearest.nodes, squared.T.argsort(axis=1, kind="stable")[:, :3])
    best = squared.argsort(axis=1, kind="stable")[:, :3]
    within = np.take_along_axis(squared, best, axis=1) <= radii[:, None]
    assert within.any(axis=1).sum() > 50
    np.testing.assert_array_equal(reached.nodes, np.where(within, 600 + best, NO_NODE))


def test_arranging_keeps_each_run_together_and_brings_near_vectors_close():
    random = np.random.default_rng(0)
    vectors, order, sizes = (
        random.random((700, 1), np.float32),
        random.permutation(700),
        np.array([1, 0, 256, 443]),
    )
    arranged = arrange_runs(vectors, order, sizes)
    for before, after in zip(
        *(np.split(each, sizes.cumsum()[:-1]) for each in (order, arranged)), strict=True
    ):
        assert sorted(before) == sorted(after)
    leaves = vectors[arranged[1:257], 0].reshape(16, 16)
    assert (leaves.max(axis=1)[:-1] <= leaves.min(axis=1)[1:]).all()


def test_merged_lists_hold_no_node_twice_and_no_padding():
    def lists(nodes, squared):
        return Nearest(
            np.array([nodes], np.int32), np.array([squared], np.float32), np.array([nodes], np.int32)
        )

    merged = Nearest.empty(1, 5)
    merged.absorb(np.array([0]), lists([7, 2, NO_NODE], [1, 2, np.inf]))
    merged.absorb(np.array([0]), lists([4, 7, 2], [1, 1, 2]))
    assert merged.nodes.tolist() == [[4, 7, 2, NO_NODE, NO_NODE]]
