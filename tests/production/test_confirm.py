import multiprocessing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.ingest.blocks import read_numbered
from dpipe.living.feedback import confirming
from dpipe.living.feedback.erasing import erase_records
from dpipe.living.verify import verify
from dpipe.query.info import describe
from dpipe.version.record import read_version
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import fit_here, numbered, refit_here, stored
from tests.production.clients import SITUATION, record, recorded
from tests.tables import mixed


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(confirming, "FLUSH_SECONDS", 0)


def confirm(store, id, restore=False, **action):
    done = dpipe.confirm(store, pd.DataFrame([{"id": id, **action}]), restore=restore)
    return {
        name: done[name] for name in ("added", "replaced", "repeated", "outdated", "unknown") if done[name]
    }


def test_only_what_is_confirmed_becomes_an_experience_and_only_once(store):
    record(store, [SITUATION | {"key": "007", "gear": "unconfirmed"}, SITUATION | {"key": "other"}])
    assert confirm(store, "007", action="Go") == {"added": 1}
    assert confirm(store, "007", action="go") == {"repeated": 1}
    assert confirm(store, "7", action="go") == {"unknown": 1}
    (row,) = stored(store)[300:].to_dict("records")
    assert pd.isna(row.pop("gear"))
    assert row == SITUATION | {"key": "007", "action": "go"}


@pytest.mark.slow
@pytest.mark.parametrize("has_ids", [True, False])
def test_a_correction_replaces_and_a_late_repeat_does_not_undo_it(store, tmp_path, has_ids):
    store = store if has_ids else fit_here(tmp_path / "plain", mixed(200))
    before = len(stored(store))
    first, twin = record(store, [SITUATION, SITUATION])

    def new_actions():
        return stored(store)[before:][["action", "gear"]].fillna("").to_numpy().tolist()

    assert confirm(store, first, action="go") == {"added": 1}
    assert confirm(store, first, gear="rain") == {"replaced": 1}
    assert confirm(store, first, action="wait") == {"replaced": 1}
    assert confirm(store, first, action="go") == {"outdated": 1}
    assert new_actions() == [["wait", "rain"]]
    assert confirm(store, first, action="go", restore=True) == {"replaced": 1}
    assert confirm(store, twin, action="go", gear="rain") == {"added": 1}
    refit_here(store, full=True)
    assert list(describe(store)["features"]) == list(SITUATION)
    assert not describe(store)["warnings"]
    assert confirm(store, twin, gear="snow") == {"replaced": 1}
    assert new_actions() == [["go", "rain"], ["go", "snow"]]
    assert verify(str(store))["sound"]


def confirm_together(store, table, barrier):
    barrier.wait()
    dpipe.confirm(store, table)


@pytest.mark.slow
def test_two_processes_add_once_in_a_store_without_ids(tmp_path):
    store = fit_here(tmp_path / "store", mixed(200))
    new = mixed(30, seed=1)
    table = new[["action", "gear"]].assign(id=record(store, new.to_dict("records")))
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    tables = (table[:20], table[10:])
    racers = [context.Process(target=confirm_together, args=(store, each, barrier)) for each in tables]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0, 0]
    assert sorted(stored(store)["x0"][200:]) == sorted(new["x0"])


@pytest.mark.slow
def test_a_confirmation_that_was_added_but_not_journalled_is_not_added_again(store):
    (id,) = record(store, [SITUATION])
    confirm(store, id, action="go")
    Store.open(store).remove("confirmations")
    assert confirm(store, id, action="go") == {}
    assert len(recorded(store, "confirmations")) == 1


@pytest.mark.slow
def test_a_withdrawn_id_stays_out(store):
    record(store, [SITUATION | {"key": "0-5"}])
    dpipe.withdraw(store, ["0-5"])
    assert confirm(store, "0-5", action="go") == {}
    assert len(stored(store)) == 299


def test_a_table_without_ids_or_actions_is_refused(store):
    with pytest.raises(dpipe.InputError, match=r"'key'.*'action'"):
        dpipe.confirm(store, numbered(3).drop(columns="key"))
    with pytest.raises(dpipe.InputError, match="row 2 has an action but no 'key'"):
        dpipe.confirm(store, numbered(3).assign(key=["a", None, "b"]))


def test_records_are_erased_by_id_and_without_ids_by_their_features(store):
    opened = Store.open(store)
    state = read_state(opened)
    schema = read_version(opened, state)[1].schema
    twin = numbered(300).drop(columns="key").iloc[4].to_dict()
    ids = record(store, [SITUATION | {"key": 12}, SITUATION | {"key": "0-4"}, twin, SITUATION])
    rows = list(read_numbered(opened, state.contents.batches, np.array([4])))
    assert erase_records(opened, schema, ["12"], rows) == 2
    assert erase_records(opened, replace(schema, id=None), [], rows) == 1
    assert [each.id for each in recorded(store)] == ids[3:]
