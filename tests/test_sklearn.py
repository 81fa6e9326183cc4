import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_regressors_train,
    parametrize_with_checks,
)

from dpipe.sklearn import DiffusionMap, ExperienceClassifier, ExperienceRegressor
from tests import plain
from tests.tables import spirals

pytestmark = pytest.mark.slow

QUICK = {"epsilons": [1.0], "levels": [1], "n_components": 2, "method": "paper"}
TOPICS = {"card": "my new card has not arrived", "refund": "please refund the money for this order"}


def tickets(rows, seed=0):
    """Synthetic. The hours depend on a text, a word and a number, each of which is empty in some rows."""
    random = np.random.default_rng(seed)
    topics = random.choice(list(TOPICS), rows)
    table = pd.DataFrame(
        {
            "message": [f"hello, {TOPICS[topic]} since day {random.integers(9999)}" for topic in topics],
            "action": random.choice(["north", "south"], rows),
            "size": pd.array(random.integers(10, size=rows), "Int64"),
            "desk": pd.Categorical(random.choice([7, 9], rows)),
        },
        index=np.arange(rows)[::-1],
    )
    hours = 40 * (topics == "card") + 20 * (table["action"] == "north") + table["size"].astype(float)
    return table.mask(random.random(table.shape) < 0.02), topics, hours


@parametrize_with_checks(
    [DiffusionMap(epsilon=1.0), ExperienceClassifier(**QUICK), ExperienceRegressor(**QUICK)]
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


def test_the_regressor_learns_from_some_amounts_and_its_ranges_cover():
    random = np.random.default_rng(0)
    points = random.random((3000, 2))
    amounts = 100 * points[:, 0] + 4 * random.normal(size=3000)
    some = np.where(np.arange(1000) % 4, amounts[:1000], np.nan)
    with pytest.raises(ValueError, match="NaN"):
        ExperienceRegressor().fit(points[:1000], some)
    regressor = ExperienceRegressor(partly_labelled=True, **QUICK).fit(points[:1000], some)
    low, high = regressor.predict_range(points[1000:]).T
    assert regressor.score(points[1000:], amounts[1000:]) > 0.96
    assert 0.86 < np.mean((low <= amounts[1000:]) & (amounts[1000:] <= high)) < 0.94


def test_frames_of_text_words_and_missing_cells():
    table, topics, hours = tickets(300)
    new, new_topics, new_hours = tickets(100, seed=1)
    classifier = ExperienceClassifier(**QUICK).fit(table, topics)
    regressor = pickle.loads(pickle.dumps(ExperienceRegressor(**QUICK).fit(table, hours)))
    mapper = DiffusionMap(epsilon=1.0).set_output(transform="pandas").fit(table)
    assert classifier.score(new, new_topics) > 0.9
    assert regressor.score(new, new_hours) > 0.8
    mapped = mapper.transform(new)
    assert list(mapped) == list(mapper.get_feature_names_out()) == ["diffusionmap0", "diffusionmap1"]
    assert mapped.index.equals(new.index)
    for estimator in (classifier, regressor, mapper):
        assert list(estimator.feature_names_in_) == list(table)
        kinds = [feature.kind for feature in estimator._store.opened.version.schema.features]
        assert kinds == ["text", "word", "number", "word"]
    assert mapper._store.opened.version.schema.parts == ()

    with pytest.raises(ValueError, match="same order"):
        classifier.predict(new[new.columns[::-1]])
    with pytest.raises(ValueError, match=r"'size'.*'many'|'many'.*'size'"):
        regressor.predict(new.assign(size="many"))


def test_the_default_method_reaches_the_score_that_the_checks_ask_for():
    check_regressors_train("ExperienceRegressor", ExperienceRegressor(**QUICK | {"method": "auto"}))


def test_numeric_frames_keep_their_names():
    check_dataframe_column_names_consistency("ExperienceRegressor", ExperienceRegressor(**QUICK))


def test_a_column_that_is_left_out_is_named_and_can_be_read_as_text():
    table = pd.DataFrame({"code": [f"item{row}x" for row in range(40)], "size": np.arange(40)})
    with pytest.warns(UserWarning, match="'code' is left out"):
        DiffusionMap(epsilon=1.0).fit(table)
    mapper = DiffusionMap(epsilon=1.0, text=["code"]).fit(table)
    assert [feature.kind for feature in mapper._store.opened.version.schema.features] == ["text", "number"]
    with pytest.raises(ValueError, match="'note', but X has no such column"):
        DiffusionMap(text=["note"]).fit(table)


def test_a_pickle_from_before_the_text_options_still_works():
    points = np.random.default_rng(0).random((40, 2))
    mapper = DiffusionMap(epsilon=1.0).fit(points)
    del mapper.text, mapper.text_model
    packed = pickle.dumps(mapper, protocol=2)
    assert b"dpipe.sklearn\n_TemporaryStore" in packed
    loaded = pickle.loads(packed)
    assert loaded.get_params() == DiffusionMap(epsilon=1.0).get_params()
    np.testing.assert_array_equal(loaded.transform(points), mapper.transform(points))
