"""Decisions follow what a table holds, and not the order of its rows or columns. The tables are synthetic."""

import itertools

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.cluster import plan
from dpipe.space.order import as_cells, order_keys, sortable
from tests.living import fit_here, refit_here
from tests.tables import folds_of, frame_of, mixed, served, spirals

PARTS = ("action", "gear")
slow = pytest.mark.slow


def coarse(rows, seed=0):
    """Few distinct numbers and some empty cells: many equal distances, and copies whose actions conflict."""
    table, random = mixed(rows, seed), np.random.default_rng([seed, 1])
    table[["x0", "x1", "x2"]] = (2 * table[["x0", "x1", "x2"]]).round() / 10
    table.loc[random.random(rows) < 0.05, "x1"] = np.nan
    table.loc[random.random(rows) < 0.2, "gear"] = None
    return table


def grid(rows=None, seed=0):
    """Every combination of four words, once: all words are equally common, and all neighbours tie."""
    cells = np.array(list(itertools.product(range(4), range(4), range(4), range(3))))
    noise = np.random.default_rng(seed).integers(2, size=len(cells))
    words = np.array(["oak", "elm", "ash", "fir"])
    return frame_of(words[cells], action=words[(cells[:, 0] + cells[:, 1] + noise) // 3], gear=words[noise])


def labelled(rows, seed=0):
    random = np.random.default_rng([seed, 2])
    return coarse(rows, seed).assign(
        key=[f"{seed}-{row}" for row in range(rows)],
        site=[f"s{site}" for site in random.integers(120, size=rows)],
        day=random.integers(40, size=rows),
        outcome=random.choice([0, 0.1, 0.7, 1.3], rows),
    )


def with_role(column):
    return lambda rows, seed=0: labelled(rows, seed)[[*coarse(2), column]]


def many_words(rows, seed=0):
    """More words than the guide has inputs for, and than a sketch has columns for."""
    town = np.random.default_rng([seed, 3]).integers(40, size=rows)
    return mixed(rows, seed).assign(
        town=[f"town {code}x" for code in town], gear=np.array([*"abc"])[town % 3]
    )


def few_labels(rows, seed=0):
    table = spirals(rows, known=0.2, seed=seed).round(0)
    return table.assign(gear=table.action.where(table.x0 > 0, "idle").where(table.action.notna()))


def shuffled(table, seed):
    return table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)


def answers(store, asked):
    """Every round's action and confidence for some situations, and the last round's for all."""
    base, columns = dpipe.open(store), [feature.column for feature in served(store).version.schema.features]
    decided = base.decide_many(asked[columns])
    # A helper leaves out a round that was timed as no quicker than a better one, and timings vary.
    base._served.timed_rounds = list(base._served.rounds)
    rounds = [list(base.refine(situation)) for situation in asked[columns][:10].to_dict("records")]
    confidence = decided[sorted(name for name in decided if "confidence" in name)].to_numpy().ravel().tolist()
    confidence += [each.confidence[part] for steps in rounds for each in steps for part in PARTS]
    return decided[[*PARTS]].to_numpy().tolist(), [[each.action for each in s] for s in rounds], confidence


def assert_same(first, second, asked):
    assert served(first).version.evaluation.choice == served(second).version.evaluation.choice
    (*actions, confidence), (*other_actions, other_confidence) = answers(first, asked), answers(second, asked)
    assert actions == other_actions
    np.testing.assert_allclose(confidence, other_confidence, rtol=0, atol=1e-9)


AUTO = {"method": "auto"}
CASES = {
    "paper": (coarse, {}),
    "paper on a grid": (grid, {}),
    "auto": (coarse, AUTO),
    "auto on a grid": (grid, AUTO),
    "many words": (many_words, AUTO),
    "no guide": (coarse, AUTO | {"guide": False}),
    "few labels": (few_labels, AUTO),
    "few labels, paper": (few_labels, {"levels": (1, 64)}),
    "wavelets": (few_labels, AUTO | {"wavelets": True, "guide": False}),
    "cosine": (coarse, AUTO | {"distance": "cosine"}),
    "whole actions": (grid, {"whole_actions": True, "metric": "exact"}),
    "groups": (with_role("site"), AUTO | {"group": "site"}),
    "ids": (with_role("key"), {"id": "key"}),
    "time": (with_role("day"), AUTO | {"time": "day"}),
    "weights": (with_role("outcome"), AUTO | {"weight": "outcome", "metric": "balanced"}),
    "shards": (coarse, {"shard_rows": 60}),
}
QUICK_CASES = ("paper", "paper on a grid", "whole actions")


@pytest.mark.parametrize("case", [pytest.param(c, marks=[] if c in QUICK_CASES else slow) for c in CASES])
def test_rows_and_columns_in_any_order_decide_the_same(tmp_path, case):
    make, options = CASES[case]
    table, seed = make(300), list(CASES).index(case)
    first = fit_here(tmp_path / "first", table, PARTS, **options)
    second = fit_here(tmp_path / "second", shuffled(table, seed), PARTS[::-1], **options)
    assert_same(first, second, pd.concat([make(100, seed=1), table[:100]]))


@slow
def test_rows_cut_into_files_and_blocks_decide_the_same(tmp_path, monkeypatch):
    table = coarse(300)
    first = fit_here(tmp_path / "first", table, PARTS, shard_rows=100, **AUTO)
    other, paths = shuffled(table, 1), [tmp_path / f"{name}.csv" for name in "abc"]
    for index, path in enumerate(paths):
        shuffled(other[index::3], index).to_csv(path, index=False)
    # The fewest rows in a block, so that the rows are sorted in more than one bucket.
    monkeypatch.setattr(plan, "BLOCK_CELLS", 1)
    second = fit_here(tmp_path / "second", paths, PARTS, shard_rows=100, **AUTO)
    assert_same(first, second, coarse(200, seed=1))


@pytest.mark.parametrize("options", [{}, pytest.param(AUTO, marks=slow)], ids=["paper", "auto"])
def test_added_rows_in_any_order_decide_the_same_and_move_no_fold(tmp_path, options):
    table, late, asked = coarse(300), coarse(50, seed=2), coarse(200, seed=1)
    stores = [fit_here(tmp_path / str(seed), shuffled(table, seed), PARTS, **options) for seed in (1, 2)]
    folds = folds_of(served(stores[0]))
    for seed, store in enumerate(stores):
        dpipe.add(store, shuffled(late, seed))
    assert_same(*stores, asked)
    assert [refit_here(store).full for store in stores] == [False, False]
    assert_same(*stores, asked)
    np.testing.assert_array_equal(folds_of(served(stores[0]))[: len(folds)], folds)


@pytest.mark.parametrize(("make", "options"), [(grid, {}), pytest.param(many_words, AUTO, marks=slow)])
def test_renaming_words_and_actions_changes_no_decision(tmp_path, make, options):
    def renamed(table):
        words = [name for name in table if name != "night" and table[name].dtype != float]
        return table.assign(**{name: table[name].str[::-1] for name in words})

    table, asked = make(300), make(100, seed=1)
    first = dpipe.open(fit_here(tmp_path / "first", table, PARTS, **options))
    second = dpipe.open(fit_here(tmp_path / "second", shuffled(renamed(table), 0), PARTS, **options))
    expected = renamed(first.decide_many(asked)[[*PARTS]])
    pd.testing.assert_frame_equal(second.decide_many(renamed(asked))[[*PARTS]], expected)


def test_copies_of_one_row_spread_over_the_folds(tmp_path):
    table = frame_of(np.arange(4.0).repeat(250)[:, None] / 2, action=np.repeat([*"abab"], 250))
    folds = folds_of(served(fit_here(tmp_path / "store", table, ("action",)))).reshape(4, 250)
    # Each count is about 25, with a standard deviation of 4.
    assert all(10 < count < 40 for copies in folds for count in np.bincount(copies, minlength=10))


def test_keys_differ_and_survive_a_change_of_unit():
    numbers = np.random.default_rng(0).integers(30, size=(20_000, 2)).astype(np.float32)
    keys = order_keys(sortable(as_cells([numbers])), 0)
    assert len(set(keys.tolist())) == len(keys) and keys.min() >= 0
    np.testing.assert_array_equal(order_keys(sortable(as_cells([1.8 * numbers + 32])), 0), keys)
    # A tie must not favour low values.
    assert abs(np.corrcoef(keys, numbers[:, 0])[0, 1]) < 0.03
