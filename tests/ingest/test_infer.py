import msgspec
import numpy as np
import pandas as pd
import pytest

from dpipe.errors import InputError
from dpipe.ingest import blocks
from dpipe.space.parts.kinds import typed_values
from dpipe.space.points import squared_distances
from dpipe.space.schema import Schema
from dpipe.space.vocabulary import ActionCodes

NUMBERS = [str(value * 37 % 101 / 4) for value in range(60)]


def table(cells, name="x"):
    """The cells beside an ordinary feature and an action."""
    return f"{name};other;act\n" + "".join(f"{c};{row % 3};{'ab'[row % 2]}\n" for row, c in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", " 2.5 ", "-3e2", "+.5"], "number"),
        (["1", "2", "?", "NA", "n/a", "null", "NaN", "", "inf"], "number"),
        (["Yes", "no", "Y", "?"], "flag"),
        (["t", "f"], "flag"),
        (["0", "1.0", ""], "flag"),
        (["T", "N", "F"], "word"),
        (["None", "Yes"], "word"),
        (["None", "Slow", "Fast"], "ordered"),
        (["XHigh", "low", "Very Low", "Medium", "?"], "ordered"),
        (["low", "high", "blue"], "word"),
        (["Ja", "nein"], "flag"),
        (["3G", "4G", "5G"], "word"),
        (["1.2.10", "1.3.0", "2.0.11"], "word"),
        (["2024-01-31", "1 Feb 2024"], "date"),
        (["None", ""], "word"),
        (["x", ""], "word"),
        (["1st", "2nd", "3rd"], "ordered"),
        (["2", "4", "more"] * 5, "word"),
        (NUMBERS * 3 + ["V57", "E812"], "word"),
    ],
)
def test_kinds(ingest, cells, kind):
    assert ingest(table(cells)).kinds["x"] == kind


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("x", ["5", "5.0"], "constant"),
        ("x", ["5", "5.00", "5e0"], "constant"),
        ("x", ["a", "a"], "constant"),
        ("x", ["", " "], "empty"),
        ("x", ["?", "NA"], "empty"),
        ("x", range(1, 41), "a row counter"),
        ("", range(0, 120, 3), "a row counter"),
        ("OrderID", [row * 37 % 101 for row in range(40)], "an id"),
        ("x", [f"order {row}" for row in range(40)], "an id or free text"),
        ("x", ["2024-01-31", "31/01/2024"], "constant"),
    ],
)
def test_useless_columns_are_left_out_with_a_reason(ingest, name, cells, reason):
    found = ingest(table(cells, name))
    assert list(found.schema.ignored.values()) == [reason]
    assert list(found.kinds) == ["other"]


@pytest.mark.parametrize(
    ("name", "cells", "warning"),
    [
        ("ward_id", [3, 1, 2] * 10, "'ward_id' is used as a number, but is named like an id"),
        ("x", range(5, 200, 3), "'x' is used as a number, but rises on every row"),
        ("x", [45_300, 45_293], "a spreadsheet's days"),
        ("x", [1, 2, "None"], "None counts as empty"),
        ("x", ["Rain", "rain", "Snow"], "both 'Rain' and 'rain'"),
        ("x", ["caf\xe9", "cafe\u0301", "tea"], "read as one value"),
        ("x", ["North", "Total", "South"], "has the word 'Total'"),
        ("x", NUMBERS * 3 + ["V57", "E812"], "such as 'V57' (t0.csv, row 181)"),
    ],
)
def test_doubtful_columns_are_warned_of(ingest, name, cells, warning):
    (found,) = ingest(table(cells, name)).warnings
    assert warning in found


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*NUMBERS, "12O"], "t0.csv, row 61, column 'x' has '12O' among numbers"),
        (["1", "2", "many"], "row 3"),
        (NUMBERS + ["unknown"] * 100, "'unknown' among numbers, and 99 more"),
        ([*NUMBERS, "V57"], '"x" = "word"'),
        (["950", "1,200", "1,200"], "row 2.*'1,200'.*--decimal"),
        (["950", "1.200", "1.300"], "row 2.*'1.200'.*--decimal"),
        (
            NUMBERS + [f"{number}%" for number in NUMBERS],
            "row 61.*not all the column's numbers have the same unit",
        ),
        ([f"{number} kg" for number in NUMBERS] + ["3 lb"], "row 61.*'3 lb'"),
        ([f"{number}%" for number in NUMBERS] + ["12"], "row 61.*'12'.*same unit"),
        (["2024-01-31", "2024-02-01", "soon"], "row 3.*'soon' among dates"),
        (["01/02/2024", "03/02/2024"], "row 1.*--dates day-first or --dates month-first"),
        (["31/01/2024", "30/01/2024", "01/31/2024"], "row 3.*month-first, unlike"),
        (["2024-01-31", "2024-02-30", "2024-02-01"], "row 2.*'2024-02-30'"),
    ],
)
def test_numbers_never_turn_into_words_silently(ingest, cells, message):
    with pytest.raises(InputError, match=message):
        ingest(table(cells))
    assert ingest(table(cells), schema='[kinds]\nx = "word"').kinds["x"] == "word"


def test_a_stray_word_is_found_in_a_later_piece_of_a_later_batch(ingest, monkeypatch):
    monkeypatch.setattr(blocks, "PIECE_CELLS", 3000)
    with pytest.raises(InputError, match=r"t1\.csv, row 9001, column 'x' has 'oops'"):
        ingest(table(NUMBERS), table([*NUMBERS * 150, "oops"]))


def test_ordered_words_are_evenly_spaced_and_none_may_be_one(ingest):
    schema = '[ordered]\nx = ["None", "Slow", "Medium", "Fast", "Flying"]'
    found = ingest(table(["Fast", "None", "?", "Fast"]), schema=schema)
    assert found.points().numbers[:, 1].tolist() == [0.75, 0, 0.5, 0.75]
    with pytest.raises(InputError, match="'Quick', which is not among its ordered words"):
        ingest(table(["Fast", "Quick"]), schema=schema)


def test_declared_kinds_are_kept_or_refused(ingest):
    assert ingest(table([5, 5]), schema='[kinds]\nx = "number"').points().numbers[:, 1].tolist() == [0, 0]
    with pytest.raises(InputError, match="declared a flag, but holds 'maybe'"):
        ingest(table(["yes", "maybe"]), schema='[kinds]\nx = "flag"')


def test_batches_together_give_the_schema_of_one_table(ingest):
    frame = pd.DataFrame({"n": [4, 0, None, 8], "w": list("baca"), "act": ["x", "y", None, "x"]})
    whole, split = ingest(frame), ingest(frame[:1], frame[1:][["act", "w", "n"]])
    assert split.schema == whole.schema == msgspec.json.decode(msgspec.json.encode(whole.schema), type=Schema)
    assert split.points().numbers.ravel().tolist() == [0.5, 0, 0.5, 1]
    assert split.labels("actions").ravel().tolist() == [0, 1, -1, 0]


def test_renaming_categories_and_reordering_columns_changes_no_distance(ingest):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((30, 9))).assign(w=random.choice(list("abc"), 30), act="x")
    changed = frame.replace({"w": {"a": "z", "c": "A"}}).iloc[:, ::-1]
    one, other = ingest(frame).points(), ingest(changed).points()
    assert one.codes.tolist() == other.codes.tolist()
    assert squared_distances(one, one[::-1]).tobytes() == squared_distances(other, other[::-1]).tobytes()


def test_actions_stay_as_typed(ingest):
    typed = ["None", "NA", "007", "7", "1.0", "1", "yes", "?"]
    found = ingest("x,act\n" + "".join(f"{row % 3},{value}\n" for row, value in enumerate([*typed, ""])))
    assert typed_values(found.encoder.schema.parts[0]) == tuple(typed)
    assert found.labels("actions").ravel().tolist() == [*range(8), -1]
    assert [row["act"] for row in found.rows()] == [*typed, None]


@pytest.mark.parametrize("values", [[3, 2**60 + 1], [True, False], [0.1, 2.0], ["007", "1.0"]])
def test_a_frames_actions_keep_their_type(ingest, values):
    found = ingest(pd.DataFrame({"x": [2, 5], "act": values}))
    assert repr(typed_values(found.encoder.schema.parts[0])) == repr(tuple(values))


def test_two_formats_spellings_of_an_action_are_one_value(ingest):
    found = ingest("x,act\n1,1\n2,2\n", pd.DataFrame({"x": [3, 4], "act": [2.0, None]}))
    assert found.schema.parts[0].values == ("1", "2")
    assert found.labels("actions").ravel().tolist() == [0, 1, 1, -1]


def test_weights_sum_to_one(ingest):
    found = ingest(table([1, 5]), action=["act", "other"], schema="[weights]\nact = 3")
    assert [part.weight for part in found.schema.parts] == [0.75, 0.25]


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        (["x,act\n1,a\n"], {}, "only one row"),
        (["x,act\n1,a\n1,b\n"], {}, "No column is left.*'x': constant"),
        (["x,y,act\n1,2,a\n", "x,act\n1,a\n"], {}, "t1.csv lacks 'y'"),
        ([table(f"w{row}" for row in range(2001))], {"action": ["x"]}, "more than 2,000 distinct values"),
        ([table(["2024-01-31", "soon"])], {"time": "x"}, "row 2, column 'x' has 'soon'"),
        ([table([1, ""])], {"time": "x"}, "row 2.*a time in every row"),
    ],
)
def test_tables_that_cannot_be_fitted(ingest, tables, options, message):
    with pytest.raises(InputError, match=message):
        ingest(*tables, **options)


def test_wide_tables_and_many_values(ingest):
    random = np.random.default_rng(0)
    assert ingest(pd.DataFrame(random.random((5, 784))).assign(act="a")).points().numbers.shape == (5, 784)
    rows = random.permutation(12_000)
    found = ingest(pd.DataFrame({"w": [f"w {row % 4000}" for row in rows], "act": rows % 1000}))
    assert found.encoder.word_counts == (4000,)
    assert np.take(
        typed_values(found.encoder.schema.parts[0]), found.labels("actions")[:, 0]
    ).tolist() == list(rows % 1000)


def test_features_that_give_the_action_away_are_named(ingest):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.integers(0, 3, 900) for name in "abc"} | {"x": random.random(900)})
    actions = {
        "'b' gives away 'act'": frame.b,
        "'x' gives away 'act'": frame.x > 0.4,
        "'a' with 'c' gives away 'act'": (frame.a + frame.c) % 3,
        None: np.where(random.random(900) < 0.1, frame.a, frame.b),
    }
    for expected, action in actions.items():
        found = ingest(frame.assign(act=action).sort_values("act"))
        warnings = found.suspects()
        assert [warning.split(" almost")[0] for warning in warnings] == ([expected] if expected else [])


def test_diagnosis_codes_in_a_real_table_are_words(ingest, shared_table):
    found = ingest(
        shared_table("diabetes130"), action=["metformin..metformin-pioglitazone"], id="encounter_id"
    )
    assert [found.kinds[name] for name in ("diag_1", "diag_3", "num_procedures")] == [
        "word",
        "word",
        "number",
    ]
    assert len(found.schema.parts) == 23
    assert len(np.unique(found.labels("ids"))) == 101_766


def test_words_and_actions_that_differ_in_case_are_one_unless_declared_codes(ingest):
    text = "x,y,act\nAa,1,go\nAA,2,Go\nAA,3,Go\nbb,5,A\nN/A,8,a\n"
    merged = ingest(text)
    assert merged.schema.features[0].words == ("AA", "bb", "")
    assert merged.schema.parts[0].values == ("Go", "A", "a")
    assert merged.labels("actions").ravel().tolist() == [0, 0, 0, 1, 2]
    apart = ingest(text, schema='[kinds]\nx = "code"\nact = "code"')
    assert apart.points().codes.ravel().tolist() == [0, 1, 1, 2, 3]
    assert apart.labels("actions").ravel().tolist() == [0, 1, 1, 2, 3]
    assert apart.encoder.encode_one({"x": "aa"})[1] == ("x", "y")


def test_an_actions_spellings_of_yes_and_no_are_two_values(ingest):
    found = ingest("x,act\n1,yes\n2,Y\n4,yes\n8,FALSE\n")
    assert found.schema.parts[0].values == ("yes", "FALSE")
    assert ActionCodes(found.encoder.schema.parts[0]).find(0) == 1


def test_bins_cut_a_part_and_keep_its_unknown_cells(ingest):
    found = ingest("x;act\n1;9,5\n2;10\n4;\n8;250\n", schema="[bins]\nact = [10, 100.5]")
    assert found.schema.parts[0].values == ("under 10", "from 10 to under 100.5", "from 100.5")
    assert found.labels("actions").ravel().tolist() == [0, 1, -1, 2]


def test_a_stand_in_is_warned_of_and_once_named_is_empty(ingest):
    cells = [*NUMBERS, "-200", "-200.0", "-200"]
    found = ingest(table(cells))
    assert "--missing=-200" in found.suspects()[0]
    named, emptied = ingest(table(cells), missing=["-200", "b"]), ingest(table([*NUMBERS, "", "", ""]))
    assert named.points().numbers.tolist() == emptied.points().numbers.tolist()
    assert named.encoder.encode_one({"x": -200.0, "other": 1})[1] == ("x",)
    assert set(named.labels("actions").ravel()) == {0, -1}


def test_a_date_gives_its_cycles_and_a_later_one_counts_as_the_last(ingest):
    moments = pd.date_range("2023-01-02", periods=900, freq="13h")
    found = ingest(pd.DataFrame({"at": moments, "act": "a"}))
    names = [feature.name for feature in found.encoder.scaled]
    values = dict(zip(names, found.points().numbers.T, strict=True))
    assert values["at"] == pytest.approx(np.linspace(0, 1, 900), abs=1e-6)
    assert values["at (weekday)"] == pytest.approx(moments.day_of_week / 6, abs=1e-6)
    assert values["at (0h to 12h)"] == pytest.approx(np.sin(np.pi * moments.hour / 24) ** 2, abs=1e-6)
    assert values["at (January to July)"] == pytest.approx(
        np.sin(np.pi * moments.day_of_year / 365) ** 2, abs=0.02
    )
    points, unused = found.encoder.encode_one({"AT": pd.Timestamp("2040-01-01 12:00")})
    assert (points.numbers[0, names.index("at")], unused) == (1, ())
    timed = ingest(
        pd.DataFrame({"at": moments, "x": range(900, 0, -1), "act": "a"}),
        time="at",
        schema='[kinds]\nat = "date"',
    )
    assert set(timed.kinds) == {*names, "x"} - {"at"}
