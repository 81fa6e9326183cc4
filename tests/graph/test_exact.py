import numpy as np
import pytest

from dpipe.graph import exact
from dpipe.graph.lists import Nearest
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

    found = exact.search(
        points, nodes, wanted, 12, np.array(offsets), load, lambda s: exact.box_of(load(s).points.numbers)
    )
    squared = np.square(points.numbers[:, None] - points.numbers).sum(axis=2)
    squared += (points.codes[:, None] != points.codes).sum(axis=2)
    np.fill_diagonal(squared, -1)
    squared[:, tags == 0b010] = np.inf
    np.testing.assert_array_equal(found.nodes, [np.lexsort((firsts, row))[:12] for row in squared])


def test_merged_lists_hold_no_node_twice_and_no_padding():
    def lists(nodes, squared):
        return Nearest(
            np.array([nodes], np.int32), np.array([squared], np.float32), np.array([nodes], np.int32)
        )

    merged = Nearest.empty(1, 5)
    merged.absorb(np.array([0]), lists([7, 2, NO_NODE], [1, 2, np.inf]))
    merged.absorb(np.array([0]), lists([4, 7, 2], [1, 1, 2]))
    assert merged.nodes.tolist() == [[4, 7, 2, NO_NODE, NO_NODE]]
