import numpy as np

from dpipe.selection.groups import group_warning


def warning(own, theirs):
    return group_warning([], [{}] * len(own), [{}] * len(own), np.array([own, theirs]), 10_000)


def test_neighbours_that_are_next_to_each_other_suggest_a_series():
    own = np.arange(0, 10_000, 100)
    assert "--time" in warning(own, own + 1)


def test_labelled_rows_that_all_lie_together_do_not():
    own = np.arange(200)
    assert warning(own, np.random.default_rng(0).permutation(own)) is None


def test_nor_do_those_of_a_few_small_sheets():
    own = np.append(np.arange(80), 5000 + np.arange(20))
    assert warning(own, own + 1) is None
