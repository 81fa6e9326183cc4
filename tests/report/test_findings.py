"""The rules for the paper's findings, on synthetic row_scores whose truth is known."""

import numpy as np
import pytest

from dpipe.report.maps.mixing import Mixing
from dpipe.report.paper.findings import FAILS, HOLDS, UNTOLD, Experiment, judge
from dpipe.selection.evidence import GridScores

FAST = Mixing(fading=0.3, is_even=False)
# ε × level: a peak in the middle that moves up, and a last ε that is poor.
PAPERS = np.array([[0.6, 0.9, 0.7, 0.6, 0.5], [0.5, 0.6, 0.9, 0.6, 0.5], [0.3, 0.3, 0.4, 0.6, 0.3]])
# The peak is at an end and moves down.
CONTRARY = np.array([[0.3, 0.35, 0.4, 0.45, 0.6], [0.3, 0.3, 0.3, 0.3, 0.3], [0.6, 0.45, 0.4, 0.35, 0.3]])


def grid_scores_of(stored, new, level_o, units, seed=0):
    """Each row is right with these chances, the rows of a unit together."""
    random, count = np.random.default_rng(seed), units.max() + 1

    def row_scores(chances, *shape):
        return (random.random((count, *shape)) < chances)[units].astype(np.float32)

    return GridScores(
        np.array([1.0, 0.5, 0.25]),
        2 ** np.arange(5),
        units,
        np.ones(len(units)),
        row_scores(new, 3, 5, 6, 6),
        row_scores(stored, 3, 5, 6),
        row_scores(level_o, 6),
        row_scores(level_o),
    )


def papers(units):
    stored = PAPERS[..., None] - np.linspace(0, 0.2, 6)
    return grid_scores_of(stored, stored[..., None] - [0.1, 0, 0, 0, 0.1, 0.1], 0.72, units)


def statuses(grid_scores, mixing=FAST, is_plain=True):
    return [finding.status for finding in judge(Experiment(grid_scores, is_plain, mixing))]


def test_the_papers_pattern_holds():
    assert statuses(papers(np.arange(500))) == [HOLDS] * 8


def test_the_contrary_pattern_does_not():
    stored = CONTRARY[..., None] + np.linspace(0, 0.1, 6)
    new = (0.9 - stored)[..., None] + [0, 0, 0, 0, 0.15, 0.15]
    found = statuses(grid_scores_of(stored, new, 0.95, np.arange(500)))
    assert found == [FAILS] * 5 + [HOLDS] + [FAILS] * 2
    assert statuses(grid_scores_of(stored, new, 0.1, np.arange(500)))[5] == FAILS


def test_the_best_of_many_equal_maps_earns_no_finding():
    found = np.array([statuses(grid_scores_of(0.7, 0.7, 0.7, np.arange(100), seed)) for seed in range(40)])
    assert ((found != UNTOLD).mean(axis=0) <= 0.15).all()
    assert (found[:, :2] == HOLDS).mean() <= 0.025


def test_many_rows_in_few_groups_tell_little():
    assert statuses(papers(np.arange(10).repeat(50))).count(HOLDS) <= 4
    assert statuses(papers(np.arange(5).repeat(100))) == [UNTOLD] * 8


def test_maps_get_no_credit_for_learned_weights():
    grid_scores = papers(np.arange(500))
    grid_scores.level_o[:] = 1
    assert statuses(grid_scores, is_plain=False)[:2] == [FAILS, FAILS]


@pytest.mark.parametrize(
    ("mixing", "reason"), [(Mixing(0.999, False), "not from your data"), (Mixing(1, True), "at one rate")]
)
def test_levels_that_give_one_map_refute_nothing(mixing, reason):
    stored = CONTRARY[..., None]
    findings = judge(
        Experiment(grid_scores_of(stored, stored[..., None], 0.5, np.arange(500)), True, mixing)
    )[3:5]
    assert all(finding.status == UNTOLD and reason in finding.evidence for finding in findings)
