"""The experiences nearest to a situation, in the weighted features or in a diffusion map."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from dpipe.errors import InputError, require_count
from dpipe.query.limits.conditions import Conditions, Where, where_conditions
from dpipe.query.precedents import Precedent, PrecedentLoader
from dpipe.query.serving.opened import OpenVersion
from dpipe.space.points import NO_NODE, Floats, Ints, Points
from dpipe.version.coordinates import Nystrom, checked_level, level_scale, spectrum_at
from dpipe.version.empties import with_likely_numbers
from dpipe_storage.mapped import Rows
from dpipe_storage.tables import Member

MOST_SIMILAR = 10_000


@dataclass(frozen=True)
class SimilarOptions:
    count: int = 10
    level: int | None = None
    epsilon: float | None = None
    where: Where | None = None
    conditions: Conditions = field(init=False)  # those of `where`

    def __post_init__(self) -> None:
        object.__setattr__(self, "conditions", where_conditions(self.where))
        require_count(self.count, MOST_SIMILAR)
        if self.level is not None:
            checked_level(self.level)
        elif self.epsilon is not None:
            raise InputError("An epsilon names a map only together with a level. Give the level too.")


@dataclass(frozen=True)
class Nearby:
    """One situation's nearest experiences by their numbers, nearest first."""

    experiences: Ints
    distances: Floats


def similar_to(
    opened: OpenVersion, situation: Mapping[str, object], options: SimilarOptions
) -> list[Precedent]:
    points, unused, _ = opened.encode_one(situation)
    points = opened.as_given(points, unused)
    (nearby,) = find_nearby(opened, points, options)
    listing = PrecedentLoader(opened.experiences, opened.node_index, lambda: points, nearby.experiences)
    return listing.precedents([0.0] * len(nearby.experiences), nearby.distances.tolist())


def find_nearby(opened: OpenVersion, points: Points, options: SimilarOptions) -> Iterator[Nearby]:
    """For each of these plain points."""
    search = _in_features if options.level is None else _in_map
    node_index = opened.limited_to(options.conditions).node_index
    members = node_index.situations["weighted"].lists("member_starts", "members")
    for row, (nodes, distances) in enumerate(zip(*search(opened, points, options), strict=True)):
        wider = options
        while True:
            lengths, found = members.take(nodes[nodes != NO_NODE])
            # A node whose experiences are all withdrawn is empty, so the search may have to go further.
            if len(found) >= options.count or NO_NODE in nodes or wider.count == MOST_SIMILAR:
                break
            wider = replace(wider, count=min(4 * wider.count, MOST_SIMILAR))
            (nodes,), (distances,) = search(opened, points[row : row + 1], wider)
        experiences = found[: options.count, Member.EXPERIENCE]
        yield Nearby(experiences, distances[nodes != NO_NODE].repeat(lengths)[: options.count])


def _in_features(opened: OpenVersion, points: Points, options: SimilarOptions) -> tuple[Ints, Floats]:
    node_index = opened.limited_to(options.conditions).node_index
    distance = node_index.geometry.learned.distance
    placed = distance(with_likely_numbers(node_index, points) if distance.cosine else points)
    nodes, squared = node_index.nearest("weighted", None, placed, options.count)
    if node_index.has_late:
        nodes, squared = node_index.with_late("weighted", None, placed, (nodes, squared))
    return nodes, np.sqrt(squared.astype(np.float64))


def _in_map(opened: OpenVersion, points: Points, options: SimilarOptions) -> tuple[Ints, Floats]:
    """A map gives no distance between disconnected pieces of the graph, so each search stays in its own."""
    assert options.level is not None
    spectrum = spectrum_at(opened.version.maps, options.epsilon)
    nystrom = Nystrom(opened.node_index, opened.version.settings, spectrum)
    psi = Rows.of_array(opened.store, f"{spectrum.folder}/psi")
    components = Rows.of_array(opened.store, f"{spectrum.folder}/component")
    eigenvalues = np.array(spectrum.eigenvalues)
    steps = list(nystrom.steps(points, len(eigenvalues)))
    stepped = np.concatenate([nystrom.stepped(step) for step in steps])
    own = components.take(np.concatenate([step.nearest for step in steps]))
    nodes = np.full((len(points), options.count), NO_NODE)
    distances = np.full(nodes.shape, np.inf)
    # A situation is placed in the map by all its neighbours, whose actions play no part in that.
    situations = opened.limited_to(options.conditions).node_index.situations["weighted"]
    for shard, (start, stop) in enumerate(pairwise(opened.version.nodes.shards.offsets)):
        stored = psi.between(start, stop) * eigenvalues
        labels = components.between(start, stop)
        if situations.is_limited:
            labels[situations.folds(shard) == 0] = NO_NODE
        for row in np.flatnonzero(np.isin(own, list(spectrum.leading))):
            # Relative to the largest coordinate, since the others underflow at high levels.
            scale = level_scale(eigenvalues, spectrum.leading[own[row]], options.level - 1)
            inside = np.flatnonzero(labels == own[row])
            gaps = np.append(distances[row], np.linalg.norm((stored[inside] - stepped[row]) * scale, axis=1))
            best = gaps.argsort(kind="stable")[: options.count]
            nodes[row] = np.append(nodes[row], inside + start)[best]
            distances[row] = gaps[best]
    for component, leading in spectrum.leading.items():
        rows = (own == component)[:, None] & (nodes != NO_NODE)
        distances[rows] *= np.abs(eigenvalues[leading:]).max() ** (options.level - 1)
    if (unmapped := ~np.isin(own, list(spectrum.leading))).any():
        nodes[unmapped], distances[unmapped] = _in_features(opened, points[unmapped], options)
    return nodes, distances
