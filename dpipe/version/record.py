"""A version: the record of one fit."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from dpipe.errors import InputError
from dpipe.messages import listed
from dpipe.rounds.confidence import Calibration
from dpipe.rounds.kinds import Space
from dpipe.rounds.novelty import Familiarity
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
from dpipe_storage.backends.files import DamagedError, PrunedError
from dpipe_storage.layout import Graph, Maps, Nodes, Shards
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Record, Store, StoreError, top_folder


@dataclass(frozen=True)
class Evaluation:
    folder: str
    choice: Choice
    calibrations: tuple[Calibration, ...]  # for each of the choice's rounds
    whole_actions: bool
    # On the rows that no choice saw. None where there are no such rows.
    scores: Scores | None
    # For each part group: a situation whose nearest voter is further away than this is wholly unfamiliar.
    familiar: dict[Space, tuple[float, ...]]
    warnings: tuple[str, ...]
    # Whether the folder has the `GridScores` and the `Answers` of dpipe/selection/evidence.py.
    has_heat: bool = False
    has_answers: bool = False
    # The features in which empty matches empty. Any other is left out of the match where it is empty.
    empty_as_value: tuple[str, ...] | None = None
    # For each part group: the percentiles of the held-out rows' distance to their nearest voter.
    distances: dict[Space, tuple[tuple[float, ...], ...]] = field(default_factory=dict)

    def familiarity(self, space: Space) -> Familiarity:
        far = self.familiar[space]
        return Familiarity(far, self.distances.get(space, [()] * len(far)))

    def for_part_groups(self, owners: Sequence[int]) -> "Evaluation":
        """For other part groups, each of which lies within the one that `owners` numbers."""
        return replace(
            self,
            familiar={space: tuple(own[o] for o in owners) for space, own in self.familiar.items()},
            distances={space: tuple(own[o] for o in owners) for space, own in self.distances.items()},
        )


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
    # Both are None if no action is known. Such a version has maps, but cannot decide.
    evaluation: Evaluation | None
    serving: Serving | None
    warnings: tuple[str, ...]
    timings: dict[str, float]
    libraries: dict[str, str]
    lineage: Lineage | None = None  # None for a full fit
    reasons: tuple[str, ...] = ()  # why a re-fit was a full one
    gate: Gate | None = None

    @property
    def evaluated(self) -> Evaluation:
        """Its evaluation, for a use that needs actions."""
        if self.evaluation is None:
            raise InputError(why_no_action(self.schema.awaited))
        return self.evaluation

    @property
    def published(self) -> Serving:
        """What its rounds read, for a use that needs actions."""
        if self.serving is None:
            raise InputError(why_no_action(self.schema.awaited))
        return self.serving

    @property
    def rounds(self) -> tuple[Round, ...]:
        return self.evaluation.choice.rounds if self.evaluation else ()

    @property
    def empty_as_value(self) -> tuple[str, ...]:
        """A version that did not choose them matches empty with empty wherever that is common."""
        if self.evaluation is None or self.evaluation.empty_as_value is None:
            return often_empty(self.schema, self.nodes.experiences)
        return self.evaluation.empty_as_value

    @property
    def folders(self) -> set[str]:
        """Of the stages' outputs that it refers to."""
        keys = [layout.nodes.folder for layout in self.geometry.layouts.values()]
        keys += [self.geometry.learned.folder, self.graph.shards.folders[0], self.maps.folder]
        keys += [stage.folder for stage in (self.evaluation, self.serving) if stage]
        keys += [key for each in self.schema.features if each.embedding for key in each.embedding.folders]
        return set(map(top_folder, keys))

    def folders_for(self, batches: Container[str]) -> set[str]:
        """The same, without the vectors of batches that are no longer in one of these folders."""
        listed = (pair for each in self.schema.features if each.embedding for pair in each.embedding.vectors)
        return self.folders - {folder for batch, folder in listed if batch not in batches}

    @property
    def retirement_folders(self) -> set[str]:
        """It numbers its maps' rows by these, even once a compaction has merged them."""
        return {each.folder for layout in self.geometry.layouts.values() for each in layout.nodes.retirements}

    @property
    def needed_epsilons(self) -> tuple[float, ...]:
        """The widest, and those of its rounds."""
        used = (round.epsilon for round in self.rounds if round.epsilon)
        return tuple(sorted({self.maps.spectra[0].epsilon, *used}))

    def evaluated_for(self, nodes: Nodes) -> Evaluation:
        """Its evaluation, for the part groups of other nodes."""
        owners = [self.nodes.part_group_of(parts[0]) for parts in nodes.part_groups]
        return self.evaluated.for_part_groups(owners)


def why_no_action(awaited: Sequence[str]) -> str:
    if awaited:
        return (
            f"This version has maps but cannot decide, because {listed(awaited)} was empty in every "
            "row. Fill in the sheet of `dpipe suggest`, then run `dpipe add --update` and `dpipe refit`."
        )
    return (
        "This version has maps but cannot decide, because it was fitted without an action. Name the column "
        "to decide with `dpipe fit STORE --action COLUMN`, or find similar rows with `dpipe similar`."
    )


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
    pruned = PrunedError(
        f"Version {number} of {store.root} has been pruned or erased. `dpipe info` lists the others."
    )
    if listing.pruned:
        raise pruned
    try:
        version = store.read(listing.published.record, Version)
    except StoreError:
        if read_state(store).versions[number - 1].pruned:
            raise pruned from None
        raise
    return number, replace(version, schema=with_zones(version.schema, store, state.fitted(number).batches))


def served_version(store: Store, state: State) -> Version | None:
    """None if there is none yet, or if it is damaged."""
    try:
        return read_version(store, state)[1] if state.served else None
    except DamagedError:
        return None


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


def served_schema(store: Store, state: State) -> Schema | None:
    """As `served_version`, and None too if that has been replaced and pruned since the state was read."""
    with suppress(PrunedError):
        if version := served_version(store, state):
            return version.schema
    return None
