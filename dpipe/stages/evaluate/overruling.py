"""Two choices beside that of the round: how empty cells are matched, and what a library of cases serves."""

from dataclasses import replace

import numpy as np

from dpipe.learn.sample import Sample
from dpipe.rounds.round import Round
from dpipe.selection.choose import Choice, champion, champion_of
from dpipe.selection.empties import tells_of_actions
from dpipe.space.encoder import Encoder
from dpipe.stages.evaluate.selecting import Trial
from dpipe.version.empties import stored_empties
from dpipe.version.node_index import RARE_COUNT


def telling_empties(encoder: Encoder, rows: Sample) -> tuple[str, ...]:
    """The features whose empty cells go with other actions than their filled ones do."""
    empties = stored_empties(encoder, rows.points).T
    features = zip(encoder.schema.features, empties, strict=True)
    return tuple(feature.name for feature, is_empty in features if tells_of_actions(is_empty, rows.actions))


def with_best_empties(trial: Trial, choice: Choice) -> Trial:
    """The trial's way with empty cells stands, unless it is better to take none of them as values, or all."""
    examiner, served = trial.examiner, choice.rounds[-1]
    schema = examiner.fit.schema
    has_empties = np.asarray(stored_empties(Encoder(schema), trial.questions.points).any(axis=0))
    every = tuple(feature.name for feature, has in zip(schema.features, has_empties, strict=True) if has)
    trials = {examiner.empty_as_value: trial}
    for names in ((), every):
        if names not in trials:
            trials[names] = Trial(trial.run, replace(examiner, empty_as_value=names), trial.questions)
    if len(trials) == 1:
        return trial
    # Under the paper's method, the race has scored the maps but not kept their decisions.
    for each in trials.values():
        each.mark([examiner.fallback, served])
    marks = {names: each.marks[served] for names, each in trials.items()}
    return trials[champion_of(list(trials), marks, trial.questions.units)]


def for_a_library(trial: Trial, choice: Choice) -> Choice:
    """Where most values are too rare to win a vote, the nearest experience decides, unless a round beats it.

    Hiding such an experience hides its action too, so all rounds score about 0, and luck would choose.
    """
    fit, winner = trial.examiner.fit, choice.rounds[-1]
    if all(RARE_COUNT * len(part.values) < fit.nodes.experiences for part in fit.schema.parts):
        return choice
    nearest = Round(kind="weighted" if fit.has_given_distance else "euclidean", k=1)
    trial.mark([nearest, winner])
    if champion(nearest, {winner: choice.candidates}, trial.marks, trial.questions.units) == winner:
        return choice
    return replace(choice, rounds=(nearest,), steps=choice.steps | {"served": nearest})
