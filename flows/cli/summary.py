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
LOPSIDED = 0.8
SHOWN_PRECEDENTS, SHOWN_WEIGHTS, SHOWN_DIFFERENCES = 3, 5, 3
METRICS = {
    "score": "the share of the action that is right",
    "balanced": "balanced: rare values count as much as common ones",
    "exact": "the share of actions with every part right",
}
STEPS = {
    "majority": "always the most common action",
    "euclidean": "a plain vote of the nearest rows",
    "weighted": "with the features weighted",
    "guided": "with the guide",
    "diffusion": "with diffusion",
}
# By the first word of a round's name.
WINNERS = {
    "most": "the most common action",
    "euclidean": "a plain vote of the nearest rows",
    "weighted": "a vote of the nearest rows by weighted features",
    "guided": "a vote of the nearest rows in the guided distance",
    "diffusion": "a vote in a diffusion map",
    "nystrom": "a vote in a diffusion map",
    "walk": "a label walk",
    "adapted": "an adapted label walk",
    "poisson": "Poisson learning",
    "regression": "a regression on the eigenvectors",
}


def summarise_version(info: Json) -> str:
    graph, spectra = info["graph"], info["spectra"]
    search = "exact" if graph["exact"] else f"recall {graph['recall']:.3f} on a sample"
    coordinates = _span([spectrum["coordinates"] for spectrum in spectra])
    lines = [
        f"Version {info['version']} of {info['store']}",
        f"  {info['fitted_experiences']:,} experiences, {info['situations']:,} distinct situations, "
        f"{counted(len(info['features']), 'feature')}, {counted(len(info['action']), 'action part')}",
        f"  Action: {listed(info['action'])}; known in {info['labelled_experiences']:,} experiences"
        + (f", whose votes are weighed by {info['weight']!r}" if info["weight"] else ""),
        f"  Features: {listed(list(info['features']))}",
        f"  Graph: {graph['neighbors']} neighbours each ({search}); "
        f"connected components: {_span([spectrum['components'] for spectrum in spectra])}",
        f"  Maps: {len(spectra)} ε × {counted(len(info['levels']), 'level')}, of {coordinates} coordinates",
        f"  Distance of the graph: {_distance(info['distance'])}",
        f"  Decides by: {info['rounds'][-1]}"
        + ", among whole actions that were taken" * info["whole_actions"],
        "",
    ]
    if info["held_out"] is None:
        lines.append("There are too few rows or groups to hold any out, so the score is unknown.")
    else:
        lines += _scores(info["held_out"], "held out from every choice", info["selection"]["steps"])
        lines.append(_verdict(info))
        if "diffusion" in info["held_out"]["steps"]:
            lines.append(_diffusion_verdict(info))
    lines += info["selection"]["warnings"]
    if any(spectrum["dropped"] for spectrum in spectra):
        lines.append(
            "Some maps have fewer coordinates than asked for, so as not to cut a set of equal eigenvalues."
        )
    if graph["recall"] < LOW_RECALL:
        lines.append("The graph misses many true neighbours. A larger --neighbors finds more of them.")
    if info["added_since"] or info["retired_since"]:
        lines.append(
            f"Since this fit, {info['added_since']:,} rows have been added and {info['retired_since']:,} "
            "replaced or withdrawn. Decisions count that already, and `dpipe refit` fits it."
        )
    return "\n".join(lines)


def summarise_plan(plan: Json) -> str:
    size = {name: f"{math.ceil(value / 1e6):,} MB" for name, value in plan["bytes"].items()}
    lines = [
        f"Plan for about {plan['experiences']:,} experiences with {counted(plan['features'], 'feature')}",
        f"  Shards: about {plan['shards']:,}, of {plan['shard_rows']:,} situations",
        f"  Memory: {counted(plan['workers'], 'worker')} of {size['worker_memory']}, each using at most "
        f"{size['worker_peak']}. The least limit that fits is {size['least_worker_memory']}.",
        f"  Store: up to {size['store']}, and {size['store_scratch']} more while the fit runs",
        f"  Scratch files on each worker: up to {size['worker_scratch']}",
        "Nothing was started or written.",
    ]
    return "\n".join(lines)


def summarise_scores(scores: Json, file: str) -> str:
    lines = _scores(scores, f"of {file}")
    if len(scores["part_scores"]) > 1 or scores["with_costs"]:
        parts = [f"{name} {score:.1%}" for name, score in scores["part_scores"].items() if score is not None]
        lines.append(f"Right, by part: {', '.join(parts)}.")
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
    lines.append(f"It rests on {counted(len(decision.precedents), 'precedent')}, first these:")
    for precedent in decision.precedents[:SHOWN_PRECEDENTS]:
        action = ", ".join(str(precedent.values[name]) for name in decision.action)
        lines.append(f"  {precedent.source} row {precedent.row}, {precedent.share:.0%} of the vote: {action}")
        if precedent.differences:
            lines.append(f"    differs most in {', '.join(list(precedent.differences)[:SHOWN_DIFFERENCES])}")
    return "\n".join(lines)


def _scores(scores: Json, rows: str, rounds: Mapping[str, str] | None = None) -> list[str]:
    low, high = scores["interval"]
    metric = METRICS[scores["metric"]]
    if scores["with_costs"]:
        metric = "balanced, " * (scores["metric"] == "balanced") + "100% less the cost of the mistakes"
    served = next((name for name in STEPS if rounds and rounds.get(name) == rounds["served"]), None)
    lines = [
        f"Score ({metric}) on {counted(scores['rows'], 'row')} {rows}:",
        f"  {scores['score']:.1%}, with a 95% interval of {low:.1%} to {high:.1%}",
        "",
        f"  {'':<35}{'score':>6}  {'95% interval':<17}points added",
    ]
    for name, step in scores["steps"].items():
        if name in STEPS:
            interval = "{:.1%} to {:.1%}".format(*step["interval"])
            added = "" if step["gain"] is None else signed(Gain(**step["gain"]))
            mark = "  (served)" * (name == served)
            lines.append(f"  {STEPS[name]:<35}{step['score']:6.1%}  {interval:<17}{added}{mark}".rstrip())
    lines.append("")
    if scores["with_costs"]:
        lines.append("With costs, the most common action stands for the cheapest one to give every time.")
    if len(scores["part_scores"]) > 1:
        lines.append(f"Every part is right in {scores['exact_match']:.1%} of the rows.")
    gain = Gain(**scores["gain_over_majority"])
    if scores["rows"] < FEW_ROWS:
        lines.append("So few rows give only a rough score.")
    if gain.mean < USEFUL_GAIN:
        lines.append(
            f"There is no useful gain over always giving the most common action ({signed(gain)} points)."
        )
        if scores["metric"] == "score" and scores["majority_score"] > LOPSIDED:
            lines.append("If the rare actions are the ones that matter, fit with --metric balanced.")
    elif not gain.is_clear:
        lines.append(
            f"The gain over always giving the most common action may be noise ({signed(gain)} points)."
        )
    return lines


def _verdict(info: Json) -> str:
    """What won, by how much, and whether that is more than noise."""
    selection, scores, kind = info["selection"], info["held_out"], info["rounds"][-1].split()[0]
    if not selection["rows"]:
        return "There are too few rows or groups to choose on, so a vote of the three nearest decides."
    rival = "majority" if kind == "euclidean" else "euclidean"
    gain = Gain(**scores[f"gain_over_{rival}"])
    noise = "within noise"
    if gain.is_clear:
        noise = "more than noise"
    elif Gain(-gain.mean, gain.margin).is_clear:
        noise = "a loss beyond noise"
    when = " at the last full fit" * info["incremental"]
    winner = WINNERS[kind] + ", with the guide's help," * ("trust=" in info["rounds"][-1])
    return (
        f"Of {selection['candidates']:,} candidates {winner} won{when}, and on these rows it scores "
        f"{signed(gain)} points against {STEPS[rival]}, which is {noise}."
    )


def _diffusion_verdict(info: Json) -> str:
    gain = Gain(**info["held_out"]["steps"]["diffusion"]["gain"])
    if not info["selection"]["diffusion_used"]:
        return (
            "Diffusion had no clear lead in selection, and is not used."
            if gain.mean > 0 or info["held_out"]["rows"] < FEW_ROWS
            else "Diffusion does not help here, and is not used."
        )
    return (
        "Diffusion helps here."
        if gain.is_clear
        else "Diffusion is used, but these rows do not confirm that it helps."
    )


def _distance(distance: Json) -> str:
    weights = distance["weights"]
    heaviest = ", ".join(f"{name} {weight:.2g}" for name, weight in list(weights.items())[:SHOWN_WEIGHTS])
    described = (
        "every feature counts alike"
        if set(weights.values()) == {1}
        else f"weights {heaviest}" + ", ..." * (len(weights) > SHOWN_WEIGHTS)
    )
    notes = {"numbers scaled by rank": distance["ranked"], "cosine": distance["cosine"]}
    return "; ".join([described, *(note for note, applies in notes.items() if applies)])


def signed(gain: Gain) -> str:
    return f"{100 * gain.mean:+.1f}" + ("" if gain.margin is None else f" ± {100 * min(gain.margin, 1):.1f}")


def _span(values: list[int]) -> str:
    return f"{min(values):,}" + (f" to {max(values):,}" if max(values) > min(values) else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
