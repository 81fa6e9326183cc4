from dataclasses import replace

import numpy as np
import pytest

from dpipe.spectral.coordinates import count_whole
from dpipe.spectral.scales import LEVELS, extended_levels, survey
from tests.spectral import graphs


def surveyed(sample, epsilons=None, pairs=32):
    return survey(sample.operator(1.0).share, epsilons, sample.reach, pairs)


def test_the_grid_is_the_papers_ratios_of_twice_the_reach():
    found = surveyed(replace(graphs.ring(50), reach=1.2345))
    assert found.sound == (2.47, 1.73, 1.58, 1.23, 0.889, 0.617)


def test_the_scale_doubles_until_its_largest_epsilon_is_sound():
    # Unit links fall below the least affinity at ε = 0.269.
    found = surveyed(replace(graphs.ring(50), reach=0.025))
    assert found.sound == (0.4, 0.28)
    assert sorted(found.flaws) == [0.1, 0.144, 0.2, 0.256]


@pytest.mark.parametrize(("pairs", "is_sound"), [(18, False), (19, True)])
def test_an_epsilon_may_add_fewer_components_than_half_the_pairs(pairs, is_sound):
    ten_blobs = graphs.blobs(10, 10, neighbors=12)
    assert bool(surveyed(graphs.apart(ten_blobs, graphs.ring(9)), [1.0], pairs).sound) == is_sound


def test_extreme_epsilons_are_degenerate():
    found = surveyed(graphs.cloud(10), [1e-300, 1.0, 1e-6, 1e6, 1e300, 1.0])
    assert found.sound == (1.0,)
    assert [epsilon for epsilon, flaw in found.flaws.items() if "too small" in flaw] == [1e-300, 1e-6]
    assert [epsilon for epsilon, flaw in found.flaws.items() if "too large" in flaw] == [1e6, 1e300]


@pytest.mark.parametrize(
    ("eigenvalues", "highest"),
    [((0.7, 0.15), 128), ((0.998, 0.975), 256), ((0.99999, 0.9999), 4096), ((0.9,), 128), ((0.5, -0.5), 128)],
)
def test_levels_go_on_while_the_walk_is_slow(eigenvalues, highest):
    levels = extended_levels(eigenvalues)
    assert levels[:8] == LEVELS
    assert levels[-1] == highest


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        ((0.9, 0.8, 0.7, 0.6), 3),
        ((0.9, 0.8, 0.8, 0.6), 3),
        ((0.9, 0.8000001, 0.8, 0.8), 1),
        ((0.8, 0.8, 0.8, 0.8), 3),
        ((0.9, 0.9), 2),
        ((1 - 1e-7, 1 - 4e-7, 1 - 9e-7, 1 - 16e-7), 3),
    ],
)
def test_a_cluster_is_kept_whole_or_not_at_all(values, kept):
    assert count_whole(np.array(values), 3) == kept
