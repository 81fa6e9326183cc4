import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.sources.gather import gather
from dpipe.living import upkeep
from dpipe.living.verify import verify
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.query.serving.opening import open_served
from dpipe.stages.neighbors import stage as neighbors
from dpipe.stages.scoring import score_table
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, halves, numbered, placed, refit_here, stored
from tests.tables import frame_of, mixed, served

pytestmark = pytest.mark.slow

EPSILON = 0.5


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    store = tmp_path_factory.mktemp("refit") / "store"
    return fit_here(store, numbered(900), id="key", epsilons=(EPSILON, 0.3), shard_rows=250, materialize=True)


@pytest.fixture
def store(fitted, tmp_path):
    return copy_of(fitted, tmp_path)


def corner(rows, seed):
    return frame_of(0.8 + 0.2 * np.random.default_rng(seed).random((rows, 2)))


WRONG = corner(95, 1).assign(action="wait", key=[f"wrong-{row}" for row in range(95)])


@pytest.fixture(scope="module")
def taught_wrongly(tmp_path_factory):
    store = tmp_path_factory.mktemp("wrong") / "store"
    return fit_here(store, pd.concat([halves(500), WRONG]), ("action",), id="key", method="auto")


def dense_pairs(vectors, epsilon, k=15):
    """Of distinct situations: the non-trivial eigenvalues, and ψ."""
    squared = np.square(vectors[:, None] - vectors).sum(axis=2)
    linked = squared <= np.sort(squared)[:, k : k + 1]
    affinities = np.exp(-squared / epsilon**2) * (linked | linked.T)
    roots = np.sqrt(affinities.sum(axis=1))
    values, vectors = np.linalg.eigh(affinities / roots / roots[:, None])
    wanted = np.flatnonzero(values < 1 - 1e-9)[::-1]
    return values[wanted], vectors[:, wanted] / roots[:, None]


def test_nothing_new_does_nothing(store):
    before = sorted(store.rglob("*"))
    assert dpipe.refit(store)["refit"]["outcome"] == "unchanged"
    assert sorted(store.rglob("*")) == before


def test_inserting_rows_and_late_actions_gives_the_map_of_the_rows_that_stand(store):
    dpipe.add(store, numbered(40, 3).assign(action=None, gear=None))
    assert not refit_here(store).full
    for seed, word in [(1, "fog"), (2, "sun")]:
        new = numbered(40, seed)
        new.loc[:1, "weather"] = word
        dpipe.add(store, [new, numbered(40, 3)[seed::4]])
        dpipe.withdraw(store, new["key"][10:15])
        done = refit_here(store)
        assert (done.outcome, done.full) == ("served", False)
    base, table, info = dpipe.open(store), stored(store), describe(store)
    values, psi = dense_pairs(placed(served(store), table), EPSILON)
    np.testing.assert_allclose(base.eigenvalues(EPSILON), values[:8], atol=1e-5)
    ours = base.map(EPSILON, 1, raw=True)[:]
    # Coordinates of one eigenvalue are defined only up to a rotation.
    spaces = np.flatnonzero(np.diff(values[:8], prepend=2) < -1e-7)
    lengths = [np.add.reduceat(each**2, spaces, axis=1) ** 0.5 for each in (ours, psi[:, :8] * values[:8])]
    np.testing.assert_allclose(*lengths, atol=2e-3 * np.abs(ours).max())
    assert (info["experiences"], info["fitted_experiences"], info["graph"]["recall"]) == (1010, 1010, 1)
    precedent = base.decide(table.iloc[-1].to_dict()).precedents[0]
    assert table["key"][precedent.experience] == precedent.values["key"]


def test_a_new_cluster_that_the_warm_start_knows_nothing_of_is_found(tmp_path):
    random = np.random.default_rng(0)
    old = frame_of(random.random((1500, 2)) * [1, 0.7], action=random.choice(["a", "b"], 1500))
    store = fit_here(tmp_path / "store", old, ("action",), epsilons=(0.1,))
    dpipe.add(store, frame_of(0.5 + 0.004 * random.normal(size=(25, 2)), action=None))
    assert not refit_here(store).full
    values, _ = dense_pairs(placed(served(store), stored(store)), 0.1)
    np.testing.assert_allclose(dpipe.open(store).eigenvalues(0.1), values[:8], atol=1e-5)


def test_insertion_into_an_approximate_graph_keeps_its_recall(tmp_path, monkeypatch):
    monkeypatch.setattr(neighbors, "searches_exactly", lambda *_: False)
    points = np.random.default_rng(0).random((4400, 4))
    table = frame_of(points, action=np.where(points[:, 0] > 0.5, "a", "b"))
    store = fit_here(tmp_path / "store", table[:4000], ("action",), shard_rows=400)
    dpipe.add(store, table[4000:])
    assert not refit_here(store).full
    opened = served(store)
    nodes, graph = (
        opened.version.nodes.of_experiences(opened.node_index.store).between(0, 4400),
        opened.version.graph,
    )
    lengths, ends = graph.shards.lists(opened.node_index.store, "starts", "neighbors").take(nodes)
    vectors = placed(opened, table)
    true = np.array([np.square(vectors - row).sum(axis=1).argsort()[1:16] for row in vectors])
    found = np.array(
        [np.isin(nodes[t], row) for t, row in zip(true, np.split(ends, lengths.cumsum()), strict=False)]
    )
    assert not graph.exact and found[(true >= 4000) | (np.arange(4400) >= 4000)[:, None]].mean() > 0.98


@pytest.mark.parametrize("full", [False, True])
def test_the_new_coordinates_do_not_flip(tmp_path, full):
    def table(rows, seed):
        points = np.random.default_rng(seed).random((rows, 1))
        return frame_of(np.c_[points, np.square(points)], action=np.where(points[:, 0] > 0.5, "a", "b"))

    store = fit_here(tmp_path / "store", table(600, 0), ("action",), epsilons=(0.1,), components=16)
    before = dpipe.open(store).map(0.1, 1)[:]
    dpipe.add(store, table(100, 1))
    assert refit_here(store, full).full == full
    after = dpipe.open(store).map(0.1, 1)[:600]
    assert (
        (before * after).sum(axis=0) > 0.7 * np.linalg.norm(before, axis=0) * np.linalg.norm(after, axis=0)
    ).all()


@pytest.mark.parametrize("roles", [{"id": "key"}, {"time": "when"}])
def test_a_learned_distance_grows_too_and_decides_as_well_as_before(tmp_path, roles, monkeypatch):
    # So that there is a guided distance to grow, whichever the rows would choose.
    monkeypatch.setattr("dpipe.stages.distance.stage.BETAS", (1.0,))

    def score():
        return score_table(str(store), gather(mixed(2000, seed=1)), IN_PROCESS, Progress())["score"]

    table = mixed(660).assign(**dict.fromkeys(roles.values(), np.arange(660)))
    table.loc[600::3, "gear"] = None
    store = fit_here(tmp_path / "store", table[:600], method="auto", shard_rows=300, **roles)
    before = score()
    dpipe.add(store, table[600:])
    done = refit_here(store)
    assert (done.outcome, done.full, done.gate.rows) == ("served", False, 60)
    assert len(served(store).version.geometry.layouts) == 3 and score() > before - 0.02
    assert describe(store)["held_out"]["rows"] > describe(store, 1)["held_out"]["rows"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda new: numbered(300, 1), "growth: 300"),
        (lambda new: new.assign(x0=new["x0"] * 2), "the range of 'x0'"),
        (lambda new: new.assign(gear="skis"), "the new action 'skis'"),
        (lambda new: new.assign(weather="fog"), "unfamiliar"),
        (lambda new: new.assign(action=np.where(new["x0"] > 0.5, "wait", "go")), "has fallen"),
        (lambda new: new.assign(night=["yes", "no", "dusk"] * 30), "kinds"),
    ],
)
def test_drift_and_growth_bring_a_full_fit_that_says_why(store, change, reason):
    dpipe.add(store, change(numbered(90, 1)))
    dpipe.accept(store)
    done = refit_here(store)
    assert done.full and reason in "; ".join(done.reasons)


def test_a_corrected_slip_no_longer_stretches_its_range(store):
    dpipe.add(store, numbered(1, 1).assign(x0=1e6))
    dpipe.add(store, numbered(1, 1))
    assert not refit_here(store).full


@pytest.mark.parametrize("mend", ["withdraw", "correct"])
def test_wrong_rows_are_forgotten_at_once_by_a_refit_and_after_a_rollback(taught_wrongly, tmp_path, mend):
    store = copy_of(taught_wrongly, tmp_path)
    if mend == "withdraw":
        dpipe.withdraw(store, WRONG["key"])
    else:
        assert dpipe.add(store, WRONG.assign(action="go"))["replaced"] == len(WRONG)

    def share_right():
        return (dpipe.open(store).decide_many(corner(200, 2))["action"] == "go").mean()

    assert share_right() > 0.95
    done = refit_here(store)
    assert (done.outcome, done.full) == ("served", True) and "withdrawn or corrected" in done.reasons[0]
    assert share_right() > 0.95
    upkeep.rollback(str(store), None)
    assert share_right() > 0.95


@pytest.mark.parametrize("changes", [{"x1": 0.5}, {"x1": 0.5, "action": None, "gear": None}])
def test_one_corrected_row_is_forgotten_even_if_it_had_no_action(store, changes):
    row = numbered(1, 1).assign(**changes)
    dpipe.add(store, row)
    assert not refit_here(store).full
    dpipe.add(store, row.assign(x1=0.6))
    assert refit_here(store).full


def test_rows_that_come_and_go_between_refits_need_none_but_fitted_ones_do(store):
    dpipe.add(store, numbered(5, 1))
    dpipe.withdraw(store, numbered(5, 1)["key"])
    assert refit_here(store).outcome == "unchanged"
    dpipe.add(store, numbered(1, 2).assign(weather="fog"))
    refit_here(store)
    dpipe.withdraw(store, "2-0")
    assert refit_here(store).outcome == "served"
    assert served(store).version.schema == open_served(Store.open(store), 1).version.schema


def test_the_gate_hides_the_new_actions_from_the_candidate(store):
    noise = numbered(200, 1).assign(action=np.random.default_rng(5).choice(["go", "wait"], 200), gear=None)
    dpipe.add(store, noise)
    assert refit_here(store).gate.candidate_score == pytest.approx(0.5, abs=0.1)


def test_a_rollback_stands_until_new_rows_arrive_even_during_a_refit(store):
    class RollsBack(Progress):
        def finished(self, stage, seconds):
            if stage == "spectrum":
                upkeep.rollback(str(store), None)

    outcomes = []
    for seed, progress in [(1, None), (2, RollsBack()), (None, None), (3, None)]:
        if seed:
            dpipe.add(store, numbered(10, seed))
        outcomes.append((refit_here(store, progress=progress).outcome, dpipe.open(store).version))
    assert outcomes == [("served", 2), ("overtaken", 1), ("unchanged", 1), ("served", 4)]


@pytest.mark.parametrize("lost", ["stages/neighbors-*/*/neighbors/c.0", "versions/*"])
def test_a_refit_mends_a_damaged_version_and_a_prune_then_drops_it(store, lost):
    dpipe.add(store, numbered(10, 1))
    next(store.glob(lost)).unlink()
    done = refit_here(store)
    assert (done.outcome, done.full) == ("served", True)
    upkeep.prune(str(store), keep=1 + ("versions" in lost), grace_minutes=0)
    assert verify(str(store))["sound"]
