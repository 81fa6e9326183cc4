"""The stored nodes' situations, read lazily."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dpipe.rounds.prior import Prior
from dpipe.rounds.votes import Values
from dpipe.space.cells import sketch
from dpipe.space.encoder import Encoder
from dpipe.space.points import Floats, Ints, Points
from dpipe.space.schema import Schema
from dpipe_storage.layout import Nodes
from dpipe_storage.mapped import Lists, Rows, map_chunk
from dpipe_storage.store import Store
from dpipe_storage.tables import Member

if TYPE_CHECKING:
    from dpipe.version.overlays.shards import OverlayShards

# What a base has worked out from a shard, it keeps for so many shards.
KEPT_SHARDS = 200
SAMPLED_SHARDS = 4


@dataclass(frozen=True)
class Situations:
    """With `keep`, chunks stay mapped between reads: right for deciding, wrong for a worker's memory."""

    store: Store
    schema: Schema
    nodes: Nodes
    keep: bool = False
    overlay_shards: "OverlayShards | None" = None

    def __getstate__(self) -> dict[str, Any]:
        # A worker reads what it needs itself.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.schema, self.store)

    @cached_property
    def offsets(self) -> Ints:
        return np.array(self.nodes.shards.offsets)

    @cached_property
    def firsts(self) -> Rows:
        return self.rows("first")

    @cached_property
    def node_keys(self) -> Rows:
        """Of two nodes that are equally near, the one with the lower key counts as nearer."""
        return self.rows(self.nodes.keys_name)

    @cached_property
    def cell_starts(self) -> Ints:
        return self.index("cell_starts")

    @cached_property
    def cell_centres(self) -> Floats:
        return self.index("cell_centres")

    @cached_property
    def prior(self) -> Prior:
        weights = map_chunk(self.store, self.nodes.prior or f"{self.nodes.folder}/action_weights")
        counted = weights, self.index("action_firsts")
        return (
            self.overlay_shards.overlay.prior(*counted)
            if self.overlay_shards
            else Prior(Values.of(self.schema), *counted)
        )

    @cached_property
    def part_groups(self) -> tuple[tuple[int, ...], ...]:
        fitted = self.nodes.part_groups
        return self.overlay_shards.overlay.part_groups(fitted) if self.overlay_shards else fitted

    @property
    def is_limited(self) -> bool:
        return self.overlay_shards is not None and self.overlay_shards.overlay.is_limited

    @cached_property
    def _columns(self) -> tuple[Rows, Rows]:
        return self.rows("numbers"), self.rows("codes")

    def rows(self, name: str) -> Rows:
        stored = self.nodes.shards.rows(self.store, name, keep=self.keep)
        return self.overlay_shards.rows(name, stored) if self.overlay_shards else stored

    def lists(self, starts: str, values: str) -> Lists:
        return Lists(self.rows(starts), self.rows(values))

    def index(self, name: str) -> NDArray[Any]:
        return map_chunk(self.store, f"{self.nodes.folder}/{name}")

    def nodes_of(self, shard: int) -> Ints:
        return np.arange(self.offsets[shard], self.offsets[shard + 1])

    def spaced_sample(self, count: int) -> Ints:
        """Nodes from all over the base, though from only a few shards, since each must be read."""
        shards = _spaced(np.arange(len(self.nodes.shards)), SAMPLED_SHARDS)
        return _spaced(np.concatenate([self.nodes_of(shard) for shard in shards]), count)

    def cell_edges(self, shard: int) -> Ints:
        """The rows of a shard at which its cells begin, and its end."""
        if self.overlay_shards and shard == len(self.nodes.shards):
            return self.overlay_shards.cell_edges
        first, last = self.cell_starts.searchsorted(self.offsets[shard : shard + 2])
        edges: Ints = self.cell_starts[first : last + 1] - self.offsets[shard]
        return edges

    def shard(self, shard: int) -> Points:
        numbers, codes = self._columns
        return Points(numbers.chunk(shard), codes.chunk(shard), self.nodes.word_costs)

    def take(self, nodes: Ints) -> Points:
        numbers, codes = self._columns
        words = codes.take(nodes) if self.encoder.word_counts else np.empty((len(nodes), 0), np.int32)
        return Points(numbers.take(nodes), words, self.nodes.word_costs)

    def member_keys(self, shard: int) -> Ints:
        """The order key of each of a shard's stored members."""
        if self.nodes.order.keys is None:
            return self.nodes.shards.rows(self.store, "members").chunk(shard)[:, Member.EXPERIENCE]
        return self.nodes.shards.rows(self.store, "member_keys").chunk(shard)

    def folds(self, shard: int) -> Ints:
        """For each of a shard's nodes, a bit for each fold in which it has an experience."""
        bits = 1 << self.rows("members").chunk(shard)[:, Member.FOLD]
        return united(bits, self.rows("member_starts").chunk(shard))

    def sketch(self, points: Points) -> Floats:
        return sketch(points, self.encoder.word_counts)


def _spaced(numbers: Ints, count: int) -> Ints:
    return numbers.take(np.linspace(0, len(numbers) - 1, min(count, len(numbers))).astype(np.intp))


def united(bits: Ints, starts: Ints) -> Ints:
    """For each list, which may be empty, the bits that any of its elements has."""
    found = np.bitwise_or.reduceat(np.append(bits, 0), starts[:-1])
    return np.where(np.diff(starts) > 0, found, 0).astype(np.int32)
