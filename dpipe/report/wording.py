"""The verdict in plain words, from the objects that `--json` prints. The terminal and the page share it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from dpipe.errors import counted
from dpipe.query.roster import NO_SCORE
from dpipe.report.limits import clipped
from dpipe.rounds.confidence import COVERAGE
from dpipe.rounds.kinds import ROUND_KINDS
from dpipe.selection.intervals import Gain
from dpipe.version.record import why_no_action

Json = Mapping[str, Any]

# A gain over always giving the most common action is of little use below this.
USEFUL_GAIN = 0.01
# A verdict denies a gain only if the interval rules out one of this size.
MISSED_GAIN = 0.05
FEW_ROWS = 100
LOW_RECALL = 0.95
LOPSIDED = 0.8
METRICS = {
    "score": "the share of the action that is right",
    "balanced": "balanced: rare values count as much as common ones",
    "exact": "the share of actions with every part right",
}
AMOUNT_METRIC = "the share of the median's absolute error that is removed"
STEPS = {name: kind.step for name, kind in ROUND_KINDS.items() if kind.step}
BY_POLICY = (
    "This version decides by the values of its policy. The scores are those of a vote, which is not served, "
    "and say only how often it repeats the actions that were taken. Judge the policy by the rewards it earns."
)


def unscored_reason(info: Json) -> str | None:
    """Why no score says how good this version's decisions are, if none does."""
    if not info["action"]:
        return why_no_action(info["awaited"])
    if info["policy"]:
        return BY_POLICY
    if NO_SCORE in info["warnings"]:
        return NO_SCORE
    if info["held_out"] is None:
        return "There are too few rows or groups to hold any out, so the score is unknown."
    return None


def verdicts(info: Json) -> list[str]:
    if reason := unscored_reason(info):
        return [reason]
    return [_verdict(info), *([_diffusion_verdict(info)] if "diffusion" in info["held_out"]["steps"] else [])]


def categories_of(scores: Json) -> list[str]:
    """The parts that are no amounts. Beside an amount, only those that the rows know."""
    amounts = scores["amounts"]
    parts = scores["part_scores"].items()
    return [name for name, score in parts if not amounts or (name not in amounts and score is not None)]


def is_judged_by_cost(scores: Json) -> bool:
    """Whether the score is only the mean cost on another scale, so that the cost can stand in for it."""
    return bool(scores["costs"]) and scores["metric"] == "score" and len(scores["part_scores"]) == 1


def gain_unit(scores: Json) -> float:
    """What a gain is a share of. A dear mistake makes all the others look small on the score's scale."""
    return 1 - scores["majority_score"] if is_judged_by_cost(scores) else 1.0


def dearest_cost(scores: Json | None) -> float | None:
    """The mean cost that a score of 0 stands for, if the cost can stand in for the score."""
    if not scores or not is_judged_by_cost(scores) or not gain_unit(scores):
        return None
    return float(scores["costs"]["majority"]["mean"] / gain_unit(scores))


def gain_over(scores: Json, rival: str) -> str:
    """The served round's gain, with its unit."""
    gain = Gain(**scores[f"gain_over_{rival}"])
    if not (dearest := dearest_cost(scores)):
        return f"{signed(gain)} points"
    return f"{signed_figure(gain.times(dearest))} in cost saved"


def metric_of(scores: Json) -> str:
    if not categories_of(scores):
        return AMOUNT_METRIC
    metric = METRICS[scores["metric"]]
    if scores["with_costs"]:
        metric = (
            "balanced, " if scores["metric"] == "balanced" else ""
        ) + "100% less the cost, as a share of the dearest mistake's"
    return f"{metric}; for an amount, {AMOUNT_METRIC}" if scores["amounts"] else metric


def step_name(step: str, scores: Json) -> str:
    if step == "majority" and scores["amounts"]:
        return "always the usual action" if categories_of(scores) else "always the median"
    return STEPS[step]


def baseline_name(scores: Json) -> str:
    if not scores["amounts"]:
        return "always giving the most common action"
    return "always giving the usual action" if categories_of(scores) else "always answering the median"


def served_step(rounds: Mapping[str, str]) -> str | None:
    return next((name for name in STEPS if rounds.get(name) == rounds["served"]), None)


def score_notes(scores: Json) -> list[str]:
    lines = []
    if len(categories_of(scores)) > 1:
        every = "category" if scores["amounts"] else "part"
        lines.append(f"Every {every} is right in {scores['exact_match']:.1%} of the rows.")
    lines += [
        f"For “{clipped(name)}” the mean absolute error is {error_of(own)}, against {error_of_median(own)} "
        f"for the median. The {COVERAGE:.0%} ranges "
        + ("" if own["coverage"] is None else f"cover {own['coverage']:.1%} of the true amounts, and ")
        + f"are {figure(own['mean_width'])} wide on average."
        for name, own in scores["amounts"].items()
    ]
    if (costs := scores["costs"]) and not is_judged_by_cost(scores):
        lines.append(
            f"The mean cost of a decision is {figure(costs['served']['mean'])}, against "
            f"{figure(costs['majority']['mean'])} for {baseline_name(scores)}."
        )
    if scores["rows"] < FEW_ROWS:
        lines.append("So few rows give only a rough score.")
    return lines + baseline_notes(scores)


def baseline_notes(scores: Json) -> list[str]:
    """What to know of the comparison with always giving the same action."""
    baseline = baseline_name(scores)
    lines = []
    if scores["with_costs"]:
        action = baseline.removeprefix("always giving ")
        lines.append(f"With costs, {action} stands for the cheapest one to give every time.")
    gain = Gain(**scores["gain_over_majority"])
    if gain.mean >= USEFUL_GAIN * gain_unit(scores) and gain.mean:
        if not gain.is_clear:
            lines.append(f"The gain over {baseline} may be noise ({gain_over(scores, 'majority')}).")
        return lines
    is_ruled_out = gain.is_below(MISSED_GAIN * gain_unit(scores))
    opening = "There is no useful gain" if is_ruled_out else "These rows are too few to show a gain"
    lines.append(f"{opening} over {baseline} ({gain_over(scores, 'majority')}).")
    is_lopsided = scores["majority_score"] > LOPSIDED and not scores["with_costs"]
    if scores["metric"] == "score" and categories_of(scores) and is_lopsided:
        lines.append("If the rare actions are the ones that matter, fit with --metric balanced.")
    return lines


def version_notes(info: Json) -> list[str]:
    graph = info["graph"]
    spectra = info["spectra"]
    lines = []
    if any(spectrum["dropped"] for spectrum in spectra):
        lines.append(
            "Some maps have fewer coordinates than asked for, so as not to cut a set of equal eigenvalues."
        )
    if graph["recall"] < LOW_RECALL:
        lines.append("The graph misses many true neighbours. A larger --neighbors finds more of them.")
    if info["added_since"] or info["retired_since"]:
        lines.append(
            f"Since this fit, {info['added_since']:,} rows have been added and {info['retired_since']:,} "
            "replaced or withdrawn. `dpipe refit` fits these changes."
        )
    if info["waiting"]:
        lines.append(waiting_note(info["waiting"]))
    if info["erasing"]:
        lines.append("An erasure has not finished. To finish it, run `dpipe withdraw --erase`.")
    return lines + held_notes(info["held_back"])


def waiting_note(rows: int) -> str:
    return (
        f"The latest {counted(rows, 'row')} will vote only after `dpipe refit`, since a process that decides "
        "cannot hold so many unfitted rows."
    )


def held_notes(held: Sequence[Json]) -> list[str]:
    lines = [
        f"{each['table']} is held back with {counted(each['rows'], 'new row')}. {each['reason']}"
        for each in held
    ]
    if held:
        lines.append(
            "Held rows do not vote. If they are right, run `dpipe accept STORE`, and withdraw any older "
            "tables that no longer apply. If they are wrong, run `dpipe withdraw STORE --table NAME`."
        )
    return lines


def _verdict(info: Json) -> str:
    """What won, by how much, and whether that is more than noise."""
    selection = info["selection"]
    scores = info["held_out"]
    if not selection["rows"]:
        return "There are too few rows or groups to choose on, so a vote of the three nearest decides."
    rival = "majority" if selection["chosen"] == ROUND_KINDS["euclidean"].title else "euclidean"
    gain = Gain(**scores[f"gain_over_{rival}"])
    noise = "within noise"
    if gain.is_clear:
        noise = "more than noise"
    elif gain.is_below(0):
        noise = "a loss beyond noise"
    when = " when it last chose" if info["incremental"] else ""
    winner = selection["chosen"]
    if selection["guide_helps"]:
        winner += ", helped by a model that predicts the action"
    return (
        f"dpipe compared {selection['candidates']:,} ways to decide{when}, and chose {winner}. "
        f"On the held-out rows that scores {gain_over(scores, rival)} against {step_name(rival, scores)}, "
        f"which is {noise}."
    )


def _diffusion_verdict(info: Json) -> str:
    gain = Gain(**info["held_out"]["steps"]["diffusion"]["gain"])
    if not info["selection"]["diffusion_used"]:
        return (
            "Diffusion had no clear lead in selection, and is not used."
            if gain.mean > 0 or not gain.is_below(MISSED_GAIN)
            else "Diffusion does not help here, and is not used."
        )
    return (
        "Diffusion helps here."
        if gain.is_clear
        else "Diffusion is used, but these rows do not confirm that it helps."
    )


def error_of(amount: Json) -> str:
    return _with_r2(amount["mean_absolute_error"], amount["r2"])


def error_of_median(amount: Json) -> str:
    return _with_r2(amount["error_of_median"], amount["r2_of_median"])


def _with_r2(error: float, r2: float | None) -> str:
    return figure(error) + ("" if r2 is None else f" (R² {r2_figure(r2)})")


def r2_figure(r2: float) -> str:
    return f"{r2:z.{3 if r2 > 0.99 else 2}f}"


def figure(amount: float) -> str:
    """To three significant digits, or to the whole number."""
    if not 1e-4 <= abs(amount) < 1e15:
        return f"{amount:.3g}"
    return f"{amount:,.{max(0, 2 - math.floor(math.log10(abs(amount))))}f}"


def signed(gain: Gain) -> str:
    return f"{100 * gain.mean:+z.1f}" + ("" if gain.margin is None else f" ± {100 * min(gain.margin, 1):.1f}")


def signed_figure(gain: Gain) -> str:
    """In the unit of an amount or of a cost."""
    sign = "+" if gain.mean >= 0 else ""
    return sign + figure(gain.mean) + ("" if gain.margin is None else f" ± {figure(gain.margin)}")
