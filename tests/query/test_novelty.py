"""Novelty is a rank among held-out rows, so on fresh rows of the same kind it is uniform."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import dpipe
from dpipe.rounds.novelty import Familiarity, percentiles_of
from tests.living import fit_here


def novelty_of(held_out, asked, far=1.0):
    novelty = Familiarity([far], [percentiles_of(np.array(held_out))]).novelty(np.array(asked)[:, None])
    return novelty.shares[:, 0], novelty.doubt[:, 0]


@pytest.mark.parametrize("decimals", [0, 6], ids=["tied", "distinct"])
def test_novelty_is_the_share_of_held_out_rows_that_were_strictly_nearer(decimals):
    held_out, asked = np.random.default_rng(0).exponential(size=(2, 2000)).round(decimals)
    shares, _ = novelty_of(held_out, asked)
    np.testing.assert_allclose(shares, (held_out < asked[:, None]).mean(axis=1), atol=0.011)


def test_doubt_grows_from_the_99th_percentile_to_half_as_far_again():
    _, doubt = novelty_of(np.arange(101.0), [0, 99, 99 * 1.25, 99 * 1.5, np.inf], far=1.5 * 99)
    np.testing.assert_allclose(doubt, [0, 0, 0.5, 1, 1], atol=1e-4)


def test_with_few_or_no_held_out_rows_only_a_far_situation_is_in_doubt():
    shares, doubt = novelty_of([1.0, 2.0], [2.5, 3.1], far=3.0)
    assert (shares.tolist(), doubt.tolist()) == ([1, 1], [0, 1])
    shares, doubt = novelty_of([], [2.5, 3.1], far=3.0)
    assert np.isnan(shares).all() and doubt.tolist() == [0, 1]


@pytest.mark.slow
def test_a_digit_that_was_never_seen_is_flagged_and_others_seldom_are(tmp_path):
    frame = load_digits(as_frame=True).frame.sample(frac=1, random_state=0)
    others = frame[frame.target != 9]
    base = dpipe.open(fit_here(tmp_path / "store", others[400:], ("target",), epsilons=None))
    familiar = base.decide_many(others[:400])
    nines = base.decide_many(frame[frame.target == 9])
    assert familiar.unfamiliar.mean() <= 0.02 and nines.unfamiliar.mean() > 1 / 3
    assert nines.novelty[~nines.unfamiliar].max() <= 0.99 <= nines.novelty[nines.unfamiliar].min()
    np.testing.assert_allclose(familiar.novelty.quantile([0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.1)
    right = familiar.target == others.target[:400]
    assert familiar.target_confidence.mean() == pytest.approx(right.mean(), abs=0.02)
    assert base.decide(others.iloc[0]).novelty == pytest.approx(familiar.novelty.iloc[0], abs=2e-4)
