"""Titles, headers, blank rows and footers, in text files and workbooks."""

import re
from datetime import datetime, timedelta
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest

from dpipe.errors import InputError
from dpipe.ingest import blocks
from dpipe.ingest.encode import encode_table
from dpipe.ingest.schema.survey import survey
from dpipe.ingest.sources.gather import gather
from dpipe.settings import Columns, Reading
from dpipe.space.schema import Schema
from tests.conftest import TABLES
from tests.tables import source_of

HEADER = "name,size,sky,act\n"
ROWS = [f"n{row},{row * 7 % 10}.5,{'rain' if row % 3 else ''},{'ab'[row % 2]}\n" for row in range(30)]
CLEAN = HEADER + "".join(ROWS)


@pytest.fixture
def read(tmp_path):
    def run(content, name="t.csv", **reading):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        notes = []
        pieces = source_of(tmp_path / name, **reading).pieces(notes.append)
        rows = [row for piece in pieces for row in piece.to_pylist()]
        return [{key: (cell or "").strip() for key, cell in row.items()} for row in rows], " ".join(notes)

    return run


SAME = {
    "title": ("Sales, by region\n\n" + CLEAN, "read from row 3"),
    "padded title": ("Sales,,,\n,,,\n" + CLEAN, "read from row 3"),
    "details": ("Exported:,2024-01-31\nBy:,finance\n" + CLEAN, "read from row 3"),
    "groups": ("Who,What,,Then\n" + CLEAN, "read from row 2"),
    "excel hint": ("sep=;\n" + CLEAN.replace(",", ";"), "read from row 2"),
    "blank lines": (HEADER + "\n".join(ROWS) + "  \n", "blank rows"),
    "spaces only": (HEADER + "  \n" + "".join(ROWS), "blank rows"),
    "a rule": (HEADER + "----,--,,-\n" + "".join(ROWS), "blank rows"),
    "separators below": (CLEAN + ",,,\n" * 40, ""),
    "empty columns": ("".join(f",{line},,\n" for line in CLEAN.splitlines()), ""),
    "rows end in a separator": (HEADER + "".join(ROWS).replace("\n", ",\n"), ""),
    "some rows do": (HEADER + "".join(ROWS).replace("a\n", "a,,\n", 3), ""),
    "header does": (CLEAN.replace("\n", ",\n", 1), ""),
    "spaced and quoted": (CLEAN.replace(",rain", ', "rain"').replace(",sky", ', "sky"'), ""),
    "old line ends": (CLEAN.replace("\n", "\r"), ""),
    "totals": (CLEAN + "Total,150,,\n", "left out as totals"),
    "a bare sum": (CLEAN + ",150,,\n", "left out as totals"),
    "an average": (CLEAN + "Average,5,,\n", "left out as totals"),
    "repeated groups": ("Who,What,What,Then\n" + CLEAN, "read from row 2"),
    "remarks": (CLEAN + "\nSource: a survey, 2024\nPage 1\n", "last 2 rows"),
    "padded remark": (CLEAN + ",,,\nFigures are not final,,,\n", "left out as totals"),
    "a source": (CLEAN + "Source: finance,,,\n", "left out as totals"),
    "a remark among numbers": (CLEAN + ",Figures are not final,,\n", "left out as totals"),
    "statistics": (CLEAN + "\nMean,5.0,,\nMin,0.5,,\nMax,9.5,,\nCount,30,20,\n", "last 4 rows"),
    "a short total": (CLEAN + "Total,150\n(30 rows)\n", "left out as totals"),
    "joined files": (HEADER + "".join(ROWS[:9]) + HEADER + "".join(ROWS[9:]), "repeat the header"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_clean_rows_and_says_what_it_left(read, name):
    text, note = SAME[name]
    rows, notes = read(text)
    assert rows == read(CLEAN)[0]
    assert note in notes if note else not notes


def test_odd_rows_keep_their_places_across_pieces(read, monkeypatch):
    monkeypatch.setattr(blocks, "PIECE_CELLS", 3000)
    lines = [
        f"{row},{'x' * 90}" + ",," * (row % 997 == 0) + "\n \n" * (row % 1499 == 0) for row in range(30_000)
    ]
    rows, _ = read("a,b\n" + "\n".join(lines) + "\nSource: a survey\n")
    assert [row["a"] for row in rows] == list(map(str, range(30_000)))


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        ("2,1,5.5,?\n1,1,3.0,4\n", ["column1", "column2", "column3", "column4"], 2),
        ("1,2,3,go\n5,1,2,go\n", ["column1", "column2", "column3", "column4"], 2),
        ("rain,hot,go\nrain,mild,go\nsun,hot,stay\n", ["column1", "column2", "column3"], 3),
        ("0,1,2\n5,1,3\n", ["0", "1", "2"], 1),
        ("land,2021,2020,2019\nPeru,1,2,3\n", ["land", "2021", "2020", "2019"], 1),
        (",a,b\nx,1,2\ny,3,4\n", ["Unnamed: 0", "a", "b"], 2),
        ("a,b, a,a_2\n1,2,3,4\n", ["a", "b", "a_3", "a_2"], 1),
        ('"two\nlines",b\n1,2\n', ["two lines", "b"], 1),
        ("id\n7\n8\n", ["id"], 2),
        ("a;b\n1,5;2,5\n3,5;4,5\n", ["a", "b"], 2),
    ],
)
def test_headers(read, text, names, count):
    rows, _ = read(text)
    assert (list(rows[0]), len(rows)) == (names, count)


def test_sparse_and_total_rows_that_are_data_stay(read):
    assert len(read(CLEAN + "n30,,,\n")[0]) == 31
    assert len(read(CLEAN + "Total,2,rain,a\n")[0]) == 31
    with pytest.raises(InputError, match="line 32 has 1 cell "):
        read(CLEAN + "n30\nn31,1,rain\n")
    assert len(read("loss,size\n" + "total,1\npartial,2\n" * 9 + "total,3\n")[0]) == 19


@pytest.mark.parametrize(
    "last",
    [
        "mean,3.5,,\n",
        "mean,5,,a\n",
        "total,7.5,,\n",
        "count,,,\n",
        "median,9.5,,\nsum,2,,\n",
        ",7.5,,\n",
        ",,rain,\n,,,b\n",
        "\nn30,,,\n",
        "\n,9.5,,\n",
        "Jean de la Fontaine,,,\n",
    ],
)
@pytest.mark.parametrize("footer", ["", "Source: finance,,,\n"])
def test_last_rows_that_only_look_like_a_footer_are_kept(read, tmp_path, last, footer):
    expected = [line.split(",") for line in (CLEAN + last).splitlines()[1:] if line]
    assert [list(row.values()) for row in read(CLEAN + last + footer)[0]] == expected
    assert to_decide(tmp_path / "t.csv") == expected


def to_decide(path):
    pieces = source_of(path).for_schema(Schema((), ())).pieces()
    return [[cell or "" for cell in row.values()] for piece in pieces for row in piece.to_pylist()]


def test_a_total_is_proven_in_the_tables_notation_and_across_pieces(read):
    lines = "".join(f"{'x' * 60};{row},25 €\n" for row in range(20_000))
    assert len(read(f"a;b\n{lines}Summe;199.995.000,00 €\n")[0]) == 20_000
    assert len(read(f"a;b\n{lines}Summe;199.995.900,00 €\n")[0]) == 20_001


def test_a_row_of_empty_cells_is_decided_and_a_blank_line_is_not(tmp_path):
    (tmp_path / "t.csv").write_text("Sales\n\na,b\n1,2\n,\n\n  \n3,4,\n---,---\n-,-\n,\n")
    assert to_decide(tmp_path / "t.csv") == [["1", "2"], ["", ""], ["3", "4"], ["-", "-"], ["", ""]]
    (tmp_path / "t.csv").write_text(CLEAN + ",,,\nTotal,150,,\n")
    assert len(to_decide(tmp_path / "t.csv")) == 30


@pytest.mark.parametrize(
    "second",
    [",Response,Response,Response", "Your number,Do you smoke?,Do you drink?,What did we advise?"],
)
def test_a_second_header_is_refused_in_a_file_and_in_a_frame(read, tmp_path, second):
    rows = [
        f"{row},{'Yes' if row % 2 else 'No'},{'Yes' if row % 3 else 'No'},{'ab'[row % 2]}"
        for row in range(20)
    ]
    with pytest.raises(InputError, match="row 1 looks like a second header"):
        read("\n".join(["id,Q1,Q2,act", second, *rows]))
    with pytest.raises(InputError, match="row 1 looks like a second header"):
        list(source_of(pd.read_csv(tmp_path / "t.csv")).pieces())
    assert len(read("\n".join(["id,Q1,Q2,act", "20,Maybe,Maybe,c", *rows]))[0]) == 21
    assert len(read("a,b\n" + "Response,Response\nNone,Response\nResponse,None\n" * 9)[0]) == 27


def test_the_named_action_finds_the_header_below_rows_as_wide(tmp_path):
    (tmp_path / "t.csv").write_text("Report,Sales,Site,Leeds\n" + CLEAN)
    assert gather(tmp_path / "t.csv", wanted=["ACT"])[0].columns == HEADER.strip().split(",")


@pytest.mark.parametrize("closing", ["n4", "n7"])
def test_rows_between_stray_quotes_are_refused_and_lines_of_prose_are_not(read, closing):
    with pytest.raises(InputError, match=r"'n3,.*stray quote"):
        read(CLEAN.replace("n3,", '"n3,').replace(f"{closing},", f'{closing}",'))
    assert len(read(CLEAN.replace("n3,", '"Well, then, Sir,\nyes",'))[0]) == 30


def test_options_settle_what_is_misjudged(read):
    assert read("5,1,3\n7,8,9\n", header=1)[0] == [{"5": "7", "1": "8", "3": "9"}]
    assert read("a b\nc d\n", header=0, separator=" ")[0][0] == {"column1": "a", "column2": "b"}
    for encoding in ("cp1252", "utf-16"):
        assert read("Titre\ncafé,b\nthé,2\n".encode(encoding), encoding=encoding)[0] == [
            {"café": "thé", "b": "2"}
        ]
    with pytest.raises(InputError, match="--encoding is 'klingon'"):
        Reading(encoding="klingon")


@pytest.fixture
def book(tmp_path):
    def write(merged=(), **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for cells in merged:
                sheet.merge_cells(cells)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write


def test_a_workbooks_table_is_told_from_its_notes_or_asked_for(book, read):
    table = [["a", "b"], *([row, row % 3] for row in range(40))]
    book(Notes=[["Read me"]], Data=table)
    rows, notes = read(None, "t.xlsx")
    assert len(rows) == 40 and "sheet 'Data'" in notes
    path = book(May=table, June=[["a", "c"], *table[1:]])
    with pytest.raises(InputError, match=r"'May', 'June'.*--sheet"):
        read(None, "t.xlsx")
    assert gather(path, wanted=["C"])[0].columns == source_of(path, sheet="june").columns == ["a", "c"]
    assert source_of(path, sheet="May").digest() != source_of(path, sheet="June").digest()
    with pytest.raises(InputError, match="no sheet 'July'"):
        read(None, "t.xlsx", sheet="July")


def test_a_workbooks_cells_read_as_they_show(book, read, ingest):
    rows = [
        [],
        [None, "town", "at", "n"],
        [None, "Lyon", datetime(2024, 1, 31, 9), 3],
        [None, None, True, "007"],
    ]
    book(["B3:B4"], Data=rows)
    assert read(None, "t.xlsx")[0] == [
        {"town": "Lyon", "at": "2024-01-31 09:00:00", "n": "3"},
        {"town": "Lyon", "at": "true", "n": "007"},
    ]
    mixed = ingest(book(Data=[["x", "act"], [1.125, "a"], ["2,5", "b"], ["1.000,5", "a"]]))
    assert (mixed.schema.features[0].low, mixed.schema.features[0].high) == (1.125, 1000.5)


def test_a_workbooks_durations_are_seconds(book, ingest):
    found = ingest(book(Data=[["x", "act"], [timedelta(seconds=90), "a"], [timedelta(hours=30), "b"]]))
    assert (found.schema.features[0].low, found.schema.features[0].high) == (90, 30 * 3600)


@pytest.mark.parametrize("saved", [b"", b"0"])
def test_formulas_with_no_saved_value_are_refused_where_they_are_used(book, ingest, tmp_path, saved):
    rows = [[None, row % 5, f"=B{row}*2", "ab"[row % 2]] for row in range(2, 12)]
    written = book(Data=[[None, "x", "twice", "act"], *rows, [None, "=SUM(B2:B11)", None, "Total"]])
    with ZipFile(written) as source, ZipFile(path := tmp_path / "saved.xlsx", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%s</v>" % saved, source.read(name)))
    with pytest.raises(InputError, match=r"'twice'.*formulas with no saved value.*spreadsheet program"):
        ingest(path)
    assert ingest(path, ignore=["twice"]).schema.parts[0].values == ("a", "b")
    fitted = ingest("x,twice,act\n1,2,a\n2,4,b\n")
    with pytest.raises(InputError, match="formulas with no saved value"):
        encode_table(fitted.encoder, next(source_of(path).for_schema(fitted.schema).pieces()))


@pytest.mark.parametrize("cell", ["J1048576", "XFD1048576"])
def test_a_stray_cell_far_from_the_table_is_named(book, read, cell):
    path = book(Data=[["a", "b"], [1, 2]], Other=[["c", "d"], [3, 4]])
    stray = openpyxl.load_workbook(path)
    stray["Data"][cell] = " "
    stray.save(path)
    with pytest.raises(InputError, match=f"'Data' is nearly empty up to {cell}"):
        read(None, "t.xlsx")
    assert read(None, "t.xlsx", sheet="Other")[0] == [{"c": "3", "d": "4"}]


@pytest.mark.parametrize(
    ("name", "action", "sheet", "records"),
    [
        ("bank-additional.csv", ("y",), None, 4119),
        ("ai4i2020.csv", ("TWF..RNF",), None, 10_000),
        ("AirQualityUCI.csv", (), None, 9357),
        ("horse-colic.csv", ("column1",), None, 300),
        ("CTG.xls", ("CLASS", "NSP"), "Data", 2126),
        ("CTG.xls", ("CLASS", "NSP"), "Raw Data", 2126),
        ("Residential-Building-Data-Set.xlsx", ("V-9", "V-10"), None, 372),
    ],
)
def test_public_files_give_their_records(name, action, sheet, records):
    if not (path := TABLES.parent / "as-published" / name).exists():
        pytest.skip(f"the public file {name} is not at ../shared/data/as-published")
    assert survey(gather(path, Reading(sheet=sheet), action), Columns(action))["rows"] == records
