"""Tables that are held back have no say until they are accepted."""

import re

import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from dpipe.selection.gate import Gate
from dpipe.selection.scores import Gain
from dpipe.stages import upkeep
from dpipe.stages.holding import accept
from dpipe.stages.inbox import take_in
from dpipe.stages.progress import Progress
from dpipe.stages.verify import verify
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


def test_a_fit_holds_a_swapped_table_back_too(store):
    info = describe(fit_here(store, SWAPPED, ("action",)))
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
