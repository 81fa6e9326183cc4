from dataclasses import replace

import numpy as np
import pytest

from dpipe.spectral.chebyshev import USUAL_FLOOR
from dpipe.spectral.lanczos import Lanczos
from dpipe.spectral.scales import survey
from dpipe.spectral.solver import TOLERANCE, Guess, solve
from tests.spectral import graphs


def checked_values(sample, epsilon, count, **options):
    """Eigenvalues whose vectors are orthonormal and have the residuals that the solver reports."""
    operator = sample.operator(epsilon)
    solution = solve(operator, count, **{"seed": 0, "budget": 20_000, "dense_nodes": 0} | options)
    vectors = np.vstack([solution.vectors(tile) for tile in range(len(operator.share.tiles))]).astype(float)
    residuals = np.linalg.norm(sample.symmetric(epsilon) @ vectors - vectors * solution.values, axis=0)
    assert solution.converged
    assert solution.residuals.max() <= TOLERANCE
    # This operator still has the weak links that the solver drops.
    np.testing.assert_allclose(solution.residuals, residuals, atol=5e-6)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(vectors.shape[1]), atol=1e-5)
    return solution.values


@pytest.mark.parametrize("nodes", [20, 700, 5000])
def test_a_ring_has_each_eigenvalue_twice(nodes):
    expected = np.sort((np.e + 2 * np.cos(2 * np.pi * np.arange(1, nodes) / nodes)) / (np.e + 2))[::-1]
    np.testing.assert_allclose(checked_values(graphs.ring(nodes), 1.0, 32), expected[:32], atol=1e-6)


@pytest.mark.parametrize("nodes", [2, 5, 500])
def test_equidistant_points_have_one_eigenvalue(nodes):
    expected = [(np.e - 1) / (np.e + nodes - 1)] * min(nodes - 1, 32)
    np.testing.assert_allclose(checked_values(graphs.clique(nodes), 1.0, 32), expected, atol=1e-6)


GRAPHS = {
    "path": (lambda: graphs.path(600), 1.0),
    "grid": (lambda: graphs.product(graphs.path(25), graphs.path(25)), 1.0),
    "categories": (lambda: graphs.product(*map(graphs.clique, (4, 4, 4, 3, 3))), 1.0),
    "hypercube": (lambda: graphs.product(*[graphs.path(2)] * 9), 3.0),
    "24 copies": (lambda: graphs.spider(25, 24), 1.0),
    "39 copies": (lambda: graphs.spider(40, 15), 1.0),
    "negative eigenvalues": (lambda: graphs.apart(*[graphs.path(2)] * 200, graphs.ring(4)), 3.0),
    "equal components": (lambda: graphs.apart(*[graphs.ring(50)] * 11), 1.0),
    "three blobs": (lambda: graphs.blobs(3, 200), 0.3),
    "tiny components": (lambda: graphs.blobs(200, 4, neighbors=3), 0.5),
    "full kernel": (lambda: graphs.cloud(400, neighbors=399), 1.0),
    "copies": (lambda: graphs.cloud(600).with_copies(np.random.default_rng(0).zipf(2, 600)), 0.2),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_eigenvalues_are_those_of_dense_eigh(name):
    build, epsilon = GRAPHS[name]
    sample = build()
    expected = sample.eigenvalues(epsilon)[:33]
    np.testing.assert_allclose(checked_values(sample, epsilon, 33), expected, atol=TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*GRAPHS, "ring"])
def test_one_block_of_memory_gives_the_same_eigenvalues(name):
    build, epsilon = GRAPHS.get(name, (lambda: graphs.ring(5000), 1.0))
    expected = checked_values(build(), epsilon, 33)
    np.testing.assert_allclose(checked_values(build(), epsilon, 33, frugal=True), expected, atol=TOLERANCE)


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("dimensions", [3, 6])
def test_eigenvalues_below_the_usual_floor_change_no_other(dimensions, is_warm):
    sample = graphs.apart(graphs.cloud(900), graphs.product(*[graphs.path(2)] * dimensions))
    expected = sample.eigenvalues(9.0)
    assert expected[-1] < USUAL_FLOOR < expected[-8]
    guess = Guess(expected[:33], lambda _: np.zeros((len(sample), 33), np.float32)) if is_warm else None
    np.testing.assert_allclose(checked_values(sample, 9.0, 33, guess=guess), expected[:33], atol=TOLERANCE)


@pytest.mark.parametrize("count", [1, 2, 16, 17, 129])
def test_any_number_of_pairs(count):
    sample = graphs.cloud(700)
    np.testing.assert_allclose(checked_values(sample, 0.2, count), sample.eigenvalues(0.2)[:count], atol=1e-6)


def test_a_node_with_copies_stands_for_them_all():
    points = np.random.default_rng(0).random((8, 2))
    copies = np.arange(1, 9)
    merged = checked_values(graphs.nearest(points).with_copies(copies), 0.5, 32)
    whole = graphs.nearest(points.repeat(copies, axis=0), neighbors=99)
    np.testing.assert_allclose(merged, whole.eigenvalues(0.5)[:7], atol=1e-6)


def test_ritz_vectors_that_rounding_has_blurred_are_polished(monkeypatch):
    exact_ritz, random = Lanczos.ritz, np.random.default_rng(0)

    def blurred(lanczos):
        ritz = exact_ritz(lanczos)
        return replace(ritz, mixtures=ritz.mixtures + 1e-5 * random.normal(size=ritz.mixtures.shape))

    monkeypatch.setattr(Lanczos, "ritz", blurred)
    sample = graphs.cloud(700)
    found = checked_values(sample, 0.05, 33, budget=2500)
    np.testing.assert_allclose(found, sample.eigenvalues(0.05)[:33], atol=TOLERANCE)


@pytest.mark.parametrize("budget", [1, 10, 40])
def test_too_small_a_budget_is_not_convergence(budget):
    operator = graphs.cloud(2000).operator(0.2)
    solution = solve(operator, 33, seed=0, budget=budget)
    assert not solution.converged
    assert TOLERANCE < solution.residuals.max() < 2
    assert operator.products <= budget


@pytest.mark.parametrize("name", ["car", "soybean", "thyroid", "wall_robot", "covertype_sample", "skin"])
@pytest.mark.slow
def test_real_graphs_at_every_default_epsilon(shared_table, name):
    sample = graphs.table(shared_table(name), rows=1200)
    epsilons = survey(sample.operator(1.0).share, None, sample.reach, 32).sound
    assert len(epsilons) >= 3
    for epsilon in epsilons:
        expected = sample.eigenvalues(epsilon)[:33]
        np.testing.assert_allclose(checked_values(sample, epsilon, 33), expected, atol=TOLERANCE)
