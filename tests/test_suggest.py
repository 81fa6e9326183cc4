import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from dpipe.rounds.prior import ALL_FOLDS, Prior
from dpipe.rounds.votes import Values
from dpipe.selection.calibrate_chosen import calibrate_chosen
from dpipe.selection.evidence import Answers
from dpipe.selection.suggestions import representatives
from tests.living import copy_of, fit_here, halves, refit_here, stored
from tests.tables import frame_of, served


def islands(rows, seed=0, count=12, noise=0.0):
    """Synthetic. Each island has its own action, and the first has a third of the rows."""
    random = np.random.default_rng(seed)
    island = np.where(random.random(rows) < 0.3, 0, random.integers(count, size=rows))
    points = np.c_[island % 4, island // 4] + (0.05 + noise) * random.normal(size=(rows, 2))
    return frame_of(
        points, action=[f"island{each}" for each in island], key=[f"{seed}-{row}" for row in range(rows)]
    )


def answer(store, table, count):
    sheet = dpipe.suggest(store, count)
    if "key" in sheet:
        sheet["action"] = sheet["key"].map(table.set_index("key")["action"])
    else:
        sheet["action"] = table["action"].to_numpy()[sheet["row"].astype(int) - 1]
    dpipe.add(store, sheet, update=True)
    return sheet


def test_a_batch_covers_every_cluster_that_has_no_label():
    random = np.random.default_rng(0)
    cluster = np.repeat(np.arange(8), [500, 5, 50, 5, 200, 5, 20, 20])
    vectors = (100 * np.eye(8)[cluster] + random.normal(size=(len(cluster), 8))).astype(np.float32)
    weights = np.ones(len(cluster))
    assert sorted(cluster[representatives(vectors, weights, vectors[:0], 8, 0)]) == list(range(8))
    labelled = vectors[[0, 505]]
    assert sorted(cluster[representatives(vectors, weights, labelled, 6, 0)]) == [1, 3, 4, 5, 6, 7]
    assert len(set(representatives(vectors[:3], weights[:3], vectors[:0], 9, 0))) == 3


def test_counts_are_evened_only_as_far_as_luck_explains_them():
    def evened(counts):
        prior = Prior(Values((len(counts),)), np.array([counts], float), np.zeros((1, len(counts)), int))
        return prior.evening_factors(ALL_FOLDS) * counts

    np.testing.assert_allclose(evened([3, 5, 4, 0]), [4, 4, 4, 0])
    np.testing.assert_allclose(evened([900, 100]), [900 - 400 / 640, 100 + 400 / 640])


def test_confidence_takes_its_height_from_the_random_rows():
    random = np.random.default_rng(0)
    shares = random.uniform(0.2, 0.95, (6000, 1))
    is_random = np.arange(6000) < 1000
    chances = 1 / (1 + (1 - shares) / shares * np.where(is_random, 0.4, 2.0)[:, None])
    curve = calibrate_chosen(
        shares, random.random(shares.shape) < chances, np.ones(shares.shape, bool), is_random
    )
    found = np.interp(shares[is_random], curve.shares[0], curve.chances[0])
    assert np.abs(found - chances[is_random]).mean() < 0.03


@pytest.fixture(scope="module")
def table():
    return islands(600)


@pytest.fixture(scope="module")
def pool(table, tmp_path_factory):
    store = tmp_path_factory.mktemp("pool") / "store"
    return fit_here(store, table.assign(action=None), ("action",), id="key", method="auto")


def test_the_first_batch_finds_every_action(pool, table, tmp_path):
    store = copy_of(pool, tmp_path)
    sheet = answer(store, table, 15)
    assert list(sheet.columns) == [
        "key",
        "action",
        "action_guess",
        "action_confidence",
        "chosen_by",
        "x0",
        "x1",
    ]
    assert sheet["action"].nunique() == 12
    # Before the re-fit too, the next batch leaves out what is labelled.
    assert set(dpipe.suggest(store, 30)["key"]).isdisjoint(sheet["key"])
    assert refit_here(store).kept_geometry
    fresh = islands(300, seed=1)
    assert (dpipe.open(store).decide_many(fresh)["action"] == fresh["action"]).all()
    assert [version["labelled"] for version in describe(store)["versions"]] == [0, 15]
    with pytest.raises(dpipe.InputError, match="kept a test set apart"):
        fit_here(store, table[:5], ("action",), group="x0")


@pytest.mark.parametrize("count", [0, 2001, 1.5])
def test_a_wrong_count_is_refused(pool, count):
    with pytest.raises(dpipe.InputError, match="from 1 to 2,000"):
        dpipe.suggest(pool, count)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2, 6])
def test_a_handful_of_labels_can_be_fitted(pool, table, count, tmp_path):
    store = copy_of(pool, tmp_path)
    for _ in range(2):
        sheet = answer(store, table, count)
        assert refit_here(store).outcome == "served"
    row = table.set_index("key").loc[sheet["key"].iloc[0]]
    assert dpipe.open(store).decide(row.to_dict()).action["action"] in set(table["action"])


@pytest.mark.slow
@pytest.mark.parametrize("has_ids", [True, False])
def test_later_batches_go_to_the_boundary_and_only_random_rows_are_scored(has_ids, tmp_path):
    table = halves(1500) if has_ids else halves(1500).drop(columns="key")
    options = {"id": "key"} if has_ids else {}
    store = fit_here(tmp_path / "store", table.assign(action=None), ("action",), method="auto", **options)
    sheets = []
    for _ in range(2):
        sheets.append(answer(store, table, 40))
        assert refit_here(store).kept_geometry
    first, second = (
        (sheet.query("chosen_by != 'random'")["x0"].astype(float) - 0.5).abs() for sheet in sheets
    )
    assert second.mean() < 0.6 * first.mean()
    assert set(sheets[1]["action_guess"]) == {"go", "wait"}

    # Held-out chosen rows understate the guide, so they cannot take its say away.
    assert served(store).rounds[-1].trust >= 0.5

    random = set(pd.concat(sheets).query("chosen_by == 'random'")["x0"].astype(float))
    assert len(random) == 8
    dpipe.write_report(store, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"80 labels: {describe(store)['score']:.1%}" in page
    assert "40 labels: " in page
    for full in (False, True):
        refit_here(store, full=full)
        opened = served(store)
        scored = Answers.read(opened.store, opened.version.evaluation.folder).experiences
        assert {float(row["x0"]) for row in opened.experiences.take(scored)} == random


@pytest.mark.slow
def test_the_interval_covers_the_true_score_and_confidence_is_calibrated(tmp_path):
    """The islands overlap, so that a fifth of any decisions are wrong."""
    covered = []
    errors = []
    for seed in range(5):
        table = islands(2500, seed, noise=0.3)
        store = fit_here(
            tmp_path / str(seed), table.assign(action=None), ("action",), id="key", method="auto"
        )
        for _ in range(2):
            answer(store, table, 400)
            refit_here(store)
        fresh = islands(5000, 100 + seed, noise=0.3)
        decided = dpipe.open(store).decide_many(fresh)
        right = decided["action"] == fresh["action"]
        confidence = decided["action_confidence"]
        low, high = describe(store)["held_out"]["interval"]
        covered.append(low <= right.mean() <= high)
        errors.append((right - confidence).groupby(confidence // 0.1).sum().abs().sum() / len(right))
    assert sum(covered) >= 4
    assert np.mean(errors) < 0.05


def test_a_series_is_refused(tmp_path):
    store = fit_here(tmp_path / "store", halves(60).assign(at=range(60)), ("action",), id="key", time="at")
    with pytest.raises(dpipe.InputError, match="without --time"):
        dpipe.suggest(store)


def test_a_table_s_own_row_and_source_do_not_misplace_labels(tmp_path):
    table = halves(120).drop(columns="key").assign(row=np.arange(120) % 7 + 1, source=["mail", "web"] * 60)
    store = fit_here(tmp_path / "store", table.assign(action=None), ("action",))
    sheet = dpipe.suggest(store, 10)
    sheet["action"] = table["action"].to_numpy()[sheet["row_"].astype(int) - 1]
    dpipe.add(store, sheet, update=True)
    rows = stored(store).sort_values("x0", ignore_index=True)
    original = table.sort_values("x0", ignore_index=True)
    pd.testing.assert_frame_equal(rows.drop(columns="action"), original.drop(columns="action"))
    assert (rows["action"] == original["action"]).sum() == 10


@pytest.mark.slow
def test_copies_of_a_situation_are_still_held_out_one_by_one(tmp_path):
    kinds = np.arange(600) % 12
    table = pd.DataFrame(
        {"kind": np.array(list("abcdefghijkl"))[kinds], "action": np.char.add("do", kinds.astype(str))}
    )
    table.loc[500:, "action"] = None
    store = fit_here(tmp_path / "store", table, ("action",), components=4)
    assert len(dpipe.suggest(store, 5))
    refit_here(store, full=True)
    assert describe(store)["score"] == 1


@pytest.mark.slow
def test_rows_that_lack_one_part_are_suggested(tmp_path):
    table = halves(200).assign(gear=["low", "high"] * 10 + [None] * 180)
    sheet = dpipe.suggest(fit_here(tmp_path / "store", table, id="key"), 20)
    assert (len(sheet), set(sheet["gear"]), set(sheet["action"])) == (20, {""}, {"go", "wait"})


@pytest.mark.slow
def test_first_amounts_keep_the_sheet_s_decimal_commas(tmp_path):
    table = halves(100).drop(columns="action").assign(price=None)
    store = fit_here(tmp_path / "store", table, ("price",), id="key", amount=("price",))
    prices = ["1.250", "2.500", "3.750", "4.125,5", "950"]
    (tmp_path / "sheet.csv").write_text("key;price\n" + "".join(f"0-{i};{p}\n" for i, p in enumerate(prices)))
    dpipe.add(store, tmp_path / "sheet.csv", update=True)
    refit_here(store)
    assert served(store).version.schema.parts[0].scale.median == 2500


@pytest.mark.slow
def test_a_filled_label_does_not_vouch_for_another_table(tmp_path, monkeypatch):
    monkeypatch.setattr("dpipe.living.adding.find_contradictions", lambda *_: {})
    table = halves(400)
    store = fit_here(
        tmp_path / "store", table.assign(action=table["action"].where(table.index > 0)), ("action",), id="key"
    )
    dpipe.add(store, halves(1500, seed=1).replace({"go": "wait", "wait": "go"}))
    dpipe.add(store, table[:1][["key", "action"]], update=True)
    assert refit_here(store).outcome == "rejected"
    assert stored(store).set_index("key").loc["0-0", "action"] == table["action"][0]
