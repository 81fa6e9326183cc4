"""Tables that are held back have no say until they are accepted."""

import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from dpipe.selection.gate import Gate
from dpipe.selection.scores import Gain
from dpipe.stages import upkeep
from dpipe.stages.holding import accept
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
