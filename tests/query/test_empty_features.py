"""A situation is matched on the features that it gives."""

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.selection.empties import tells_of_actions
from dpipe.space.points import Points
from dpipe.version.search import Search
from tests.living import copy_of, fit_here, refit_here
from tests.tables import mixed, served

SIZES = ["length", "width", "height", "girth", "weight"]
TWO_EMPTY = {"width": np.nan, "girth": np.nan}
FITS = {
    "auto": {"method": "auto"},
    "no guide": {"method": "auto", "guide": False},
    "paper": {},
}


def sizes(rows, seed=0):
    """Five sizes that rise together, and five classes of size. Any three sizes tell 93% of the classes."""
    random = np.random.default_rng(seed)
    size = random.random(rows)
    table = pd.DataFrame(size[:, None] + 0.035 * random.normal(size=(rows, 5)), columns=SIZES)
    return table.assign(action=np.array(["XS", "S", "M", "L", "XL"])[(5 * size).astype(int)])


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sizes")
    return {name: fit_here(folder / name, sizes(1000), ("action",), **fit) for name, fit in FITS.items()}


@pytest.mark.parametrize("name", FITS)
def test_two_empty_sizes_cost_little(stores, name):
    base, new = dpipe.open(stores[name]), sizes(1000, 1).assign(**TWO_EMPTY)
    decided = base.decide_many(new)
    right = (decided.action == new.action).mean()
    assert right > 0.9
    assert decided.action_confidence[~decided.unfamiliar].mean() == pytest.approx(right, abs=0.05)
    for situation, row in zip(new[:10].to_dict("records"), decided.itertuples(), strict=False):
        decision = base.decide(situation)
        assert decision.action["action"] == row.action
        assert decision.confidence["action"] == pytest.approx(row.action_confidence, abs=1e-4)
    assert not {name for each in decision.precedents for name in each.differences} & set(TWO_EMPTY)


def test_a_number_out_of_all_range_is_left_out_and_flagged(stores):
    new = sizes(300, 1).assign(width=-3.4e38)
    decided = dpipe.open(stores["paper"]).decide_many(new)
    assert (decided.action == new.action).mean() > 0.88 and decided.unfamiliar.all()


def test_late_experiences_are_matched_on_the_given_features_too(stores, tmp_path):
    store = copy_of(stores["paper"], tmp_path)
    late = sizes(20, 2)
    dpipe.add(store, late.assign(**{name: late[name] / 10 + 1.5 for name in SIZES}, action="XXL"))
    assert dpipe.open(store).decide(dict.fromkeys(SIZES, 1.55) | TWO_EMPTY).action == {"action": "XXL"}


def test_a_map_places_a_situation_by_its_given_features(stores):
    base, new = dpipe.open(stores["paper"]), sizes(200, 1)
    whole, partial = (base.embed(frame, 0.5, 1)[:, 0] for frame in (new, new.assign(**TWO_EMPTY)))
    assert np.abs(whole - partial).mean() < 0.1 * whole.std()


def test_held_out_rows_with_empty_cells_score_what_is_served(tmp_path):
    def with_gaps(rows, seed):
        table = sizes(rows, seed)
        table[SIZES[1:]] = table[SIZES[1:]].mask(np.random.default_rng(seed + 9).random((rows, 4)) < 0.25)
        return table

    store, new = fit_here(tmp_path / "store", with_gaps(3000, 0), ("action",)), with_gaps(2000, 1)
    right = (dpipe.open(store).decide_many(new).action == new.action).mean()
    assert right > 0.89
    assert served(store).version.evaluation.scores.score == pytest.approx(right, abs=0.04)


def test_a_fit_goes_on_when_the_other_way_with_empty_cells_wins(tmp_path, monkeypatch):
    monkeypatch.setattr("dpipe.stages.evaluate.overruling.champion_of", lambda ways, *_: ways[-1])
    table = sizes(300, 0)
    table.loc[::7, "width"] = np.nan
    store = fit_here(tmp_path / "store", table, ("action",), method="auto", guide=False)
    assert served(store).version.evaluation.empty_as_value == ("width",)


def test_an_empty_cell_that_tells_of_the_action_matches_empty_cells(tmp_path):
    def unmeasured(rows, seed):
        table = sizes(rows, seed)
        table.loc[::5, ["width", "action"]] = [np.nan, "measure"]
        return table[(table.length - 0.5).abs() > 0.2]

    store, new = fit_here(tmp_path / "store", unmeasured(800, 0), ("action",)), unmeasured(400, 1)
    assert (dpipe.open(store).decide_many(new[new.width.isna()]).action == "measure").mean() > 0.95

    # The gate of a re-fit scores what is served.
    dpipe.add(store, unmeasured(100, 2))
    assert refit_here(store).gate.served_score > 0.9


def test_confidence_falls_when_the_empty_feature_was_the_one_that_mattered(tmp_path):
    def table(seed):
        points = np.random.default_rng(seed).random((600, 5))
        return pd.DataFrame(points, columns=SIZES).assign(action=np.where(points[:, 1] > 0.5, "wide", "slim"))

    base = dpipe.open(fit_here(tmp_path / "store", table(0), ("action",)))
    assert (base.decide_many(table(1).assign(width=np.nan)).action_confidence > 0.9).mean() < 0.05


@pytest.mark.parametrize("scan", [10**6, 1200])
def test_the_search_is_that_of_the_given_features(tmp_path_factory, scan):
    situations = served(searched(tmp_path_factory.getbasetemp())).node_index.situations["weighted"]
    stored = Points.join([situations.shard(shard) for shard in range(len(situations.nodes.shards))])
    random = np.random.default_rng(0)
    left_out = random.random((50, 5)) < 0.3
    asked = Points(random.random((50, 4), np.float32), stored.codes[:50], None, left_out)
    gaps = [np.square(asked.numbers[:, None] - stored.numbers), asked.codes[:, None] != stored.codes]
    truth = np.sort((np.concatenate(gaps, axis=2) * ~left_out[:, None]).sum(axis=2), axis=1)[:, :5]
    _, squared = Search(situations, None, scan).nearest(asked, 5)
    assert np.isclose(squared, truth, atol=1e-6).mean() >= (1 if scan > len(stored) else 0.8)


def searched(folder):
    store = folder / "searched"
    return store if store.exists() else fit_here(store, mixed(2000))


def test_empty_cells_tell_only_beyond_luck():
    random = np.random.default_rng(0)
    actions = random.integers(4, size=(2000, 2))
    assert sum(tells_of_actions(random.random(2000) < 0.05, actions) for _ in range(200)) <= 2
    assert tells_of_actions((actions[:, 1] == 3) & (random.random(2000) < 0.05), actions)
