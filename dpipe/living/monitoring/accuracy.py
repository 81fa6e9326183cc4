"""Each part's confirmed decisions beside the held-out rows of the version that made them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from dpipe.living.monitoring import significance
from dpipe.living.monitoring.sampling import situations_of, units_of
from dpipe.living.monitoring.significance import Observed, Rate
from dpipe.query.recording.recorded import Recorded, RecordedAnswer, RecordedOptions
from dpipe.results import Json
from dpipe.rounds.confidence import COVERAGE
from dpipe.rounds.objective import Objective
from dpipe.selection.evidence import Answers
from dpipe.selection.scores import ranges_of_confidence
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Part
from dpipe.space.values import as_word
from dpipe.space.vocabulary import ActionCodes
from dpipe.version.record import Version
from dpipe_storage.store import Store


@dataclass(frozen=True)
class _ConfirmedPart:
    """One part, in the decisions that answered it and whose confirmations give it."""

    answers: list[RecordedAnswer]
    truths: list[Any]
    units: Ints


def check_parts(store: Store, version: Version, records: Sequence[Recorded]) -> dict[str, Json]:
    """Each part's figures. Its `alerts` name the figures that are clearly worse than was promised."""
    schema = version.schema
    evaluation = version.evaluation
    held_out = None
    if evaluation and evaluation.scores and evaluation.has_answers:
        held_out = Answers.read(store, evaluation.folder)
    answers = [msgspec.json.decode(record.answer, type=RecordedAnswer) for record in records]
    truths = [msgspec.json.decode(record.confirmed or b"{}") for record in records]
    units = units_of(schema, situations_of(schema, records))
    # Abstaining raises the accuracy, so the held-out rows abstain too.
    options = [msgspec.json.decode(record.options, type=RecordedOptions) for record in records]
    least = min((each.min_confidence for each in options), default=0)
    checked = {}
    for index, part in enumerate(schema.parts):
        is_amount = kind_of_part(part).is_estimated
        rows = [
            row
            for row, (answer, truth) in enumerate(zip(answers, truths, strict=True))
            if answer.action.get(part.name) is not None
            and part.name in truth
            and part.name in (answer.ranges if is_amount else answer.confidence)
        ]
        if not rows:
            continue
        live = _ConfirmedPart(
            [answers[row] for row in rows], [truths[row][part.name] for row in rows], units[rows]
        )
        promise = held_out and _of_part(held_out, index, 0 if is_amount else least)
        check = _check_amount if is_amount else _check_category
        checked[part.name] = {"rows": len(rows)} | check(version, part, live, promise)
    return checked


def _of_part(held_out: Answers, part: int, least_confidence: float) -> Answers | None:
    rows = (held_out.truth[:, part] >= 0) & ~(held_out.confidence[:, part] < least_confidence)
    if not rows.any():
        return None
    return Answers(
        held_out.experiences[rows],
        held_out.units[rows],
        held_out.truth[rows, part],
        held_out.predictions[rows, part],
        held_out.confidence[rows, part],
    )


def _check_category(version: Version, part: Part, live: _ConfirmedPart, promise: Answers | None) -> Json:
    truths = (
        [part.values[np.digitize(each, part.edges)] for each in live.truths] if part.edges else live.truths
    )
    decided = [answer.action[part.name] for answer in live.answers]
    is_wrong = [as_word(own) != as_word(truth) for own, truth in zip(decided, truths, strict=True)]
    wrong = Observed(np.array(is_wrong, np.float64), live.units)
    confidence = np.array([answer.confidence[part.name] for answer in live.answers])
    find = ActionCodes(part).find
    codes = (np.array(list(map(find, values))) for values in (decided, truths))
    costs = _costs(version, part, wrong, *codes)
    figures: Json = _category_figures(wrong, confidence, costs) | {"promised": None, "alerts": []}
    if promise is None:
        return figures
    parts = len(version.schema.parts)
    # The test of the costs takes half of the accuracy's chance of a false alert.
    tests = 2 * parts if part.costs else parts
    wrong_before = Observed((promise.truth != promise.predictions) * 1.0, promise.units)
    excess_before = wrong_before.with_values(promise.confidence - 1 + wrong_before.values)
    costs_before = _costs(version, part, wrong_before, promise.predictions, promise.truth)
    promised = _category_figures(wrong_before, promise.confidence, costs_before)
    figures["promised"] = {"rows": len(wrong_before)} | promised
    figures["detectable_fall"] = significance.detectable_fall(wrong_before, wrong, tests)
    if significance.accuracy_has_fallen(wrong_before, wrong, tests):
        figures["alerts"].append("accuracy")
    if significance.is_overconfident(excess_before, wrong.with_values(confidence - 1 + wrong.values), parts):
        figures["alerts"].append("confidence")
    if costs and costs_before and significance.cost_has_risen(costs_before, costs, tests):
        figures["alerts"].append("mean_cost")
    return figures


def _costs(version: Version, part: Part, wrong: Observed, decided: Ints, truth: Ints) -> Observed | None:
    """Each row's cost, if the part has costs. A mistake with a value that is new since costs the most."""
    if not part.costs:
        return None
    objective = Objective(replace(version.schema, parts=(part,)), version.settings.metric)
    costs = objective.cost(decided.clip(min=0)[:, None], truth[:, None])
    return wrong.with_values(np.where(decided >= 0, costs, wrong.values * objective.dearest))


def _category_figures(wrong: Observed, confidence: Floats, costs: Observed | None) -> Json:
    gaps = np.bincount(ranges_of_confidence(confidence), confidence - 1 + wrong.values)
    return {
        "accuracy": 1 - wrong.mean,
        "confidence": float(confidence.mean()),
        "calibration_error": float(np.abs(gaps).sum() / len(wrong)),
    } | ({"mean_cost": costs.mean} if costs else {})


def _check_amount(version: Version, part: Part, live: _ConfirmedPart, promise: Answers | None) -> Json:
    truths = np.array(live.truths, np.float64)
    errors = Observed(np.abs([answer.action[part.name] for answer in live.answers] - truths), live.units)
    low, high = np.array([answer.ranges[part.name] for answer in live.answers]).T
    missed = errors.with_values((truths < low) | (truths > high))
    figures: Json = {
        "mean_absolute_error": errors.mean,
        "coverage": 1 - missed.mean,
        "promised": None,
        "alerts": [],
    }
    if promise is not None:
        parts = len(version.schema.parts)
        amounts = part.amount_scale.amounts
        before = Observed(np.abs(amounts(promise.predictions) - amounts(promise.truth)), promise.units)
        scores = version.evaluated.scores
        measured = scores and scores.amounts[part.name].coverage
        coverage = min(COVERAGE, measured or COVERAGE)
        figures["promised"] = {"rows": len(before), "mean_absolute_error": before.mean, "coverage": coverage}
        if significance.error_has_risen(before, errors, parts):
            figures["alerts"].append("mean_absolute_error")
        if significance.coverage_has_fallen(Rate(1 - coverage, before.independent_rows), missed, parts):
            figures["alerts"].append("coverage")
    return figures
