import multiprocessing

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.blocks import read_numbered
from dpipe.living.feedback import confirming
from dpipe.living.verify import verify
from dpipe.query.info import describe
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import QUICK, fit_here, numbered, refit_here, stored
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
@pytest.mark.parametrize("erase", [False, True])
def test_a_withdrawn_id_is_refused_until_it_is_restored(store, erase):
    dpipe.withdraw(store, ["0-5"], erase=erase)
    record(store, [SITUATION | {"key": "0-5"}, SITUATION | {"key": "new"}])
    for added in (1, 0):
        done = dpipe.confirm(store, pd.DataFrame({"id": ["0-5", "new"], "action": "go"}))
        assert (done["added"], done["experiences"]) == (added, 300)
        assert done["refused"] == [{"id": "0-5", "reason": confirming.WITHDRAWN}]
    assert confirm(store, "0-5", restore=True, action="go") == {"added": 1}


def test_a_table_without_ids_or_actions_is_refused(store):
    with pytest.raises(dpipe.InputError, match=r"'key'.*'action'"):
        dpipe.confirm(store, numbered(3).drop(columns="key"))
    with pytest.raises(dpipe.InputError, match="row 2 has an action but no 'key'"):
        dpipe.confirm(store, numbered(3).assign(key=["a", None, "b"]))


@pytest.mark.slow
def test_an_id_that_is_decided_again_is_confirmed_in_its_new_situation(store):
    record(store, [SITUATION | {"key": "c", "x0": 0.1}])
    confirm(store, "c", action="wait", gear="rain")
    record(store, [SITUATION | {"key": "c"}])
    (refused,) = dpipe.confirm(store, pd.DataFrame([{"id": "c", "action": "wait"}]))["refused"]
    assert "--restore" in refused["reason"]
    assert stored(store)["x0"][300] == 0.1
    assert confirm(store, "c", action="go") == {"replaced": 1}
    assert stored(store)[300:][["x0", "action", "gear"]].fillna("").to_numpy().tolist() == [[0.9, "go", ""]]


@pytest.mark.slow
def test_a_bad_weight_holds_up_no_other_id_and_a_stored_weight_stays(tmp_path):
    store = fit_here(tmp_path / "store", numbered(200).assign(w=2.5), id="key", weight="w")
    ids = record(store, [SITUATION | {"key": "bad", "w": "n/k"}, SITUATION | {"key": "0-7"}, SITUATION])
    done = dpipe.confirm(store, pd.DataFrame({"id": ids, "action": "go"}))
    assert (done["added"], done["replaced"], [each["id"] for each in done["refused"]]) == (1, 1, ["bad"])
    assert float(stored(store).set_index("key")["w"]["0-7"]) == 2.5
    assert dpipe.confirm(store, pd.DataFrame([{"id": "bad", "action": "go", "w": 1}]))["added"] == 1


@pytest.mark.slow
def test_without_ids_a_decision_is_erased_by_its_own_id_and_so_are_its_repeats(tmp_path):
    store = fit_here(tmp_path / "store", mixed(200))
    first, _, named, other = record(store, [*[SITUATION | {"weather": "sleet"}] * 2, SITUATION, SITUATION])
    confirm(store, first, action="go")
    confirm(store, first, action="wait")
    dpipe.withdraw(store, [first, named], erase=True)
    assert [each.id for each in recorded(store) + recorded(store, "confirmations")] == [other]
    opened = Store.open(store)
    contents = read_state(opened).contents
    pieces = read_numbered(opened, contents.batches, np.arange(contents.numbered))
    assert not any("sleet" in piece["weather"].to_pylist() for piece in pieces)


@pytest.mark.slow
def test_a_misspelt_action_does_not_undercut_those_with_costs(tmp_path):
    costs = tmp_path / "schema.toml"
    costs.write_text("[costs.action]\ngo = { wait = 400 }\nwait = { go = 200 }\n")
    table = numbered(320).assign(action=lambda rows: rows.action.where(rows.action == "go", "wait"))
    store = tmp_path / "store"
    dpipe.fit(store, table[:300], ["action", "gear"], id="key", schema=costs, client=IN_PROCESS, **QUICK)
    record(store, [SITUATION | {"key": "wrong"}, SITUATION | {"key": "right"}])
    done = dpipe.confirm(store, pd.DataFrame({"id": ["wrong", "right"], "action": ["wiat", "Wait"]}))
    assert (done["added"], [each["id"] for each in done["refused"]]) == (1, ["wrong"])
    misspelt = table[300:301].assign(action="wiat")
    with pytest.raises(dpipe.InputError, match="'action' has 'wiat', but the costs are for"):
        dpipe.add(store, misspelt)
    assert set(dpipe.open(store).decide_many(table[300:]).action) <= {"go", "wait"}
    fit_here(store, misspelt, id="key")
    assert any("does not name 'wiat'" in warning for warning in describe(store)["warnings"])


def test_decisions_that_nobody_changed_are_not_taken_for_confirmations(store):
    situations = [SITUATION | {"key": key} for key in "ab"]
    record(store, situations)
    sheet = dpipe.open(store).decide_many(situations).assign(key=["a", "b"])
    with pytest.raises(dpipe.InputError, match="no action changed"):
        dpipe.confirm(store, sheet)
    assert len(stored(store)) == 300
    sheet.loc[0, "action"] = "go" if sheet.action[0] == "wait" else "wait"
    assert dpipe.confirm(store, sheet)["added"] == 2
