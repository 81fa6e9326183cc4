import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dpipe
from dpipe.ingest.changes.respelling import SheetColumn
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import ingest
from dpipe.living.ingest import update as update_store
from dpipe.living.verify import verify
from dpipe.progress import Progress
from dpipe.settings import Columns
from dpipe_storage.experiences.contents import PLAIN, Notation
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, halves, refit_here, stored

POOL = """key,price,seen,urgent,note,action
007,1.50,2024-03-04 10:30:45,true,=1+1,
008,0.123456789012,2024-03-15 08:00:00,false, two  words ,
009,1200.25,2024-04-01 09:15:10,true,plain,go
-a,4,2024-05-20 11:00:00,false,plain,
"""


def ingested(folder, table, id="key"):
    if isinstance(table, str):
        table = written(folder, "pool.csv", table)
    ingest(str(folder / "store"), gather(table), Columns(("action",), id=id, no_group=True), Progress())
    return folder / "store"


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def update(store, text):
    return dpipe.add(store, written(store.parent, "sheet.csv", text), update=True)


def rows_of(store):
    """Return the standing rows as they were typed, in the order of their first column."""
    contents = read_state(Store.open(store)).contents
    numbers = read_retired(Store.open(store), contents.retirements).standing(0, contents.numbered)
    rows = Experiences(Store.open(store), contents.batches).take(numbers)
    return sorted(rows, key=lambda row: str(next(iter(row.values()))))


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    return ingested(tmp_path_factory.mktemp("pool"), POOL)


@pytest.fixture
def store(pool, tmp_path):
    return copy_of(pool, tmp_path)


def test_a_sheet_from_a_spreadsheet_changes_only_what_was_filled_in(store):
    expected = rows_of(store)
    for row, action in zip(expected, ["stop", "wait", "go", "go"], strict=True):
        row["action"] = action
    sheet = """\ufeffkey;action;action_guess;price;seen;urgent;note
9;;go;1.200,25;01.04.2024 09:15;WAHR;plain
8.0;go;wait;0,123457;15.03.2024 08:00;FALSCH;two words
;;;;;;
7;wait;wait;1,5;04.03.2024 10:30;WAHR;'=1+1
'-a;stop;go;4;20.05.2024 11:00;FALSCH;
7;;;;;;
"""
    assert update(store, sheet) == {"added": 0, "replaced": 3, "experiences": 4}
    assert rows_of(store) == expected
    entries = read_state(Store.open(store)).entries
    assert update(store, sheet)["replaced"] == 0
    assert read_state(Store.open(store)).entries == entries


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("key,action\n007,go\n17,go\n", "row 2: the store does not hold the id '17'"),
        ("key,action\n007,go\n,go\n", "row 2: .* empty 'key'"),
        ("key,action\n007,go\n7,wait\n", "row 1 and sheet.csv, row 2 both refer to the id '007'"),
        ("key,price\n007,1.5\n007,2.5\n", "give 'price' as '1.50' and as '2.5'"),
        ("id,action\n007,go\n", "lacks 'key'"),
        ("key,label\n007,go\n", "none of the store's columns"),
    ],
)
def test_a_wrong_sheet_writes_nothing(store, sheet, message):
    before = set((store / "batches").iterdir())
    with pytest.raises(dpipe.InputError, match=message):
        update(store, sheet)
    assert set((store / "batches").iterdir()) == before
    assert read_state(Store.open(store)).entries == 1


def test_withdrawn_and_ambiguous_ids_are_refused(tmp_path):
    store = ingested(tmp_path, "key,x,action\n07,1,\n007,2,\n8,3,\n008,4,\n9,5,\n009,6,\n")
    dpipe.withdraw(store, ["9"])
    for row, message in {"7,go,": "leading zeros", "8,go,4": "leading zeros", "9,go,": "withdrawn"}.items():
        with pytest.raises(dpipe.InputError, match=message):
            update(store, f"key,action,x\n{row}\n")
    update(store, "key,action,x\n8,go,3\n")
    assert [row["key"] for row in rows_of(store) if row["action"]] == ["8"]


def test_a_correction_is_written_in_the_stored_notation(tmp_path):
    store = ingested(tmp_path, "key;x;day;action\na;1,5;13/01/2024;\nb;2,25;02/03/2024;\nc;3;04/03/2024;\n")
    update(store, "key,x,day\na,1.125,01/13/2024\nb,2.25,03/05/2024\n")
    assert [(row["x"], row["day"]) for row in rows_of(store)[:2]] == [
        ("1,1250", "13/01/2024"),
        ("2,25", "2024-03-05"),
    ]


def test_rows_of_differently_typed_tables_keep_their_types(tmp_path):
    typed = pd.DataFrame({"key": [1, 2], "x": np.float32([0.1, 0.7]), "n": [5, 6], "action": np.nan})
    store = ingested(tmp_path, typed)
    dpipe.add(store, written(tmp_path, "more.csv", "key,x,n,action\n3,0.30,7,\n"))
    update(store, "key,action,x,n\n3,2,0.3,7\n1,01,0.100000001490116,5\n2,,0.9,8\n")
    assert rows_of(store) == [
        {"key": 1, "x": 0.1, "n": 5, "action": "01"},
        {"key": 2, "x": 0.9, "n": 8, "action": None},
        {"key": "3", "x": "0.30", "n": "7", "action": "2"},
    ]
    batches = read_state(Store.open(store)).contents.batches
    assert [batch.types[1] for batch in batches[2:]] == ["float32", "text", "float32"]


@pytest.mark.parametrize("has_ids", [True, False])
def test_withdrawing_a_sheet_undoes_its_cells_alone(tmp_path, has_ids):
    store = ingested(tmp_path, "key,x,action\n1,1,\n2,2,go\n3,3,\n4,4,\n", "key" if has_ids else None)
    keys, row = ("key", "") if has_ids else ("source,row", "pool.csv,")
    stages = [rows_of(store)]
    for cells in (["1,go,", "2,stop,7"], ["1,wait,", "3,go,"]):
        update(store, "\n".join([f"{keys},action,x", *(row + each for each in cells)]))
        stages.append(rows_of(store))
    with pytest.raises(dpipe.InputError, match=r"sheet\.csv \(2\) has changed some rows of sheet\.csv"):
        dpipe.withdraw(store, tables=["sheet.csv"])
    assert rows_of(store) == stages.pop()
    for name in ("sheet.csv (2)", "sheet.csv"):
        done = dpipe.withdraw(store, tables=[name])
        assert (done["restored"], done["withdrawn"], done["experiences"]) == (2, 0, 4)
        assert rows_of(store) == stages.pop()
    assert "restored" not in dpipe.withdraw(store, tables=["sheet.csv"])
    update(store, f"{keys},action\n{row}1,stop\n")
    assert [each["action"] for each in rows_of(store)] == ["stop", "go", None, None]


def test_a_withdrawal_whose_ids_are_refused_undoes_no_sheet(tmp_path):
    store = ingested(tmp_path, "x,action\n1,\n2,go\n3,\n", None)
    update(store, "source,row,action\npool.csv,1,stop\n")
    before = rows_of(store)
    with pytest.raises(dpipe.InputError, match="no column of ids"):
        dpipe.withdraw(store, ["1"], tables=["sheet.csv"])
    assert rows_of(store) == before


def test_undoing_a_sheet_brings_back_no_withdrawn_row(store):
    dpipe.add(store, written(store.parent, "more.csv", POOL.replace("00", "10").replace("-a", "-b")))
    update(store, "key,action\n007,go\n008,go\n107,go\n")
    dpipe.withdraw(store, ["007"], tables=["more.csv"])
    done = dpipe.withdraw(store, tables=["sheet.csv"])
    assert (done["restored"], done["withdrawn"]) == (1, 1)
    assert {row["key"]: row["action"] for row in rows_of(store)} == {"008": None, "009": "go", "-a": None}


def test_new_values_and_near_spellings_are_named(store):
    class Noting(Progress):
        def note(self, message):
            notes.append(message)

    notes = []
    for sheet in ("007,refund\n008,level 1\n", "-a,refnud\n009,level 2\n007,GO\n"):
        update_store(
            str(store), gather(written(store.parent, "s.csv", f"key,action\n{sheet}")), None, Noting()
        )
    assert ["2 new values" in note for note in notes] == [True, True, False]
    assert "'refnud' of 'action' is spelled nearly as 'refund'" in notes[-1]


@pytest.mark.slow
def test_a_first_sheet_may_leave_a_part_empty_and_any_sheet_may_be_undone(tmp_path):
    table = halves(200)
    table["size"] = np.where(table["x1"] > 0.5, "large", "small")
    store = fit_here(tmp_path / "store", table.assign(action=None, size=None), ("action", "size"), id="key")
    asked = table[150:].drop(columns=["action", "size"])

    def decided_parts():
        assert refit_here(store).outcome == "served"
        decided = dpipe.open(store).decide_many(asked)
        return [
            part
            for part in ("action", "size")
            if part in decided and (decided[part] == table[part][150:]).mean() > 0.6
        ]

    dpipe.add(store, table[["key", "action"]][:60], update=True)
    assert decided_parts() == ["action"]
    assert {"action", "size"} < set(dpipe.suggest(store, 5))
    dpipe.add(store, table[["key", "size"]][40:100], update=True)
    assert decided_parts() == ["action", "size"]
    assert dpipe.withdraw(store, tables=["frame (3)"])["restored"] == 60
    assert dpipe.open(store).decide(asked.iloc[0]).action
    assert decided_parts() == ["action"]
    assert stored(store)["action"].notna().sum() == 60 and not verify(str(store))["problems"]


def test_without_ids_the_source_and_row_find_an_experience_and_its_replacement(tmp_path):
    store = ingested(tmp_path, "x,action\n1,\n2,\n2,\n4,\n", id=None)
    update(store, "source,row,action\npool.csv,4,go\npool.csv,2.0,go\n")
    update(store, "source,row,action\nsheet.csv,1,stop\npool.csv,2,wait\n")
    assert [row["action"] for row in rows_of(store)] == [None, None, "wait", "stop"]
    with pytest.raises(dpipe.InputError, match=r"does not hold row 5 of 'pool\.csv'"):
        update(store, "source,row,action\npool.csv,5,go\n")


@pytest.mark.parametrize(
    ("stored", "column", "is_same"),
    [
        ("0.123456789", ["0.12346"], True),
        ("0.123456789", ["0.12", "7.25"], True),
        ("0.123456789", ["0.12", "7.255"], False),
        ("0.50003", ["0.5", "0.1234"], True),
        ("1.4", ["1"], False),
        ("1.4", ["1"] * 10, True),
        ("1.4", ["1.5"], False),
        ("1200", ["1,200"], True),
        ("20240101", ["20240102"], False),
        ("123456789012", ["1.23457E+11"], True),
        ("1234567890123456789", ["1234567890123450000"], True),
        ("1234567890123456789", ["1234567890123456788"], False),
        ("2024-03-04", ["3/4/24"], True),
        ("2024-03-04", ["45355"], True),
        ("2024-03-04", ["2024-03-05"], False),
        ("2024-03-04 10:30:45", ["2024-03-04 10:29"], False),
        ("true", ["FALSE"], False),
        ("F", ["N"], False),
        ("-x", ["#NAME?"], True),
    ],
)
def test_respelling_is_told_from_correcting(stored, column, is_same):
    assert SheetColumn(pa.array(column), PLAIN, True).repeats(column[0], stored, PLAIN) == is_same


def test_an_amount_is_never_taken_for_rounded():
    column = SheetColumn(pa.array(["10,25"]), Notation(","), False)
    assert column.repeats("10,25", 10.25, PLAIN)
    assert not column.repeats("10,25", 10.251, PLAIN)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["empty", "no column", "no ids"])
def test_labels_from_a_workbook_keep_the_geometry(tmp_path, start):
    table = halves(300)
    random = np.random.default_rng(0)
    words = ["card", "lost", "my", "refund", "where", "is", "the", "late", "transfer", "fee"]
    table["message"] = [" ".join(random.choice(words, 8)) for _ in table.index]
    table["vector"] = list(random.random((300, 8)))
    pool = table.assign(action=None)
    store = tmp_path / "store"
    if start == "no column":
        fit_here(store, pool.drop(columns="action"), (), id="key")
        fit_here(store, table[200:], ("action",))
    elif start == "no ids":
        fit_here(store, pool.drop(columns="key"), ("action",))
    else:
        fit_here(store, pool, ("action",), id="key")
    for first, action in ((0, "go"), (60, "new")):
        sheet = table[first : first + 60].round(6).replace({"action": {"go": action}})
        sheet = sheet.assign(
            source="frame", row=sheet.index + 1, vector=[str(v.tolist()) for v in sheet["vector"]]
        )
        sheet[::-1].to_excel(tmp_path / "sheet.xlsx", index=False)
        assert dpipe.add(store, tmp_path / "sheet.xlsx", update=True)["replaced"] == 60
        done = refit_here(store)
        assert (done.outcome, done.kept_geometry) == ("served", True)
    assert sorted(stored(store)["x0"]) == sorted(table["x0"])
    assert not verify(str(store))["problems"]


@pytest.mark.slow
def test_contrary_labels_count_and_contrary_corrections_are_held_back(tmp_path):
    table = halves(500)
    pool = table.assign(action=table["action"].where(table.index < 300))
    store = fit_here(tmp_path / "store", pool, ("action",), id="key")
    with pytest.raises(dpipe.InputError, match=r"row 3.*'x0'"):
        update(store, "key,x0\n0-9,\n0-8,0.5\n0-7,high\n0-1,0.25\n")
    swapped = table[["key", "action"]].replace({"action": {"go": "wait", "wait": "go"}})
    done = dpipe.add(store, swapped[240:], update=True)
    assert (done["replaced"], done["experiences"], len(done["held_back"])) == (200, 500, 1)
    assert refit_here(store).outcome == "served"
    assert dpipe.accept(store) == {"added": 0, "replaced": 60, "experiences": 500}
    # The pool comes again with new rows, and must not empty the labels.
    dpipe.add(store, pd.concat([pool, halves(5, seed=1)]))
    assert stored(store)["action"].notna().all()
