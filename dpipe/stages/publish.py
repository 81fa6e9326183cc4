"""The publish stage: precompute what the chosen rounds read, with every action visible, and log a version."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpipe.query.decider import Decider
from dpipe.query.electorate import Electorate
from dpipe.query.situations import Situations
from dpipe.query.version import Evaluation, Fit, MapNeighbors, Serving, Version
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.round import FIELD_KINDS, MAP_KINDS, Round
from dpipe.space.points import NO_NODE, Ints
from dpipe.stages.fields import write_field
from dpipe.stages.map_search import nearest_in_map
from dpipe.stages.run import Run
from storage.arrays import write_array
from storage.layout import Eigenpairs, Shards
from storage.log import Publish, Serve, State, append
from storage.mapped import Rows, drop_kept_chunks
from storage.store import Store, fresh_name

TIMED_SITUATIONS = 9


def prepare_serving(run: Run, fit: Fit, evaluation: Evaluation, folder: str) -> Serving:
    situations, maps, rounds = (
        Situations(run.store, fit.schema, fit.nodes),
        fit.maps,
        evaluation.choice.rounds,
    )
    shards, lists = range(len(fit.nodes.shards)), []
    for epsilon, level, k in sorted({(r.epsilon, r.level, r.k) for r in rounds if r.kind in MAP_KINDS}):
        task = partial(_write_lists, situations, maps.spectrum(epsilon), level, k, folder)
        folders = run.each(f"listing neighbours at level {level}", task, shards)
        lists.append(MapNeighbors(epsilon, level, Shards(tuple(folders), fit.nodes.shards.offsets)))
    field = write_field(run, fit, rounds[-1], folder) if rounds[-1].kind in FIELD_KINDS else ()

    for electorate in range(len(fit.nodes.electorates)):
        silent = np.empty(0, np.int32)
        if maps.spectra[0].components > 1:
            survey = partial(_components, situations, maps.spectra[0], electorate)
            present, voting = zip(*run.each("checking components", survey, shards), strict=True)
            silent = np.setdiff1d(np.concatenate(present), np.concatenate(voting))
        write_array(run.store, f"{folder}/silent={electorate}", silent, ["component"])
    serving = Serving(folder, tuple(lists), field)
    (costs,) = run.each("timing the rounds", partial(_time_rounds, run.store, fit, evaluation), [serving])
    return replace(serving, costs=costs)


def _time_rounds(store: Store, fit: Fit, evaluation: Evaluation, serving: Serving) -> tuple[float, ...]:
    """The first round's seconds, and what each later one adds to it. The second of two passes counts."""
    decider = Decider(store, fit, evaluation, serving, keep=True)
    points = decider.panel.situations["euclidean"].shard(0)[:TIMED_SITUATIONS]

    def seconds(round: Round, row: int) -> float:
        inquiry = decider.inquire(points[row : row + 1])
        if round != decider.rounds[0]:
            decider.run(decider.rounds[0], inquiry)
        started = time.perf_counter()
        decider.run(round, inquiry)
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
    for electorate in Electorate.all_of(situations):
        voters = np.where(electorate.folds(shard) != 0, situations.nodes_of(shard), NO_NODE)
        nearest = nearest_in_map(electorate, spectrum, level, voters, np.full(len(voters), ALL_FOLDS), k)
        write_array(
            situations.store, f"{folder}/electorate={electorate.index}", nearest, ["node", "neighbor"]
        )
    return folder


def _components(
    situations: Situations, spectrum: Eigenpairs, electorate: int, shard: int
) -> tuple[Ints, Ints]:
    """The components that reach into a shard, and those that have a voter there."""
    start, stop = situations.offsets[shard : shard + 2]
    labels = Rows.of_array(situations.store, f"{spectrum.folder}/component").between(start, stop)
    return np.unique(labels), np.unique(labels[Electorate(situations, electorate).folds(shard) != 0])


def publish(store: Store, version: Version, batches: int, roles: dict[str, Any]) -> int:
    """Log a version and serve it, unless a racing fit has served one with more experiences."""
    record = f"{fresh_name('versions/fit')}.json"
    store.write(record, version)
    number = len(append(store, lambda _: Publish(record, batches, roles)).versions)

    def serve(state: State) -> Serve | None:
        overtaken = state.served is not None and state.versions[state.served - 1].batches > batches
        return None if overtaken else Serve(number, state.served)

    append(store, serve)
    return number
