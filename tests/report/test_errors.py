"""What the report and the terminal say of amounts."""

import numpy as np
import pytest

from dpipe.query.info import describe
from dpipe.report.headline import write_headline
from dpipe.report.page import render
from dpipe.report.wording import figure
from dpipe_app.cli.summary import summarise_version
from tests.living import fit_here
from tests.report.pages import contents_of, page_of, points_in, text_of
from tests.tables import folds_of, served
from tests.test_amounts import loans, prices


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("priced") / "store", prices(400), ("price",), id="key")


def test_an_amount_is_told_by_its_error_and_never_as_right_or_wrong(priced):
    info = describe(priced)
    own = info["held_out"]["amounts"]["price"]
    headline = write_headline(info, {})
    error, against, trust = headline.sentences
    assert headline.title.startswith(
        f"{1 - own['mean_absolute_error'] / own['error_of_median']:.0%} less error"
    )
    assert f"mean absolute error of {own['mean_absolute_error']:.2f} (R² {own['r2']:.2f})" in error
    assert f"the median, {own['median']}, has an error of {own['error_of_median']:.1f}" in against
    low, high = map(float, trust.rstrip(".").split()[-3::2])
    assert 0 < low < own["mean_absolute_error"] < high < own["error_of_median"]
    for text in (summarise_version(info), text_of(page_of(priced))):
        assert f"{own['coverage']:.1%}" in text
        assert not any(words in text for words in ("right in", "most common action", "that is right"))


def test_the_dots_and_the_map_hold_the_amounts_that_were_typed(priced):
    contents = contents_of(priced)
    typed = prices(400)["price"]
    (shown,) = contents.review.amounts
    pairs = np.array([(dot.x, dot.y.mean) for dot in shown.scatter.series[0].dots])
    assert sorted(pairs[:, 0]) == sorted(typed[folds_of(served(priced)) == 0])
    error = contents.info["held_out"]["amounts"]["price"]["mean_absolute_error"]
    assert np.abs(np.diff(pairs)).mean() == pytest.approx(error)
    points = sorted(points_in(render(contents).decode()), key=lambda point: typed[point["row"] - 1])
    assert [float(point["action"][0]) for point in points] == sorted(typed)
    shades = [contents.drawing.atlas.colourings[0].legend[point["symbols"][0]].style for point in points]
    assert shades == sorted(shades) and len(set(shades)) == 5


@pytest.mark.parametrize(
    ("amount", "text"),
    [(0, "0"), (0.012345, "0.0123"), (25.66, "25.7"), (18234.5, "18,234"), (5e-9, "5e-09")],
)
def test_an_error_keeps_three_digits_in_any_unit(amount, text):
    assert figure(amount) == text


@pytest.mark.slow
def test_a_mixed_action_has_mistakes_for_its_category_and_errors_for_its_amount(graded):
    contents = contents_of(graded)
    scores = contents.info["held_out"]
    assert [part.name for part in contents.review.parts + contents.review.amounts] == ["grade", "rate"]
    assert contents.headline.sentences[0].startswith(
        f"dpipe gets “grade” right in {scores['part_scores']['grade']:.1%} of the rows, and has a mean"
    )
    assert float(contents.baseline["rate"]) == loans(400)["rate"].quantile(0.5, interpolation="lower")
    assert "Of 2 parts" not in text_of(render(contents).decode())


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_an_amount_that_is_noise_has_scores_below_zero_and_no_gain(unit, tmp_path):
    table = prices(400).assign(price=unit * np.random.default_rng(1).normal(size=400))
    contents = contents_of(fit_here(tmp_path / "store", table, ("price",), id="key"))
    score = contents.replication.figures[0].charts[0].series[0].dots[0].y
    assert score.interval[0] < score.mean < min(0, score.interval[1])
    assert contents.headline.tone != "good" and contents.headline.title.count("always answering the median")
    assert b'width="-' not in render(contents)
