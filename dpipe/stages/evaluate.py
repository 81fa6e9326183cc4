"""The evaluate stage: race the maps on held-out rows, choose, then report on rows that no choice saw."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpipe.query.situations import Situations
from dpipe.query.version import Evaluation
from dpipe.rounds.round import VOTE_SIZES, Round
from dpipe.selection.choose import Choice, MapKey, best_maps, choose, first_round, is_hopeless, scores_of
from dpipe.selection.scores import Gain, Scores, Sums, row_scores
from dpipe.selection.split import REPORT_FOLD, visible_folds
from dpipe.space.points import Floats, Ints
from dpipe.stages.questions import Questions, ask, part_weights, predict_in_map
from dpipe.stages.run import Run
from storage.arrays import write_array
from storage.layout import Eigenpairs, Graph, Maps

# Each heat of the race: up to which row it scores, and how many maps run in it.
HEATS = ((500, None), (2000, 12), (8000, 3))
REPORT_ROWS = 10_000
TASK_ROWS = 3000
# Unfamiliar is this many times as far from a voter as all but a hundredth of the held-out rows are.
FAMILIAR_MARGIN = 1.5


def evaluate_rounds(run: Run, situations: Situations, graph: Graph, maps: Maps, folder: str) -> Evaluation:
    task = partial(ask, situations, graph.scan, _shares(situations), run.settings.seed)
    asked = Questions.join(run.each("asking held-out rows", task, range(len(graph.shards))))
    choosing, reported = asked[asked.folds != REPORT_FOLD][: HEATS[-1][0]], asked[asked.folds == REPORT_FOLD]

    weights = part_weights(situations)
    euclidean = row_scores(choosing.euclidean, choosing.truth[:, None], weights)
    majority = row_scores(_plain(situations, choosing, None), choosing.truth, weights)
    first = first_round(euclidean, majority)
    fallback, baseline = _plain(situations, choosing, first), scores_of(first, euclidean, majority)
    raced = _race(run, situations, maps, choosing, fallback, baseline)
    choice = choose(euclidean, majority, raced, choosing.units, cautious=run.settings.method != "paper")
    if raced:
        _write_grid(run, folder, maps, euclidean, raced)

    scores, peak_gain = _report(run, situations, maps, choice, reported, folder)
    familiar = tuple(_familiar(distances, graph) for distances in asked.distances.T)
    return Evaluation(folder, choice, scores, peak_gain, familiar)


def _familiar(distances: Floats, graph: Graph) -> float:
    distances = distances[np.isfinite(distances)]
    usual = float(np.quantile(distances, 0.99)) if len(distances) else graph.reach
    return FAMILIAR_MARGIN * max(usual, graph.spacing)


def _shares(situations: Situations) -> Floats:
    """How much of each fold to ask."""
    prior, schema = situations.prior, situations.schema
    labelled = np.add.reduceat(prior.counts, prior.values.offsets, axis=1).max(axis=1)
    if len(labelled) < 3:
        folds = 0  # with one fold set aside and one asked, nobody would be left to vote
    elif schema.time is not None:
        folds = 1  # an earlier fold would be answered from its future
    elif schema.group is not None:
        folds = len(labelled)  # however many rows a fold has, it may have few groups
    else:
        folds = int(labelled[1:].cumsum().searchsorted(HEATS[-1][0])) + 1
    shares = np.zeros(len(labelled))
    shares[1 : 1 + folds] = HEATS[-1][0] / max(1, labelled[1 : 1 + folds].sum())
    shares[REPORT_FOLD] = REPORT_ROWS / max(1, labelled[REPORT_FOLD])
    return shares


def _plain(situations: Situations, asked: Questions, round: Round | None) -> Ints:
    """The predictions of a round that needs no map. None is the most common action."""
    if round is None or round.kind == "majority":
        return situations.prior.most_common(visible_folds(asked.folds))
    return asked.euclidean[:, VOTE_SIZES.index(round.k)]


def _race(
    run: Run, situations: Situations, maps: Maps, asked: Questions, fallback: Ints, baseline: Floats
) -> dict[MapKey, Floats]:
    spectra = {spectrum.epsilon: spectrum for spectrum in maps.spectra}
    runners = [(epsilon, level) for epsilon in spectra for level in maps.levels]
    scores: dict[MapKey, Floats] = {}
    done = 0
    for end, places in HEATS:
        end = min(end, len(asked))
        if end == done:
            break
        if places is not None:
            runners = [
                key
                for key in best_maps(scores, places)
                if not is_hopeless(scores[key], baseline, asked.units)
            ]
        if not runners:
            break
        jobs = [(key, rows) for key in runners for rows in _slices(done, end)]
        arguments = [
            (spectra[epsilon], level, asked[rows], fallback[rows]) for (epsilon, level), rows in jobs
        ]
        results = run.each(
            f"scoring {len(runners)} maps on {end:,} rows", partial(_score, situations), arguments
        )
        for (key, _), result in zip(jobs, results, strict=True):
            scores[key] = np.concatenate([scores[key], result]) if key in scores else result
        done = end
    return scores


def _slices(start: int, stop: int) -> list[slice]:
    return [slice(first, min(first + TASK_ROWS, stop)) for first in range(start, stop, TASK_ROWS)]


def _score(situations: Situations, job: tuple[Eigenpairs, int, Questions, Ints]) -> Floats:
    truth = job[2].truth[:, None, None]
    return row_scores(predict_in_map(situations, *job), truth, part_weights(situations))


def _report(
    run: Run, situations: Situations, maps: Maps, choice: Choice, asked: Questions, folder: str
) -> tuple[Scores | None, Gain | None]:
    # With one fold, hiding it leaves nobody to vote.
    if not len(asked) or situations.nodes.folds < 2:
        return None, None
    first, last, weights = choice.rounds[0], choice.rounds[-1], part_weights(situations)
    predicted = {round: _plain(situations, asked, round) for round in (first, choice.euclidean)}
    for round in {last, choice.peak or first} - predicted.keys():
        jobs = [(asked[rows], predicted[first][rows]) for rows in _slices(0, len(asked))]
        task = partial(_predict, situations, maps.spectrum(round.epsilon), round)
        predicted[round] = np.concatenate(run.each("scoring the choice on fresh rows", task, jobs))
    write_array(run.store, f"{folder}/experiences", asked.experiences, ["question"])
    write_array(run.store, f"{folder}/predictions", predicted[last], ["question", "part"])

    euclidean, gain = predicted[choice.euclidean], None
    if choice.peak is not None:
        peak, plain = (row_scores(p, asked.truth, weights) for p in (predicted[choice.peak], euclidean))
        gain = Gain.of(peak - plain, asked.units)
    sums = Sums.of(
        predicted[last], euclidean, _plain(situations, asked, None), asked.truth, weights, asked.units
    )
    return sums.scores([part.name for part in situations.schema.parts]), gain


def _predict(situations: Situations, spectrum: Eigenpairs, round: Round, job: tuple[Questions, Ints]) -> Ints:
    return predict_in_map(situations, spectrum, round.level, *job, [round.k], [round.binders])[:, 0, 0]


def _write_grid(run: Run, folder: str, maps: Maps, euclidean: Floats, raced: dict[MapKey, Floats]) -> None:
    """Every candidate's mean score on the first heat's rows."""
    rows = HEATS[0][0]
    grid: Sequence[Sequence[Floats]] = [
        [raced[spectrum.epsilon, level][:rows].mean(axis=0) for level in maps.levels]
        for spectrum in maps.spectra
    ]
    write_array(run.store, f"{folder}/map_scores", np.array(grid), ["epsilon", "level", "k", "binders"])
    write_array(run.store, f"{folder}/euclidean_scores", euclidean[:rows].mean(axis=0), ["k"])
