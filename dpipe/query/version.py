"""A version: the record of one fit."""

from dataclasses import dataclass

from dpipe.selection.choose import Choice
from dpipe.selection.scores import Gain, Scores
from dpipe.settings import Settings
from dpipe.space.schema import Schema
from storage.layout import Graph, Maps, Nodes, Shards
from storage.log import State
from storage.store import Store, StoreError


@dataclass(frozen=True)
class Evaluation:
    folder: str
    choice: Choice
    # On the rows that no choice saw. None where there are no such rows.
    scores: Scores | None
    peak_gain: Gain | None  # of the highest peak over the Euclidean vote, on those rows
    # For each electorate: a situation whose nearest voter is further away than this is unfamiliar.
    familiar: tuple[float, ...]


@dataclass(frozen=True)
class MapNeighbors:
    """Each voter's nearest voters in one map: in each shard, `electorate=e` is node × k."""

    epsilon: float
    level: int
    shards: Shards


@dataclass(frozen=True)
class Serving:
    """What the chosen rounds read. `silent=e` lists the largest ε's components that have no voter."""

    folder: str
    maps: tuple[MapNeighbors, ...]


@dataclass(frozen=True)
class Version:
    schema: Schema
    settings: Settings
    nodes: Nodes
    graph: Graph
    maps: Maps
    evaluation: Evaluation
    serving: Serving
    warnings: tuple[str, ...]
    timings: dict[str, float]
    libraries: dict[str, str]


def read_version(store: Store, state: State, number: int | None = None) -> tuple[int, Version]:
    """A version by its number, or the served one."""
    if number is None:
        number = state.served
    if number is None:
        raise StoreError(f"{store.root} has no fitted version yet. Run `dpipe fit {store.root}`.")
    if not 1 <= number <= len(state.versions):
        raise StoreError(
            f"{store.root} has no version {number}. Its versions are 1 to {len(state.versions)}."
        )
    return number, store.read(state.versions[number - 1].record, Version)
