"""Finding the stored node that is the very same situation, at a small part of the cost of a search."""

from functools import lru_cache, partial

import numpy as np

from dpipe.compiled.records import TwinShardRecord, TwinsRecord
from dpipe.compiled.shards import PinnedShards
from dpipe.compiled.space import centres_record
from dpipe.space.cells import Centres
from dpipe.space.hashing import mix
from dpipe.space.points import NO_NODE, Ints, Points
from dpipe.version.pinning import tally_record
from dpipe.version.situations import KEPT_SHARDS, Situations


class Twins:
    """A shard's fingerprints are worked out when a situation first falls in it."""

    def __init__(self, situations: Situations) -> None:
        self._situations = situations
        width = situations.schema.width
        self._factors = mix(np.arange(1, width + 1), 0).view(np.int64) | 1
        self._centres = Centres(situations.index("shard_centres"))
        self._shard = lru_cache(KEPT_SHARDS)(partial(_sorted_fingerprints, situations, self._factors))

    def find(self, points: Points) -> Ints:
        """Each point's twin, or NO_NODE."""
        prints = _fingerprints(points, self._factors)
        if len(self._centres) == 1:
            return self._in_shard(0, prints)
        homes = self._centres.nearest(self._situations.sketch(points))[0][:, 0]
        twins = np.empty(len(points), np.int64)
        for shard in set(homes.tolist()):
            twins[homes == shard] = self._in_shard(shard, prints[homes == shard])
        return twins

    def record(self, shards: PinnedShards) -> TwinsRecord:
        situations = self._situations
        first_slot = shards.reserve(len(self._centres), partial(_shard_record, situations, self._factors))
        centres = centres_record(situations.index("shard_centres"), situations.encoder, None)
        return TwinsRecord(first_slot, centres, self._factors)

    def _in_shard(self, shard: int, prints: Ints) -> Ints:
        stored, nodes = self._shard(shard)
        if not len(stored):
            return np.full(len(prints), NO_NODE)
        places = stored.searchsorted(prints)
        return np.where(stored.take(places, mode="clip") == prints, nodes.take(places, mode="clip"), NO_NODE)


def _fingerprints(points: Points, factors: Ints) -> Ints:
    """Whole numbers wrap around and never round, so a point has one fingerprint in any batch."""
    width = points.numbers.shape[1]
    prints: Ints = points.numbers.view(np.int32) @ factors[:width] + points.codes @ factors[width:]
    return prints


def _sorted_fingerprints(situations: Situations, factors: Ints, shard: int) -> tuple[Ints, Ints]:
    prints = _fingerprints(situations.shard(shard), factors)
    order = prints.argsort()
    return prints[order], situations.nodes_of(shard)[order].astype(np.int32)


def _shard_record(situations: Situations, factors: Ints, shard: int) -> TwinShardRecord:
    prints, nodes = _sorted_fingerprints(situations, factors, shard)
    return TwinShardRecord(prints, nodes - situations.offsets[shard], tally_record(situations, shard))
