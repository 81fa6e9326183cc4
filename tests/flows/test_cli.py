import csv
import io
import json

import pytest

import dpipe
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import fit_here
from tests.tables import mixed


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mixed(300).rename(columns={"gear": "[bold]gear, :smile:"}).to_csv("past.csv", index=False)
    mixed(40, seed=1).rename(columns={"gear": "[bold]gear, :smile:"}).to_parquet("new.parquet")


@pytest.mark.slow
def test_fit_info_evaluate_and_decide(dpipe_command, scheduler):
    cluster = ["--scheduler", scheduler, "--no-prefect"]
    action = ["--action", 'action,"[bold]gear, :smile:"', "--epsilons", "0.7,0.5", "--levels", "1,2"]
    status, out, err = dpipe_command("fit", "store", "past.csv", *action, *cluster, "--json")
    fitted = json.loads(out)
    assert status == 0 and "[bold]gear, :smile:" in err and "3 words" in err and "\x1b" not in err
    assert (fitted["version"], fitted["experiences"], fitted["epsilons"], fitted["levels"]) == (
        1,
        300,
        [0.7, 0.5],
        [1, 2],
    )
    assert list(fitted["timings"]) == [
        "ingest",
        "cells",
        "distance",
        "neighbors",
        "spectrum",
        "evaluate",
        "publish",
    ]
    assert json.loads(dpipe_command("info", "store", "--json")[1]) == fitted
    assert "always the most common action" in dpipe_command("info", "store")[1]

    scores = json.loads(dpipe_command("evaluate", "store", "new.parquet", *cluster, "--json")[1])
    assert (scores["rows"], scores["overlap"]) == (40, 0) and scores["score"] > scores["majority_score"]
    assert "holds 300 of the 300 rows" in dpipe_command("evaluate", "store", "past.csv", *cluster)[2]

    decided = dpipe_command("decide", "store", "new.parquet")[1]
    header, *rows = csv.reader(decided.splitlines())
    assert header[:2] == ["action", "[bold]gear, :smile:"] and len(rows) == 40
    assert dpipe_command("decide", "store", "new.parquet", *cluster)[1] == decided
    summary = dpipe_command("fit", "store", "--epsilons", "0.5", "--levels", "1", *cluster)[1].splitlines()
    starts = ["dpipe gets all 2 parts", "By comparison", "The score", "", "Version 2"]
    assert all(map(str.startswith, summary, starts))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("fit store nowhere.csv --action action", "nowhere.csv"),
        ("fit store past.csv --action acton", "'action'"),
        ("fit store empty.csv --action action", "empty.csv"),
        ("fit store header.csv --action action", "no rows"),
        ("fit store one.csv --action action", "one row"),
        ("fit store past.csv --action action --epsilons 1,x", "--epsilons"),
        ("fit store past.csv --action action --neighbors 0", "--neighbors"),
        ("fit store past.csv --action action --method best", "--method"),
        ("fit store past.csv --action action --metric best", "--metric"),
        ("fit store past.csv --action action --alpha 2", "--alpha"),
        ("fit store past.csv --action action --weight weather", "--weight"),
        ("decide store past.csv --min-confidence 90", "from 0 to 1"),
        ("fit store", "not a dpipe store"),
        ("fit other past.csv --action action", "not a dpipe store"),
        ("fit past.csv new.parquet --action action", "it is a file"),
        ("evaluate other past.csv", "not a dpipe store"),
        ("decide store past.csv", "no such folder"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(dpipe_command, scheduler, tmp_path, arguments, named):
    for name, text in {
        "empty": "",
        "header": "x,action\n",
        "one": "x,action\n1,go\n",
        "other/notes": "a",
    }.items():
        (tmp_path / f"{name}.csv").parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.csv").write_text(text)
    before = sorted(tmp_path.rglob("*"))
    status, out, err = dpipe_command(*arguments.split(), "--scheduler", scheduler, "--no-prefect")
    assert (status, out) == (2, "") and named in err
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_a_spreadsheets_habits_hold_for_every_command(dpipe_command, scheduler, tmp_path, monkeypatch):
    cluster, quick = ["--scheduler", scheduler, "--no-prefect"], ["--method", "paper", "--epsilons", "0.5"]
    past, new = mixed(300), mixed(30, seed=1)
    (tmp_path / "months").mkdir()
    for name, frame in {"months/a.csv": past[:200], "months/b.csv": past[200:], "new.csv": new}.items():
        frame = frame.rename(columns=str.upper) if name != "months/a.csv" else frame
        (tmp_path / name).write_text("Relevé\n" + frame.to_csv(index=False, sep=";", decimal=","), "cp1252")
    status, _, err = dpipe_command("fit", "store", "months", "--action", "Action,gear", *cluster)
    assert status == 2 and "--encoding cp1252" in err
    encoding = ["--encoding", "cp1252"]
    (tmp_path / "schema.toml").write_text(
        dpipe_command("schema", "months", "--action", "Action,gear", *encoding)[1]
    )
    assert (
        dpipe_command("fit", "store", "months", "--schema", "schema.toml", *encoding, *quick, *cluster)[0]
        == 0
    )

    clean = dpipe.open(fit_here(tmp_path / "clean", past, levels=None, components=32)).decide_many(new)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((tmp_path / "new.csv").read_bytes())))
    decided = list(csv.DictReader(dpipe_command("decide", "store", "-", *encoding)[1].splitlines()))
    assert [(row["action"], float(row["gear_confidence"])) for row in decided] == list(
        zip(clean.action, clean.gear_confidence, strict=True)
    )
    base = dpipe.open("store")
    precedent = base.decide(past.iloc[250].to_dict()).precedents[0]
    assert (precedent.source, precedent.row, precedent.distance) == ("b.csv", 51, 0)
    assert base.decide(precedent.values).precedents[0] == precedent
    assert (
        json.loads(dpipe_command("evaluate", "store", "months/*.csv", *encoding, *cluster, "--json")[1])[
            "overlap"
        ]
        == 300
    )
    assert json.loads(dpipe_command("add", "store", "new.csv", *encoding, "--json")[1])["added"] == 30


def test_decisions_stay_text_in_a_spreadsheet(dpipe_command, tmp_path):
    past = mixed(100).assign(action="=HYPERLINK(A1)", gear="-1")
    fit_here("store", past.rename(columns={"gear": "@gear"}), ("action", "@gear"))
    _, out, err = dpipe_command("decide", "store", "new.parquet")
    header, row, *_ = csv.reader(out.splitlines())
    assert (header[:2], row[:2]) == (["action", "'@gear"], ["'=HYPERLINK(A1)", "-1"]) and "--verbatim" in err
    (tmp_path / "lone.csv").write_text("rain,go,stay\n")
    assert dpipe_command("decide", "store", "lone.csv")[0] == 2
    assert "'" not in dpipe_command("decide", "store", "new.parquet", "--verbatim")[1]


@pytest.mark.slow
def test_beside_piped_rows_tables_keep_their_names(dpipe_command, tmp_path, monkeypatch):
    (tmp_path / "logs/march").mkdir(parents=True)
    mixed(40).to_csv(tmp_path / "logs/march/day.csv", index=False)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(mixed(40, 1).to_csv(index=False).encode())))
    options = ["--method", "paper", "--epsilons", "0.5", "--levels", "1", "--workers", "1", "--no-prefect"]
    assert dpipe_command("fit", "store", "logs", "-", "--action", "action,gear", *options)[0] == 0
    batches = read_state(Store.open("store")).contents.batches
    assert [batch.name for batch in batches] == ["march/day.csv", "stdin.csv"]
