"""Fitting the guides: each third's first, which tells the models' say, and then those on more rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.learn.models import MOST_VALUES, Fitted, Lesson, find_says, fit_models, mix, suited
from dpipe.learn.sample import THIRDS, Sample, commonest
from dpipe.rounds.votes import Values
from dpipe.selection.split import REPORT_FOLD
from dpipe.space.guide import Guide, Inputs
from dpipe.space.points import Floats
from dpipe.space.schema import Schema
from dpipe.version.geometry import Guides
from dpipe_storage.arrays import write_array
from dpipe_storage.store import Store

DIMENSIONS = {
    "roots": ["tree"],
    **dict.fromkeys(["inputs", "thresholds"], ("branch",)),
    "children": ["branch", "side"],
    "entry_starts": ["branch_edge"],
    **dict.fromkeys(["slots", "amounts"], ("entry",)),
    "linear": ["input", "slot"],
    **dict.fromkeys(["models", "logits", "values", "says"], ("slot",)),
}


@dataclass(frozen=True)
class Taught:
    importances: Floats  # third × feature, each learned without that third
    guides: Guides | None
    # For each of the sample's unreported rows, from the guide that never saw it.
    chances: Floats


def teach(run: Run, schema: Schema, sample: Sample, inputs: Inputs, folds: int, folder: str) -> Taught:
    rows, offsets = sample.unreported, Values.of(schema).offsets.tolist()
    lessons = [
        Lesson(inputs, part, len(offsets), offset, codes, run.settings.seed)
        for part, offset in enumerate(offsets)
        if len(codes := commonest(rows.actions[:, part], MOST_VALUES))
    ]
    names = {
        one.part: suited(one, int((rows.actions[:, one.part] >= 0).sum()))
        if run.settings.guide
        else ["forest"]
        for one in lessons
    }
    jobs = [(lesson, third, names[lesson.part]) for lesson in lessons for third in range(THIRDS)]
    results = run.each("fitting models", partial(_fit_third, rows), jobs)
    by_part = [results[start : start + THIRDS] for start in range(0, len(jobs), THIRDS)]
    importances = np.sum(
        [
            [schema.parts[one.part].weight * fitted.importances for fitted, _ in thirds]
            for one, thirds in zip(lessons, by_part, strict=True)
        ],
        axis=0,
    )
    if not run.settings.guide:
        return Taught(importances, None, np.empty((len(rows), 0)))

    places = (rows.folds % THIRDS).argsort(kind="stable").argsort()
    recipes, chances = [], []
    for lesson, thirds in zip(lessons, by_part, strict=True):
        unseen = {
            name: np.concatenate([each[name] for _, each in thirds])[places] for name in names[lesson.part]
        }
        truth = rows.actions[:, lesson.part]
        recipes.append(
            find_says(
                {name: each[truth >= 0] for name, each in unseen.items()},
                (truth[truth >= 0, None] == lesson.codes) * 1.0,
            )
        )
        chances.append(sum(say * unseen[name] for name, say in recipes[-1].items()))
    for third in range(THIRDS):
        _write(
            run.store,
            f"{folder}/third={third}",
            [mix(thirds[third][0].models, says) for thirds, says in zip(by_part, recipes, strict=True)],
        )
    del results, by_part

    for name, guides in zip(("unreported", "served"), _fit_whole(run, sample, lessons, recipes), strict=True):
        _write(run.store, f"{folder}/{name}", guides)
    by_fold = [
        f"{folder}/unreported" if fold == REPORT_FOLD else f"{folder}/third={fold % THIRDS}"
        for fold in range(folds)
    ]
    values = tuple(np.concatenate([lesson.values for lesson in lessons]).tolist())
    named = {schema.parts[lesson.part].name: says for lesson, says in zip(lessons, recipes, strict=True)}
    return Taught(
        importances, Guides(inputs, values, tuple(by_fold), f"{folder}/served", named), np.hstack(chances)
    )


def _fit_third(sample: Sample, job: tuple[Lesson, int, list[str]]) -> tuple[Fitted, dict[str, Floats]]:
    lesson, third, names = job
    known, asked = sample.split(third)
    fitted, inputs = fit_models(lesson, known, names), lesson.inputs(asked.points)
    return fitted, {name: model.chances(inputs, lesson.values) for name, model in fitted.models.items()}


def _fit_whole(
    run: Run, sample: Sample, lessons: Sequence[Lesson], recipes: Sequence[dict[str, float]]
) -> list[list[Guide]]:
    jobs = [
        (lesson, says, served)
        for served in (False, True)
        for lesson, says in zip(lessons, recipes, strict=True)
    ]
    guides = run.each("fitting the guide", partial(_fit_mixed, sample), jobs)
    return [guides[: len(lessons)], guides[len(lessons) :]]


def _fit_mixed(sample: Sample, job: tuple[Lesson, dict[str, float], bool]) -> Guide:
    lesson, says, served = job
    return mix(fit_models(lesson, sample if served else sample.unreported, says).models, says)


def _write(store: Store, folder: str, parts: Sequence[Guide]) -> None:
    write_guide(store, folder, Guide.join(parts))


def write_guide(store: Store, folder: str, guide: Guide) -> None:
    for field in fields(Guide):
        write_array(store, f"{folder}/{field.name}", getattr(guide, field.name), DIMENSIONS[field.name])
