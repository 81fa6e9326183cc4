"""What the report says first: how often the decisions are right, against what, and whether to trust that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from dpipe.errors import counted
from dpipe.report.limits import clipped
from dpipe.report.wording import FEW_ROWS, MISSED_GAIN, USEFUL_GAIN, Json, unscored_reason
from dpipe.selection.scores import Gain

Tone = Literal["good", "doubtful", "poor"]


@dataclass(frozen=True)
class Headline:
    tone: Tone
    title: str
    sentences: list[str]


def write_headline(info: Json, baseline: Mapping[str, str]) -> Headline:
    """`info` is what `dpipe info --json` prints, and `baseline` is the action that is always given."""
    if reason := unscored_reason(info):
        return Headline("doubtful", "These rows cannot tell how good the decisions are", [reason])
    scores = info["held_out"]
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
    if gain.is_clear and gain.mean >= USEFUL_GAIN:
        return "good", f"{counted(round(100 * gain.mean), 'point')} better than {always}"
    if gain.is_clear:
        return "doubtful", f"Less than one point better than {always}"
    if gain.is_below(0):
        return "poor", f"Worse than {always}"
    if gain.mean >= USEFUL_GAIN:
        return "doubtful", f"Not clearly better than {always}"
    if gain.is_below(MISSED_GAIN):
        return "poor", f"No better than {always}"
    return "doubtful", f"No better than {always}, on too few rows to be sure"


def _how_often(scores: Json) -> str:
    score = f"{scores['score']:.1%}"
    whole = f"{scores['exact_match']:.1%}"
    parts = len(scores["part_scores"])
    right = f"is right in {whole} of the rows"
    if parts > 1:
        right = f"gets all {parts:,} parts of the action right in {whole} of the rows"
    if scores["with_costs"]:
        return f"dpipe {right}, and scores {score} when each mistake counts by its cost."
    if scores["metric"] == "balanced":
        return f"dpipe {right}, and scores {score} when rare values count as much as common ones."
    if scores["metric"] == "exact" or parts == 1:
        return f"dpipe {right}."
    return f"dpipe {right}. Its score, the share of the parts that are right, is {score}."


def _against(scores: Json, always: str) -> str:
    return (
        f"By comparison, {always} scores {scores['majority_score']:.1%}, and a plain vote of the most "
        f"similar rows scores {scores['euclidean_score']:.1%}."
    )


def _trust(info: Json) -> str:
    scores = info["held_out"]
    low, high = scores["interval"]
    rows = counted(scores["rows"], "row")
    likely = f"on new rows like them it is likely between {low:.1%} and {high:.1%}."
    trust = f"The score was measured on {rows} whose actions dpipe had not seen, and {likely}"
    if scores["rows"] < FEW_ROWS:
        trust = f"The score is rough, because it was measured on only {rows} held out for testing: {likely}"
    if info["selection"]["warnings"]:
        return f"{trust} Read the warning below before you rely on it."
    return trust
