"""The report's numbers against plain computations."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dpipe
from dpipe.query.info import describe
from dpipe.report.estimates import Asked
from dpipe.report.maps import explorer
from dpipe.rounds.kinds import VOTE_SIZES
from dpipe.rounds.round import BINDER_COUNTS
from dpipe.selection.evidence import Answers
from dpipe_storage.store import Store
from tests import plain
from tests.living import fit_here
from tests.report.pages import contents_of, page_of, points_in, text_of
from tests.tables import blobs, folds_of, frame_of, mixed, served

PARTS = ["action", "gear"]


def plain_score(table, folds, voters_of):
    """Over the rows outside the reported fold, each asked with its own fold hidden."""
    marks, columns = [], [(table[part].to_numpy(), table[part].notna().to_numpy()) for part in PARTS]
    for row in np.flatnonzero((folds != 0) & table[PARTS].notna().any(axis=1)):
        visible = (folds != 0) & (folds != folds[row])
        right = [
            plain.winner(actions[voters_of(row, np.flatnonzero(visible & known))]) == actions[row]
            for actions, known in columns
            if known[row]
        ]
        marks.append(np.mean(right))
    return np.mean(marks)


def dot(figure, panel, name, place):
    style = next(style for style, each in figure.legend if each == name)
    return next(line for line in figure.charts[panel].series if line.style == style).dots[place].y


def test_the_curves_are_the_papers_votes(store, table):
    folds, coordinates = folds_of(served(store)), dpipe.open(store).map(0.3, 8, raw=True)[:]
    distances, apart = (
        plain.distances(table, table, ["x0", "x1", "x2", "weather"]),
        plain.pairwise(coordinates),
    )
    weather = table.weather.to_numpy()
    by_k, by_binders = contents_of(store).replication.figures
    assert describe(store)["spectra"][1]["components"] == 3

    def own_nearest(row, voters):
        return plain.nearest(apart[row], voters[weather[voters] == weather[row]], 10)

    assert dot(by_k, 1, "k = 10", 1).mean == pytest.approx(plain_score(table, folds, own_nearest))

    k = int(by_binders.charts[1].title.rpartition("= ")[2])

    def through_binders(row, voters):
        return plain.voters_through_binders(distances[row], coordinates, voters, k, 4, weather)

    assert dot(by_binders, 1, "λ = 4", 1).mean == pytest.approx(plain_score(table, folds, through_binders))
    euclidean = [
        plain_score(table, folds, lambda row, voters, k=k: plain.nearest(distances[row], voters, k))
        for k in VOTE_SIZES
    ]
    assert by_k.rules[0].score.mean == pytest.approx(max(euclidean))
    assert len(by_binders.legend) == len(BINDER_COUNTS)

    scores = dpipe.map_scores(store)
    assert scores.query("method == 'euclidean'")["score"].tolist() == pytest.approx(euclidean)
    in_map = scores.query("epsilon == 0.3 and level == 8")
    own = in_map.query("method == 'stored' and k == 10")["score"].item()
    bound = in_map.query(f"binders == 4 and k == {k}")["score"].item()
    assert (own, bound) == pytest.approx(
        [plain_score(table, folds, way) for way in (own_nearest, through_binders)]
    )


def test_an_interval_over_rows_is_wilsons():
    right = np.arange(400) < 300
    expected = stats.binomtest(300, 400).proportion_ci(method="wilson")
    assert Asked.equally(np.arange(400)).score(right).interval == pytest.approx(expected, abs=5e-4)


def test_a_gain_over_groups_is_students():
    by_group = np.random.default_rng(0).normal(0.1, 0.5, 40)
    gain = Asked.equally(np.arange(40).repeat(25)).gain(by_group.repeat(25))
    error = np.hypot(stats.sem(by_group), 1 / 41)
    assert (gain.mean, gain.margin) == pytest.approx((by_group.mean(), stats.t.ppf(0.975, 39) * error), 1e-3)


def test_intervals_count_the_stores_groups(tmp_path):
    random, site = np.random.default_rng(0), np.arange(100).repeat(6)
    points = random.random((100, 3))[site] + 0.01 * random.random((600, 3))
    table = frame_of(points, site=site, action=random.choice(list("ab"), 100)[site])
    contents = contents_of(fit_here(tmp_path / "store", table, ("action",), group="site"))
    groups = table.site[folds_of(served(tmp_path / "store")) == 0].nunique()
    assert contents.review.rows == f"{6 * groups} rows in {groups} groups of “site”"
    assert contents.review.parts[0].right.interval == pytest.approx(contents.info["held_out"]["interval"])
    low, high = contents.replication.figures[0].rules[0].score.interval
    assert high - low > 0.15  # 500 independent rows would give under 0.09


def test_calibration_and_confusions_are_of_the_rows_that_no_choice_saw(store, table):
    contents, unseen = contents_of(store), table[folds_of(served(store)) == 0]
    answers = Answers.read(Store.open(store), contents.version.evaluation.folder)
    scores = contents.info["held_out"]
    for index, (part, shown) in enumerate(
        zip(contents.version.schema.parts, contents.review.parts, strict=True)
    ):
        truth = unseen[part.name].dropna()
        said = pd.DataFrame(
            {
                "value": np.array(part.values)[answers.predictions[:, index]],
                "sure": answers.confidence[:, index],
            },
            answers.experiences,
        ).loc[truth.index]
        expected = pd.crosstab(truth, said.value).reindex(
            index=shown.labels, columns=shown.labels, fill_value=0
        )
        assert shown.confusions == expected.to_numpy().tolist()
        assert shown.rows == np.sum(shown.confusions) == len(truth)
        assert shown.right.mean == pytest.approx(scores["part_scores"][part.name])
        assert shown.mistakes[0].rows == (expected * (1 - np.eye(len(expected)))).max(axis=None)

        ranges = said.assign(right=said.value == truth).groupby(np.floor(10 * said.sure))[["sure", "right"]]
        dots = np.array([(each.x, each.y.mean) for each in shown.calibration.series[1].dots])
        np.testing.assert_allclose(dots, ranges.mean())
        error = np.average(np.abs(dots[:, 0] - dots[:, 1]), weights=ranges.size())
        assert error == pytest.approx(scores["calibration_errors"][part.name])


def test_the_ringed_neighbours_are_the_nearest_in_the_map(store):
    drawing = contents_of(store).drawing
    near, epsilon = drawing.neighborhood, drawing.atlas.pairs.epsilon
    experiences = drawing.atlas.drawn.experiences[near.rows]
    assert list(near.nearest) == [1, 8, 64] and near.nearest[1] != near.nearest[64]
    for level, nearest in near.nearest.items():
        coordinates = dpipe.open(store).map(epsilon, level, raw=True)[experiences]
        apart = np.linalg.norm(coordinates - coordinates[0], axis=1)
        assert nearest == apart.argsort()[1 : len(nearest) + 1].tolist()


def test_the_census_counts_components_and_duplicates(tmp_path):
    table = blobs([150, 60, 20])
    copies = [table[:1], table[:1].assign(action="blob1"), table[5:6], table[6:7].assign(action=None)]
    store = fit_here(
        tmp_path / "store",
        pd.concat([table, *copies]),
        ("action",),
        epsilons=(0.2,),
        components=2,
        shard_rows=60,
    )
    contents = contents_of(store)
    census, rows = contents.census, dpipe.open(store).map(0.2, 1, raw=True)[:]
    assert contents.pairs.components == 3
    assert (census.largest_component, census.most_copies, census.disputed) == (154, 3, 1)
    assert census.unmapped == (~rows.any(axis=1)).sum() > 0


def test_a_sample_favours_known_actions_however_the_rows_are_sharded(tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "MOST_POINTS", 60)
    table = blobs([400]).assign(
        action=[["a", "b"][row % 20 // 10] if row % 10 == 0 else None for row in range(400)]
    )
    whole, sharded = (
        contents_of(fit_here(tmp_path / str(rows), table, ("action",), shard_rows=rows)).drawing.atlas.drawn
        for rows in (1000, 100)
    )
    assert whole.experiences.tolist() == sharded.experiences.tolist()
    assert len(set(whole.experiences)) == 60 and table.action[whole.experiences].notna().sum() == 30


@pytest.mark.slow
def test_mistakes_among_many_values_are_ranked_and_all_named(lettered):
    contents = contents_of(lettered)
    answers = Answers.read(Store.open(lettered), contents.version.evaluation.folder)
    values = np.array(contents.version.schema.parts[0].values)
    pairs = zip(values[answers.truth[:, 0]], values[answers.predictions[:, 0]], strict=True)
    expected = Counter((truth, decided) for truth, decided in pairs if truth != decided)
    (shown,) = contents.review.parts
    assert {(each.truth.name, each.decided.name): each.rows for each in shown.mistakes} == expected
    assert [each.rows for each in shown.mistakes] == sorted(expected.values(), reverse=True)
    assert len(expected) > 10 and not shown.confusions


@pytest.mark.slow
def test_a_score_has_one_interval_where_few_groups_were_held_out(tmp_path):
    table = mixed(600).drop(columns="gear").assign(site=np.arange(20).repeat(30))
    contents = contents_of(fit_here(tmp_path / "store", table, ("action",), group="site"))
    assert list(contents.review.parts[0].right.interval) == contents.info["held_out"]["interval"]


def test_values_that_no_drawn_row_has_are_named(store, monkeypatch):
    monkeypatch.setattr(explorer, "MOST_POINTS", 2)
    page = page_of(store)
    undrawn = {"rain", "hail", "snow", "none"} - {point["action"][1] for point in points_in(page)}
    named = re.search(r"No drawn row has these values of gear: (.*?)\.", text_of(page))[1]
    assert set(named.split(", ")) == undrawn
