"""`dpipe decide --record`."""

import json
import shutil

import pandas as pd
import pytest

import dpipe
from tests.flows.conftest import dpipe_command  # noqa: F401
from tests.living import fit_here, numbered, stored
from tests.production.clients import recorded


def read(path):
    if path.suffix == ".jsonl":
        return pd.read_json(path, lines=True)
    return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    past = numbered(200).assign(price=lambda table: (100 * table.x1).round(2))
    return fit_here(tmp_path_factory.mktemp("priced") / "store", past, ("price", "action", "gear"), id="key")


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out/"])
def test_a_record_is_decided_the_same_again_and_confirmed(dpipe_command, priced, tmp_path, output):  # noqa: F811
    store = shutil.copytree(priced, tmp_path / "store")
    new = numbered(4, seed=1).assign(key=["a", None, "b", "c"])
    new.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    options = ["--record", "--where", "night=yes", "--output", f"{tmp_path}/{output}"]
    assert dpipe_command("decide", store, tmp_path / "new.csv", *options)[0] == 0
    ids = read(tmp_path / output)["dpipe_id"].tolist()
    records = recorded(store)
    assert [each.id for each in records] == ids == ["a", ids[1], "b", "c"]
    for record in records:
        again = dpipe.open(store, at=record.state).decide(
            json.loads(record.situation), **json.loads(record.options)
        )
        answer = json.loads(record.answer)
        assert answer.pop("confidence") == pytest.approx(again.confidence, abs=1e-4)
        assert answer.items() <= again.summary().items()

    pd.DataFrame({"dpipe_id": ids, "price": [1.5, 2, None, None]}).to_csv(tmp_path / "right.csv", index=False)
    assert dpipe_command("confirm", store, tmp_path / "right.csv")[1].startswith("Added 2 experiences.")
    added = stored(store)[200:]
    assert added["key"].tolist() == ids[:2]
    assert added["x0"].astype(float).tolist() == new["x0"][:2].tolist()
    assert added["price"].astype(float).tolist() == [1.5, 2]
    assert added["action"].isna().all()
    assert "mean error" in dpipe_command("monitor", store)[1]
