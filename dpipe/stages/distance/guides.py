"""Fitting the guides: each third's first, which tells the models' say, and then those on more rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.compiled.space import CompiledGuide
from dpipe.learn.boosting import TREE_SIZES, Boosting
from dpipe.learn.learners import LEARNERS
from dpipe.learn.models import find_says, mix
from dpipe.learn.sample import THIRDS, Sample
from dpipe.learn.task import Fitted, PartTask
from dpipe.rounds.votes import Values
from dpipe.selection.split import REPORT_FOLD
from dpipe.space.guide import Guide, Inputs
from dpipe.space.points import Floats
from dpipe.space.schema import Schema
from dpipe.stages.distance.all_rows import AllRows, trees_a_round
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
# The model that learns from all the rows, and its say before any evidence.
FULL = "full boosting"
FULL_SAY = 0.3
# A short trial of it chooses its trees' size. It goes on only if it then gets more than that say.
TRIAL_ROWS = 100_000
TRIAL_TREES = 500
TRIAL_ROUNDS = 120
# A part needs so many rows in each third of the sample to be tried.
LEAST_TRIAL_ROWS = 20
# The share of the rows that a third's model learns from, and how many more rounds all of them bear.
THIRD_SHARE = 0.6
MORE_ROUNDS = 1.3


@dataclass(frozen=True)
class FittedGuides:
    importances: Floats  # third × feature, each learned without that third
    guides: Guides | None
    # For each of the sample's unreported rows, from the guide that never saw it.
    chances: Floats


@dataclass(frozen=True)
class _Third:
    """A part's models that never saw a third, and their chances for the sample's rows in it."""

    fitted: Fitted
    chances: dict[str, Floats]
    # Of full boosting: its rounds, and its squared error.
    rounds: int = 0
    error: float = 0.0

    def __or__(self, full: "_Third") -> "_Third":
        fitted = replace(self.fitted, models=self.fitted.models | full.fitted.models)
        return replace(full, fitted=fitted, chances=self.chances | full.chances)


def part_tasks_of(schema: Schema, rows: Sample, inputs: Inputs, seed: int) -> list[PartTask]:
    offsets = Values.of(schema).offsets.tolist()
    return [
        PartTask(inputs, part, len(offsets), offset, codes, seed, schema.parts[part].kind)
        for part, offset in enumerate(offsets)
        if len(codes := LEARNERS[schema.parts[part].kind].codes(rows.actions[:, part], inputs))
    ]


def fit_guides(
    run: Run,
    schema: Schema,
    sample: Sample,
    part_tasks: Sequence[PartTask],
    all_rows: AllRows | None,
    folds: int,
    folder: str,
    *,
    guide: bool,
) -> FittedGuides:
    """Without a `guide`, only the features' importances are learned."""
    rows = sample.unreported
    names = {one.part: _members(one, rows) if guide else ["forest"] for one in part_tasks}
    jobs = [(part_task, third, names[part_task.part]) for part_task in part_tasks for third in range(THIRDS)]
    results = iter(run.each("fitting models", partial(_fit_third, rows), jobs))
    by_part = {one.part: [next(results) for _ in range(THIRDS)] for one in part_tasks}
    importances = np.sum(
        [
            [schema.parts[part].weight * third.fitted.importances for third in thirds]
            for part, thirds in by_part.items()
        ],
        axis=0,
    )
    if not guide:
        return FittedGuides(importances, None, np.empty((len(rows), 0)))
    boostings = _add_full_boosting(run, rows, all_rows, part_tasks, by_part) if all_rows else {}

    places = (rows.folds % THIRDS).argsort(kind="stable").argsort()
    recipes = {}
    chances = []
    for part_task in part_tasks:
        thirds = by_part[part_task.part]
        unseen = {
            name: np.concatenate([third.chances[name] for third in thirds])[places]
            for name in thirds[0].chances
        }
        recipes[part_task.part] = _find_recipe(part_task, rows, unseen)
        chances.append(sum(say * unseen[name] for name, say in recipes[part_task.part].items()))
    for third in range(THIRDS):
        mixed = [mix(by_part[part].pop(0).fitted.models, recipe) for part, recipe in recipes.items()]
        write_guide(run.store, f"{folder}/third={third}", Guide.join(mixed))

    wholes = [
        (part_task, recipes[part_task.part], boostings.get((part_task.part, served)), served)
        for served in (True, False)
        for part_task in part_tasks
    ]
    mixed = run.each("fitting the guide", partial(_fit_mixed, sample, all_rows), wholes)
    write_guide(run.store, f"{folder}/served", Guide.join(mixed[: len(part_tasks)]))
    write_guide(run.store, f"{folder}/unreported", Guide.join(mixed[len(part_tasks) :]))
    by_fold = [
        f"{folder}/unreported" if fold == REPORT_FOLD else f"{folder}/third={fold % THIRDS}"
        for fold in range(folds)
    ]
    guides = Guides(
        part_tasks[0].inputs,
        tuple(np.concatenate([part_task.values for part_task in part_tasks]).tolist()),
        tuple(by_fold),
        f"{folder}/served",
        {schema.parts[part].name: recipe for part, recipe in recipes.items()},
        all_rows.count if all_rows and any(FULL in recipe for recipe in recipes.values()) else len(sample),
    )
    return FittedGuides(importances, guides, np.hstack(chances))


def _members(part_task: PartTask, rows: Sample) -> list[str]:
    suited = LEARNERS[part_task.kind].suited(part_task, int((rows.actions[:, part_task.part] >= 0).sum()))
    return [name for name in suited if not (part_task.small_forest and name == "extra trees")]


def _add_full_boosting(
    run: Run,
    rows: Sample,
    all_rows: AllRows,
    part_tasks: Sequence[PartTask],
    by_part: Mapping[int, list[_Third]],
) -> dict[tuple[int, bool], Boosting]:
    """Add it to the thirds of the parts that gain. Gives its settings by part and by being served."""
    sizes = _try_full_boosting(run, rows, all_rows.at_most(TRIAL_ROWS), part_tasks, by_part)
    gaining = [one for one in part_tasks if one.part in sizes]
    jobs = [
        (one, all_rows.boosting(one, sizes[one.part], THIRD_SHARE, len(gaining)), third)
        for one in gaining
        for third in range(THIRDS)
    ]
    results = iter(run.each("boosting on all rows", partial(_boost_third, rows, all_rows), jobs))
    boostings: dict[tuple[int, bool], Boosting] = {}
    for one in gaining:
        thirds = by_part[one.part]
        thirds[:] = [third | next(results) for third in thirds]
        rounds = MORE_ROUNDS * sum(third.rounds for third in thirds) / THIRDS
        boosting = all_rows.boosting(one, sizes[one.part], 1.0, len(gaining))
        boostings |= {(one.part, served): boosting.stopped(rounds, slowed=served) for served in (True, False)}
    return boostings


def _try_full_boosting(
    run: Run,
    rows: Sample,
    some_rows: AllRows,
    part_tasks: Sequence[PartTask],
    by_part: Mapping[int, list[_Third]],
) -> dict[int, int]:
    """For each part that gains by it, the best of the `TREE_SIZES`."""
    tried = [one for one in part_tasks if "forest" in by_part[one.part][0].chances and _can_boost(one, rows)]
    jobs = []
    for one in tried:
        rounds = min(TRIAL_ROUNDS, TRIAL_TREES // trees_a_round(one))
        for size in range(len(TREE_SIZES)):
            boosting = some_rows.boosting(one, size, THIRD_SHARE, 1)
            jobs.append((one, replace(boosting, rounds=rounds, rate=max(0.2, boosting.rate)), 0))
    results = iter(run.each("trying more rows", partial(_boost_third, rows, some_rows), jobs))
    sizes = {}
    for one in tried:
        trials = [next(results) for _ in TREE_SIZES]
        size = int(np.argmin([trial.error for trial in trials]))
        unseen = (by_part[one.part][0] | trials[size]).chances
        if _find_recipe(one, rows.split(0)[1], unseen).get(FULL, 0) > FULL_SAY:
            sizes[one.part] = size
    return sizes


def _can_boost(part_task: PartTask, rows: Sample) -> bool:
    codes = rows.actions[:, part_task.part]
    counts = np.bincount(rows.folds[codes >= 0] % THIRDS, minlength=THIRDS)
    return bool(counts.min() >= LEAST_TRIAL_ROWS and np.ptp(codes[codes >= 0]) > 0)


def _find_recipe(part_task: PartTask, rows: Sample, unseen: Mapping[str, Floats]) -> dict[str, float]:
    truth = rows.actions[:, part_task.part]
    learner = LEARNERS[part_task.kind]
    return find_says(
        {name: learner.error_scale * each[truth >= 0] for name, each in unseen.items()},
        learner.error_scale * learner.targets(part_task, truth[truth >= 0]),
        {**learner.default_says, FULL: FULL_SAY},
    )


def _fit_third(sample: Sample, job: tuple[PartTask, int, list[str]]) -> _Third:
    part_task, third, names = job
    known, asked = sample.split(third)
    return _with_chances(part_task, LEARNERS[part_task.kind].fit(part_task, known, names), asked)


def _boost_third(sample: Sample, all_rows: AllRows, job: tuple[PartTask, Boosting, int]) -> _Third:
    part_task, boosting, third = job
    boosted = all_rows.without_third(part_task, boosting, third)
    fitted = Fitted({FULL: all_rows.guide(part_task, boosted)}, np.empty(0))
    held_out = _with_chances(part_task, fitted, sample.split(third)[1])
    return replace(held_out, rounds=boosted.rounds, error=boosted.error)


def _with_chances(part_task: PartTask, fitted: Fitted, asked: Sample) -> _Third:
    chances = {
        name: CompiledGuide(model, part_task.inputs, part_task.values).chances(asked.points)
        for name, model in fitted.models.items()
    }
    return _Third(fitted, chances)


def _fit_mixed(
    sample: Sample, all_rows: AllRows | None, job: tuple[PartTask, dict[str, float], Boosting | None, bool]
) -> Guide:
    part_task, recipe, boosting, served = job
    models = LEARNERS[part_task.kind].fit(part_task, sample if served else sample.unreported, recipe).models
    if all_rows and boosting and FULL in recipe:
        models[FULL] = all_rows.guide(part_task, all_rows.on_whole(part_task, boosting, served=served))
    return mix(models, recipe)


def write_guide(store: Store, folder: str, guide: Guide) -> None:
    for field in fields(Guide):
        write_array(store, f"{folder}/{field.name}", getattr(guide, field.name), DIMENSIONS[field.name])
