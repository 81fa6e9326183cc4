"""One version, opened: its experiences and its maps, which need no action."""

import weakref
from collections.abc import Callable, Mapping
from copy import copy
from functools import lru_cache, partial
from typing import Self, cast

import numpy as np

from dpipe.errors import InputError
from dpipe.query.limits.conditions import Conditions
from dpipe.query.limits.excluding import LimitedOverlay
from dpipe.query.serving.policy import POLICY
from dpipe.space.encoder import ReadCells
from dpipe.space.misspelling import refuse_misspelled_keys
from dpipe.space.points import Floats, Mask, Points
from dpipe.space.schema import Schema
from dpipe.version.coordinates import Nystrom
from dpipe.version.empties import without_unused
from dpipe.version.map_layout import MapLayout, layout_of
from dpipe.version.node_index import NodeIndex
from dpipe.version.overlays.backlog import Reach, read_overlay, stands_as_fitted
from dpipe.version.overlays.overlay import Overlay
from dpipe.version.record import Version
from dpipe.version.situations import Situations
from dpipe.version.state_name import StateName
from dpipe_storage.backends.files import PrunedError
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.experiences.rows import LastingExperiences
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store

# Each `where` takes memory for every node, so a larger version keeps fewer of them ready.
KEPT_LIMITED_NODES = 1 << 23
FEWEST_LIMITS = 2
MOST_LIMITS = 64


class OpenVersion:
    """A call holds on to one, so that no answer mixes versions."""

    by_value = False
    conditions: Conditions = ()  # that its experiences meet

    def __init__(
        self,
        store: Store,
        state: State,
        number: int,
        version: Version,
        contents: Contents,
        *,
        keep: bool,
        earlier: "OpenVersion | None",
    ) -> None:
        self.store = store
        self.number = number
        self.version = version
        self.fitted = state.fitted(number)
        self.contents = contents
        self.state_name = str(StateName.of(state, number, contents))
        self._overlaid: tuple[Reach, Overlay] | None = None
        if not stands_as_fitted(store, contents, self.fitted):
            known = earlier._overlaid if earlier is not None and earlier.number == number else None
            self._overlaid = read_overlay(store, state, version, self.fitted.numbered, known)
        overlay = None if self._overlaid is None else self._overlaid[1]
        self.node_index = NodeIndex(
            store, version.schema, version.geometry, version.graph, keep=keep, overlay=overlay
        )
        self.encoder = self.node_index.situations["weighted"].encoder
        self.experiences = LastingExperiences(store, contents.batches, keep=keep)
        self._policy_folder = state.attachment(number, POLICY)
        self._layouts: dict[float, MapLayout | None] = {}
        kept = min(max(FEWEST_LIMITS, KEPT_LIMITED_NODES // version.nodes.count), MOST_LIMITS) if keep else 1
        # A cycle would keep the shards mapped until the garbage collector came by.
        self._limited = lru_cache(kept)(partial(_call, weakref.WeakMethod(self._limited_copy)))

    def limited_to(self, conditions: Conditions) -> Self:
        """The same version with only the experiences that meet the conditions of a `where`."""
        return self if conditions == self.conditions else cast(Self, self._limited(conditions))

    def _limited_copy(self, conditions: Conditions) -> "OpenVersion":
        from dpipe.query.limits.matching import read_matches

        store = self.store
        version = self.version
        whole = self.node_index.overlay or Overlay(
            version.schema,
            version.schema,
            self.contents.numbered,
            None,
            read_retired(store, self.contents.retirements),
        )
        try:
            matches = read_matches(store, self.contents.batches, whole.schema, conditions)
        except PrunedError:
            # The batches have been rewritten since, and their experiences have kept their numbers.
            matches = read_matches(store, read_state(store).contents.batches, whole.schema, conditions)
        overlay = LimitedOverlay.of(whole, Situations(store, version.schema, version.plain_nodes), matches)
        limited = copy(self)
        del limited._limited
        limited.conditions = conditions
        limited._limit_to(overlay)
        return limited

    def _limit_to(self, overlay: LimitedOverlay) -> None:
        version = self.version
        self.node_index = NodeIndex(
            self.store,
            version.schema,
            version.geometry,
            version.graph,
            keep=self.node_index.keep,
            overlay=overlay,
        )

    def is_current(self, state: State) -> bool:
        folder = state.attachment(self.number, POLICY)
        return (state.served, state.contents, folder) == (self.number, self.contents, self._policy_folder)

    def encode_one(
        self, situation: Mapping[str, object], cells: ReadCells | None = None
    ) -> tuple[Points, Mask | None, tuple[str, ...]]:
        """Its point, and the features that could not be used: as a mask, if there are any, and by name."""
        points, unused = self.encoder.encode_cells(cells or self.encoder.read_one(situation))
        if not unused:
            return points, None, unused
        refuse_misspelled_keys(self.version.schema, situation.keys())
        _refuse_lists(self.version.schema, situation, unused)
        return (
            points,
            np.array([[feature.name in unused for feature in self.version.schema.features]]),
            unused,
        )

    def as_given(self, points: Points, unused: Mask | None) -> Points:
        """The points, leaving out of any distance what their situations do not give."""
        if unused is None:
            return points
        return without_unused(self.encoder, points, unused, self.version.empty_as_value)

    def layout(self, pairs: Eigenpairs) -> MapLayout | None:
        if pairs.epsilon not in self._layouts:
            self._layouts[pairs.epsilon] = layout_of(self.store, self.version, pairs)
        return self._layouts[pairs.epsilon]

    def embed(self, points: Points, unused: Mask, pairs: Eigenpairs, level: int, *, raw: bool) -> Floats:
        nystrom = Nystrom(self.node_index, self.version.settings, pairs)
        return nystrom.embed(level, self.as_given(points, unused), None if raw else self.layout(pairs))


def _refuse_lists(schema: Schema, situation: Mapping[str, object], unused: tuple[str, ...]) -> None:
    """A list would pass for an unseen word. It may be one only if the feature's own words are lists."""
    if not any(isinstance(cell, list | dict) for cell in situation.values()):
        return
    cells = schema.respelled(situation)
    for feature in schema.features:
        cell = cells.get(feature.column)
        is_list = feature.name in unused and isinstance(cell, list | dict)
        if is_list and feature.words and not any(word.startswith(("[", "(", "{")) for word in feature.words):
            raise InputError(
                f"The situation has {cell!r:.80} as its {feature.column!r}. Give one value, such as "
                f"{feature.words[0] or feature.words[-1]!r}, or leave it out if it is not known."
            )


def _call(
    method: "weakref.WeakMethod[Callable[[Conditions], OpenVersion]]", conditions: Conditions
) -> OpenVersion:
    bound = method()
    assert bound is not None
    return bound(conditions)
