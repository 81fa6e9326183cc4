"""The audit, on tables in which known rows were spoiled."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dpipe
from tests.living import copy_of, fit_here, halves, stored
from tests.tables import blobs, frame_of, spirals

TRUE = blobs([100, 100, 100]).assign(key=[f"k{row}" for row in range(300)])
SPOILED = TRUE.index % 20 == 7
TABLE = TRUE.assign(action=np.where(SPOILED, np.roll(TRUE.action, 100), TRUE.action))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit") / "store"
    return fit_here(folder, TABLE, ("action",), id="key", shard_rows=200, epsilons=None)


def test_spoiled_rows_lead_the_sheet_with_their_true_value_and_precedents_that_took_it(store):
    sheet = dpipe.audit(store, SPOILED.sum())
    assert list(sheet) == [
        *("key", "action", "action_stored", "action_likelier", "suspicion", "precedents", "x0", "x1")
    ]
    assert set(sheet.key) == set(TRUE.key[SPOILED])
    assert sheet.action.isna().all() and sheet.suspicion.is_monotonic_decreasing
    actions = TABLE.set_index("key").action
    for row in sheet.itertuples():
        assert (row.action_stored, row.action_likelier) == (actions[row.key], TRUE.action[int(row.key[1:])])
        assert list(actions[row.precedents.split("; ")]) == [row.action_likelier] * 3


@pytest.mark.slow
def test_withdrawn_and_corrected_rows_are_neither_suspects_nor_precedents(store, tmp_path):
    store = copy_of(store, tmp_path)
    before = dpipe.audit(store, SPOILED.sum())
    witness = before.precedents[2].split("; ")[0]
    dpipe.withdraw(store, [before.key[0], witness])
    dpipe.add(store, TRUE[TRUE.key == before.key[1]])
    after = dpipe.audit(store)
    assert set(after.key[: len(before) - 2]) == set(before.key[2:])
    assert not {before.key[0], before.key[1], witness} & {
        *after.key,
        *"; ".join(after.precedents).split("; "),
    }


@pytest.mark.slow
def test_the_filled_sheet_corrects_the_store(store, tmp_path):
    store = copy_of(store, tmp_path)
    sheet = dpipe.audit(store, SPOILED.sum() + 5)
    sheet.assign(action=sheet.action_likelier[: SPOILED.sum()]).to_csv(tmp_path / "sheet.csv", index=False)
    assert dpipe.add(store, tmp_path / "sheet.csv", update=True)["replaced"] == SPOILED.sum()
    assert stored(store).set_index("key").action.to_dict() == TRUE.set_index("key").action.to_dict()


def test_a_bad_count_is_refused(store):
    with pytest.raises(dpipe.InputError, match="whole number"):
        dpipe.audit(store, 0)


@pytest.mark.slow
def test_a_group_cannot_vouch_for_itself(tmp_path):
    table = halves(200).assign(visit=lambda frame: frame.key)
    copies = frame_of([[0.9, 0.5]] * 30, action="wait", visit="same", key=[f"c{row}" for row in range(30)])
    store = fit_here(tmp_path / "store", pd.concat([table, copies]), ("action",), id="key", group="visit")
    assert set(dpipe.audit(store).key) >= set(copies.key)


@pytest.mark.slow
def test_amounts_rank_by_how_far_outside_their_range_they_lie_beside_a_category(tmp_path):
    table = halves(500).drop(columns="key")
    table["price"] = (100 + 50 * table.x1 + np.random.default_rng(1).normal(size=500)).round(2)
    table.loc[[10, 20, 30], "price"] += [300, -80, 25]
    table.loc[40:60, "price"] = np.nan
    store = fit_here(tmp_path / "store", table, ("action", "price"), amount=("price",), method="auto")
    sheet = dpipe.audit(store)
    assert list(sheet)[:4] == ["source", "row", "action", "price"]
    prices = sheet.dropna(subset="price_likelier")
    assert set(prices.row[:2]) == {11, 21} and prices.row.iloc[2] == 31
    assert not prices.price_stored.astype(float).between(prices.price_low, prices.price_high).any()
    np.testing.assert_allclose(prices.price_likelier[:3], 100 + 50 * prices.x1[:3].astype(float), atol=3)


@pytest.mark.slow
def test_a_version_that_diffuses_few_known_actions_is_audited_too(spirals_store):
    sheet = dpipe.audit(spirals_store)
    assert spirals().action[sheet.row - 1].tolist() == sheet.action_stored.tolist()


@pytest.mark.slow
def test_a_table_without_a_suspect_gives_an_empty_sheet(tmp_path):
    for name, sizes in {"clean": [40, 40], "tiny": [2]}.items():
        store = fit_here(tmp_path / name, blobs(sizes), ("action",), epsilons=None)
        sheet = dpipe.audit(store)
        assert sheet.empty and list(sheet)[:3] == ["source", "row", "action"]


@pytest.mark.slow
def test_the_command_prints_what_the_function_finds_on_workers(store, client):
    command = [Path(sys.executable).with_name("dpipe"), "audit", store, "--count", "5"]
    printed = pd.read_csv(io.StringIO(subprocess.check_output(command, text=True)))
    returned = dpipe.audit(store, 5, client=client)
    assert list(printed) == list(returned) and len(printed) == 5
    for name in ("key", "action_likelier", "suspicion", "precedents"):
        assert printed[name].tolist() == returned[name].tolist()
