"""Tables that are held back have no say until they are accepted."""

import re
from functools import partial

import pandas as pd
import pytest

import dpipe
from dpipe.living import upkeep
from dpipe.living.holding import accept, hold_rejected
from dpipe.living.inbox import take_in
from dpipe.living.verify import verify
from dpipe.progress import Logged, Progress
from dpipe.query.info import describe
from dpipe.selection.gate import Gate
from dpipe.selection.intervals import Gain
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, halves, refit_here, stored

BASE = halves(400)
ASKED = halves(200, 9)


def decisions(store):
    return dpipe.open(store).decide_many(ASKED)[["action", "action_confidence"]]


def rows_of(table):
    return sorted(table[["key", "x0", "action"]].itertuples(index=False, name=None))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("holding") / "store", BASE, ("action",), id="key")


@pytest.fixture
def store(fitted, tmp_path):
    return copy_of(fitted, tmp_path)


def swapped(table):
    return table.assign(action=table["action"].map({"go": "wait", "wait": "go"}))


SWAPPED = swapped(halves(400, 1))


def test_a_swapped_batch_is_held_back_with_its_reason_until_it_is_accepted(store, fitted):
    done = dpipe.add(store, SWAPPED)
    (held,) = done["held_back"]
    assert (done["added"], done["experiences"], held["rows"]) == (0, 400, 400)
    assert re.search(r"agrees with 'action' in \d% .* about 9\d% is usual", held["reason"])
    assert refit_here(store).outcome == "unchanged"
    pd.testing.assert_frame_equal(decisions(store), decisions(fitted))

    assert dpipe.accept(store) == {"added": 400, "replaced": 0, "experiences": 800}
    dpipe.withdraw(store, tables="frame")
    assert refit_here(store).outcome == "served"
    assert (decisions(store)["action"] == swapped(ASKED)["action"]).mean() > 0.9
    dpipe.add(store, swapped(halves(20, 2)))
    assert dpipe.withdraw(store, tables=held["table"])["withdrawn"] == 400


def test_swapped_corrections_replace_nothing_while_they_are_held(store):
    assert dpipe.add(store, swapped(BASE[:100]))["held_back"]
    assert rows_of(stored(store)) == rows_of(BASE)
    assert dpipe.accept(store) == {"added": 0, "replaced": 100, "experiences": 400}


def test_a_fit_holds_a_swapped_table_back_too(store, caplog):
    info = describe(fit_here(store, SWAPPED, ("action",), progress=Logged()))
    assert "frame (2) is held back" in caplog.text
    assert (info["fitted_experiences"], len(info["held_back"])) == (400, 1)


@pytest.mark.parametrize("ids", [True, False])
def test_no_later_table_brings_held_rows_in_and_a_withdrawal_ends_the_hold(tmp_path, ids):
    columns = list(BASE) if ids else ["x0", "x1", "action"]
    store = fit_here(tmp_path / "store", BASE[columns], ("action",), **{"id": "key"} if ids else {})
    SWAPPED[columns].to_csv(wrong := tmp_path / "wrong.csv", index=False)
    dpipe.add(store, wrong)
    assert dpipe.add(store, wrong)["added"] == 0
    assert dpipe.add(store, pd.concat([BASE, SWAPPED, halves(30, 2)])[columns])["added"] == 30
    assert dpipe.withdraw(store, tables="wrong.csv")["withdrawn"] == 400
    assert not describe(store)["held_back"] and dpipe.accept(store)["experiences"] == 430
    assert verify(str(store))["sound"]


def test_a_held_id_cannot_be_withdrawn_by_itself(store):
    dpipe.add(store, SWAPPED)
    with pytest.raises(dpipe.InputError, match=r"'1-5' is in frame \(2\), which is held back"):
        dpipe.withdraw(store, "1-5")


@pytest.mark.parametrize(
    "table",
    [
        pd.concat([halves(300, 1), SWAPPED[300:]]),
        SWAPPED[:5],
        SWAPPED.assign(x1=SWAPPED["x1"] + 5),
        SWAPPED.assign(action="turn"),
        halves(4000, 1).query("0.49 < x0 < 0.51"),
    ],
    ids=["noisy", "a few corrections", "a new region", "a new action", "hard cases"],
)
def test_other_news_is_not_held_back(store, table):
    assert dpipe.add(store, table)["added"] == len(table)


def test_the_inbox_says_what_it_has_held_back(store, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    SWAPPED.to_csv(inbox / "wrong.csv", index=False)
    intake = take_in(str(store), str(inbox), 0, Progress())
    assert intake.taken == list(intake.held_back) == ["wrong.csv"]


def test_swapped_rows_are_held_back_when_they_come_a_few_at_a_time(store):
    for start in range(0, 50, 5):
        dpipe.add(store, SWAPPED[start : start + 5])
    assert len(stored(store)) <= 420
    assert dpipe.add(store, halves(5, 2))["added"] == 5


def test_held_corrections_outlast_the_table_that_they_correct(store):
    dpipe.add(store, halves(50, 3))
    dpipe.add(store, swapped(BASE))
    dpipe.withdraw(store, tables="frame")
    assert dpipe.accept(store) == {"added": 400, "replaced": 0, "experiences": 450}


def test_the_later_of_two_held_corrections_stands_in_whatever_order_they_are_accepted(store):
    monday = swapped(BASE[:40])
    tuesday = monday.assign(x1=0.125)
    for table in (monday, tuesday):
        assert dpipe.add(store, table)["held_back"]
    for name in ("frame (3)", "frame (2)"):
        dpipe.accept(store, name)
    assert (stored(store)["x1"] == 0.125).sum() == 40


@pytest.fixture(scope="module")
def fitted_without_ids(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("no ids") / "store", BASE.drop(columns="key"), ("action",))


@pytest.fixture(params=["ids", "no ids"])
def either(request, fitted, fitted_without_ids, tmp_path):
    """A store, and a function that adds a table to it as a file."""
    store = copy_of(fitted if request.param == "ids" else fitted_without_ids, tmp_path)

    def add(table, name):
        table.drop(columns=[] if request.param == "ids" else "key").to_parquet(tmp_path / name, index=False)
        return dpipe.add(store, tmp_path / name)

    return store, add


def edited(table, step):
    return table.assign(action=table["action"].mask(table.index % step == 1, swapped(table)["action"]))


def actions(table):
    return sorted(zip(table["x0"], table["action"], strict=True))


def test_accepted_edits_replace_their_old_forms(either):
    store, add = either
    assert add(edited(BASE, 10), "edited.parquet")["held_back"] and actions(stored(store)) == actions(BASE)
    assert dpipe.accept(store) == {"added": 0, "replaced": 40, "experiences": 400}
    assert actions(stored(store)) == actions(edited(BASE, 10)) and verify(str(store))["sound"]


def test_rejected_edits_give_way_to_their_old_forms_even_if_they_are_sent_again(either):
    store, add = either
    assert add(edited(BASE, 80), "edited.parquet")["replaced"] == 5
    hold_rejected(Store.open(store), read_state(Store.open(store)), "It scored worse.")
    add(edited(BASE, 80), "again.parquet")
    assert actions(stored(store)) == actions(BASE)
    dpipe.accept(store)
    assert actions(stored(store)) == actions(edited(BASE, 80))


@pytest.mark.parametrize(
    "end", [partial(dpipe.withdraw, tables="wrong.parquet"), dpipe.accept], ids=["withdraw", "accept"]
)
def test_a_mended_table_stands_whole_whatever_becomes_of_the_held_one(either, end):
    store, add = either
    mended = halves(100, 2)
    assert add(pd.concat([swapped(mended[:80]), mended[80:]]), "wrong.parquet")["held_back"]
    assert add(mended, "mended.parquet")["added"] == 100
    end(store)
    assert actions(stored(store)) == actions(pd.concat([BASE, mended]))


# Half of these are right, which is not enough to hold them back when they are added.
LOPSIDED = pd.concat([BASE[:10].assign(x0=0.5), halves(800, 1).assign(action="go")])


@pytest.fixture(scope="module")
def rejected(fitted, tmp_path_factory):
    store = copy_of(fitted, tmp_path_factory.mktemp("rejected"))
    dpipe.add(store, LOPSIDED)
    dpipe.withdraw(store, "0-0")
    done = refit_here(store)
    assert (done.outcome, done.version, done.gate.asked) == ("rejected", 2, "older")
    return store


def test_the_rows_of_a_rejected_refit_have_no_say_and_those_they_replaced_are_back(rejected, store):
    info = describe(rejected)
    assert [each["state"] for each in info["versions"]] == ["served", "rejected"]
    assert [(each["table"], each["rows"]) for each in info["held_back"]] == [("frame (2)", 809)]
    assert rows_of(stored(rejected)) == rows_of(BASE[1:])
    dpipe.withdraw(store, "0-0")
    pd.testing.assert_frame_equal(decisions(rejected), decisions(store), atol=0.02)


def test_later_rows_are_fitted_without_the_rejected_ones(rejected, tmp_path):
    store = copy_of(rejected, tmp_path)
    dpipe.add(store, halves(20, 2))
    assert refit_here(store).outcome == "served"
    upkeep.prune(str(store), keep=1, grace_minutes=0)
    assert (decisions(store)["action"] == ASKED["action"]).mean() > 0.9
    assert describe(store)["fitted_experiences"] == 419 and verify(str(store))["sound"]


def test_accepted_rows_pass_the_gate_but_undo_no_later_change(rejected, tmp_path):
    store = copy_of(rejected, tmp_path)
    later = BASE[1:2].assign(x0=0.25)
    dpipe.add(store, later)
    dpipe.withdraw(store, "0-2")
    assert accept(str(store)) == {"added": 800, "replaced": 7, "experiences": 1198}
    assert rows_of(stored(store)) == rows_of(pd.concat([later, LOPSIDED[3:], BASE[10:]]))
    assert refit_here(store).outcome == "served" and not describe(store)["held_back"]


def test_serving_the_rejected_version_accepts_its_rows(rejected, tmp_path):
    store = copy_of(rejected, tmp_path)
    upkeep.rollback(str(store), 2)
    assert rows_of(stored(store)) == rows_of(pd.concat([LOPSIDED[1:], BASE[10:]]))


def test_only_a_held_table_can_be_accepted(rejected):
    with pytest.raises(dpipe.InputError, match=r"held tables are 'frame \(2\)'"):
        accept(str(rejected), ["frame"])


@pytest.mark.parametrize(
    ("loss", "asked", "withdrawn", "rejects"),
    [(0.055, "new", 0, True), (0.055, "older", 0, False), (0.07, "older", 0, True), (0.2, "new", 0.2, False)],
)
def test_the_gate_asks_more_of_older_rows_and_allows_for_withdrawals(loss, asked, withdrawn, rejects):
    assert Gate(1, 100, 0.9, 0.9 - loss, Gain(-loss, 0.05), asked, withdrawn).rejects == rejects


def test_the_name_of_a_held_file_does_not_withdraw_the_sound_table_of_that_name(store, tmp_path):
    for table in (halves(50, 2), pd.concat([halves(50, 2), SWAPPED])):
        table.to_csv(tmp_path / "export.csv", index=False)
        dpipe.add(store, tmp_path / "export.csv")
    with pytest.raises(dpipe.InputError, match=r"held back is 'export.csv \(2\)'"):
        dpipe.withdraw(store, tables="export.csv")
    assert dpipe.withdraw(store, tables="export.csv (2)")["experiences"] == 450


def test_a_table_in_which_only_some_actions_are_swapped_is_held_back(tmp_path):
    def quarters(rows, seed, names):
        table = halves(rows, seed)
        return table.assign(action=[names[int(4 * x)] for x in table["x0"]])

    store = fit_here(tmp_path / "store", quarters(600, 0, "abcd"), ("action",))
    assert dpipe.add(store, quarters(300, 1, "abcd"))["added"] == 300
    (held,) = dpipe.add(store, quarters(300, 2, "abdc"))["held_back"]
    assert re.search("whose 'action' is '[cd]'", held["reason"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (BASE.assign(action=None), "would empty 'action'"),
        (BASE.assign(x0=None), "would empty 'x0'"),
        (halves(300, 1).assign(key=BASE["key"][:300]), "have nothing else in common"),
    ],
)
def test_a_table_that_would_wipe_out_stored_rows_takes_a_deliberate_step(store, table, message):
    with pytest.raises(dpipe.InputError, match=f"{message}.*--restore"):
        dpipe.add(store, table)
    assert rows_of(stored(store)) == rows_of(BASE)
    assert dpipe.add(store, table[:100], restore=True)["replaced"] == 100
