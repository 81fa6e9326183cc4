"""The tree against dense powers, and the chain of eight states."""

import numpy as np
import pytest
from scipy import sparse

import dpipe
from dpipe.errors import InputError
from dpipe.extensions.wavelets.tree import FillInError, build_tree


def chain(weights):
    links = sparse.diags_array([weights, weights], offsets=[1, -1])
    return sparse.csr_array(links + sparse.diags_array(1 - links.sum(axis=1)))


def grid(side):
    path = chain(np.full(side - 1, 0.4))
    return sparse.csr_array(sparse.kronsum(path, path) / 2)


OPERATORS = {
    "grid": grid(18),
    "long path": chain(np.full(299, 0.5)),
    "pieces": sparse.block_diag([grid(10), grid(7), sparse.eye_array(3)], format="csr"),
}


@pytest.mark.parametrize("precision", [1e-2, 1e-5, 1e-8])
@pytest.mark.parametrize("name", OPERATORS)
def test_bases_are_orthonormal_and_powers_match_the_dense_ones(name, precision):
    tree, power = build_tree(OPERATORS[name], precision, block_size=100), OPERATORS[name].toarray()
    identity = np.eye(len(power))
    for number, level in enumerate(tree.levels):
        both = np.hstack([tree.scaling_functions(number), tree.wavelet_functions(number)])
        assert np.allclose(both.T @ both, np.eye(level.scaling.shape[0]), rtol=0, atol=1e-11)
        assert np.abs(np.linalg.eigvalsh(tree.diffuse(number, identity) - power)).max() <= precision
        power = power @ power
    assert np.allclose(tree.inverse(tree.forward(identity)), identity, rtol=0, atol=1e-11)
    assert tree.levels[-1].size == (5 if name == "pieces" else 1)


def test_eight_states_fall_into_four_pairs_and_then_two_halves():
    tree = dpipe.wavelet_tree(chain(np.array([0.2, 0.01, 0.5, 0.001, 0.5, 0.01, 0.5])).toarray())
    sizes = [level.size for level in tree.levels]
    for count in (4, 2):
        functions = tree.scaling_functions(sizes.index(count))
        functions = functions[:, np.argsort(tree.levels[sizes.index(count)].centers)]
        groups = np.eye(count).repeat(8 // count, axis=0) / np.sqrt(8 // count)
        # Near-equal eigenvalues let neighbouring functions mix a little, by how the CPU rounds a tie.
        assert ((functions * groups).sum(axis=0) ** 2).min() > 0.97
        assert np.abs(functions @ functions.T - groups @ groups.T).max() < 0.03


# Coarse wavelets span a narrow band of eigenvalues, and so cannot be as local.
@pytest.mark.parametrize(("size", "wavelets_share"), [(100, 0.75), (40, 0.35)])
def test_functions_stay_near_their_centres(size, wavelets_share):
    tree = build_tree(OPERATORS["long path"], 1e-5, block_size=100)
    number, level = next((j, level) for j, level in enumerate(tree.levels) if level.size < size)
    for functions, centers, share in (
        (tree.scaling_functions(number), level.centers, 0.75),
        (tree.wavelet_functions(number), level.wavelet_centers, wavelets_share),
    ):
        # An eigenvector has a fifth of its energy in such a window.
        near = np.abs(np.arange(300)[:, None] - centers) <= 30
        assert (functions**2 * near).sum(axis=0).min() > share


@pytest.mark.parametrize(
    ("operator", "precision", "words"),
    [
        (grid(3), 0.0, "precision"),
        (sparse.triu(grid(3)), 1e-5, "not symmetric"),
        (2 * grid(3), 1e-5, "beyond 1"),
        (grid(3) * np.nan, 1e-5, "finite"),
        ([0.5, 0.5], 1e-5, "square"),
        ([["a"]], 1e-5, "square"),
    ],
)
def test_bad_input_is_refused(operator, precision, words):
    with pytest.raises(InputError, match=words):
        build_tree(operator, precision)


def test_fill_in_is_refused():
    with pytest.raises(FillInError, match="coarser graph"):
        build_tree(grid(18), 1e-5, most_entries=20_000)
