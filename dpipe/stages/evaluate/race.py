"""Racing the maps: every one on a few held-out rows, and the best on more."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import product

import numpy as np

from dpipe.cluster.run import Run
from dpipe.rounds.kinds import VOTE_SIZES
from dpipe.rounds.medians import medians_of, pooled
from dpipe.rounds.objective import Objective
from dpipe.rounds.poll import Poll
from dpipe.rounds.round import BINDER_COUNTS
from dpipe.rounds.rule import DecisionRule
from dpipe.rounds.votes import Votes
from dpipe.selection.paper import MapKey, best_maps, is_hopeless
from dpipe.selection.split import visible_folds
from dpipe.space.parts.scale import codes_at
from dpipe.space.points import Floats, Ints
from dpipe.stages.map_search import nearest_at_levels
from dpipe.version.part_group import PartGroup
from dpipe.version.record import Fit
from dpipe.version.situations import Situations
from dpipe_storage.layout import Eigenpairs

# Each step: up to which row it scores, and how many maps run in it.
RACE_STEPS = ((500, None), (2000, 12), (8000, 3))
# With `auto` the race only picks a challenger, which then meets the other rounds on all the rows.
SHORT_RACE_STEPS = (RACE_STEPS[0], (2000, 4))
# Each step builds trees over all the nodes. Beyond so many, that is too dear for a better challenger.
ONE_STEP_NODES = 500_000
TASK_ROWS = 3000
# What a task may hold for all its rows and levels; and for each, its binders' lists and a part's decisions.
TASK_BYTES = 70_000_000
LIST_BYTES = 16 * (max(BINDER_COUNTS) + 1) * max(VOTE_SIZES)
DECISION_BYTES = 4 * (len(BINDER_COUNTS) + 1) * len(VOTE_SIZES)
# These bound the ballots and votes that are counted at once, and the decisions that are marked at once.
VOTE_BYTES = 16 << 20
MARKED_ELEMENTS = 1 << 17
# While a ballot is counted: for itself, for each part of the action, and for each part that it votes on.
BALLOT_BYTES = 80
TALLIED_PART_BYTES = 4
VOTED_PART_BYTES = 36
# For each value in a binder's vote.
VALUE_BYTES = 48


@dataclass(frozen=True)
class WithBinders:
    """Questions with their binders, nearest first."""

    folds: Ints
    binders: Ints  # question × part group × binder
    fallback: Ints  # the decision where the nearest binder has no map
    truth: Ints
    row_weights: Floats

    def __getitem__(self, rows: slice) -> "WithBinders":
        return WithBinders(*(getattr(self, field.name)[rows] for field in fields(self)))


def race(
    run: Run, fit: Fit, asked: WithBinders, baseline: Floats, units: Ints, own: Ints
) -> tuple[dict[MapKey, Floats], dict[MapKey, Floats]]:
    """Each map's scores through binders, and in the first step also from the questions' `own` nodes."""
    situations = Situations(run.store, fit.schema, fit.nodes)
    task = partial(_mark, situations, Objective(fit.schema, fit.settings.metric))
    runners = [(spectrum.epsilon, level) for spectrum in fit.maps.spectra for level in fit.maps.levels]
    row_scores: dict[MapKey, Floats] = {}
    stored: dict[MapKey, Floats] = {}
    row_bytes = LIST_BYTES + DECISION_BYTES * len(fit.schema.parts)
    done = 0
    for end, places in _steps(fit):
        end = min(end, len(units))
        if places is not None:
            runners = [
                key
                for key in best_maps(row_scores)[:places]
                if not is_hopeless(row_scores[key], baseline, units)
            ]
        if end == done or not runners:
            break
        jobs = [
            (epsilon, levels, rows)
            for rows in (slice(start, min(start + TASK_ROWS, end)) for start in range(done, end, TASK_ROWS))
            for epsilon, levels in _by_epsilon(
                runners, (rows.stop - rows.start) * row_bytes, run.plan.workers
            )
        ]
        arguments = [
            (fit.maps.spectrum(epsilon), levels, asked[rows], None if done else own[:end])
            for epsilon, levels, rows in jobs
        ]
        results = run.each(f"scoring {len(runners)} maps on {end:,} rows", task, arguments)
        for (epsilon, levels, _), by_level in zip(jobs, results, strict=True):
            for level, result in zip(levels, by_level, strict=True):
                key = (epsilon, level)
                if done:
                    row_scores[key] = np.concatenate([row_scores[key], result])
                else:
                    row_scores[key] = np.ascontiguousarray(result[..., :-1])
                    stored[key] = result[..., -1]
        done = end
    return row_scores, stored


def _steps(fit: Fit) -> Sequence[tuple[int, int | None]]:
    if fit.settings.method == "paper":
        return RACE_STEPS
    return SHORT_RACE_STEPS[:1] if fit.nodes.count > ONE_STEP_NODES else SHORT_RACE_STEPS


def _by_epsilon(maps: Sequence[MapKey], level_bytes: int, workers: int) -> Iterator[tuple[float, list[int]]]:
    """The levels for each task. They share a search, as far as that fits and leaves no worker idle."""
    most = max(1, min(TASK_BYTES // level_bytes, len(maps) // workers))
    for epsilon in dict.fromkeys(epsilon for epsilon, _ in maps):
        levels = sorted(level for own, level in maps if own == epsilon)
        for share in np.array_split(levels, -(-len(levels) // most)):
            yield epsilon, share.tolist()


def _mark(
    situations: Situations, objective: Objective, job: tuple[Eigenpairs, list[int], WithBinders, Ints | None]
) -> list[Floats]:
    asked = job[2]
    return [
        np.concatenate(
            [
                objective.row_scores(
                    predicted[rows], asked.truth[rows, None, None], asked.row_weights[rows, None, None]
                )
                for rows in _slices(len(predicted), MARKED_ELEMENTS / predicted[0].size)
            ]
        )
        for predicted in predict_in_maps(situations, objective, *job)
    ]


def predict_in_maps(
    situations: Situations,
    objective: Objective,
    spectrum: Eigenpairs,
    levels: Sequence[int],
    asked: WithBinders,
    own: Ints | None = None,
) -> Ints:
    """Level × question × k × λ × part, from one search at the largest k and λ for all the folds.

    With the questions' `own` nodes, one more column after the λ has the vote of each one's own nearest.
    """
    schema = objective.schema
    ways = len(BINDER_COUNTS) + (own is not None)
    predicted = np.empty((len(levels), len(asked.folds), len(VOTE_SIZES), ways, len(schema.parts)), np.int32)
    masks = visible_folds(np.arange(situations.nodes.folds))
    priors = np.concatenate([situations.prior.votes(int(mask)).totals for mask in masks])
    # One part group at a time, so that memory does not grow with their number.
    for part_group in PartGroup.all_of(situations):
        parts = part_group.parts
        narrowed = replace(objective, schema=replace(schema, parts=tuple(schema.parts[p] for p in parts)))
        binders = asked.binders[:, part_group.index]
        if own is not None:
            # As a last binder, beyond every λ, a node shares the search and has no say in the others' votes.
            binders = np.column_stack([binders, own])
        pairs, visible, by_level = _listed(part_group, spectrum, levels, binders, asked.folds)
        known = part_group.ballots(binders, visible_folds(asked.folds)).known
        # Only questions of one shard and one fold share what they read, so they are counted together.
        order = np.lexsort((asked.folds, situations.offsets.searchsorted(binders[:, 0], "right")))
        for piece in _slices(len(binders), VOTE_BYTES / _question_bytes(part_group)):
            rows = order[piece]
            used, places = np.unique(pairs[rows], return_inverse=True)
            shares = priors[:, part_group.columns][asked.folds[rows].repeat(len(VOTE_SIZES))]
            prior = Votes(part_group.values, shares, np.empty(0, int))
            rule = DecisionRule(narrowed, prior, np.empty(0, int), whole=False)
            for at_level, lists in zip(predicted, by_level, strict=True):
                ballots = part_group.ballots(lists[used], visible[used])
                poll = Poll(ballots, places.reshape(len(rows), -1), known[rows])
                decided = _decide(poll, rule, asked.fallback[rows][:, parts], ways)
                at_level[rows[:, None], :, :, parts] = np.moveaxis(decided, -1, 1)
        del by_level
    return predicted


def _slices(count: int, most: float) -> list[slice]:
    step = max(1, int(most))
    return [slice(start, start + step) for start in range(0, count, step)]


def _question_bytes(part_group: PartGroup) -> float:
    parts = len(part_group.situations.schema.parts)
    ballot = BALLOT_BYTES + TALLIED_PART_BYTES * parts + VOTED_PART_BYTES * len(part_group.parts)
    ballots = max(VOTE_SIZES) * part_group.ballots_per_node
    return max(BINDER_COUNTS) * (ballots * ballot + VALUE_BYTES * len(VOTE_SIZES) * part_group.values.count)


def _listed(
    part_group: PartGroup, spectrum: Eigenpairs, levels: Sequence[int], binders: Ints, folds: Ints
) -> tuple[Ints, Ints, list[Ints]]:
    """Voters depend on the binder and the hidden fold. Each binder's pair; each pair's folds and voters."""
    pairs, places = np.unique(binders.astype(np.int64) << 8 | folds[:, None], return_inverse=True)
    visible = visible_folds(pairs & 0xFF)
    return (
        places.reshape(binders.shape),
        visible,
        nearest_at_levels(part_group, spectrum, levels, pairs >> 8, visible, max(VOTE_SIZES)),
    )


def _decide(poll: Poll, rule: DecisionRule, fallback: Ints, ways: int) -> Ints:
    """Question × k × λ × part. The rule has a row for each question and k."""
    # After the λ comes the last binder alone, whether or not it is a voter.
    last = Poll(poll.ballots, poll.binders[:, -1:], np.ones_like(poll.known[:, -1:]))
    pools = [*((poll, count) for count in BINDER_COUNTS), (last, 1)][:ways]
    decided = np.empty((len(fallback), len(VOTE_SIZES), ways, fallback.shape[1]), np.int32)
    values = poll.ballots.values
    counted = poll.ballots.count_each(VOTE_SIZES)
    for j, (own, count) in enumerate(pools):
        votes = own.pool(counted, count)
        by_size = Votes(values, votes.totals.reshape(-1, values.count), votes.turns.reshape(-1, values.count))
        decided[:, :, j] = rule.choose(by_size).reshape(len(fallback), len(VOTE_SIZES), -1)
    for part, (i, k) in product(values.amounts, enumerate(VOTE_SIZES)):
        medians = medians_of(poll.ballots, poll.ballots.portions(k), part)
        for j, (own, count) in enumerate(pools):
            decided[:, i, j, part] = codes_at(pooled(own, medians, count).centres)
    mapped = np.column_stack([own.mapped for own, _ in pools])
    return np.where(mapped[:, None, :, None], decided, fallback[:, None, None])
