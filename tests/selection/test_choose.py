import numpy as np

from dpipe.rounds.round import Round
from dpipe.selection.choose import choose
from dpipe.selection.scores import Gain
from dpipe.selection.split import assign_folds, fold_edges

ROWS = 1000


def right_on(share, *shape):
    return np.zeros((ROWS, *shape)) + (np.arange(ROWS) < share * ROWS).reshape(-1, *[1] * len(shape))


def chosen(maps, majority=0.5, cautious=False):
    euclidean = right_on(0.7, 6)
    euclidean[:, 2] = right_on(0.8)
    return choose(euclidean, right_on(majority), maps, np.arange(ROWS), cautious=cautious)


def test_the_peak_sets_epsilon_and_k_and_rounds_only_improve():
    maps = {(epsilon, level): right_on(0.6, 6, 6) for epsilon in (1.0, 0.5) for level in (1, 2, 4)}
    maps[1.0, 1][:, 0, 0], maps[0.5, 4][:, 1, 0] = right_on(0.85), right_on(0.81)
    for binders, share in enumerate([0.83, 0.82, 0.9]):
        maps[0.5, 2][:, 1, binders] = right_on(share)
    choice = chosen(maps)
    assert choice.tau == (2, 4)
    steps = [Round("diffusion", 5, 0.5, level, binders) for level, binders in [(4, 1), (2, 1), (2, 4)]]
    assert choice.rounds == (Round("euclidean", 10), *steps)


def test_diffusion_must_beat_level_o_at_its_own_best_k():
    choice = chosen({(1.0, 1): right_on(0.8, 6, 6)})
    assert (choice.rounds, choice.tau) == ((Round("euclidean", 10),), ())


def test_the_most_common_action_is_a_candidate():
    assert [round.kind for round in chosen({(1.0, 1): right_on(0.85, 6, 6)}, majority=0.9).rounds] == [
        "majority"
    ]


def test_caution_takes_no_gain_within_noise():
    maps = {(1.0, 1): right_on(0.802, 6, 6)}
    assert [len(chosen(maps, cautious=cautious).rounds) for cautious in (False, True)] == [2, 1]


def test_intervals_over_groups_cover_the_true_mean():
    random, groups = np.random.default_rng(0), np.arange(20).repeat(30)
    gains = [Gain.of(random.normal(size=20)[groups] + random.normal(size=600), groups) for _ in range(400)]
    assert 0.92 < np.mean([abs(gain.mean) < gain.margin for gain in gains]) < 0.98


def test_folds_are_tenths_and_never_empty():
    keys = np.random.default_rng(0).random(1000)
    assert set(np.bincount(assign_folds(keys, fold_edges(keys, np.ones(1000))))) == {100}
    assert np.bincount(assign_folds(keys[:3], fold_edges(keys[:3], np.ones(3)))).tolist() == [1, 1, 1]
