"""A version: the record of one fit."""

from dataclasses import dataclass, replace

from dpipe.rounds.confidence import Calibration
from dpipe.rounds.kinds import Space
from dpipe.rounds.round import Round
from dpipe.selection.choose import Choice
from dpipe.selection.gate import Gate
from dpipe.selection.scores import Scores
from dpipe.settings import Settings
from dpipe.space.schema import Schema
from dpipe.version.empties import often_empty
from dpipe.version.geometry import Geometry
from dpipe.version.unrecorded_zones import with_zones
from dpipe_storage.attachments import attached
from dpipe_storage.backends.files import PrunedError
from dpipe_storage.layout import Graph, Maps, Nodes, Shards
from dpipe_storage.log import State, read_state
from dpipe_storage.store import Record, Store, StoreError, top_folder


@dataclass(frozen=True)
class Evaluation:
    folder: str
    choice: Choice
    calibrations: tuple[Calibration, ...]  # for each of the choice's rounds
    whole_actions: bool
    # On the rows that no choice saw. None where there are no such rows.
    scores: Scores | None
    # For each part group: a situation whose nearest voter is further away than this is unfamiliar.
    familiar: dict[Space, tuple[float, ...]]
    warnings: tuple[str, ...]
    # Whether the folder has the `GridScores` and the `Answers` of dpipe/selection/evidence.py.
    has_heat: bool = False
    has_answers: bool = False
    # The features in which empty matches empty. Any other is left out of the match where it is empty.
    empty_as_value: tuple[str, ...] | None = None

    def empty_as_value_in(self, fit: "Fit") -> tuple[str, ...]:
        """A version that did not choose them was scored with empty as a value wherever that was common."""
        if self.empty_as_value is None:
            return often_empty(fit.schema, fit.nodes.experiences)
        return self.empty_as_value


@dataclass(frozen=True)
class MapNeighbors:
    """Each voter's nearest voters in one map: in each shard, `electorate=e` is node × k."""

    epsilon: float
    level: int
    shards: Shards


@dataclass(frozen=True)
class Serving:
    """What the chosen rounds read. docs/reference/store.md lists the folder's arrays."""

    folder: str
    maps: tuple[MapNeighbors, ...]
    # The arrays that hold the columns of the served field, if there is one.
    field: tuple[str, ...]
    # For each of the choice's rounds, the measured seconds of one decision.
    costs: tuple[float, ...] = ()


@dataclass(frozen=True)
class Fit:
    """What is known of a version before its rounds are chosen."""

    schema: Schema
    settings: Settings
    geometry: Geometry
    graph: Graph
    maps: Maps

    @property
    def nodes(self) -> Nodes:
        """Those of the graph."""
        return self.geometry.layouts["weighted"].nodes

    @property
    def plain_nodes(self) -> Nodes:
        """Those of the Euclidean distance, which hold the features as they were encoded."""
        return self.geometry.layouts["euclidean"].nodes

    @property
    def has_given_distance(self) -> bool:
        """Whether the user has asked for the cosine, or fixed a weight, which rules out the plain vote."""
        is_fixed = any(feature.weight is not None for feature in self.schema.features)
        return is_fixed or bool(self.geometry.learned.distance.cosine)

    def supports(self, round: Round) -> bool:
        """Whether it has the map that a round reads."""
        sizes = {pairs.epsilon: len(pairs.eigenvalues) for pairs in self.maps.spectra}
        return not round.epsilon or sizes.get(round.epsilon, -1) >= round.eigenvectors


@dataclass(frozen=True)
class Lineage:
    """Of the last full fit, from which a version has grown."""

    numbered: int
    retired: int
    labelled: int


@dataclass(frozen=True)
class Version(Fit):
    evaluation: Evaluation
    serving: Serving
    warnings: tuple[str, ...]
    timings: dict[str, float]
    libraries: dict[str, str]
    lineage: Lineage | None = None  # None for a full fit
    reasons: tuple[str, ...] = ()  # why a re-fit was a full one
    gate: Gate | None = None

    @property
    def folders(self) -> set[str]:
        """Of the stages' outputs that it refers to."""
        keys = [layout.nodes.folder for layout in self.geometry.layouts.values()]
        keys += [self.geometry.learned.folder, self.graph.shards.folders[0], self.maps.folder]
        return set(map(top_folder, [*keys, self.evaluation.folder, self.serving.folder]))

    @property
    def needed_epsilons(self) -> tuple[float, ...]:
        """The widest, and those of its rounds."""
        used = (round.epsilon for round in self.evaluation.choice.rounds if round.epsilon)
        return tuple(sorted({self.maps.spectra[0].epsilon, *used}))

    def familiar_for(self, nodes: Nodes) -> dict[Space, tuple[float, ...]]:
        """Its limits of familiarity, for the part groups of other nodes."""
        owners = [self.nodes.part_group_of(parts[0]) for parts in nodes.part_groups]
        return {space: tuple(limits[o] for o in owners) for space, limits in self.evaluation.familiar.items()}


def report_key(record: str) -> str:
    """Where a flow leaves the report of the version that has this record."""
    return f"reports/{record.removeprefix('versions/').removesuffix('.json')}.html"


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
    listing = state.versions[number - 1]
    pruned = PrunedError(f"Version {number} of {store.root} has been pruned. `dpipe info` lists the others.")
    if listing.pruned:
        raise pruned
    try:
        version = store.read(listing.published.record, Version)
    except StoreError:
        if read_state(store).versions[number - 1].pruned:
            raise pruned from None
        raise
    return number, replace(version, schema=with_zones(version.schema, store, state.fitted(number).batches))


def read_attachment(
    store: Store, number: int | None, kind: str, record: type[Record]
) -> tuple[int, Version, Record]:
    """A version, as `read_version` gives it, and what the command `dpipe KIND` attached to it."""
    state = read_state(store)
    number, version = read_version(store, state, number)
    if (found := attached(store, state, number, kind, record)) is None:
        raise StoreError(
            f"Version {number} of {store.root} has no {kind}. Run `dpipe {kind}` while it is served."
        )
    return number, version, found
