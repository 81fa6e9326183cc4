"""The publish stage: precompute what the chosen rounds read, with every action visible, and log a version."""

from functools import partial
from typing import Any

import numpy as np

from dpipe.query.electorate import Electorate
from dpipe.query.situations import Situations
from dpipe.query.version import MapNeighbors, Serving, Version
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.selection.choose import Choice
from dpipe.space.points import NO_NODE, Ints
from dpipe.stages.map_search import nearest_in_map
from dpipe.stages.run import Run
from storage.arrays import write_array
from storage.layout import Eigenpairs, Maps, Shards
from storage.log import Publish, Serve, State, append
from storage.mapped import Rows
from storage.store import Store, fresh_name


def prepare_serving(run: Run, situations: Situations, maps: Maps, choice: Choice, folder: str) -> Serving:
    shards, lists = range(len(situations.nodes.shards)), []
    for epsilon, level, k in sorted(
        {(r.epsilon, r.level, r.k) for r in choice.rounds if r.kind == "diffusion"}
    ):
        task = partial(_write_lists, situations, maps.spectrum(epsilon), level, k, folder)
        folders = run.each(f"listing neighbours at level {level}", task, shards)
        lists.append(MapNeighbors(epsilon, level, Shards(tuple(folders), situations.nodes.shards.offsets)))

    for electorate in range(len(situations.nodes.electorates)):
        silent = np.empty(0, np.int32)
        if maps.spectra[0].components > 1:
            survey = partial(_components, situations, maps.spectra[0], electorate)
            present, voting = zip(*run.each("checking components", survey, shards), strict=True)
            silent = np.setdiff1d(np.concatenate(present), np.concatenate(voting))
        write_array(run.store, f"{folder}/silent={electorate}", silent, ["component"])
    return Serving(folder, tuple(lists))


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
