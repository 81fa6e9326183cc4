"""The distance stage: learn from a sample, then lay the experiences out again in each learned distance."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from dpipe.cluster.run import Run
from dpipe.learn import components
from dpipe.learn.sample import LEARNING_SALT, OUTNUMBERING_ROWS, THIRDS, Sample, sample_size
from dpipe.learn.scaling import Scaling
from dpipe.learn.task import PartTask
from dpipe.learn.trials import (
    BALANCES,
    BETAS,
    GUIDED_VOTERS,
    MOST_ASKED,
    MOST_KNOWN,
    SHAPES,
    VOTERS,
    find_projection,
    losses_of,
)
from dpipe.rounds.kinds import Space
from dpipe.rounds.objective import Objective
from dpipe.selection.choose import champion_of
from dpipe.settings import DistanceSettings
from dpipe.space.distance import Distance
from dpipe.space.guide import Inputs, with_chances
from dpipe.space.points import Floats, Points
from dpipe.space.schema import Schema
from dpipe.stages.cells.blocks import Placement
from dpipe.stages.cells.ordering import extend_order
from dpipe.stages.cells.stage import build_cells, grow_cells
from dpipe.stages.distance.all_rows import AllRows, trees_a_round
from dpipe.stages.distance.guides import fit_guides, part_tasks_of
from dpipe.stages.sampling import draw
from dpipe.version.geometry import Geometry, Layout, Learned, Placer
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.layout import Order

Setting = TypeVar("Setting")
# Takes the sample's points into the distance with some setting, as it is learned without some third.
Placing = Callable[[Setting, int, Points], Points]

LEAST_ROWS = 20
# With fewer independent rows or groups, the guide's chances are too unsteady to be coordinates.
LEAST_GUIDED_UNITS = 100
RANKED_ROWS = 4000
RANKING_SALT = 4
# Boosting on all the rows is tried if they are so many times the sample's.
LEAST_MORE_ROWS = 1.25
# Beyond so many rows × inputs × trees in a round, it is left out if a vote of the nearest in the sample
# has less than this share of a blind vote's error. With all the rows, such a vote leaves little to gain.
CHEAP_BOOSTING = 30_000_000
SMALL_ERROR_SHARE = 0.2


def find_geometry(
    run: Run, settings: DistanceSettings, contents: Contents, schema: Schema, plain: Layout, folder: str
) -> Geometry:
    situations = Situations(run.store, schema, plain.nodes)
    learned = learn(run, settings, situations, folder)
    edges = situations.index("fold_edges")

    def lay_out(space: Space) -> Layout:
        placement = Placement(Placer(run.store, learned), space, edges)
        return build_cells(run, contents, schema, plain.nodes.order, f"{folder}/{space}", placement)

    layouts: dict[Space, Layout] = {
        "euclidean": plain,
        "weighted": plain if learned.distance.is_plain else lay_out("weighted"),
    }
    if learned.beta:
        layouts["guided"] = lay_out("guided")
    return Geometry(learned, layouts)


def grow_layout(
    run: Run,
    contents: Contents,
    schema: Schema,
    earlier: Geometry,
    space: Space,
    folder: str,
    order: Order | None = None,
) -> Layout:
    """The first layout to grow finds the `order`, and the others are given it."""
    layout = earlier.layouts[space]
    order = order or extend_order(run, contents, schema, folder, layout.nodes)
    edges = Situations(run.store, schema, layout.nodes).index("fold_edges")
    placement = Placement(Placer(run.store, earlier.learned), space, edges)
    return grow_cells(run, contents, schema, order, folder, placement, layout)


def grow_geometry(
    run: Run, contents: Contents, schema: Schema, earlier: Geometry, plain: Layout, folder: str
) -> Geometry:
    """In the distances that were learned before."""
    layouts = {
        space: plain
        if layout == earlier.layouts["euclidean"]
        else grow_layout(run, contents, schema, earlier, space, f"{folder}/{space}", plain.nodes.order)
        for space, layout in earlier.layouts.items()
    }
    return Geometry(earlier.learned, layouts)


def learn(
    run: Run, settings: DistanceSettings, plain: Situations, folder: str, kept: Learned | None = None
) -> Learned:
    """With a `kept` distance, only the guide is learned."""
    schema = plain.schema
    nodes = plain.nodes
    cosine = plain.encoder.bounds if settings.distance == "cosine" else ()
    fixed = [feature.weight for feature in plain.encoder.features for _ in range(feature.width)]
    as_given = Learned(
        folder, Distance(tuple(1.0 if weight is None else weight for weight in fixed), cosine=cosine)
    )
    if kept is not None:
        as_given = Learned(folder, kept.distance, kept.ranked, kept.power)
    # The actions of transitions were tried, not found to work, so they say nothing of the distance.
    if schema.episodes is not None:
        return as_given
    if settings.method == "paper" or nodes.folds < 3 or sum(nodes.labelled[1:]) < LEAST_ROWS:
        return as_given
    size = sample_size(len(fixed), len(schema.parts))
    every = np.ones(nodes.folds)
    sample = draw(run, plain, every * size / sum(nodes.labelled), LEARNING_SALT)
    rows = sample.unreported
    if len(rows) < LEAST_ROWS:
        return as_given
    spread = draw(
        run, plain, every * min(size, RANKED_ROWS) / nodes.experiences, RANKING_SALT, labelled=False
    ).points
    scaling = Scaling.of(spread, fixed, cosine, plain.encoder.vector_columns)
    part_tasks = part_tasks_of(schema, rows, scaling.inputs(spread), run.seed)
    all_rows = _all_rows(run, plain, sample, part_tasks) if settings.guide else None
    only_advises = False
    if (
        all_rows
        and _is_dear(all_rows, part_tasks)
        and _vote_errs_little(run, plain, rows, part_tasks[0].inputs)
    ):
        all_rows = None
        only_advises = sum(nodes.labelled) >= OUTNUMBERING_ROWS
        part_tasks = [replace(one, small_forest=only_advises) for one in part_tasks]
    fitted_guides = fit_guides(
        run, schema, sample, part_tasks, all_rows, nodes.folds, f"{folder}/guides", guide=settings.guide
    )

    learned = replace(as_given, guides=fitted_guides.guides)
    if kept is None:
        for index in scaling.open_balances():
            placing = partial(_balanced, scaling, fitted_guides.importances, index)
            scaling = scaling.balanced(index, _best(run, plain, rows, BALANCES, placing, VOTERS))
        # Ranks would bend the angles.
        shapes = [shape for shape in SHAPES if not (cosine and shape[0])]
        ranked, power = _best(
            run, plain, rows, shapes, partial(_shaped, scaling, fitted_guides.importances), VOTERS
        )
        distance = scaling.distance(ranked, power, fitted_guides.importances.mean(axis=0))
        if _can_refine(scaling, rows):
            by_third = [scaling.distance(ranked, power, each) for each in fitted_guides.importances]
            distance = _refined(run, plain, rows, distance, by_third)
        learned = replace(learned, distance=distance, ranked=ranked, power=power)
    distance = learned.distance
    is_steady = schema.time is not None or len(np.unique(rows.units)) >= LEAST_GUIDED_UNITS
    if fitted_guides.guides is None or not is_steady or only_advises:
        return learned
    objective = Objective(schema, "score")
    weights = objective.weights[objective.values.parts[list(fitted_guides.guides.values)]]
    projection = find_projection(fitted_guides.chances, weights, plain.sketch(distance(spread)))
    beta = _best(
        run, plain, rows, BETAS, partial(_guided, distance, fitted_guides.chances, projection), GUIDED_VOTERS
    )
    write_array(run.store, f"{folder}/projection", beta * projection, ["value", "direction"])
    return replace(learned, beta=beta)


def _all_rows(run: Run, plain: Situations, sample: Sample, part_tasks: Sequence[PartTask]) -> AllRows | None:
    """As many as a worker can boost on, or None if that is hardly more than the sample."""
    labelled = sum(plain.nodes.labelled)
    count = labelled if run.plan.boosted_rows is None else min(labelled, run.plan.boosted_rows)
    if count < LEAST_MORE_ROWS * len(sample):
        return None
    return AllRows(plain, count, part_tasks[0].inputs(sample.points[:1]).shape[1])


def _is_dear(all_rows: AllRows, part_tasks: Sequence[PartTask]) -> bool:
    cells = sum(len(all_rows.columns(one)) * trees_a_round(one) for one in part_tasks)
    return all_rows.count * cells > CHEAP_BOOSTING


def _vote_errs_little(run: Run, plain: Situations, rows: Sample, inputs: Inputs) -> bool:
    task = partial(_try, plain, rows, (False, True), partial(_blinded, inputs.scaling), VOTERS)
    errors, blind_errors = np.hstack(run.each("trying distances", task, range(THIRDS))).sum(axis=1)
    # Part by part, so that easy ones cannot hide a hard one.
    return bool((errors <= SMALL_ERROR_SHARE * blind_errors).all())


def _blinded(distance: Distance, is_blind: bool, third: int, points: Points) -> Points:
    """The sample's order is random, so in reverse each row has an unrelated point."""
    return distance(points[::-1] if is_blind else points)


def _can_refine(scaling: Scaling, rows: Sample) -> bool:
    is_free = not (scaling.cosine or scaling.vectors or any(scaling.fixed))
    is_large = np.bincount(rows.folds % THIRDS, minlength=THIRDS).min() * THIRDS >= components.LEAST_ROWS
    return bool(is_free and is_large and 1 < scaling.fixed.count(None) <= components.MOST_FEATURES)


def _refined(
    run: Run, plain: Situations, rows: Sample, distance: Distance, by_third: Sequence[Distance]
) -> Distance:
    """With the weights that suit a vote best, if they beat the importances on rows that neither saw."""
    logarithms = run.each("refining weights", partial(_refine, plain, rows, by_third), range(THIRDS))
    rivals = [list(by_third), list(map(components.reweighted, by_third, logarithms))]
    is_better = _best(run, plain, rows, (0, 1), partial(_rival, rivals), VOTERS)
    return components.reweighted(distance, np.mean(logarithms, axis=0)) if is_better else distance


def _refine(plain: Situations, rows: Sample, by_third: Sequence[Distance], third: int) -> Floats:
    """One of the other thirds asks the last, so that no row finds its own group."""
    known, asked = (rows.split((third + shift) % THIRDS)[1] for shift in (1, 2))
    objective = Objective(plain.schema, "score")
    return components.refined(objective, known, asked, by_third[third], plain.encoder.word_counts)


def _rival(rivals: Sequence[Sequence[Distance]], rival: int, third: int, points: Points) -> Points:
    return rivals[rival][third](points)


def _shaped(
    scaling: Scaling, importances: Floats, shape: tuple[float, float], third: int, points: Points
) -> Points:
    return scaling.distance(*shape, importances[third])(points)


def _balanced(
    scaling: Scaling, importances: Floats, index: int, balance: float, third: int, points: Points
) -> Points:
    shape = (0.0 if scaling.cosine else SHAPES[0][0], SHAPES[0][1])
    return _shaped(scaling.balanced(index, balance), importances, shape, third, points)


def _guided(
    distance: Distance, chances: Floats, projection: Floats, beta: float, third: int, points: Points
) -> Points:
    return with_chances(distance(points), chances, beta * projection)


def _best(
    run: Run,
    plain: Situations,
    rows: Sample,
    settings: Sequence[Setting],
    place: Placing[Setting],
    voters: int,
) -> Setting:
    thirds = run.each("trying distances", partial(_try, plain, rows, settings, place, voters), range(THIRDS))
    scores = -np.hstack(thirds) @ Objective(plain.schema, "score").weights
    row_scores = dict(zip(settings, scores.round(9), strict=True))
    units = np.concatenate([rows.split(third)[1].units[:MOST_ASKED] for third in range(THIRDS)])
    return champion_of(settings, row_scores, units)


def _try(
    plain: Situations,
    rows: Sample,
    settings: Sequence[Setting],
    place: Placing[Setting],
    voters: int,
    third: int,
) -> Floats:
    """Setting × row of this third × part: the loss of a vote."""
    known = np.flatnonzero(rows.folds % THIRDS != third)[:MOST_KNOWN]
    asked = np.flatnonzero(rows.folds % THIRDS == third)[:MOST_ASKED]
    mark = partial(losses_of, Objective(plain.schema, "score"), rows[known], rows[asked])
    return np.array(
        [
            mark(
                place(setting, third, rows.points)[np.append(known, asked)], plain.encoder.word_counts, voters
            )
            for setting in settings
        ]
    )
