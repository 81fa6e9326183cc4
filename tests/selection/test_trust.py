import numpy as np
import pytest

from dpipe.rounds.votes import Values, Votes
from dpipe.selection.trust import MOST_TRUST, PRESUMED, fitted_trust, trust_sums


def fitted(rows, blend):
    """The truth is drawn from a known blend of a vote and a guide."""
    random = np.random.default_rng(0)
    shares, chances = random.dirichlet([1, 1, 1], (2, rows))
    odds = ((1 - blend) * shares + blend * chances).cumsum(axis=1)
    truth = (random.random((rows, 1)) > odds).sum(axis=1, keepdims=True)
    votes = Votes(Values((3,)), shares, np.zeros(shares.shape, int))
    return fitted_trust(
        trust_sums(votes, votes.trusting(1.0, np.arange(3), chances), truth, np.ones((rows, 1)))
    )


@pytest.mark.parametrize("blend", [0.0, 0.3, 0.7, 1.0])
def test_the_fitted_trust_is_the_true_blend(blend):
    assert fitted(20_000, blend) == pytest.approx(min(blend, MOST_TRUST), abs=0.03)


def test_two_rows_hardly_move_it():
    assert fitted(2, 0.0) == pytest.approx(PRESUMED, abs=0.25)
