"""The evaluate stage: choose and calibrate on some held-out rows, then report on rows that no choice saw."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from dpipe.cluster.run import Run
from dpipe.ingest.schema.kinds import named_like_id
from dpipe.query.decider import outcome_of
from dpipe.query.scoring import decide_steps
from dpipe.query.voting import Query
from dpipe.rounds.confidence import Calibration
from dpipe.rounds.kinds import Space
from dpipe.rounds.novelty import FAR_MARGIN, Familiarity, Novelty, percentiles_of
from dpipe.rounds.objective import Objective
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.round import Round
from dpipe.rounds.rule import has_nested_parts
from dpipe.rounds.votes import Values
from dpipe.selection.calibrate import calibrate, conformal_margin
from dpipe.selection.calibrate_chosen import calibrate_chosen
from dpipe.selection.choose import Choice
from dpipe.selection.evidence import Answers, GridScores
from dpipe.selection.groups import group_warning
from dpipe.selection.intervals import ENOUGH_UNITS
from dpipe.selection.scores import Scores
from dpipe.selection.split import REPORT_FOLD, UNREPORTED
from dpipe.selection.sums import Sums
from dpipe.space.parts.scale import positions_of
from dpipe.space.points import Floats, Ints, Points, squared_distances
from dpipe.stages.evaluate.overruling import for_a_library, telling_empties, with_best_empties
from dpipe.stages.evaluate.questions import Chunk, HeldOutDecider, chunks_of
from dpipe.stages.evaluate.race import RACE_STEPS
from dpipe.stages.evaluate.selecting import (
    Comparison,
    as_decides_best,
    as_the_paper,
    with_fields,
    without_evidence,
)
from dpipe.stages.evaluate.whole_actions import find_actions, undecidable
from dpipe.stages.sampling import draw
from dpipe.version.record import Evaluation, Fit, Version
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.rows import Experiences

CHOOSING_ROWS = RACE_STEPS[-1][0]
REPORT_ROWS = 10_000
# From the other folds, to tell how much groups or stretches of time vary.
SPREAD_ROWS = 2500
ASKING_SALT = 2
GROUP_PAIRS = 150
UNRELATED_PAIRS = 500
# Fewer held-out rows say too little of how far a familiar one may be.
LEAST_MEASURED = 50


@dataclass(frozen=True)
class _ServedRound:
    """The choice, and what the confidence of its last round rests on."""

    choice: Choice
    calibration: Calibration
    familiarity: Familiarity


class _Calibrating(NamedTuple):
    """What a round said of some held-out rows, each question × part."""

    shares: Floats  # of the leading values
    leaders: Ints
    actions: Ints
    spreads: Floats  # of the amounts alone
    truth: Ints


def evaluate_rounds(run: Run, batches: Sequence[Batch], fit: Fit, folder: str) -> Evaluation:
    plain = Situations(run.store, fit.schema, fit.plain_nodes)
    settings = fit.settings
    asked = draw(run, plain, _shares(plain), ASKING_SALT)
    taken, counts = find_actions(run, plain, UNREPORTED)
    whole = settings.whole_actions
    if whole is None:
        # Where most actions are known only in part, the whole ones are a poor list of what can be done.
        is_listed = 2 * counts.sum() >= sum(plain.nodes.labelled[1:])
        whole = settings.method != "paper" and bool(is_listed) and has_nested_parts(taken, counts)
    served = find_actions(run, plain, ALL_FOLDS)[0]
    write_array(run.store, f"{folder}/actions", served, ["action", "part"])

    decider = HeldOutDecider(run.store, fit, taken, whole)
    chunks = []
    warning = None
    choice = without_evidence(decider)
    if len(choosing := asked.unreported[:CHOOSING_ROWS]):
        comparison = Comparison(
            run, replace(decider, empty_as_value=telling_empties(plain.encoder, choosing)), choosing
        )
        choice = (as_the_paper if settings.method == "paper" else as_decides_best)(comparison, folder)
        choice = for_a_library(comparison, choice)
        comparison = with_best_empties(comparison, choice)
        decider = comparison.decider
        chunks = comparison.chunks
        if fit.schema.group is None and fit.schema.time is None:
            warning = _look_for_groups(run, decider, plain, batches, chunks)
    decider = replace(decider, fallback=choice.fallback)
    # With one fold, hiding it leaves nobody to vote.
    reported = chunks_of(asked[asked.folds == REPORT_FOLD], fit) if fit.nodes.folds > 1 else []
    calibrations = _calibrate(
        run, decider, choice, [*chunks, *reported] if fit.schema.fixed_folds else chunks
    )
    measured = {
        space: _measure(run, decider, space, [*chunks, *reported[:1]])
        for space in sorted({round.space for round in choice.rounds})
    }
    familiar = {
        space: tuple(_far(fit, space, asked.points, each) for each in own) for space, own in measured.items()
    }
    distances = {space: tuple(map(percentiles_of, own)) for space, own in measured.items()}
    space = choice.steps["served"].space
    served_round = _ServedRound(choice, calibrations[-1], Familiarity(familiar[space], distances[space]))
    scores = _report(run, decider, served_round, reported, folder) if reported else None
    warnings = (*filter(None, [warning]), *undecidable(plain, served if whole else None))
    for message in warnings:
        run.progress.note(message)
    return Evaluation(
        folder,
        choice,
        calibrations,
        whole,
        scores,
        familiar,
        warnings,
        has_heat=bool(chunks),
        has_answers=bool(reported),
        empty_as_value=decider.empty_as_value,
        distances=distances,
    )


def score_again(run: Run, fit: Fit, version: Version, folder: str) -> Evaluation:
    """An earlier choice, with its calibration, on all the rows that now lie in the reported fold."""
    earlier = version.evaluated_for(fit.nodes)
    plain = Situations(run.store, fit.schema, fit.plain_nodes)
    asked = draw(run, plain, _shares(plain) * (np.arange(plain.nodes.folds) == REPORT_FOLD), ASKING_SALT)
    write_array(run.store, f"{folder}/actions", find_actions(run, plain, ALL_FOLDS)[0], ["action", "part"])
    choice = earlier.choice
    taken = find_actions(run, plain, UNREPORTED)[0]
    choice = replace(choice, steps=choice.served_steps)
    empty_as_value = version.empty_as_value
    decider = HeldOutDecider(run.store, fit, taken, earlier.whole_actions, choice.fallback, empty_as_value)
    chunks = chunks_of(asked, fit)
    familiarity = earlier.familiarity(choice.steps["served"].space)
    served_round = _ServedRound(choice, earlier.calibrations[-1], familiarity)
    scores = _report(run, decider, served_round, chunks, folder) if chunks else None
    if earlier.has_heat:
        # No map races again, and the earlier folder may be pruned.
        GridScores.read(run.store, earlier.folder).write(run.store, folder)
    return replace(earlier, folder=folder, choice=choice, scores=scores, has_answers=bool(chunks))


def _shares(situations: Situations) -> Floats:
    """How much of each fold to ask."""
    labelled = np.array(situations.nodes.labelled)
    schema = situations.schema
    if len(labelled) < 3:
        folds = 0  # with one fold set aside and one asked, nobody would be left to vote
    elif schema.time is not None:
        folds = 1  # an earlier fold would be answered from its future
    elif schema.group is not None:
        folds = len(labelled)  # however many rows a fold has, it may have few groups
    else:
        folds = int(labelled[1:].cumsum().searchsorted(CHOOSING_ROWS)) + 1
    shares = np.zeros(len(labelled))
    shares[1 : 1 + folds] = CHOOSING_ROWS / max(1, labelled[1 : 1 + folds].sum())
    shares[REPORT_FOLD] = REPORT_ROWS / max(1, labelled[REPORT_FOLD])
    return shares


def _calibrate(
    run: Run, decider: HeldOutDecider, choice: Choice, chunks: Sequence[Chunk]
) -> tuple[Calibration, ...]:
    values = Values.of(decider.fit.schema)
    parts = len(values.sizes)
    nothing = _Calibrating(
        np.empty((0, parts)),
        np.empty((0, parts), int),
        np.empty((0, parts), int),
        np.empty((0, len(values.amounts))),
        np.empty((0, parts), int),
    )
    chunks = with_fields(run, decider, chunks, choice.rounds)
    is_random = np.array([chunk.fold == REPORT_FOLD for chunk in chunks for _ in chunk.places], bool)
    results = run.each("calibrating", partial(_ask_rounds, decider, choice.rounds), chunks)
    calibrations = []
    for round in choice.rounds:
        pieces = [nothing, *(piece for result in results for piece in result[round])]
        shares, leaders, actions, spreads, truth = map(np.concatenate, zip(*pieces, strict=True))
        known = truth >= 0
        errors = np.abs(positions_of(actions) - positions_of(truth))
        right = leaders == values.of_actions(truth)
        curves = calibrate(shares, right, known)
        if decider.fit.schema.fixed_folds:
            curves = calibrate_chosen(shares, right, known, is_random)
            known = known & is_random[:, None]
        margins = tuple(
            conformal_margin(errors[known[:, part], part], spreads[known[:, part], place])
            for place, part in enumerate(values.amounts)
        )
        calibrations.append(replace(curves, margins=margins))
    return tuple(calibrations)


def _ask_rounds(
    decider: HeldOutDecider, rounds: Sequence[Round], chunk: Chunk
) -> dict[Round, list[_Calibrating]]:
    pieces: dict[Round, list[_Calibrating]] = {round: [] for round in rounds}
    for round, rows, votes, estimates in decider.decide(decider.new_query(chunk, rounds), rounds):
        shares = np.maximum.reduceat(votes.totals, votes.values.offsets, axis=1)
        truth = chunk.questions.actions[rows]
        pieces[round].append(
            _Calibrating(shares, votes.winners(), estimates.actions, estimates.spreads, truth)
        )
    return pieces


def _measure(run: Run, decider: HeldOutDecider, space: Space, chunks: Sequence[Chunk]) -> list[Floats]:
    """For each part group, the held-out rows' distances to their nearest voters."""
    nothing = np.empty((0, len(decider.fit.nodes.part_groups)))
    distances = np.concatenate(
        [nothing, *run.each("measuring distances", partial(_distances, decider, space), chunks)]
    )
    return [column[np.isfinite(column)] for column in distances.T]


def _far(fit: Fit, space: Space, asked: Points, distances: Floats) -> float:
    usual = float(np.quantile(distances, 0.99)) if len(distances) else fit.graph.reach
    # Where most rows have a twin, the usual step between two situations is still familiar.
    usual = max(usual, fit.graph.spacing)
    if not fit.schema.has_embeddings or len(distances) < LEAST_MEASURED:
        return FAR_MARGIN * usual
    # In hundreds of dimensions nothing may be that far, so it is at most halfway to an unrelated row.
    some = asked[:UNRELATED_PAIRS]
    some = some if space == "euclidean" else fit.geometry.learned.distance(some)
    unrelated = float(np.sqrt(np.median(squared_distances(some[1:], some[:-1]))))
    return float(np.clip((usual + unrelated) / 2, usual, FAR_MARGIN * usual))


def _distances(decider: HeldOutDecider, space: Space, chunk: Chunk) -> Floats:
    """Question × part group: to the nearest voter, if the question knows those parts."""
    knows = chunk.questions.actions[:, [parts[0] for parts in decider.fit.nodes.part_groups]] >= 0
    return np.where(knows, decider.new_query(chunk, []).distances(space), np.inf)


def _report(
    run: Run,
    decider: HeldOutDecider,
    served: _ServedRound,
    chunks: Sequence[Chunk],
    folder: str,
) -> Scores | None:
    chunks = with_fields(run, decider, chunks, list(served.choice.steps.values()))
    sums, predicted, confidence = zip(
        *run.each("scoring the choice on fresh rows", partial(_sums, decider, served), chunks),
        strict=True,
    )
    Answers(
        experiences=np.concatenate([chunk.questions.experiences for chunk in chunks]),
        units=np.concatenate([chunk.questions.units for chunk in chunks]),
        truth=np.concatenate([chunk.questions.actions for chunk in chunks]),
        predictions=np.concatenate(predicted),
        confidence=np.concatenate(confidence),
    ).write(run.store, folder)
    summed: Sums = reduce(operator.add, sums)
    others = _other_units(run, decider, served, chunks)
    scores = summed.scores(
        Objective(decider.fit.schema, decider.fit.settings.metric), list(served.choice.steps), others
    )
    return scores.without_calibration() if scores and decider.fit.schema.fixed_folds else scores


def _other_units(
    run: Run, decider: HeldOutDecider, served: _ServedRound, reported: Sequence[Chunk]
) -> Sums | None:
    """Rows of the other folds, if the reported ones lie in too few groups or stretches of time."""
    fit = decider.fit
    units = np.unique(np.concatenate([chunk.questions.units for chunk in reported]))
    is_clustered = fit.schema.group is not None or fit.schema.time is not None
    if not is_clustered or len(units) >= ENOUGH_UNITS or fit.nodes.folds < 3:
        return None
    plain = Situations(run.store, fit.schema, fit.plain_nodes)
    is_other = np.arange(fit.nodes.folds) != REPORT_FOLD
    shares = is_other * SPREAD_ROWS / max(1, sum(plain.nodes.labelled[1:]))
    if not (chunks := chunks_of(draw(run, plain, shares, ASKING_SALT), decider.fit)):
        return None
    chunks = with_fields(run, decider, chunks, list(served.choice.steps.values()))
    results = run.each("measuring how scores vary", partial(_sums, decider, served), chunks)
    others: Sums = reduce(operator.add, (sums for sums, _, _ in results))
    return others


def _sums(decider: HeldOutDecider, served: _ServedRound, chunk: Chunk) -> tuple[Sums, Ints, Floats]:
    asked = chunk.questions
    steps = served.choice.steps
    query = decider.new_query(chunk, list(dict.fromkeys(steps.values())))
    rule = decider.rule(query)

    def novelty(round: Round, batch: Query) -> Novelty:
        return served.familiarity.novelty(batch.distances(round.space))

    decided = decide_steps(
        query, steps, rule, lambda round, batch: outcome_of(batch, round, rule, served.calibration, novelty)
    )
    return (
        decided.sums(rule, asked.actions, asked.weights, asked.units),
        decided.actions["served"],
        decided.confidence,
    )


def _look_for_groups(
    run: Run, decider: HeldOutDecider, plain: Situations, batches: Sequence[Batch], chunks: Sequence[Chunk]
) -> str | None:
    nodes = np.concatenate(run.each("finding neighbours", partial(_nearest_nodes, decider), chunks))
    own = np.concatenate([chunk.questions.experiences for chunk in chunks])
    order = np.concatenate([chunk.places for chunk in chunks]).argsort()
    task = partial(_group_warning, plain, batches, own[order])
    return run.each("looking for groups", task, [nodes[order]])[0]


def _nearest_nodes(decider: HeldOutDecider, chunk: Chunk) -> Ints:
    return decider.new_query(chunk, []).nearest("euclidean", 0, 1)[0][:, 0]


def _group_warning(plain: Situations, batches: Sequence[Batch], own: Ints, nodes: Ints) -> str | None:
    """From rows whose nearest neighbour is one experience: a situation with many has no one neighbour."""
    is_single = (nodes >= 0) & (plain.rows("multiplicity").take(nodes.clip(min=0)) == 1)
    rows = np.flatnonzero(is_single)[:GROUP_PAIRS]
    own = own[rows]
    theirs = plain.firsts.take(nodes[rows])
    stored = Experiences(plain.store, batches)
    columns = [
        *plain.schema.ignored,
        *(feature.name for feature in plain.schema.features if named_like_id(feature.name)),
    ]
    pairs = np.append(own, theirs)
    cells = stored.take(pairs) if columns else [dict[str, object]()] * len(pairs)
    return group_warning(columns, cells[: len(own)], cells[len(own) :], pairs.reshape(2, -1), len(stored))
