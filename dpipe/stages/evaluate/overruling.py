"""Two choices beside that of the round: how empty cells are matched, and what a library of cases serves."""

from dataclasses import replace

import numpy as np

from dpipe.learn.sample import Sample
from dpipe.rounds.round import Round
from dpipe.rounds.votes import Values
from dpipe.selection.choose import Choice, champion, champion_of
from dpipe.selection.empties import tells_of_actions
from dpipe.space.encoder import Encoder
from dpipe.space.parts.kinds import kind_of_part
from dpipe.stages.evaluate.selecting import Comparison
from dpipe.version.empties import stored_empties
from dpipe.version.node_index import RARE_COUNT


def telling_empties(encoder: Encoder, rows: Sample) -> tuple[str, ...]:
    """The features whose empty cells go with other actions than their filled ones do."""
    empties = stored_empties(encoder, rows.points).T
    features = zip(encoder.schema.features, empties, strict=True)
    taken = Values.of(encoder.schema).of_actions(rows.actions)
    return tuple(feature.name for feature, is_empty in features if tells_of_actions(is_empty, taken))


def with_best_empties(comparison: Comparison, choice: Choice) -> Comparison:
    """The trial's way with empty cells stands, unless it is better to take none of them as values, or all."""
    decider = comparison.decider
    served = choice.rounds[-1]
    schema = decider.fit.schema
    has_empties = np.asarray(stored_empties(Encoder(schema), comparison.questions.points).any(axis=0))
    every = tuple(feature.name for feature, has in zip(schema.features, has_empties, strict=True) if has)
    comparisons = {decider.empty_as_value: comparison}
    for names in ((), every):
        if names not in comparisons:
            comparisons[names] = Comparison(
                comparison.run, replace(decider, empty_as_value=names), comparison.questions
            )
    if len(comparisons) == 1:
        return comparison
    # Under the paper's method, the race has scored the maps but not kept their decisions.
    for each in comparisons.values():
        each.score([decider.fallback, served])
    row_scores = {names: each.row_scores[served] for names, each in comparisons.items()}
    return comparisons[champion_of(list(comparisons), row_scores, comparison.questions.units)]


def for_a_library(comparison: Comparison, choice: Choice) -> Choice:
    """Where most values are too rare to win a vote, the nearest experience decides, unless a round beats it.

    Hiding such an experience hides its action too, so all rounds score about 0, and luck would choose.
    """
    fit = comparison.decider.fit
    winner = choice.rounds[-1]
    if all(
        RARE_COUNT * len(part.values) < fit.nodes.experiences or kind_of_part(part).is_estimated
        for part in fit.schema.parts
    ):
        return choice
    nearest = Round(kind="weighted" if fit.has_given_distance else "euclidean", k=1)
    comparison.score([nearest, winner])
    if (
        champion(nearest, {winner: choice.candidates}, comparison.row_scores, comparison.questions.units)
        == winner
    ):
        return choice
    return replace(choice, rounds=(nearest,), steps=choice.steps | {"served": nearest})
