"""Results in plain words, from the objects that `--json` prints."""

import math
from collections.abc import Mapping
from typing import Any

from dpipe.ingest.names import listed
from dpipe.query.decision import Decision
from dpipe.selection.scores import Gain

Json = Mapping[str, Any]

# A gain over always giving the most common action is of little use below this.
USEFUL_GAIN = 0.01
FEW_ROWS = 100
LOW_RECALL = 0.95
SHOWN_PRECEDENTS = 3


def summarise_version(info: Json) -> str:
    graph, spectra = info["graph"], info["spectra"]
    search = "exact" if graph["exact"] else f"recall {graph['recall']:.3f} on a sample"
    coordinates = _span([spectrum["coordinates"] for spectrum in spectra])
    lines = [
        f"Version {info['version']} of {info['store']}",
        f"  {info['fitted_experiences']:,} experiences, {info['situations']:,} distinct situations, "
        f"{_count(len(info['features']), 'feature')}, {_count(len(info['action']), 'action part')}",
        f"  Action: {listed(info['action'])}",
        f"  Features: {listed(list(info['features']))}",
        f"  Graph: {graph['neighbors']} neighbours each ({search}); "
        f"connected components: {_span([spectrum['components'] for spectrum in spectra])}",
        f"  Maps: {len(spectra)} ε × {_count(len(info['levels']), 'level')}, of {coordinates} coordinates",
        f"  Decides by: {info['rounds'][-1]}{_gloss(info['rounds'][-1])}",
        "",
    ]
    if info["held_out"] is None:
        lines.append("There are too few rows or groups to hold any out, so the score is unknown.")
    else:
        lines += _scores(info["held_out"], "held out from every choice")
        lines.append(_diffusion_verdict(info["selection"]))
    if any(spectrum["dropped"] for spectrum in spectra):
        lines.append(
            "Some maps have fewer coordinates than asked for, so as not to cut a set of equal eigenvalues."
        )
    if graph["recall"] < LOW_RECALL:
        lines.append("The graph misses many true neighbours. A larger --neighbors finds more of them.")
    if waiting := info["experiences"] - info["fitted_experiences"]:
        lines.append(
            f"{waiting:,} later experiences are stored but not fitted. Run `dpipe fit` on the store."
        )
    return "\n".join(lines)


def summarise_plan(plan: Json) -> str:
    size = {name: f"{math.ceil(value / 1e6):,} MB" for name, value in plan["bytes"].items()}
    lines = [
        f"Plan for about {plan['experiences']:,} experiences with {_count(plan['features'], 'feature')}",
        f"  Shards: about {plan['shards']:,}, of {plan['shard_rows']:,} situations",
        f"  Memory: {_count(plan['workers'], 'worker')} of {size['worker_memory']}, each using at most "
        f"{size['worker_peak']}. The least limit that fits is {size['least_worker_memory']}.",
        f"  Store: up to {size['store']}, and {size['store_scratch']} more while the fit runs",
        f"  Scratch files on each worker: up to {size['worker_scratch']}",
        "Nothing was started or written.",
    ]
    return "\n".join(lines)


def summarise_scores(scores: Json, file: str) -> str:
    lines = _scores(scores, f"of {file}")
    if len(scores["part_scores"]) > 1:
        parts = [f"{name} {score:.1%}" for name, score in scores["part_scores"].items() if score is not None]
        lines.append(f"By part: {', '.join(parts)}.")
    if scores["overlap"]:
        lines.append(
            f"The score may be too high: {scores['overlap']:,} of these rows overlap with the store."
        )
    return "\n".join(lines)


def summarise_decision(decision: Decision) -> str:
    width = max(len(name) for name in decision.action)
    lines = [
        f"  {name:<{width}}  {value} (confidence {decision.confidence[name]:.0%})"
        for name, value in decision.action.items()
    ]
    lines.append(f"It rests on {_count(len(decision.precedents), 'precedent')}, first these:")
    for precedent in decision.precedents[:SHOWN_PRECEDENTS]:
        action = ", ".join(str(precedent.values[name]) for name in decision.action)
        lines.append(f"  {precedent.source} row {precedent.row}, {precedent.share:.0%} of the vote: {action}")
    return "\n".join(lines)


def _scores(scores: Json, rows: str) -> list[str]:
    low, high = scores["interval"]
    lines = [
        f"Score (the share of the action that is right) on {_count(scores['rows'], 'row')} {rows}:",
        f"  {'dpipe':<35}{scores['score']:6.1%}  (95% interval {low:.1%} to {high:.1%})",
        f"  a plain vote of the nearest rows   {scores['euclidean_score']:6.1%}",
        f"  always the most common action      {scores['majority_score']:6.1%}",
    ]
    if len(scores["part_scores"]) > 1:
        lines.append(f"Every part is right in {scores['exact_match']:.1%} of them.")
    gain = Gain(**scores["gain_over_majority"])
    if scores["rows"] < FEW_ROWS:
        lines.append("So few rows give only a rough score.")
    if gain.mean < USEFUL_GAIN:
        lines.append(f"There is no useful gain over always giving the most common action ({_points(gain)}).")
    elif not gain.is_clear:
        lines.append(f"The gain over always giving the most common action may be noise ({_points(gain)}).")
    return lines


def _diffusion_verdict(selection: Json) -> str:
    if selection["peak_gain"] is None:
        return "There are too few rows or groups to compare the maps on, so diffusion is not used."
    gain = Gain(**selection["peak_gain"])
    against = f"the best map scored {_points(gain)} against the plain vote"
    if not gain.mean and not gain.margin:
        against = "the best map scored just as the plain vote did"
    elif gain.mean > 0 and not gain.is_clear:
        against += ", which is within noise"
    if not selection["diffusion_used"]:
        if gain.mean > 0:
            return f"Diffusion had no clear lead in selection, and is not used. On these rows {against}."
        return f"Diffusion does not help here, and is not used: {against}."
    if gain.is_clear:
        return f"Diffusion helps here: {against}."
    return f"Diffusion led in selection and is used, but these rows do not confirm it: {against}."


def _gloss(round: str) -> str:
    return " (a plain vote of the k nearest rows)" if round.startswith("euclidean") else ""


def _points(gain: Gain) -> str:
    return (
        f"{100 * gain.mean:+.1f}" + ("" if gain.margin is None else f" ± {100 * gain.margin:.1f}") + " points"
    )


def _span(values: list[int]) -> str:
    return f"{min(values):,}" + (f" to {max(values):,}" if max(values) > min(values) else "")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
