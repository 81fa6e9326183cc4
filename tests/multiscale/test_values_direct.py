import numpy as np
import pytest
from scipy import sparse

from dpipe.extensions.values.direct import evaluate_chain, sum_powers
from dpipe.extensions.wavelets.tree import build_tree
from tests.multiscale.rooms import CELLS, MOVES, move

REWARDS = np.random.default_rng(0).normal(size=len(CELLS))


def chain_of(chances):
    """Leaving by the exit counts as staying."""
    chain = np.zeros((len(CELLS), len(CELLS)))
    for row, cell in enumerate(CELLS):
        for action, chance in zip(MOVES, chances, strict=True):
            chain[row, CELLS.index(move(cell, action) or cell)] += chance
    return chain


@pytest.mark.parametrize("discount", [0, 0.5, 0.999])
def test_the_random_walks_own_tree_gives_its_values(discount):
    walk = chain_of([0.25] * 4)
    tree = build_tree(sparse.csr_array(walk), 1e-8)
    assert tree.levels[-1].size < 5
    exact = np.linalg.solve(np.eye(len(walk)) - discount * walk, REWARDS)
    np.testing.assert_allclose(sum_powers(tree, REWARDS, discount), exact, atol=1e-4)


@pytest.mark.parametrize("discount", [0, 0.9, 0.999])
@pytest.mark.parametrize("chances", [(0.1, 0.2, 0.7, 0), (0, 0, 1, 0), (0.3, 0, 0.3, 0)])
def test_a_chain_need_not_be_reversible(chances, discount):
    chain = chain_of(chances)
    exact = np.linalg.solve(np.eye(len(chain)) - discount * chain, REWARDS)
    found = evaluate_chain(sparse.csr_array(chain), REWARDS, discount)
    np.testing.assert_allclose(found.values, exact, atol=1e-5 * np.abs(exact).max())
