"""Label walks and the other semi-supervised rounds, against dense matrices."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from dpipe.rounds.round import Round
from dpipe.spectral.walk import chebyshev_series
from dpipe.stages.evaluate.selecting import with_fields
from dpipe.version.situations import Situations
from tests import plain
from tests.tables import folds_of, frame_of, served, spirals, trial_of

NEIGHBORS = 15


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    points = random.random((260, 2))
    table = frame_of(
        points,
        action=(points[:, 0] * 3).astype(int).astype(str),
        gear=(points[:, 1] * 19).astype(int).astype(str),
    )
    return table.assign(
        action=table.action.where(random.random(260) < 0.4), gear=table.gear.where(random.random(260) < 0.5)
    )


@pytest.fixture(scope="module")
def opened(fit_paper, table):
    return served(fit_paper(table, ["action", "gear"], epsilons=[0.3], components=6, shard_rows=70))


def dense_field(round, distance, labels, parts, psi):
    radii = np.sort(distance)[:, NEIGHBORS]
    joined = (distance <= np.maximum(radii, radii[:, None])) & (distance > 0)
    weights = joined * np.exp(-np.minimum(distance**2 / np.outer(radii, radii) / round.bandwidth**2, 20))
    degrees = weights.sum(axis=1, keepdims=True)
    columns = []
    for own in np.split(labels, np.cumsum(parts)[:-1], axis=1):
        known = own.any(axis=1)
        if round.kind == "regression":
            leading = psi[:, : round.eigenvectors]
            ridge = 0.01 * np.square(psi[known]).sum() / psi.shape[1] * np.eye(round.eigenvectors)
            centred = leading - leading[known].mean(axis=0)
            slopes = np.linalg.solve(centred[known].T @ centred[known] + ridge, centred[known].T @ own[known])
            columns.append(centred @ slopes + own[known].mean(axis=0))
            continue
        if round.kind == "poisson":
            own = known[:, None] * (own - own[known].mean(axis=0)) / degrees
        field = own
        for _ in range(round.steps):
            field = own + weights / degrees @ field
        columns.append(field)
    return np.hstack(columns), radii


@pytest.mark.parametrize(("workers", "folds_asked"), [(False, 1), (False, 9), (True, 3)])
def test_fields_at_held_out_rows_are_the_dense_ones(opened, table, client, monkeypatch, workers, folds_asked):
    rounds = [
        *(Round(kind="walk", bandwidth=0.5, steps=steps) for steps in (2, 16)),
        Round(kind="even", bandwidth=0.5, steps=4),
        *(Round(kind="poisson", bandwidth=1.0, steps=steps) for steps in (32, 256)),
        *(Round(kind="regression", epsilon=0.3, bandwidth=0.5, eigenvectors=count) for count in (3, 6)),
    ]
    trial, folds = trial_of(opened, 30), folds_of(opened)
    run = trial.run
    if workers:
        monkeypatch.setattr("dpipe.stages.fields.team_size", lambda *_: 2)
        run = replace(run, client=client)
    distance = plain.distances(table, table, ["x0", "x1"])
    psi = dpipe.open(run.store.root).map(0.3, 1, raw=True)[:] / opened.version.maps.spectra[0].eigenvalues
    labels = np.column_stack(
        [table[part] == value for part, values in opened.values.items() for value in values]
    )
    prior = Situations(run.store, opened.version.schema, opened.version.nodes).prior
    for chunk in with_fields(run, trial.decider, trial.chunks[:folds_asked], rounds):
        visible = (folds != 0) & (folds != chunk.fold)
        for round in rounds:
            field, radii = dense_field(round, distance, 1.0 * labels * visible[:, None], [3, 19], psi)
            if round.kind == "even":
                field *= prior.evening_factors(~(1 | 1 << chunk.fold))
            for experience, found in zip(chunk.questions.experiences, chunk.fields[round], strict=True):
                near = plain.nearest(distance[experience], np.flatnonzero(visible), NEIGHBORS)
                apart = distance[experience, near]
                step = np.exp(-np.minimum(apart**2 / (apart[-1] * radii[near]) / round.bandwidth**2, 20))
                np.testing.assert_allclose(found, step @ field[near] / step.sum(), atol=2e-4)


@pytest.mark.parametrize("steps", [65, 256, 1000])
def test_a_long_walk_is_a_short_chebyshev_series(steps):
    series = chebyshev_series(steps)
    x = np.linspace(-1, 1, 2001)
    summed = np.polynomial.polynomial.polyval(x, np.ones(steps + 1))
    np.testing.assert_allclose(np.polynomial.chebyshev.chebval(x, series), summed, atol=1e-5 * (steps + 1))
    assert len(series) < 4.5 * steps**0.5


def test_an_adapted_walk_lets_less_cross_a_boundary(fit_paper):
    random = np.random.default_rng(0)
    points = random.random((600, 2))
    opened = served(
        fit_paper(
            frame_of(points, action=np.where(random.random(600) < 0.4, points[:, 0] > 0.5, None)),
            epsilons=[0.3],
        )
    )
    trial, rounds = (
        trial_of(opened),
        [Round(kind=kind, bandwidth=1.0, steps=32) for kind in ("walk", "adapted")],
    )
    right = {round: [] for round in rounds}
    for chunk in with_fields(trial.run, trial.decider, trial.chunks, rounds):
        for round, field in chunk.fields.items():
            right[round] += list(
                np.take_along_axis(field, chunk.questions.actions, axis=1)[:, 0] / field.sum(axis=1)
            )
    assert np.mean(right[rounds[1]]) > np.mean(right[rounds[0]]) + 0.01


def test_nystrom_voters_are_the_nearest_to_the_embedded_situation(opened, table):
    trial, folds = trial_of(opened, 30), folds_of(opened)
    round, base = (
        Round(kind="nystrom", epsilon=0.3, level=8, k=5, binders=20),
        dpipe.open(trial.run.store.root),
    )
    trial.score([round])
    distance, actions = plain.distances(table, table, ["x0", "x1"]), table.action.to_numpy()
    for experience, codes in zip(trial.questions.experiences, trial.predicted[round], strict=True):
        visible = (folds != 0) & (folds != folds[experience])
        near = plain.nearest(distance[experience], np.flatnonzero(visible), NEIGHBORS)
        step = np.exp(-((distance[experience, near] / 0.3) ** 2))
        apart = np.linalg.norm(
            base.map(0.3, 8, raw=True)[:] - step @ base.map(0.3, 7, raw=True)[near] / step.sum(), axis=1
        )
        voters = plain.nearest(apart, np.flatnonzero(visible & table.action.notna()), 5)
        assert opened.values["action"][codes[0]] == plain.winner(actions[voters])


@pytest.mark.slow
@pytest.mark.parametrize(("labels", "kind"), [(2, "poisson"), (20, "walk")])
def test_a_few_labels_decide_two_spirals_by_real_precedents(fit, labels, kind):
    table, new = spirals(2500, known=1), spirals(300, known=1, seed=1)
    table["action"] = table.action.where(table.groupby("action").cumcount() < labels)
    store = fit(table, components=8, levels=[1], shard_rows=900, guide=False)
    base, info = dpipe.open(store), describe(store)
    decided = base.decide_many(new)
    assert info["selection"]["diffusion_used"] and (labels > 2 or info["rounds"][-1].startswith(kind))
    assert (decided.action == new.action).mean() > 0.9
    for situation, action in zip(new[:10].to_dict("records"), decided.action, strict=False):
        decision = base.decide(situation)
        shares = (
            pd.Series([p.share for p in decision.precedents])
            .groupby([p.values["action"] for p in decision.precedents])
            .sum()
        )
        assert decision.action["action"] == action == shares.idxmax()
