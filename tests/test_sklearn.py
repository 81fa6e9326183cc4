import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dpipe.sklearn import DiffusionMap, ExperienceClassifier
from tests import plain
from tests.tables import spirals

pytestmark = pytest.mark.slow


@parametrize_with_checks(
    [
        DiffusionMap(epsilon=1.0),
        ExperienceClassifier(epsilons=[1.0], levels=[1], n_components=2, method="paper"),
    ]
)
def test_the_estimator_checks(estimator, check):
    check(estimator)


def test_the_transformer_gives_diffusion_distances():
    table = spirals(80)[["x0", "x1"]]
    mapped = DiffusionMap(79, epsilon=0.4, level=2, n_neighbors=100).fit_transform(table)
    expected = plain.diffusion_distances(
        plain.affinities(plain.distances(table, table, table.columns), 0.4), 2
    )
    np.testing.assert_allclose(plain.pairwise(mapped), expected, atol=1e-4 * expected.max())


def test_the_classifier_learns_from_unlabelled_rows():
    table, new = spirals(2000, known=0.03), spirals(300, known=1, seed=1)
    codes = {"left": 3, "right": 5}
    classifier = ExperienceClassifier(partly_labelled=True, levels=[1]).fit(
        table[["x0", "x1"]], table.action.map(codes).fillna(-1).astype(int)
    )
    assert list(classifier.classes_) == [3, 5]
    assert classifier.score(new[["x0", "x1"]], new.action.map(codes)) > 0.9
