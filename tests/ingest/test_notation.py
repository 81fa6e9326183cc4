"""However a table spells its values, it gives the schema and the points of the clean one."""

import tomllib
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dpipe
from dpipe.errors import InputError
from dpipe.ingest import blocks
from dpipe.ingest.encode import encode_table
from dpipe.ingest.schema.survey import survey
from dpipe.settings import Columns
from dpipe.space.features.registry import describe_feature
from dpipe.space.numbers import as_number
from dpipe.space.times.dates import as_moment
from tests.living import fit_here, stored
from tests.tables import source_of

seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)


def european(text):
    return text.translate(str.maketrans(".,", ",."))


NUMBERS = [
    "{:.2f}".format,
    "{:,.2f}".format,
    "{:.9E}".format,
    "${:,.2f}".format,
    "{:.2f} kg".format,
    lambda x: european(f"{x:.2f}"),
    lambda x: european(f"{x:,.2f} €"),
    lambda x: european(f"{x:,.2f}").replace(".", "\xa0"),
    lambda x: f"({-x:.2f})" if x < 0 else f" {x:.2f} ",
    lambda x: f"{x:.2f}".replace("-", "−"),
]
DATES = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%d/%m/%Y %H:%M",
    "%m/%d/%y %I:%M %p",
    "%d.%m.%Y %H.%M.%S",
    "%a, %d %b %Y %H:%M",
]
CASES = [str, str.upper, str.title, " {}  ".format]


@pytest.mark.slow
@seeded
@given(
    seed=st.integers(0, 99),
    number=st.sampled_from(NUMBERS),
    date=st.sampled_from(DATES),
    case=st.sampled_from(CASES),
    flags=st.sampled_from([("no", "yes"), ("FALSE", "TRUE"), ("0", "1"), ("N", "y")]),
    empty=st.sampled_from(["", "NA", "n/a", "?", "NULL", "#N/A"]),
    separator=st.sampled_from(",;\t|"),
)
def test_spellings_change_no_point(ingest, seed, number, date, case, flags, empty, separator):
    random = np.random.default_rng(seed)
    clean = pd.DataFrame(
        {
            "amount": random.integers(-400_000, 400_000, 40) / 100,
            "at": [datetime(2023, 1, 1) + timedelta(minutes=int(m)) for m in random.integers(0, 10**6, 40)],
            "open": random.random(40) < 0.5,
            "risk": np.resize(["medium", "low", "high"], 40),
            "sky": random.choice(["rain", "light snow", "fog"], 40),
        }
    ).astype(object)
    spell = [number, lambda moment: moment.strftime(date), flags.__getitem__, case, case]
    typed = pd.DataFrame({name: clean[name].map(write) for name, write in zip(clean, spell, strict=True)})
    holes = random.random(clean.shape) < 0.1
    clean, typed = clean.mask(holes, None).assign(act="go"), typed.mask(holes, empty).assign(act="go")
    expected, found = ingest(clean), ingest(typed.to_csv(index=False, sep=separator))
    assert found.kinds == expected.kinds
    assert [found.kinds[name] for name in clean.columns[:5]] == ["number", "date", "flag", "ordered", "word"]
    points = expected.points()
    assert found.points().numbers == pytest.approx(points.numbers, abs=1e-6)
    assert found.points().codes.tolist() == points.codes.tolist()
    # Its rows as dictionaries, whatever the case of their keys, and the clean table in its store.
    singly = [found.encoder.encode_one(row)[0] for row in typed.rename(columns=case).to_dict("records")]
    assert np.vstack([point.numbers for point in singly]).tolist() == found.points().numbers.tolist()
    (piece,) = source_of(clean.rename(columns=case)).for_schema(found.schema).pieces()
    assert encode_table(found.encoder, piece).points.numbers == pytest.approx(points.numbers, abs=1e-6)


@pytest.mark.slow
@seeded
@given(
    names=st.lists(
        st.text('ab "\\#=[.é\x7f', min_size=1, max_size=4).map("c{}x".format),
        min_size=5,
        max_size=5,
        unique=True,
    ),
    words=st.lists(st.text('ab "\\#\n', max_size=3).map("w{}x".format), min_size=3, max_size=3, unique=True),
)
def test_a_written_schema_reads_back_as_the_same_schema(ingest, names, words):
    rows = np.arange(60)
    columns = [
        rows * 37 % 101 / 4,
        np.resize(words, 60),
        np.resize(["S", "L", "M"], 60),
        rows,
        np.resize(words, 60),
    ]
    frame = pd.DataFrame(dict(zip(names, columns, strict=True))).assign(at=pd.date_range("2024", periods=60))
    text = survey([source_of(frame)], Columns(action=(names[4],), missing=("-1",)))["toml"]
    assert tomllib.loads(text)["ordered"] == {names[2]: ["S", "M", "L"]}
    plain, declared = ingest(frame, action=[names[4]], missing=["-1"]), ingest(frame, action=[], schema=text)
    assert (declared.schema.features, declared.schema.parts) == (plain.schema.features, plain.schema.parts)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,5", 1.5),
        ("0,123", 0.123),
        ("1.234", 1.234),
        ("1.234.567", 1234567),
        ("1'234.5", 1234.5),
        ("12,34,567", 1234567),
        ("-$5", -5),
        ("$(5)", -5),
        ("5-", -5),
        ("１２", 12),
        *((text, None) for text in ["1,234", "12%", "1,2,3", "1 2", "(5", "--5", "5 kg", "10²", "1.2.3"]),
    ],
)
def test_a_number_alone(text, value):
    assert as_number(text) == value


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("Jan 31st, 2024", "2024-01-31"),
        ("31-Jan-24", "2024-01-31"),
        ("1.2.2024", "2024-02-01"),
        ("2024/1/2 12:05 AM", "2024-01-02 00:05"),
        ("2024-03", "2024-03-01"),
        ("2024-01-31T23:00:00.5+05:30", "2024-01-31 23:00:00.5"),
        ("6:30 pm", "1970-01-01 18:30"),
        *((text, None) for text in ["01/02/2024", "24-01-31", "31/02/2024", "25:00", "1-2", "May"]),
    ],
)
def test_a_date_alone(text, moment):
    assert as_moment(text) == (moment and pd.Timestamp(moment).timestamp())


def test_another_column_a_late_row_or_an_option_settles_a_column(ingest, tmp_path, monkeypatch):
    assert ingest("x;y;act\n1,250;0,5;a\n2,500;1;b\n").schema.features[0].high == 2.5
    assert ingest('x,y,act\n"1,250",0.5,a\n"2,500",1,b\n').schema.features[0].high == 2500
    monkeypatch.setattr(blocks, "PIECE_CELLS", 100)
    late = ingest("x,act\n" + "01/02/2024,a\n" * 500 + "13/02/2024,b\n")
    assert describe_feature(late.schema.features[0]) == "2024-02-01 to 2024-02-13"
    (tmp_path / "t.csv").write_text("x;at;act\n1.250;01/02/2024;a\n2.500;03/04/2024;b\n")
    told = ingest(source_of(tmp_path / "t.csv", decimal=",", dates="month-first")).schema
    assert [describe_feature(feature) for feature in told.features[:2]] == [
        "number, 1250 to 2500",
        "2024-01-02 to 2024-03-04",
    ]


def test_the_store_settles_a_new_table_only_where_its_own_cells_do_not(ingest, tmp_path):
    found = ingest("x;w;at;act\n0,0;0 kg;01/01/2024;a\n10,0;5 kg;13/01/2024;b\n")

    def encode(text):
        (tmp_path / "new.csv").write_text(text)
        (piece,) = source_of(tmp_path / "new.csv").for_schema(found.schema).pieces()
        return encode_table(found.encoder, piece).points.numbers[0].tolist()

    assert encode("X;w;at\n2,500;5;07/01/2024\n") == [0.5, 1, 0.25]
    assert encode("x,w,at\n2.500,2.5,01/07/2024\n2.5,2,01/31/2024\n") == [0.5, 0.5, 0.25]
    with pytest.raises(InputError, match="--decimal"):
        encode("x,w,at\n2.500,2.5,\n")
    with pytest.raises(InputError, match=r"'5 lb'.*The store has it in 'kg'"):
        encode("x;w;at\n2;5 lb;\n")


def test_a_list_in_one_column_turns_no_fractions_into_thousands(ingest):
    with pytest.raises(InputError, match=r"'1\.234'.*--decimal"):
        ingest('x,tags,act\n1.234,"1,2",a\n2.500,"2,3",b\n')


@pytest.mark.slow
def test_a_stores_notation_lasts_through_later_tables_and_an_export(tmp_path):
    rows = "".join(f"{row}.000,5;{row + 10}/02/2024;{row % 2};{'ab'[row % 2]}\n" for row in range(1, 19))
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("x;at;won;act\n" + rows)
    (tmp_path / "in/b.csv").write_text("x;at;won;act\n1.108;01/03/2024;1;a\n")
    store = fit_here(tmp_path / "store", tmp_path / "in", ("act",), weight="won")
    dpipe.add(store, pd.DataFrame({"x": [Decimal("2.500")], "at": ["2024-03-02"], "won": 1, "act": "b"}))
    dpipe.add(store, pd.DataFrame({"x": ["3.250"], "at": ["03/04/2024"], "won": 1, "act": "b"}))
    exported = stored(store)[-4:]
    assert exported.x.astype(float).tolist() == [18000.5, 1108, 2.5, 3250]
    assert exported["at"].tolist() == ["2024-02-28", "2024-03-01", "2024-03-02", "2024-04-03"]


def test_stand_ins_are_not_looked_for_among_outcomes(ingest):
    with pytest.raises(InputError, match="goes down to -999"):
        ingest("x,won,act\n1,1,a\n2,-999,b\n", weight="won", missing=["-999"])


def test_percentages_join_shares_but_not_larger_numbers(ingest):
    found = ingest("share,points,act\n0.1,10,a\n0.5,50,b\n")
    (piece,) = source_of(pd.DataFrame({"share": ["20%"], "points": [10]})).for_schema(found.schema).pieces()
    one, _ = found.encoder.encode_one({"share": "20%", "points": 10})
    assert encode_table(found.encoder, piece).points.numbers.tolist() == one.numbers.tolist() == [[0, 0.25]]
    (piece,) = source_of(pd.DataFrame({"share": [0], "points": ["20%"]})).for_schema(found.schema).pieces()
    with pytest.raises(InputError, match="from 10 to 50"):
        encode_table(found.encoder, piece)
    with pytest.raises(InputError, match="one scale"):
        ingest("x,act\n10,a\n50,b\n", "x,act\n20%,a\n")
