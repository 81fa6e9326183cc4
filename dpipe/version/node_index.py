"""The stored experiences, ready to be asked."""

from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import numpy as np

from dpipe.rounds.kinds import Space
from dpipe.rounds.new_edges import NewEdges
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.votes import Values
from dpipe.selection.split import visible_folds
from dpipe.space.points import NO_NODE, Floats, Ints, Mask, Points
from dpipe.space.schema import Schema
from dpipe.version.geometry import Geometry, Placer
from dpipe.version.overlays.overlay import Overlay
from dpipe.version.overlays.shards import OverlayShards
from dpipe.version.part_group import PartGroup, Taking
from dpipe.version.pinning import cell_sizes
from dpipe.version.search import LateSearch, Search, pinned_shards
from dpipe.version.situations import Situations
from dpipe.version.twins import Twins
from dpipe_storage.layout import Graph
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store

# With a full kernel too, a new situation joins no more nodes than this.
MOST_NEW_EDGES = 64
# A value that at most so many experiences have is too rare to win a vote.
RARE_COUNT = 3
# The searches for an action's own experiences are kept for so many actions.
KEPT_ACTIONS = 32


class NodeIndex:
    """With a `fold`, the questions are its own experiences, and its actions and fold 0's are hidden."""

    def __init__(
        self,
        store: Store,
        schema: Schema,
        geometry: Geometry,
        graph: Graph,
        fold: int | None = None,
        *,
        keep: bool = False,
        overlay: Overlay | None = None,
    ) -> None:
        self.schema = schema = overlay.schema if overlay else schema
        self.store = store
        self.geometry = geometry
        self.graph = graph
        self.fold = fold
        self.keep = keep
        self.overlay = overlay
        self.has_late = bool(overlay and overlay.late)
        self.visible = ALL_FOLDS if fold is None else int(visible_folds(np.array(fold)))
        self.values = Values.of(schema)
        self.placer = Placer(store, geometry.learned)
        self.situations = {
            space: Situations(store, schema, layout.nodes, keep) for space, layout in geometry.layouts.items()
        }
        if overlay:
            for space, stored in self.situations.items():
                self.situations[space] = replace(stored, overlay_shards=OverlayShards(stored, overlay, space))
        # The values that the guide speaks for.
        self.guided = overlay.columns[self.placer.values] if overlay else self.placer.values
        self.part_groups = {space: PartGroup.all_of(nodes) for space, nodes in self.situations.items()}
        self.prior = self.situations["weighted"].prior.votes(self.visible)
        self.pinned_shards = pinned_shards(keep) if keep else None
        self._searches: dict[tuple[Space, int | None], Search] = {}
        self._late_searches: dict[tuple[Space, int | None], LateSearch] = {}
        self._nodes_of: dict[Space, Rows] = {}
        self._cell_sizes: dict[tuple[Space, int | None], Ints] = {}
        self._takers = lru_cache(KEPT_ACTIONS if keep else 0)(
            partial(_takers, self.situations["weighted"], geometry.layouts["weighted"].scan)
        )

    def seeing(self, visible: int) -> "NodeIndex":
        """The same experiences, of which only those in these folds vote."""
        other = copy(self)
        other.visible = visible
        other.prior = self.situations["weighted"].prior.votes(visible)
        other.pinned_shards = None
        other._searches = {}
        return other

    def part_group_of(self, part: int) -> PartGroup:
        return next(group for group in self.part_groups["weighted"] if part in group.parts)

    def nearest(
        self, space: Space, part_group: int | None, points: Points, count: int
    ) -> tuple[Ints, Floats]:
        """Among a part group's stored nodes, or with None all. The points are in that space."""
        return self.search(space, part_group).nearest(points, count)

    def search(self, space: Space, part_group: int | None) -> Search:
        search = self._searches.get((space, part_group))
        if search is None:
            voters = None if part_group is None else self.part_groups[space][part_group]
            scan = self.geometry.layouts[space].scan
            if (sizes := self._cell_sizes.get((space, part_group))) is None:
                sizes = self._cell_sizes[space, part_group] = cell_sizes(self.situations[space], voters)
            search = Search(self.situations[space], voters, scan, self.visible, self.pinned_shards, sizes)
            if self.keep:
                search = self._searches.setdefault((space, part_group), search)
        return search

    def nearest_taking(self, taking: Taking, points: Points, count: int) -> tuple[PartGroup, Ints, Floats]:
        """The experiences that took these values, and their nearest nodes in the weighted distance."""
        takers, search = self._takers(self.part_group_of(taking[0][0]).index, taking)
        found = search.nearest(points, count)
        if self.has_late:
            found = LateSearch(takers.situations, takers).merge(points, *found)
        return takers, *found

    def with_late(
        self, space: Space, part_group: int | None, points: Points, found: tuple[Ints, Floats]
    ) -> tuple[Ints, Floats]:
        if (space, part_group) not in self._late_searches:
            voters = None if part_group is None else self.part_groups[space][part_group]
            self._late_searches[space, part_group] = LateSearch(self.situations[space], voters)
        return self._late_searches[space, part_group].merge(points, *found)

    @cached_property
    def has_retired(self) -> bool:
        """Whether any of the fitted experiences is retired."""
        if self.overlay is None:
            return False
        standing = self.overlay.retired.place_of(np.array([self.overlay.start]))[0]
        return bool(standing < self.situations["weighted"].nodes.experiences)

    @cached_property
    def twins(self) -> Twins:
        return Twins(self.situations["euclidean"])

    @cached_property
    def plain_nodes(self) -> Rows:
        """Each fitted experience's node in the plain distance."""
        return self.situations["euclidean"].nodes.of_experiences(self.store, keep=self.keep)

    def points_of(self, space: Space, experiences: Ints) -> Points:
        """Where these experiences, fitted or late, lie in a space."""
        situations = self.situations[space]
        if space not in self._nodes_of:
            self._nodes_of[space] = situations.nodes.of_experiences(self.store, keep=self.keep)
        is_late = experiences >= len(self._nodes_of[space])
        nodes = self._nodes_of[space].take(np.where(is_late, 0, experiences))
        if situations.overlay_shards is not None:
            nodes[is_late] = situations.overlay_shards.nodes_of(experiences[is_late])
        return situations.take(nodes)

    @cached_property
    def rare_values(self) -> Mask:
        late = len(self.overlay.actions) if self.overlay else 0
        experiences = self.situations["euclidean"].nodes.experiences + late
        known = np.array([experiences - part.unknown for part in self.schema.parts])
        rare: Mask = (self.prior.totals[0] * known[self.values.parts]).round() <= RARE_COUNT
        return rare

    @cached_property
    def edge_count(self) -> int:
        return min(self.graph.neighbors, MOST_NEW_EDGES)

    def new_edges(self, nodes: Ints, squared: Floats) -> NewEdges:
        found = nodes != NO_NODE
        nodes = nodes * found
        radii = self.graph.shards.rows(self.store, "radius", keep=self.keep).take(nodes.ravel())
        copies = self.situations["weighted"].rows("multiplicity").take(nodes.ravel())
        return NewEdges(
            nodes,
            np.where(found, squared, 0),
            radii.reshape(nodes.shape),
            copies.reshape(nodes.shape) * found,
        )


def _takers(situations: Situations, scan: int, index: int, taking: Taking) -> tuple[PartGroup, Search]:
    takers = PartGroup(situations, index, taking)
    return takers, Search(situations, takers, scan)
