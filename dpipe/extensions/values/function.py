"""A policy: the record that `dpipe policy` attaches to a version, and its values at any situation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpipe.space.points import Floats, Ints, Mask, Points
from dpipe.version.coordinates import Nystrom, WalkStep
from dpipe.version.node_index import NodeIndex
from dpipe.version.record import Version
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.layout import Shards
from dpipe_storage.store import Store
from dpipe_storage.tables import Tally

# The name of the round in a decision by value.
BY_VALUE = "value"
# A situation is unfamiliar beyond this many times the usual length of a node's longest edge.
FAMILIAR_REACHES = 1.5


@dataclass(frozen=True)
class Direct:
    """The policy's values on the sampled chain itself."""

    array: str
    mean_value: float
    gap: float
    untried: int
    levels: int
    residual: float


@dataclass(frozen=True)
class Summary:
    """How a policy was found. docs/reference/output.md explains each field."""

    basis: str
    size: int
    epsilon: float
    discount: float
    actions: int
    transitions: int
    endings: int
    cut_short: int
    incomplete: int
    iterations: int
    outcome: str
    direct: Direct | None = None


@dataclass(frozen=True)
class ValueFunction:
    """A stored policy. Each shard has the node × action arrays `values`, `sources` and `support`."""

    shards: Shards
    actions: tuple[tuple[int, ...], ...]  # each as its parts' codes
    summary: Summary


@dataclass(frozen=True)
class ActionValues:
    """The actions' values at some situations. `values` and `confidence` are situation × action."""

    step: WalkStep
    values: Floats
    confidence: Floats
    unfamiliar: Mask

    @property
    def ranked(self) -> Ints:
        return (-self.values).argsort(axis=1, kind="stable")


class ValueReader:
    def __init__(
        self, store: Store, version: Version, function: ValueFunction, retired: Retired, *, keep: bool
    ) -> None:
        # Rows added since the fit have no values, so the index leaves them out.
        self.node_index = NodeIndex(store, version.schema, version.geometry, version.graph, keep=keep)
        self.function = function
        self.actions = np.array(function.actions)
        spectrum = version.maps.spectrum(function.summary.epsilon)
        self._nystrom = Nystrom(self.node_index, version.settings, spectrum)
        self._values, self._sources, self._support = (
            function.shards.rows(store, name, keep=keep) for name in ("values", "sources", "support")
        )
        self._familiar = FAMILIAR_REACHES * version.graph.reach
        self._retired = retired

    def values_at(self, points: Points, vague: Mask | None) -> Iterator[ActionValues]:
        """Yield the values at these points, in pieces. `vague` marks points that lack important features."""
        start = 0
        for step in self._nystrom.steps(points, len(self.actions)):
            values = step.mean(self._sources)
            confidence = step.mean(self._support)
            stored = step.is_stored
            values[stored] = self._values.take(step.nearest[stored])
            confidence[stored] = self._support.take(step.nearest[stored])
            unfamiliar = np.sqrt(step.squared) > self._familiar
            if vague is not None:
                unfamiliar |= vague[start : start + len(values)]
            # Far-off values may agree with each other and still say nothing about this situation.
            confidence[unfamiliar] = confidence[unfamiliar].clip(max=1 / len(self.actions))
            start += len(values)
            yield ActionValues(step, values, confidence, unfamiliar)

    def examples(self, step: WalkStep, actions: Ints, count: int) -> tuple[Ints, Floats]:
        """Find up to `count` experiences one step from each situation that took the situation's action.

        Return their numbers, padded with −1, and their shares of the step. Both are situation × count.
        """
        lists = self.node_index.situations["weighted"].lists("tally_starts", "tallies")
        lengths, tallies = lists.take(step.nodes)
        rows = np.arange(len(actions)).repeat(np.diff(step.starts, append=len(step.nodes)))
        copies = self.node_index.situations["weighted"].rows("multiplicity").take(step.nodes)
        slots = np.arange(len(step.nodes)).repeat(lengths)
        took = (tallies[:, Tally.ACTION :] == self.actions[actions[rows[slots]]]).all(axis=1)
        took &= ~self._retired.holds(tallies[:, Tally.FIRST])
        # A node has a tally for each fold, and one experience stands for them all.
        slots, firsts, owners = np.unique(slots[took], return_index=True, return_inverse=True)
        experiences = tallies[took, Tally.FIRST][firsts]
        weights = (step.weights / copies)[slots] * np.bincount(owners, tallies[took, Tally.COUNT])
        kept = np.flatnonzero(weights > 0)
        kept = kept[np.lexsort((experiences[kept], -weights[kept], rows[slots[kept]]))]
        rows = rows[slots[kept]]
        experiences = experiences[kept]
        weights = weights[kept]
        ranks = np.arange(len(rows)) - rows.searchsorted(rows)
        shares = weights / np.bincount(rows, weights)[rows]
        listed = np.full((len(actions), count), -1)
        portions = np.zeros((len(actions), count))
        places = rows[ranks < count], ranks[ranks < count]
        listed[places] = experiences[ranks < count]
        portions[places] = shares[ranks < count]
        return listed, portions
