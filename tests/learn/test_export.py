"""A guide's arrays against the scikit-learn models that they came from."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from dpipe.learn import export
from dpipe.learn.binning import Bins
from dpipe.learn.models import PartTask, find_says, fit_models, mix
from dpipe.learn.sample import Sample
from dpipe.space.distance import Distance
from dpipe.space.guide import Inputs
from dpipe.space.points import Points


@pytest.mark.parametrize("classes", [2, 5])
def test_each_model_and_their_mixture_give_the_same_chances(classes):
    random = np.random.default_rng(0)
    # Coarse values put inputs right on the thresholds.
    inputs, asked = np.split(random.random((900, 4)).round(1).astype(np.float32), [600])
    labels, values = (
        (inputs[:, 0] * classes + random.random(600)).astype(int) % classes,
        np.arange(classes) + 7,
    )
    forests = [
        kind(10, random_state=0).fit(inputs, labels)
        for kind in (RandomForestClassifier, ExtraTreesClassifier)
    ]
    bins = Bins.of(inputs)
    binned = HistGradientBoostingClassifier(max_iter=12).fit(bins.codes(inputs), labels)
    boosting = HistGradientBoostingClassifier(max_iter=12).fit(inputs, labels)
    logistic = LogisticRegression().fit(inputs[:, :3].astype(float), labels)
    pairs = [
        *((export.of_forest(forest, values), forest.predict_proba(asked)) for forest in forests),
        (export.of_boosting(binned, bins, values, 12), boosting.predict_proba(asked)),
        (export.of_boosting(binned, bins, values, 3), list(boosting.staged_predict_proba(asked))[2]),
        (export.of_logistic(logistic, values, 4), logistic.predict_proba(asked[:, :3])),
        (export.constant(8, 4), np.broadcast_to(values == 8, (300, classes))),
    ]
    for guide, expected in pairs:
        np.testing.assert_allclose(guide.chances(asked, values), expected, atol=1e-5)
    says = dict(enumerate(random.dirichlet(np.ones(len(pairs)))))
    mixed = mix(dict(enumerate(guide for guide, _ in pairs)), says)
    np.testing.assert_allclose(
        mixed.chances(asked, values), sum(says[i] * p for i, (_, p) in enumerate(pairs)), atol=1e-5
    )


def test_boosting_on_bins_is_boosting_on_inputs_of_many_values():
    random = np.random.default_rng(0)
    inputs, asked = np.split(random.lognormal(size=(1500, 3)).astype(np.float32), [1000])
    labels, bins = inputs[:, 0] * random.random(1000) > inputs[:, 1], Bins.of(inputs)
    binned = HistGradientBoostingClassifier(max_iter=10).fit(bins.codes(inputs), labels)
    expected = HistGradientBoostingClassifier(max_iter=10).fit(inputs, labels).predict_proba(asked)
    guide = export.of_boosting(binned, bins, np.arange(2), 10)
    np.testing.assert_allclose(guide.chances(asked, np.arange(2)), expected, atol=1e-5)


def test_weights_count_in_boosting_but_cost_no_weighted_percentiles(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("scikit-learn's weighted binning is slow")

    monkeypatch.setattr("sklearn.ensemble._hist_gradient_boosting.binning._weighted_percentile", refuse)
    random, rows = np.random.default_rng(0), np.arange(1000)
    points = Points(random.random((1000, 2), np.float32), np.empty((1000, 0), np.int32))
    actions = random.integers(2, size=(1000, 1))
    # Both actions are tried everywhere, but each works in only half the space.
    works = (points.numbers[:, 0] > 0.5) == actions[:, 0]
    sample = Sample(points, rows, rows, rows, rows % 10, actions, np.where(works, 1, 0.05))
    part_task = PartTask(Inputs(Distance((1.0, 1.0)), (), ()), 0, 10, 0, np.arange(2), 0)
    guide = fit_models(part_task, sample, ["short boosting"]).models["short boosting"]
    decided = guide.chances(points.numbers, np.arange(2)).argmax(axis=1)
    assert (decided == (points.numbers[:, 0] > 0.5)).mean() > 0.97


def test_says_follow_many_rows_and_the_defaults_with_few():
    truth = np.eye(2)[np.arange(2000) % 2]
    chances = {"forest": 0.6 * truth + 0.2, "logistic": 0.8 * truth + 0.1}
    assert find_says(chances, truth) == {"logistic": 1.0}
    assert find_says({name: each[:4] for name, each in chances.items()}, truth[:4])["forest"] > 0.4
