"""The product's votes against a plain reading of the paper's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from dpipe.rounds.kinds import VOTE_SIZES
from dpipe.rounds.round import BINDER_COUNTS, NEAREST, Round
from dpipe.selection.candidates import uniform_votes
from dpipe.stages.evaluate.race import predict_in_maps
from dpipe_storage.mapped import Rows
from tests import plain
from tests.tables import blobs, folds_of, frame_of, mixed, served, spirals, trial_of


def components_of(opened, epsilon):
    store, version = opened.store, opened.version
    labels = Rows.of_array(store, f"{version.maps.spectrum(epsilon).folder}/component")
    return labels.take(version.nodes.of_experiences(store).between(0, version.nodes.experiences))


def raced(opened, trial, level):
    """Question × k × λ × part, as the race decides them. Where there is no map, 999."""
    trial.score([NEAREST, *uniform_votes("euclidean"), *uniform_votes("weighted")])
    asked = replace(trial.with_binders(), fallback=np.full_like(trial.questions.actions, 999))
    decider = opened
    return predict_in_maps(
        decider.node_index.situations["weighted"],
        decider.rule.objective,
        opened.version.maps.spectra[0],
        [1, level],
        asked,
    )[1]


@pytest.mark.slow
def test_every_held_out_vote_is_the_papers(fit_paper):
    table = mixed(300).drop(columns="night")
    table.loc[::4, "gear"] = None
    table.loc[::7, "action"] = None
    store = fit_paper(table, ["action", "gear"], epsilons=[0.5], shard_rows=80)
    opened, coordinates = served(store), dpipe.open(store).map(0.5, 8, raw=True)[:]
    trial, folds, component = trial_of(opened, 25), folds_of(opened), components_of(opened, 0.5)
    predicted, round = raced(opened, trial, 8), Round(kind="diffusion", epsilon=0.5, level=8, k=10, binders=4)
    trial.score([round])
    np.testing.assert_array_equal(trial.predicted[round], predicted[:, 2, 2])
    distance = plain.distances(table, table, ["x0", "x1", "x2", "weather"])

    for row, experience in enumerate(trial.questions.experiences):
        for part, (name, values) in enumerate(opened.values.items()):
            actions = table[name].to_numpy()
            voters = np.flatnonzero(table[name].notna() & (folds != 0) & (folds != folds[experience]))
            for i, k in enumerate(VOTE_SIZES):
                direct = plain.nearest(distance[experience], voters, k)
                assert values[trial.predicted[Round(kind="euclidean", k=k)][row, part]] == plain.winner(
                    actions[direct]
                )
                for j, binders in enumerate(BINDER_COUNTS):
                    chosen = plain.voters_through_binders(
                        distance[experience], coordinates, voters, k, binders, component
                    )
                    assert values[predicted[row, i, j, part]] == plain.winner(actions[chosen])


def test_every_served_round_is_the_papers(spirals_store):
    base, opened, table, new = (
        dpipe.open(spirals_store),
        served(spirals_store),
        spirals(),
        spirals(60, seed=1),
    )
    rounds, actions, voters = (
        opened.rounds,
        table.action.to_numpy(),
        np.flatnonzero(table.action.notna()),
    )
    assert [rounds[0].kind, rounds[-1].kind] == ["euclidean", "diffusion"]
    for situation, distance in zip(
        new.to_dict("records"), plain.distances(table, new, ["x0", "x1"]), strict=True
    ):
        for round, decision in zip(rounds, base.refine(situation), strict=True):
            chosen = plain.nearest(distance, voters, round.k)
            if round.kind == "diffusion":
                coordinates, component = (
                    base.map(round.epsilon, round.level, raw=True)[:],
                    components_of(opened, round.epsilon),
                )
                chosen = plain.voters_through_binders(
                    distance, coordinates, voters, round.k, round.binders, component
                )
            assert decision.action == {"action": plain.winner(actions[chosen])}
        shares = {precedent.row - 1: precedent.share for precedent in decision.precedents}
        assert shares == pytest.approx(pd.Series(chosen).value_counts(normalize=True).to_dict())


def test_diffusion_wins_where_actions_are_scarce_on_a_manifold(spirals_store, client):
    scores = dpipe.evaluate(spirals_store, spirals(1000, known=1, seed=2), client=client)
    assert scores["gain_over_euclidean"]["mean"] > scores["gain_over_euclidean"]["margin"]
    assert describe(spirals_store)["selection"]["tau"]


def test_no_diffusion_vote_crosses_components(fit_paper):
    opened = served(fit_paper(blobs([20, 50, 50]), components=8, neighbors=10))
    trial = trial_of(opened)
    predicted, truth = raced(opened, trial, 8)[:, -1, 0], trial.questions.actions
    # 40 votes would outvote the small blob, if they could come from the others.
    assert (trial.predicted[Round(kind="euclidean", k=40)] != truth).any()
    assert ((predicted == truth) | (predicted == 999)).all() and (predicted != 999).mean() > 0.8


def test_a_component_with_no_map_falls_back(fit_paper):
    opened = served(fit_paper(blobs([4] * 60), components=4, neighbors=3))
    trial, spectrum = trial_of(opened), opened.version.maps.spectra[0]
    predicted = raced(opened, trial, 1)
    components = Rows.of_array(opened.store, f"{spectrum.folder}/component")
    mapped = np.isin(components.take(trial.with_binders().binders[:, 0, 0]), list(spectrum.leading))
    assert 0 < mapped.sum() < len(mapped)
    np.testing.assert_array_equal(predicted[:, 0, 0, 0] != 999, mapped)


def test_level_128_of_a_fast_walk_ranks_as_exact_arithmetic(fit_paper):
    from dpipe.stages.map_search import nearest_in_map

    table = frame_of(np.random.default_rng(0).random((120, 2)) ** [1, 3], action=["a", "b"] * 60)
    store = fit_paper(table, epsilons=[0.6], neighbors=200, levels=[128], components=6)
    opened, base = served(store), dpipe.open(store)
    gamma = base.eigenvalues(0.6)
    assert gamma[0] ** 128 < np.finfo(np.float32).tiny
    nodes = opened.version.nodes.of_experiences(opened.store).between(0, 120)
    found = nearest_in_map(
        opened.node_index.part_groups["weighted"][0],
        opened.version.maps.spectra[0],
        128,
        nodes,
        np.full(120, -1),
        10,
    )
    exact = base.map(0.6, 1, raw=True)[:].astype(np.longdouble) * gamma.astype(np.longdouble) ** 127
    np.testing.assert_array_equal(found, nodes[plain.pairwise(exact).argsort(axis=1)[:, :10]])


@pytest.mark.slow
def test_every_copy_of_a_situation_votes(fit_paper):
    corners = np.array([[i & 1, i >> 1 & 1, i >> 2] for i in range(8)])
    # The minority comes first at each corner, so the first k copies alone would get it wrong.
    actions = [f"{'rare' if copy < 20 else 'usual'}{corner}" for corner in range(8) for copy in range(50)]
    store = fit_paper(frame_of(corners.repeat(50, axis=0), action=actions))
    decision = dpipe.open(store).decide({"x0": 1, "x1": 1, "x2": 0})
    assert decision.action == {"action": "usual3"}
    assert [precedent.share for precedent in decision.precedents] == pytest.approx([1 / 50] * 50)
    assert (describe(store)["situations"], describe(store)["graph"]["neighbors"]) == (8, 7)


def test_a_twin_votes_and_the_held_out_action_does_not(fit_paper):
    twins = frame_of(
        np.random.default_rng(0).random((100, 2)).repeat(2, axis=0), action=[f"a{i}" for i in range(200)]
    )
    opened = served(
        fit_paper(pd.concat([twins, frame_of(np.full((400, 2), 9.0), action="far")]), epsilons=[0.5])
    )
    trial, folds, rounds = trial_of(opened), folds_of(opened), uniform_votes("euclidean")
    trial.score(rounds)
    asked = trial.questions
    rows = np.flatnonzero(asked.experiences < 200)
    assert not any((trial.predicted[round][rows] == asked.actions[rows]).any() for round in rounds)
    twin = asked.experiences[rows] ^ 1
    visible = (folds[twin] != 0) & (folds[twin] != asked.folds[rows])
    assert visible.sum() > 100
    decided = np.array(opened.values["action"])[trial.predicted[rounds[0]][rows[visible], 0]]
    np.testing.assert_array_equal(decided, twins.action[twin[visible]])


@pytest.mark.parametrize("names", [("ant", "bee"), ("bee", "ant")])
@pytest.mark.parametrize("columns", [["x0", "colour", "action"], ["action", "colour", "x0"]])
def test_a_tie_goes_to_the_nearest_voter_whatever_the_names(fit_paper, names, columns):
    near, far = names
    # With one group nothing is held out, and k is 3: the nearest node has one vote, and the next two twins.
    table = frame_of(
        [[0.9], [0.9], [0.0], [0.3], [0.3], [0.3], [0.3]], colour=list(names * 4)[:2] + [near] * 5
    )
    table["action"] = [far, far, near, far, far, far, near]
    base = dpipe.open(fit_paper(table[columns].assign(site=1), group="site"))
    decision = base.decide({"x0": 0.1, "colour": near})
    votes = {name: sum(p.share for p in decision.precedents if p.values["action"] == name) for name in names}
    assert votes == pytest.approx({near: 0.5, far: 0.5})
    assert decision.action == {"action": near}
