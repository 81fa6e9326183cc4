import numpy as np
import pytest

from dpipe.rounds.kinds import Circumstances
from dpipe.rounds.objective import Objective
from dpipe.rounds.round import MAJORITY, Round
from dpipe.selection.candidates import direct_families, field_families
from dpipe.selection.choose import champion_of, choose
from dpipe.selection.intervals import Gain
from dpipe.selection.paper import find_peak, first_round, refinements
from dpipe.selection.split import assign_folds, fold_edges
from dpipe.selection.sums import Sums
from dpipe.space.schema import Part, Schema

ROWS = 1000


def right_on(share, *shape, rows=ROWS):
    return np.zeros((rows, *shape)) + (np.arange(rows) < share * rows).reshape(-1, *[1] * len(shape))


def test_the_papers_peak_sets_epsilon_and_k_and_rounds_only_improve():
    maps = {(epsilon, level): right_on(0.6, 6, 6) for epsilon in (1.0, 0.5) for level in (1, 2, 4)}
    maps[1.0, 1][:, 0, 0], maps[0.5, 4][:, 1, 0] = right_on(0.85), right_on(0.81)
    for binders, share in enumerate([0.83, 0.82, 0.9]):
        maps[0.5, 2][:, 1, binders] = right_on(share)
    peak, tau = find_peak(maps, right_on(0.8))
    assert tau == (2, 4)
    assert refinements(maps, peak, tau, right_on(0.8)) == [
        Round(kind="diffusion", k=5, epsilon=0.5, level=level, binders=binders)
        for level, binders in [(4, 1), (2, 1), (2, 4)]
    ]


def test_the_papers_diffusion_must_beat_level_o_and_the_most_common_action():
    maps, level_o = {(1.0, 1): right_on(0.8, 6, 6)}, Round(kind="euclidean", k=10)
    peak, tau = find_peak(maps, right_on(0.8))
    assert (refinements(maps, peak, tau, right_on(0.8)), tau) == ([], ())
    assert first_round(level_o, {level_o: right_on(0.8), MAJORITY: right_on(0.9)}) == MAJORITY
    assert first_round(level_o, {level_o: right_on(0.8), MAJORITY: right_on(0.8)}) == level_o


def chosen(shares, rows=ROWS, labelled=1000):
    """Rounds are right on the share of rows that is given for their kind, or else on 80%."""
    base = Circumstances(labelled, 1000, (2,), guide=True, guided_space=True, epsilon=1.0, eigenvectors=32)
    direct, diffusing = direct_families(base), field_families(base)
    rounds = [MAJORITY, *(round for family in [*direct.values(), *diffusing] for round in family.rounds)]
    row_scores = {
        round: right_on(({"majority": 0.5} | shares).get(round.kind, 0.8), rows=rows) for round in rounds
    }
    return [
        round.kind for round in choose(direct, diffusing, row_scores, np.arange(rows), scarce=base.scarce)[0]
    ]


@pytest.mark.parametrize(
    ("shares", "kinds"),
    [
        ({}, ["euclidean"]),
        ({"majority": 0.8}, ["majority"]),
        ({"walk": 0.802}, ["euclidean"]),
        ({"weighted": 0.85, "guided": 0.85}, ["weighted"]),
        ({"weighted": 0.82, "guided": 0.85}, ["weighted", "guided"]),
        ({"guided": 0.85, "walk": 0.9}, ["weighted", "guided", "walk"]),
    ],
)
def test_the_simpler_round_takes_a_tie_and_a_richer_one_needs_evidence(shares, kinds):
    assert chosen(shares) == kinds


def test_with_few_labels_only_clear_evidence_overturns_the_default():
    assert chosen({"euclidean": 0.825}, rows=40, labelled=44)[-1] == "even"
    assert chosen({"guided": 0.975}, rows=40, labelled=44)[-1] == "guided"
    assert chosen({}, rows=5, labelled=6)[-1] == "poisson"


def test_luck_among_hundreds_of_equal_candidates_seldom_overturns_the_default():
    random, units = np.random.default_rng(0), np.arange(200)
    winners = [
        champion_of(range(200), dict(enumerate(1.0 * (random.random((200, 200)) < 0.7))), units)
        for _ in range(40)
    ]
    assert np.count_nonzero(winners) <= 10


def test_intervals_over_groups_cover_the_true_mean():
    random, groups = np.random.default_rng(0), np.arange(20).repeat(30)
    gains = [Gain.of(random.normal(size=20)[groups] + random.normal(size=600), groups) for _ in range(400)]
    assert 0.92 < np.mean([abs(gain.mean) < gain.margin for gain in gains]) < 0.98


def test_folds_are_tenths_and_never_empty():
    keys = np.random.default_rng(0).random(1000)
    assert set(np.bincount(assign_folds(keys, fold_edges(keys, np.ones(1000))))) == {100}
    assert np.bincount(assign_folds(keys[:3], fold_edges(keys[:3], np.ones(3)))).tolist() == [1, 1, 1]


def test_balanced_intervals_cover_the_truth_when_some_values_have_few_rows():
    random, rows = np.random.default_rng(0), np.array([200, 60, 20, 5, 2, 1])
    recalls, truth = np.array([0.95, 0.9, 0.8, 0.7, 0.5, 0.5]), np.arange(6).repeat(rows)[:, None]
    objective, covered = Objective(Schema((), (Part("action", tuple("abcdef"), 1.0),)), "balanced"), []
    for _ in range(200):
        decided = np.where(random.random(truth.shape) < recalls[truth], truth, (truth + 1) % 6)
        steps = dict.fromkeys(["majority", "euclidean", "served"], decided)
        sums = Sums.of(objective, steps, np.ones(truth.shape), truth, np.ones(288), np.arange(288))
        low, high = sums.scores(objective, list(steps)).interval
        covered.append(low < recalls.mean() < high)
    assert np.mean(covered) > 0.9
