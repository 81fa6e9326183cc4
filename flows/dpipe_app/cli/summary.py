"""Results in plain words, from the objects that `--json` prints."""

import math
import shlex
from collections.abc import Mapping

from dpipe.errors import counted
from dpipe.messages import listed
from dpipe.query.decision import Decision
from dpipe.report.headline import write_headline
from dpipe.report.wording import (
    STEPS,
    Json,
    figure,
    is_judged_by_cost,
    metric_of,
    score_notes,
    served_step,
    signed,
    signed_figure,
    step_name,
    unscored_reason,
    verdicts,
    version_notes,
)
from dpipe.selection.intervals import Gain

SHOWN_PRECEDENTS = 3
SHOWN_WEIGHTS = 5
SHOWN_DIFFERENCES = 3


def summarise_version(info: Json) -> str:
    graph = info["graph"]
    spectra = info["spectra"]
    search = "exact" if graph["exact"] else f"recall {graph['recall']:.3f} on a sample"
    coordinates = _span([spectrum["coordinates"] for spectrum in spectra])
    lines = [
        *([*write_headline(info, {}).sentences, ""] if not unscored_reason(info) else []),
        f"Version {info['version']} of {info['store']}",
        f"  {info['fitted_experiences']:,} experiences, {info['situations']:,} distinct situations, "
        f"{counted(len(info['features']), 'feature')}, {counted(len(info['action']), 'action part')}",
        *([_action(info)] if info["action"] else []),
        f"  Features: {listed(list(info['features']))}",
        f"  Graph: {graph['neighbors']} neighbours each ({search}); "
        f"connected components: {_span([spectrum['components'] for spectrum in spectra])}",
        f"  Maps: {len(spectra)} ε × {counted(len(info['levels']), 'level')}, of {coordinates} coordinates",
        f"  Distance of the graph: {_distance(info['distance'])}",
        *([f"  Decides by: {_deciding(info)}"] if info["action"] else []),
        *([f"  Attached: {', '.join(info['attached'])}"] if info["attached"] else []),
        "",
    ]
    if info["held_out"] is not None:
        rounds = None if info["policy"] else info["selection"]["steps"]
        lines += _scores(info["held_out"], "held out from every choice", rounds)
    lines += verdicts(info)
    lines += info["selection"]["warnings"] if info["selection"] else []
    lines += version_notes(info)
    lines.append(f"For the figures, run: dpipe report {shlex.quote(info['store'])}{_version_option(info)}")
    return "\n".join(lines)


def summarise_plan(plan: Json) -> str:
    size = {name: f"{math.ceil(value / 1e6):,} MB" for name, value in plan["bytes"].items()}
    lines = [
        f"Plan for about {plan['experiences']:,} experiences with {counted(plan['features'], 'feature')}",
        f"  Shards: about {plan['shards']:,}, of {plan['shard_rows']:,} situations",
        f"  Memory: {counted(plan['workers'], 'worker')} of {size['worker_memory']}, each using at most "
        f"{size['worker_peak']}. The least limit that fits is {size['least_worker_memory']}.",
        f"  Disk: about {size['expected_disk_peak']} at its peak, and at most {size['disk_peak']}",
        f"  Store: up to {size['store']}, and {size['store_scratch']} more while the fit runs",
        f"  Scratch files on each worker: up to {size['worker_scratch']}",
        f"  Time: about {_duration(sum(plan['seconds'].values()))}",
        *(["  The fit is small, so it runs in this process."] if plan["in_process"] else []),
        "Nothing was started or written.",
    ]
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return counted(math.ceil(seconds), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"


def summarise_scores(scores: Json, file: str) -> str:
    lines = _scores(scores, f"of {file}")
    if len(scores["part_scores"]) > 1 or scores["with_costs"]:
        parts = [
            f"{name} {score:.1%}"
            for name, score in scores["part_scores"].items()
            if score is not None and name not in scores["amounts"]
        ]
        lines += [f"Right, by part: {', '.join(parts)}."] if parts else []
    if scores["overlap"]:
        lines.append(
            f"The score may be too high: {scores['overlap']:,} of these rows overlap with the store."
        )
    return "\n".join(lines)


def summarise_decision(decision: Decision) -> str:
    width = max(len(name) for name in decision.action)
    doubts = {name: f"confidence {chance:.0%}" for name, chance in decision.confidence.items()}
    doubts |= {name: f"likely {low} to {high}" for name, (low, high) in decision.ranges.items()}
    lines = [f"  {name:<{width}}  {value} ({doubts[name]})" for name, value in decision.action.items()]
    lines.append(f"It rests on {counted(len(decision.precedents), 'precedent')}, first these:")
    for precedent in decision.precedents[:SHOWN_PRECEDENTS]:
        action = ", ".join(str(precedent.values[name]) for name in decision.action)
        lines.append(f"  {precedent.source} row {precedent.row}, {precedent.share:.0%} of the vote: {action}")
        if precedent.differences:
            lines.append(f"    differs most in {', '.join(list(precedent.differences)[:SHOWN_DIFFERENCES])}")
    return "\n".join(lines)


def _action(info: Json) -> str:
    weighed = f", whose votes are weighed by {info['weight']!r}" if info["weight"] else ""
    return (
        f"  Action: {listed(info['action'])}; known in {info['labelled_experiences']:,} experiences{weighed}"
    )


def _deciding(info: Json) -> str:
    if info["policy"]:
        return "value, on {size} {basis} at discount {discount:g} ({outcome})".format(**info["policy"])
    among = ", among whole actions that were taken" if info["whole_actions"] else ""
    return f"{info['rounds'][-1]}{among}"


def _version_option(info: Json) -> str:
    is_served = info["versions"][info["version"] - 1]["state"] == "served"
    return "" if is_served else f" --version {info['version']}"


def _scores(scores: Json, rows: str, rounds: Mapping[str, str] | None = None) -> list[str]:
    if is_judged_by_cost(scores):
        title = "Mean cost of a decision"
        heads = ("cost", "cost saved")
        steps = {name: _cost_cells(cost) for name, cost in scores["costs"].items()}
    else:
        title = f"Score ({metric_of(scores)})"
        heads = ("score", "points added")
        steps = {name: _score_cells(step) for name, step in scores["steps"].items()}
    served = served_step(rounds) if rounds else None
    width = max(17, *(len(interval) + 1 for _, interval, _ in steps.values()))
    lines = [
        f"{title} on {counted(scores['rows'], 'row')} {rows}:",
        "  {}, with a 95% interval of {}".format(*steps["served"]),
        "",
        f"  {'':<35}{heads[0]:>6}  {'95% interval':<{width}}{heads[1]}",
    ]
    for name, (mean, interval, gain) in steps.items():
        if name in STEPS:
            mark = "  (served)" if name == served else ""
            lines.append(
                f"  {step_name(name, scores):<35}{mean:>6}  {interval:<{width}}{gain}{mark}".rstrip()
            )
    lines.append("")
    return lines + score_notes(scores)


def _score_cells(step: Json) -> tuple[str, str, str]:
    gain = "" if step["gain"] is None else signed(Gain(**step["gain"]))
    return f"{step['score']:.1%}", "{:.1%} to {:.1%}".format(*step["interval"]), gain


def _cost_cells(cost: Json) -> tuple[str, str, str]:
    saving = "" if cost["saving"] is None else signed_figure(Gain(**cost["saving"]))
    return figure(cost["mean"]), " to ".join(map(figure, cost["interval"])), saving


def _distance(distance: Json) -> str:
    weights = distance["weights"]
    heaviest = ", ".join(f"{name} {weight:.2g}" for name, weight in list(weights.items())[:SHOWN_WEIGHTS])
    described = (
        "every feature counts alike"
        if set(weights.values()) == {1}
        else f"weights {heaviest}" + (", ..." if len(weights) > SHOWN_WEIGHTS else "")
    )
    notes = {"numbers scaled by rank": distance["ranked"], "cosine": distance["cosine"]}
    return "; ".join([described, *(note for note, applies in notes.items() if applies)])


def _span(values: list[int]) -> str:
    return f"{min(values):,}" + (f" to {max(values):,}" if max(values) > min(values) else "")
