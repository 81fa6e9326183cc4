import numpy as np
import pytest

from dpipe.spectral.basis import Basis
from dpipe.spectral.chebyshev import GAIN, USUAL_FLOOR, Filter, find_filter
from dpipe.spectral.lanczos import Lanczos
from dpipe.spectral.orthogonal import orthonormalize
from tests.spectral import graphs

EPSILON = 0.3


@pytest.fixture(scope="module")
def sample():
    return graphs.cloud(500)


def spilled(basis, blocks):
    return np.hstack([basis.tile(slot, 0) for slot in range(blocks)]).astype(float)


def evaluate(polynomial, values):
    return np.polynomial.Chebyshev.basis(polynomial.degree, domain=[polynomial.floor, polynomial.cut])(values)


def started(sample, width):
    basis = Basis(sample.operator(EPSILON), seed=0)
    for slot in range(width):
        basis.randomize()
        basis.save(slot)
    return basis


@pytest.mark.parametrize("cut", [-1.0, 0.0, 0.5, 0.99, 1.0])
@pytest.mark.parametrize("floor", [-1.0, USUAL_FLOOR])
def test_a_filter_rises_no_higher_than_the_gain_and_only_above_its_cut(cut, floor):
    polynomial = Filter.above(cut, floor)
    assert 1 < evaluate(polynomial, 1.0) <= GAIN
    assert evaluate(polynomial, np.linspace(-1, polynomial.cut, 1000)).max() <= 1 + 1e-9


@pytest.mark.parametrize("cut", [0.0, 0.9, 0.995, 1.0])
@pytest.mark.parametrize("frugal", [False, True])
def test_a_filter_is_its_polynomial_with_one_block_or_two(sample, cut, frugal):
    polynomial = Filter.above(cut)
    values, vectors = np.linalg.eigh(sample.symmetric(EPSILON).toarray())
    basis = Basis(sample.operator(EPSILON), seed=0, frugal=frugal)
    basis.randomize()
    basis.operator.deflate(basis.work)
    expected = vectors * evaluate(polynomial, values) @ vectors.T @ basis.work
    polynomial.apply(basis)
    basis.operator.deflate(basis.work)
    assert np.linalg.norm(basis.work - expected, axis=0).max() < 1e-6 * polynomial.degree


@pytest.mark.parametrize("width", [1, 3])
def test_the_factorisation_holds_before_and_after_a_restart(sample, width):
    polynomial = Filter.above(0.6)
    values, vectors = np.linalg.eigh(sample.symmetric(EPSILON).toarray())
    filtered = vectors * evaluate(polynomial, values) @ vectors.T
    lanczos = Lanczos(started(sample, width), polynomial, width, capacity=10)
    for _ in range(2):
        while not lanczos.is_full:
            lanczos.extend()
        basis, done = spilled(lanczos.basis, 10), 16 * lanczos.done
        np.testing.assert_allclose(basis.T @ basis, np.eye(160), atol=5e-6)
        np.testing.assert_allclose(vectors[:, -1] @ basis, 0, atol=1e-6)
        np.testing.assert_allclose(
            filtered @ basis[:, :done], basis @ lanczos.projection[:, :done], atol=2e-4
        )
        lanczos.shrink(lanczos.ritz(), 3)


@pytest.mark.parametrize("rank", [0, 1, 15])
@pytest.mark.parametrize("inside", [0, 1])
def test_a_block_that_has_lost_rank_is_filled_up(sample, rank, inside):
    basis = Lanczos(started(sample, 2), Filter.above(0), 2, capacity=4).basis
    random = np.random.default_rng(0)
    block = random.normal(size=(500, rank)) @ random.normal(size=(rank, 16)) / 100
    basis.work[:] = block + inside * spilled(basis, 2) @ random.normal(size=(32, 16))
    basis.operator.deflate(basis.work)
    block = basis.work.copy()
    coefficients = np.vstack(orthonormalize(basis, 2))
    basis.save(2)
    vectors = spilled(basis, 3)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(48), atol=5e-6)
    np.testing.assert_allclose(vectors @ coefficients, block, atol=5e-6)


@pytest.mark.parametrize("sides", [(3000,), (60, 50), (9, 8, 7, 6)])
def test_the_first_filter_passes_the_wanted_pairs_and_few_others(sides):
    sample = graphs.product(*map(graphs.ring, sides))
    waves = sum(np.ix_(*(2 * np.cos(2 * np.pi * np.arange(side) / side) for side in sides)))
    values = (np.e + waves) / (np.e + 2 * len(sides))
    polynomial = find_filter(Basis(sample.operator(1.0), seed=0), 48, budget=1000)
    assert 33 < (values > polynomial.cut).sum() < 500
