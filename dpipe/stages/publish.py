"""The publish stage: precompute what the chosen rounds read, with every action visible, and log a version."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.living.ingest import Ingested
from dpipe.query.decider import Decider
from dpipe.query.serving.policy import POLICY
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.round import Round
from dpipe.space.points import NO_NODE, Ints
from dpipe.stages.field_builders import builder_of
from dpipe.stages.map_search import nearest_in_map
from dpipe.version.node_index import NodeIndex
from dpipe.version.part_group import PartGroup
from dpipe.version.record import Evaluation, Fit, MapNeighbors, Serving, Version
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.events import Publish
from dpipe_storage.layout import Eigenpairs, Shards
from dpipe_storage.log import append
from dpipe_storage.mapped import Rows, drop_kept_chunks
from dpipe_storage.records import fields_of
from dpipe_storage.state import State
from dpipe_storage.store import Store, fresh_name

TIMED_SITUATIONS = 9


def prepare_serving(run: Run, fit: Fit, evaluation: Evaluation, folder: str) -> Serving:
    situations = Situations(run.store, fit.schema, fit.nodes)
    maps = fit.maps
    rounds = evaluation.choice.rounds
    shards = range(len(fit.nodes.shards))
    lists = []
    for epsilon, level, k in sorted({(r.epsilon, r.level, r.k) for r in rounds if r.definition.uses_map}):
        task = partial(_write_lists, situations, maps.spectrum(epsilon), level, k, folder)
        folders = run.each(f"listing neighbours at level {level}", task, shards)
        lists.append(MapNeighbors(epsilon, level, Shards(tuple(folders), fit.nodes.shards.offsets)))
    served = rounds[-1]
    field = builder_of(served).write_field(run, fit, served, folder) if served.definition.is_field else ()

    for part_group in range(len(fit.nodes.part_groups)):
        silent = np.empty(0, np.int32)
        if maps.spectra[0].components > 1:
            survey = partial(_components, situations, maps.spectra[0], part_group)
            present, voting = zip(*run.each("checking components", survey, shards), strict=True)
            silent = np.setdiff1d(np.concatenate(present), np.concatenate(voting))
        write_array(run.store, f"{folder}/silent={part_group}", silent, ["component"])
    serving = Serving(folder, tuple(lists), field)
    (costs,) = run.each("timing the rounds", partial(_time_rounds, run.store, fit, evaluation), [serving])
    return replace(serving, costs=costs)


def _time_rounds(store: Store, fit: Fit, evaluation: Evaluation, serving: Serving) -> tuple[float, ...]:
    """The first round's seconds, and what each later one adds to it. The second of two passes counts."""
    node_index = NodeIndex(store, fit.schema, fit.geometry, fit.graph, keep=True)
    decider = Decider(node_index, fit, evaluation, serving, empty_as_value=())
    points = decider.node_index.situations["euclidean"].shard(0)[:TIMED_SITUATIONS]

    def seconds(round: Round, row: int) -> float:
        query = decider.new_query(points[row : row + 1])
        if round != decider.rounds[0]:
            decider.run(decider.rounds[0], query)
        started = time.perf_counter()
        decider.run(round, query)
        return time.perf_counter() - started

    passes = [
        [[seconds(round, row) for row in range(len(points))] for round in decider.rounds] for _ in range(2)
    ]
    drop_kept_chunks()
    return tuple(np.median(passes[-1], axis=1).tolist())


def _write_lists(
    situations: Situations, spectrum: Eigenpairs, level: int, k: int, folder: str, shard: int
) -> str:
    folder = fresh_name(f"{folder}/shard")
    for part_group in PartGroup.all_of(situations):
        voters = np.where(part_group.folds(shard) != 0, situations.nodes_of(shard), NO_NODE)
        nearest = nearest_in_map(part_group, spectrum, level, voters, np.full(len(voters), ALL_FOLDS), k)
        write_array(
            situations.store, f"{folder}/electorate={part_group.index}", nearest, ["node", "neighbor"]
        )
    return folder


def _components(
    situations: Situations, spectrum: Eigenpairs, part_group: int, shard: int
) -> tuple[Ints, Ints]:
    """The components that reach into a shard, and those that have a voter there."""
    start, stop = situations.offsets[shard : shard + 2]
    labels = Rows.of_array(situations.store, f"{spectrum.folder}/component").between(start, stop)
    return np.unique(labels), np.unique(labels[PartGroup(situations, part_group).folds(shard) != 0])


def publish(
    store: Store, version: Version, table: Ingested, *, rejected: bool = False, policy: str | None = None
) -> tuple[int, bool]:
    """Log a version, and give its number and whether it is served.

    It is not, if it is rejected, or if a rollback or a version with more experiences has come since `table`.
    """
    record = f"{fresh_name('versions/fit')}.json"
    contents = table.contents
    scores = version.evaluation and version.evaluation.scores
    attachments = {POLICY: policy} if policy else {}
    store.write(record, version)

    def propose(state: State) -> Publish:
        state.require_kept([record, *version.folders, *attachments.values()])
        state.require_current(table.state)
        overtaken = state.served is not None and not contents.covers(state.fitted(state.served))
        return Publish(
            record,
            len(contents.batches),
            fields_of(table.roles) if state.roles == table.state.roles else state.roles,
            len(contents.retirements),
            serve=not (rejected or overtaken or state.rollbacks > table.state.rollbacks),
            rejected=rejected,
            incremental=version.lineage is not None,
            score=scores.score if scores else None,
            attachments=attachments,
            labelled=sum(version.nodes.labelled),
            interval=scores.interval if scores else None,
            extent=(contents.numbered, contents.retired) if state.last_rewrite else None,
        )

    state = append(store, propose)
    return len(state.versions), state.served == len(state.versions)
