"""Fitting the guides: each third's first, which tells the models' say, and then those on more rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.learn.learners import LEARNERS
from dpipe.learn.models import Fitted, PartTask, find_says, mix
from dpipe.learn.sample import THIRDS, Sample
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
    **dict.fromkeys(["inputs", "thresholds", "subsets"], ("branch",)),
    "children": ["branch", "side"],
    "in_subset": ["subset", "code"],
    "entry_starts": ["branch_edge"],
    **dict.fromkeys(["slots", "amounts"], ("entry",)),
    "linear": ["input", "slot"],
    **dict.fromkeys(["models", "logits", "values", "says"], ("slot",)),
}


@dataclass(frozen=True)
class FittedGuides:
    importances: Floats  # third × feature, each learned without that third
    guides: Guides | None
    # For each of the sample's unreported rows, from the guide that never saw it.
    chances: Floats


def fit_guides(
    run: Run, schema: Schema, sample: Sample, inputs: Inputs, folds: int, folder: str, *, guide: bool
) -> FittedGuides:
    """Without a `guide`, only the features' importances are learned."""
    rows = sample.unreported
    offsets = Values.of(schema).offsets.tolist()
    part_tasks = [
        PartTask(inputs, part, len(offsets), offset, codes, run.seed, schema.parts[part].kind)
        for part, offset in enumerate(offsets)
        if len(codes := LEARNERS[schema.parts[part].kind].codes(rows.actions[:, part], inputs))
    ]
    names = {
        one.part: LEARNERS[one.kind].suited(one, int((rows.actions[:, one.part] >= 0).sum()))
        if guide
        else ["forest"]
        for one in part_tasks
    }
    jobs = [(part_task, third, names[part_task.part]) for part_task in part_tasks for third in range(THIRDS)]
    results = run.each("fitting models", partial(_fit_third, rows), jobs)
    by_part = [results[start : start + THIRDS] for start in range(0, len(jobs), THIRDS)]
    importances = np.sum(
        [
            [schema.parts[one.part].weight * fitted.importances for fitted, _ in thirds]
            for one, thirds in zip(part_tasks, by_part, strict=True)
        ],
        axis=0,
    )
    if not guide:
        return FittedGuides(importances, None, np.empty((len(rows), 0)))

    places = (rows.folds % THIRDS).argsort(kind="stable").argsort()
    recipes = []
    chances = []
    for part_task, thirds in zip(part_tasks, by_part, strict=True):
        unseen = {
            name: np.concatenate([each[name] for _, each in thirds])[places] for name in names[part_task.part]
        }
        truth = rows.actions[:, part_task.part]
        learner = LEARNERS[part_task.kind]
        recipes.append(
            find_says(
                {name: learner.error_scale * each[truth >= 0] for name, each in unseen.items()},
                learner.error_scale * learner.targets(part_task, truth[truth >= 0]),
                learner.default_says,
            )
        )
        chances.append(sum(say * unseen[name] for name, say in recipes[-1].items()))
    for third in range(THIRDS):
        _write(
            run.store,
            f"{folder}/third={third}",
            [mix(thirds[third][0].models, recipe) for thirds, recipe in zip(by_part, recipes, strict=True)],
        )
    del results, by_part

    for name, guides in zip(
        ("unreported", "served"), _fit_whole(run, sample, part_tasks, recipes), strict=True
    ):
        _write(run.store, f"{folder}/{name}", guides)
    by_fold = [
        f"{folder}/unreported" if fold == REPORT_FOLD else f"{folder}/third={fold % THIRDS}"
        for fold in range(folds)
    ]
    values = tuple(np.concatenate([part_task.values for part_task in part_tasks]).tolist())
    named = {
        schema.parts[part_task.part].name: recipe
        for part_task, recipe in zip(part_tasks, recipes, strict=True)
    }
    return FittedGuides(
        importances, Guides(inputs, values, tuple(by_fold), f"{folder}/served", named), np.hstack(chances)
    )


def _fit_third(sample: Sample, job: tuple[PartTask, int, list[str]]) -> tuple[Fitted, dict[str, Floats]]:
    part_task, third, names = job
    known, asked = sample.split(third)
    fitted = LEARNERS[part_task.kind].fit(part_task, known, names)
    inputs = part_task.inputs(asked.points)
    return fitted, {name: model.chances(inputs, part_task.values) for name, model in fitted.models.items()}


def _fit_whole(
    run: Run, sample: Sample, part_tasks: Sequence[PartTask], recipes: Sequence[dict[str, float]]
) -> list[list[Guide]]:
    jobs = [
        (part_task, recipe, served)
        for served in (False, True)
        for part_task, recipe in zip(part_tasks, recipes, strict=True)
    ]
    guides = run.each("fitting the guide", partial(_fit_mixed, sample), jobs)
    return [guides[: len(part_tasks)], guides[len(part_tasks) :]]


def _fit_mixed(sample: Sample, job: tuple[PartTask, dict[str, float], bool]) -> Guide:
    part_task, recipe, served = job
    return mix(
        LEARNERS[part_task.kind].fit(part_task, sample if served else sample.unreported, recipe).models,
        recipe,
    )


def _write(store: Store, folder: str, parts: Sequence[Guide]) -> None:
    write_guide(store, folder, Guide.join(parts))


def write_guide(store: Store, folder: str, guide: Guide) -> None:
    for field in fields(Guide):
        write_array(store, f"{folder}/{field.name}", getattr(guide, field.name), DIMENSIONS[field.name])
