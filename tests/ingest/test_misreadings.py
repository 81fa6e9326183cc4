"""Tables that could be read wrongly without a word. Each gives the right values, or is refused by name."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpipe.errors import InputError
from dpipe.ingest.encode import encode_table
from dpipe.ingest.schema.scales import find_order
from dpipe.ingest.schema.survey import survey
from dpipe.ingest.sources.gather import gather
from dpipe.settings import Columns
from tests.tables import source_of

SIZES = [f"{n}k" for n in range(404, 424)] + [f"{n / 2:g}M" for n in range(2, 39)]
INSTALLS = ["0", "500+", "1,000+", "10,000+", "50,000+"]
POSTCODES = ["02134", "00501", "10001", "60614", "94110"]


def column(cells):
    return pd.DataFrame({"x": cells, "act": "go"}).to_csv(index=False)


def span(found):
    (feature,) = found.schema.features
    assert feature.kind == "number"
    return feature.low, feature.high


def rows_of(given):
    return [row for source in gather(given) for piece in source.pieces() for row in piece.to_pylist()]


@pytest.mark.parametrize("phrases", [3, 20, 200])
def test_abbreviated_amounts_are_numbers_once_the_phrase_beside_them_is_explained(ingest, phrases):
    text = column(SIZES * 2 + ["Varies with device"] * phrases)
    with pytest.raises(InputError, match='--missing="Varies with device"'):
        ingest(text)
    found = ingest(text, missing=["Varies with device"])
    assert span(found) == (404e3, 19e6)
    points = [found.encoder.encode_one({"x": value})[0].numbers.item() for value in ("19M", "19000k", 19e6)]
    assert points == [1, 1, 1]


def test_lower_bounds_are_numbers_and_a_few_small_ones_are_ordered(ingest):
    assert span(ingest(column(INSTALLS * 5))) == (0, 50_000)
    assert ingest(column(["3+", "1", "2", "0"] * 9)).schema.features[0].words == ("0", "1", "2", "3+")
    assert find_order(["0", "1", "2", "3"]) is None


@pytest.mark.parametrize("form", ["${}.5M", "{}k+", "<{}", "{}B"])
def test_many_amounts_that_cannot_be_read_never_become_words(ingest, form):
    with pytest.raises(InputError, match=r"'x'"):
        ingest(column(([form.format(n) for n in range(1, 30)] + SIZES[:3] + ["Ask us"] * 20) * 2))


def test_codes_with_leading_zeros_are_words_even_from_a_tool_that_dropped_the_zeros(ingest):
    found = ingest(column(POSTCODES * 5), pd.DataFrame({"x": list(map(int, POSTCODES)), "act": "go"}))
    assert sorted(found.schema.features[0].words) == sorted(POSTCODES)
    codes = found.points().codes[:, 0].tolist()
    assert codes == codes[:5] * 6 and len(set(codes)) == 5
    assert found.encoder.encode_one({"x": 2134})[0].codes.item() == codes[0]
    assert ingest(column(POSTCODES[:1] + POSTCODES[2:] * 40)).kinds == {"x": "word"}


def test_padded_months_one_slip_and_a_declaration_stay_numbers(ingest):
    assert span(ingest(column([f"{month:02}" for month in range(1, 13)] * 3))) == (1, 12)
    assert span(ingest(column(["007", *map(str, range(5, 2000, 37))]))) == (5, 1966)
    assert span(ingest(column(POSTCODES), schema='[kinds]\nx = "number"')) == (501, 94110)


def test_every_faulty_column_is_named_at_once(ingest):
    clean = pd.DataFrame({"a": np.arange(40) / 2, "b": np.arange(40) / 4, "won": 1, "act": "go"})
    clean = clean.assign(at=pd.date_range("2024", periods=40)).astype(str)
    faulty = clean.copy()
    faulty.loc[5, "a"], faulty.loc[6, "b"], faulty.loc[7, "at"] = "1..2", "see note", "soon"
    named = r"(?s)row 6, column 'a'.*row 7, column 'b'.*row 8, column 'at'"
    with pytest.raises(InputError, match=rf"{named}.*'won' goes down"):
        ingest(faulty.assign(won=-1), weight="won")
    found = ingest(clean)
    with pytest.raises(InputError, match="3 things to mend"):
        encode_table(found.encoder, next(source_of(faulty).for_schema(found.schema).pieces()))
    measured = survey([source_of(clean)], Columns(("a", "b")))
    assert measured["toml"].count('= "amount"') == 2


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([{"Speed": 1}, {"speed": 2}], [{"Speed": 1}, {"Speed": 2}]),
        ([{"t": 1, "T": 20}, {"T": 30}], [{"t": 1, "T": 20}, {"t": None, "T": 30}]),
        ([{"id": 10**20 + 1}, {"id": 10**20 + 2}], [{"id": str(10**20 + 1)}, {"id": str(10**20 + 2)}]),
        ([{"id": 2**53 + 1}, {"id": 0.5}], [{"id": str(2**53 + 1)}, {"id": "0.5"}]),
        ([{"x": float("nan")}, {"x": 1}], [{"x": None}, {"x": 1.0}]),
    ],
)
def test_json_lines_lose_no_key_and_no_digit(tmp_path, records, expected):
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert rows_of(tmp_path / "t.jsonl") == expected


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_whose_log_says_which_rows_are_live_is_refused(tmp_path, log, kind):
    for path in (tmp_path / log, tmp_path / "data/part.parquet"):
        path.parent.mkdir()
        pq.write_table(pa.table({"x": [1]}), path)
    for given in (tmp_path, tmp_path / "data", tmp_path / "**/*.parquet", list(tmp_path.rglob("*.parquet"))):
        with pytest.raises(InputError, match=f"{kind} table.*live rows"):
            gather(given)


def test_a_folder_has_empty_partition_values_and_empty_parts(tmp_path):
    table = pa.table({"x": [1, 2], "year": [2024, None]})
    pq.write_to_dataset(table, tmp_path, ["year"])
    pq.write_table(table.select(["x"])[:0], tmp_path / "year=2024/0.parquet")
    (tmp_path / "year=2024/0.csv").write_text("x\n")
    assert rows_of(tmp_path) == [{"x": 1, "year": "2024"}, {"x": 2, "year": None}]
    (tmp_path / "more.csv.bz2").write_bytes(b"BZ")
    with pytest.raises(InputError, match=r"more\.csv\.bz2, a table in a form"):
        gather(tmp_path)


def test_parquet_may_repeat_a_name_and_be_named_gz(ingest, tmp_path):
    table = pa.table([[1, 2], [3, 4], ["a", "b"]], names=["x", "x", "act"])
    pq.write_table(table, tmp_path / "t.parquet.gz", compression="gzip")
    assert ingest(tmp_path / "t.parquet.gz").rows()[1] == {"x": 2, "x_2": 4, "act": "b"}
