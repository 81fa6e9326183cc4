"""`dpipe decide`: an answer for each row, and something to join it on."""

import csv
import json
import subprocess
import sys

import pandas as pd
import pytest

import dpipe
from tests.living import fit_here, numbered


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    past = numbered(100).assign(gear=lambda table: (table.x1 > 0.5) * 1)
    return fit_here(tmp_path_factory.mktemp("decide") / "store", past, id="key")


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = numbered(4, 1).assign(key=["007", "7", "7", "=A1"], note=["@sum", None, "1.0", "a,b"])
    table.to_csv("new.csv", index=False)
    return table


def test_new_columns_follow_the_old_and_text_stays_text(dpipe_command, store, new):
    header, *rows = csv.reader(
        dpipe_command("decide", store, "new.csv", "--keep", "note,action")[1].splitlines()
    )
    many = dpipe.open(store).decide_many(new)
    assert header == [*many.columns[:-1], "row", "key", "note", "action_", "state"]
    assert [row[:2] for row in rows] == many[["action", "gear"]].astype(str).to_numpy().tolist()
    assert [row[-5:-2] for row in rows] == [
        ["1", "007", "'@sum"],
        ["2", "7", ""],
        ["3", "7", "1.0"],
        ["4", "'=A1", "a,b"],
    ]
    assert [row[-2] for row in rows] == list(new.action)


def test_json_lines_are_the_decisions_of_python(dpipe_command, store, new, tmp_path):
    printed = dpipe_command("decide", store, "new.csv", "--json", "--min-confidence", "0.8")[1]
    base = dpipe.open(store)
    assert list(map(json.loads, printed.splitlines())) == [
        base.decide(situation, min_confidence=0.8).to_dict() | {"row": row, "key": situation["key"]}
        for row, situation in enumerate(new.to_dict("records"), 1)
    ]
    dpipe_command("decide", store, "new.csv", "--output", "out.jsonl", "--min-confidence", "0.8")
    assert (tmp_path / "out.jsonl").read_text() == printed


@pytest.mark.parametrize("output", ["out.parquet", "out/"])
def test_parquet_has_one_schema_and_rows_count_on_through_the_tables(
    dpipe_command, store, new, tmp_path, output
):
    (tmp_path / "in").mkdir()
    new.drop(columns="key").assign(x0=1e2, note=5).to_parquet("in/a.parquet")
    new.to_csv("in/b.csv", index=False)
    arguments = ["--output", output, "--keep", "note", "--min-confidence", "0.6"]
    assert dpipe_command("decide", store, "in", *arguments)[:2] == (0, "")
    written = pd.read_parquet(output)
    assert list(written.row) == list(range(1, 9))
    assert list(written.key.fillna("")) == ["", "", "", "", "007", "7", "7", "=A1"]
    assert list(written.note[:5]) == ["5", "5", "5", "5", "@sum"]
    assert written.gear[:4].isna().all() and written.gear[4:].notna().any()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--keep noet", "'note'"),
        ("--output new.csv", "replace the input"),
        ("--output out.xlsx", ".parquet"),
        ("--output out.csv --json", ".jsonl"),
        ("--output ./", "already in use"),
        ("--output nowhere/out.csv", "no folder"),
        ("--output out/ --keep noet", "'note'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(dpipe_command, store, new, tmp_path, arguments, named):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, printed, error = dpipe_command("decide", store, "new.csv", *arguments.split())
    assert (status, printed) == (2, "") and named in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_deciding_a_table_imports_nothing_that_fitting_needs(store, new):
    script = (
        "import atexit, sys; from dpipe_app.cli.main import main;"
        "heavy = {'dask', 'numba', 'prefect', 'scipy', 'sklearn', 'zarr'};"
        "atexit.register(lambda: print(heavy & sys.modules.keys())); main()"
    )
    command = [sys.executable, "-c", script, "decide", str(store), "new.csv", "--output", "out.csv"]
    assert subprocess.check_output(command, text=True) == "set()\n"
