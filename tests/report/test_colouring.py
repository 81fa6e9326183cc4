"""The map's colours for columns that are no part of the action."""

import numpy as np
import pandas as pd
import pytest

from dpipe.report import limits
from dpipe.report.maps.colouring import colour_by_column
from dpipe.report.page import render
from dpipe.space.features.feature import Feature
from dpipe.space.schema import Schema
from dpipe_storage.experiences.contents import PLAIN
from tests.living import fit_here, numbered
from tests.report.pages import contents_of, points_in, text_of
from tests.tables import frame_of

SIZES = ("small", "medium", "large")
SCHEMA = Schema(
    (Feature("x", "number", missing=("-999",)), Feature("size", "ordered", words=SIZES)), (), group="site"
)


def names(column, cells):
    """Of each cell's colour."""
    colouring = colour_by_column(SCHEMA, column, cells, [PLAIN] * len(cells))
    return colouring and [colouring.legend[place].name for place in colouring.symbols]


def test_numbers_fall_into_rising_ranges_of_equally_many_rows():
    numbers = np.random.default_rng(0).lognormal(size=400)
    colouring = colour_by_column(SCHEMA, "x", [*numbers.tolist(), None, -999], [PLAIN] * 402)
    assert colouring.symbols.tolist() == [*pd.qcut(numbers, 8, labels=False), 8, 8]
    assert [symbol.style for symbol in colouring.legend] == [*(f"shade{n}" for n in range(8)), "unknown"]


@pytest.mark.parametrize(
    ("column", "cells", "first", "last"),
    [
        ("x", [0] * 90 + list(range(1, 11)), "0", "1 to 10"),
        (
            "x",
            [1e9 + n / 10 for n in range(16)],
            "1000000000 to 1000000000.1",
            "1000000001.4 to 1000000001.5",
        ),
        ("size", ["large", "medium", "small"], "large", "small"),
        (
            "ignored",
            [f"2024-01-{day:02}" for day in range(1, 17)],
            "2024-01-01 to 2024-01-02",
            "2024-01-15 to 2024-01-16",
        ),
        ("ignored", list(range(10)) * 2, "0", "9"),
        ("site", list(range(20)) * 2, "0", "19"),
        ("ignored", ["Ann", "Ann", *(f"name {n}" for n in range(20))], "Ann", "a rarer value"),
        ("ignored", ["yes", "Yes", "no", "no", None], "Yes", "not known"),
    ],
)
def test_each_kind_of_column_is_named_in_its_own_terms(column, cells, first, last):
    named = names(column, cells)
    assert (named[0], named[-1]) == (first, last)


@pytest.mark.parametrize("cells", [[None] * 20, ["same"] * 20, [None, *(f"name {n}" for n in range(20))]])
def test_a_column_that_tells_no_rows_apart_is_not_offered(cells):
    assert names("ignored", cells) is None


@pytest.mark.slow
def test_every_role_of_column_colours_the_rows_that_have_its_values(tmp_path):
    table = numbered(200).assign(site=np.arange(200) % 20, day=np.arange(200), late="no")
    store = fit_here(tmp_path / "store", table.assign(late=table.x0 > 2), id="key", group="site")
    contents = contents_of(store)
    colourings = {each.name: each for each in contents.drawing.atlas.colourings}
    assert set(colourings) == set(table) - {"key", "late"}
    assert "day" in contents.version.schema.ignored
    drawn = table.iloc[contents.drawing.atlas.drawn.experiences]
    for column in ("site", "weather"):
        own = colourings[column]
        assert [own.legend[place].name for place in own.symbols] == drawn[column].astype(str).tolist()
    assert (np.diff(colourings["day"].symbols[drawn["day"].argsort()]) >= 0).all()


@pytest.mark.slow
def test_many_columns_of_long_words_leave_room_for_the_rows(tmp_path):
    words = [f"{row % 30}" + "🙂" * 70 for row in range(90)]
    table = frame_of(np.arange(90) ** 0.5, **{f"w{n}": np.roll(words, n) for n in range(100)})
    contents = contents_of(fit_here(tmp_path / "store", table, (), epsilons=(10.0,)))
    page = render(contents)
    assert 30 < len(contents.drawing.atlas.colourings) < 100
    assert len(page) < 2 * limits.LEGEND_BYTES and len(points_in(page.decode())) == 90


@pytest.mark.slow
def test_without_an_action_the_page_has_the_geometry_and_lists_texts_but_no_vectors(unlabelled):
    contents = contents_of(unlabelled)
    page = render(contents).decode()
    text = text_of(page)
    assert "it was fitted without an action" in text and "Usual action" not in text
    sections = {"verdict", "map", "groups", "weights", "figures", "spectrum", "health", "history"}
    assert {piece.partition('"')[0] for piece in page.split('<section id="')[1:]} == sections
    assert {
        piece.partition('"')[0] for piece in page.split('<a href="#')[1:] if "group-" not in piece[:6]
    } <= sections
    columns = contents.drawing.description["columns"]
    assert sorted(columns) == ["message", "topic", "x0"]
    assert all(point["cells"][columns.index("message")].endswith("days now") for point in points_in(page))
