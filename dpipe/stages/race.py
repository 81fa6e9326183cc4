"""Racing the maps: every one on a few held-out rows, and the best on more."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import product

import numpy as np

from dpipe.query.electorate import Electorate
from dpipe.query.situations import Situations
from dpipe.query.version import Fit
from dpipe.rounds.objective import Objective
from dpipe.rounds.policy import Policy
from dpipe.rounds.poll import Poll
from dpipe.rounds.round import BINDER_COUNTS, VOTE_SIZES
from dpipe.rounds.votes import Votes
from dpipe.selection.paper import MapKey, best_maps, is_hopeless
from dpipe.selection.split import visible_folds
from dpipe.space.points import Floats, Ints
from dpipe.stages.map_search import nearest_in_map
from dpipe.stages.run import Run
from dpipe_storage.layout import Eigenpairs

# Each heat: up to which row it scores, and how many maps run in it.
HEATS = ((500, None), (2000, 12), (8000, 3))
# With `auto` the race only picks a challenger, which then meets the other rounds on all the rows.
QUALIFYING_HEATS = (HEATS[0], (2000, 4))
TASK_ROWS = 3000
VOTE_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Bound:
    """Questions with their binders, nearest first."""

    folds: Ints
    binders: Ints  # question × electorate × binder
    fallback: Ints  # the decision where the nearest binder has no map
    truth: Ints
    stakes: Floats

    def __getitem__(self, rows: slice) -> "Bound":
        return Bound(*(getattr(self, field.name)[rows] for field in fields(self)))


def race(
    run: Run, fit: Fit, asked: Bound, baseline: Floats, units: Ints, own: Ints
) -> tuple[dict[MapKey, Floats], dict[MapKey, Floats]]:
    """Each map's marks through binders, and in the first heat also from the questions' `own` nodes."""
    situations = Situations(run.store, fit.schema, fit.nodes)
    task = partial(_mark, situations, Objective(fit.schema, fit.settings.metric))
    runners = [(spectrum.epsilon, level) for spectrum in fit.maps.spectra for level in fit.maps.levels]
    marks: dict[MapKey, Floats] = {}
    stored: dict[MapKey, Floats] = {}
    done = 0
    for end, places in HEATS if fit.settings.method == "paper" else QUALIFYING_HEATS:
        end = min(end, len(units))
        if places is not None:
            runners = [
                key for key in best_maps(marks)[:places] if not is_hopeless(marks[key], baseline, units)
            ]
        if end == done or not runners:
            break
        jobs = list(product(runners, range(done, end, TASK_ROWS)))
        arguments = [
            (
                fit.maps.spectrum(epsilon),
                level,
                asked[start : min(start + TASK_ROWS, end)],
                None if done else own[:end],
            )
            for (epsilon, level), start in jobs
        ]
        for (key, _), result in zip(
            jobs, run.each(f"scoring {len(runners)} maps on {end:,} rows", task, arguments), strict=True
        ):
            if done:
                marks[key] = np.concatenate([marks[key], result])
            else:
                marks[key], stored[key] = np.ascontiguousarray(result[..., :-1]), result[..., -1]
        done = end
    return marks, stored


def _mark(
    situations: Situations, objective: Objective, job: tuple[Eigenpairs, int, Bound, Ints | None]
) -> Floats:
    asked = job[2]
    return objective.marks(
        predict_in_map(situations, objective, *job), asked.truth[:, None, None], asked.stakes[:, None, None]
    )


def predict_in_map(
    situations: Situations,
    objective: Objective,
    spectrum: Eigenpairs,
    level: int,
    asked: Bound,
    own: Ints | None = None,
) -> Ints:
    """Question × k × λ × part, part by part, from one search at the largest k and λ for all the folds.

    With the questions' `own` nodes, one more column after the λ has the vote of each one's own nearest.
    """
    values, electorates = objective.values, Electorate.all_of(situations)
    ways = len(BINDER_COUNTS) + (own is not None)
    predicted = np.empty((len(asked.folds), len(VOTE_SIZES), ways, len(values.sizes)), np.int32)
    if own is not None:
        # As a last binder, beyond every λ, a node shares the search and has no say in the others' votes.
        last = np.broadcast_to(own[:, None, None], (*asked.binders.shape[:2], 1))
        asked = replace(asked, binders=np.concatenate([asked.binders, last], axis=2))
    listed = [_listed(electorate, spectrum, level, asked) for electorate in electorates]
    priors = np.concatenate(
        [
            situations.prior.votes(int(mask)).totals
            for mask in visible_folds(np.arange(situations.nodes.folds))
        ]
    )
    columns = [electorate.columns for electorate in electorates]
    step = max(
        1, VOTE_ELEMENTS // (max(BINDER_COUNTS) * (values.count + max(VOTE_SIZES) * len(values.sizes)))
    )
    for rows in (slice(start, start + step) for start in range(0, len(predicted), step)):
        polls = [
            _poll(e, asked[rows], places[rows], *lists)
            for e, (places, *lists) in zip(electorates, listed, strict=True)
        ]
        policy = Policy(
            objective,
            Votes(values, priors[asked.folds[rows]], np.empty(0, int)),
            np.empty(0, int),
            whole=False,
        )
        pools = [(polls, count) for count in BINDER_COUNTS] + [([_of_last(poll) for poll in polls], 1)]
        mapped = [_by_part(electorates, pooled) for pooled, _ in pools]
        for i, k in enumerate(VOTE_SIZES):
            counted = [poll.ballots.count(k) for poll in polls]
            for j, (pooled, count) in enumerate(pools[:ways]):
                votes = Votes.join(
                    values,
                    columns,
                    [poll.pool(each, count) for poll, each in zip(pooled, counted, strict=True)],
                )
                predicted[rows, i, j] = np.where(mapped[j], policy.choose(votes), asked.fallback[rows])
    return predicted


def _listed(
    electorate: Electorate, spectrum: Eigenpairs, level: int, asked: Bound
) -> tuple[Ints, Ints, Ints]:
    """Voters depend on the binder and the hidden fold. Each binder's pair; each pair's folds and voters."""
    binders = asked.binders[:, electorate.index]
    pairs, places = np.unique(binders.astype(np.int64) << 8 | asked.folds[:, None], return_inverse=True)
    visible = visible_folds(pairs & 0xFF)
    return (
        places.reshape(binders.shape),
        visible,
        nearest_in_map(electorate, spectrum, level, pairs >> 8, visible, max(VOTE_SIZES)),
    )


def _poll(electorate: Electorate, asked: Bound, pairs: Ints, visible: Ints, lists: Ints) -> Poll:
    used, places = np.unique(pairs, return_inverse=True)
    known = electorate.ballots(asked.binders[:, electorate.index], visible_folds(asked.folds)).known
    return Poll(electorate.ballots(lists[used], visible[used]), places.reshape(pairs.shape), known)


def _of_last(poll: Poll) -> Poll:
    """The last binder alone, whether or not it is a voter."""
    return Poll(poll.ballots, poll.binders[:, -1:], np.ones_like(poll.known[:, -1:]))


def _by_part(electorates: Sequence[Electorate], polls: Sequence[Poll]) -> Ints:
    owners = {
        part: poll for electorate, poll in zip(electorates, polls, strict=True) for part in electorate.parts
    }
    return np.column_stack([owners[part].mapped for part in sorted(owners)])
