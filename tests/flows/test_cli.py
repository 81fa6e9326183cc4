import csv
import json

import pytest

from tests.tables import mixed


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mixed(300).rename(columns={"gear": "[bold]gear, :smile:"}).to_csv("past.csv", index=False)
    mixed(40, seed=1).rename(columns={"gear": "[bold]gear, :smile:"}).to_parquet("new.parquet")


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
    assert dpipe_command("fit", "store", "--epsilons", "0.5", "--levels", "1", *cluster)[1].startswith(
        "Version 2"
    )


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("fit store nowhere.csv --action action", "nowhere.csv"),
        ("fit store past.csv --action acton", "'action'"),
        ("fit store past.csv", "--action"),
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
