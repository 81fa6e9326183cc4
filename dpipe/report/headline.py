"""What the report says first: how good the decisions are, against what, and whether to trust that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from dpipe.errors import counted
from dpipe.report.limits import clipped
from dpipe.report.wording import (
    FEW_ROWS,
    MISSED_GAIN,
    USEFUL_GAIN,
    Json,
    baseline_name,
    categories_of,
    error_of,
    error_of_median,
    figure,
    gain_unit,
    is_judged_by_cost,
    unscored_reason,
)
from dpipe.selection.intervals import Gain

Tone = Literal["good", "doubtful", "poor"]
NAMED_AMOUNTS = 3
WITHOUT_ACTION = (
    "The map, the neighbours, the spectrum and the graph are below. There are no scores, mistakes or learned "
    "weights, because those need known actions."
)


@dataclass(frozen=True)
class Headline:
    tone: Tone
    title: str
    sentences: list[str]


def write_headline(info: Json, baseline: Mapping[str, str]) -> Headline:
    """`info` is what `dpipe info --json` prints, and `baseline` is the action that is always given."""
    if reason := unscored_reason(info):
        if not info["action"]:
            title = f"A map of {counted(info['fitted_experiences'], 'row')}, with no action to decide"
            return Headline("good", title, [reason, WITHOUT_ACTION])
        return Headline("doubtful", "These rows cannot tell how good the decisions are", [reason])
    scores = info["held_out"]
    if scores["amounts"]:
        tone, title = _judge(scores, baseline_name(scores))
        return Headline(tone, title, [_how_far(scores), _against_median(scores), _trust(info)])
    always = _always(baseline)
    tone, title = _judge(scores, always)
    return Headline(tone, title, [_how_often(scores), _against(scores, always), _trust(info)])


def beats_baseline(info: Json) -> bool:
    """Whether the held-out rows show that the features say anything about the action."""
    return info["held_out"] is not None and Gain(**info["held_out"]["gain_over_majority"]).is_clear


def _always(baseline: Mapping[str, str]) -> str:
    if len(baseline) != 1:
        return "always giving the same action"
    (value,) = baseline.values()
    return f"always answering “{clipped(value)}”"


def _judge(scores: Json, always: str) -> tuple[Tone, str]:
    gain = Gain(**scores["gain_over_majority"])
    is_useful = gain.mean > 0 and gain.mean >= USEFUL_GAIN * gain_unit(scores)
    if gain.is_clear and is_useful:
        if is_judged_by_cost(scores):
            return "good", f"{_saved(scores):.0%} lower cost than {always}"
        if not categories_of(scores):
            return "good", f"{gain.mean / (1 - scores['majority_score']):.0%} less error than {always}"
        return "good", f"{counted(round(100 * gain.mean), 'point')} better than {always}"
    if gain.is_clear:
        unit = "percent" if is_judged_by_cost(scores) else "point"
        return "doubtful", f"Less than one {unit} better than {always}"
    if gain.is_below(0):
        return "poor", f"Worse than {always}"
    if is_useful:
        return "doubtful", f"Not clearly better than {always}"
    if gain.is_below(MISSED_GAIN * gain_unit(scores)):
        return "poor", f"No better than {always}"
    return "doubtful", f"No better than {always}, on too few rows to be sure"


def _saved(scores: Json) -> float:
    return float(1 - scores["costs"]["served"]["mean"] / (scores["costs"]["majority"]["mean"] or 1))


def _how_often(scores: Json) -> str:
    score = f"{scores['score']:.1%}"
    whole = f"{scores['exact_match']:.1%}"
    parts = len(scores["part_scores"])
    right = f"is right in {whole} of the rows"
    if parts > 1:
        right = f"gets all {parts:,} parts of the action right in {whole} of the rows"
    if scores["costs"]:
        return f"dpipe {right}, and its mean cost is {figure(scores['costs']['served']['mean'])} a decision."
    if scores["with_costs"]:
        return f"dpipe {right}, and scores {score} when each mistake counts by its cost."
    if scores["metric"] == "balanced":
        return f"dpipe {right}, and scores {score} when rare values count as much as common ones."
    if scores["metric"] == "exact" or parts == 1:
        return f"dpipe {right}."
    return f"dpipe {right}. Its score, the share of the parts that are right, is {score}."


def _against(scores: Json, always: str) -> str:
    if scores["costs"]:
        usual, plain = (figure(scores["costs"][step]["mean"]) for step in ("majority", "euclidean"))
        return (
            f"By comparison, {always} costs {usual}, and a plain vote of the most similar rows costs {plain}."
        )
    return (
        f"By comparison, {always} scores {scores['majority_score']:.1%}, and a plain vote of the most "
        f"similar rows scores {scores['euclidean_score']:.1%}."
    )


def _how_far(scores: Json) -> str:
    named = list(scores["amounts"].items())[:NAMED_AMOUNTS]
    errors = _joined([f"{error_of(own)} for “{clipped(name)}”" for name, own in named])
    if len(named) < len(scores["amounts"]):
        errors += f", the first {len(named)} of {len(scores['amounts']):,} amounts"
    if not (categories := categories_of(scores)):
        return f"dpipe has a mean absolute error of {errors}."
    which = f"“{clipped(categories[0])}”" if len(categories) == 1 else f"all {len(categories):,} categories"
    return (
        f"dpipe gets {which} right in {scores['exact_match']:.1%} of the rows, and has a mean absolute error "
        f"of {errors}."
    )


def _against_median(scores: Json) -> str:
    named = list(scores["amounts"].values())[:NAMED_AMOUNTS]
    median = f"the median, {named[0]['median']:,.12g}," if len(named) == 1 else "the medians"
    against = (
        f"By comparison, always answering {median} has an error of {_joined([*map(error_of_median, named)])}"
    )
    if _error_interval(scores):
        return f"{against}."
    return (
        f"{against}; over the whole action dpipe scores {scores['score']:.1%}, and {baseline_name(scores)} "
        f"scores {scores['majority_score']:.1%}."
    )


def _joined(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _error_interval(scores: Json) -> list[str]:
    """The score's interval in the unit of an action that is one amount. Empty if there is no such unit."""
    if len(scores["amounts"]) != 1 or categories_of(scores) or scores["majority_score"] >= 1:
        return []
    (own,) = scores["amounts"].values()
    unit = own["error_of_median"] / (1 - scores["majority_score"])
    # A score caps wild errors, and its interval then says nothing of their mean.
    if not math.isclose(unit * (1 - scores["score"]), own["mean_absolute_error"], rel_tol=0.01):
        return []
    return [figure(unit * (1 - end)) for end in reversed(scores["interval"])]


def _trust(info: Json) -> str:
    scores = info["held_out"]
    errors = _error_interval(scores)
    low, high = errors or (f"{end:.1%}" for end in scores["interval"])
    subject = "dpipe's error" if errors else "The score"
    if scores["costs"] and not scores["amounts"]:
        low, high = map(figure, scores["costs"]["served"]["interval"])
        subject = "The cost"
    rows = counted(scores["rows"], "row")
    likely = f"on new rows like them it is likely between {low} and {high}."
    unseen = "amounts it" if errors else "actions dpipe"
    trust = f"{subject} was measured on {rows} whose {unseen} had not seen, and {likely}"
    if scores["rows"] < FEW_ROWS:
        trust = f"{subject} is rough, because it was measured on only {rows} held out for testing: {likely}"
    if info["selection"]["warnings"]:
        return f"{trust} Read the warning below before you rely on it."
    return trust
