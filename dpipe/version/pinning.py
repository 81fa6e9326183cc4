"""A layout's shards as the compiled search and vote read them."""

import numpy as np

from dpipe.compiled.records import ShardRecord, TallyRecord
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.space.points import Mask
from dpipe.version.part_group import PartGroup
from dpipe.version.situations import Situations


def findable(situations: Situations, part_group: PartGroup | None, visible: int, shard: int) -> Mask | None:
    """Which of a shard's nodes a search may find, or None for all."""
    if part_group is None and visible == ALL_FOLDS:
        return None
    return np.asarray((part_group or situations).folds(shard) & visible != 0)


def shard_record(
    situations: Situations, part_group: PartGroup | None, visible: int, shard: int
) -> ShardRecord:
    """The shard after the stored ones has the late nodes."""
    points = situations.shard(shard)
    mask = findable(situations, part_group, visible, shard)
    rows = np.arange(len(points)) if mask is None else np.flatnonzero(mask)
    starts = rows.searchsorted(situations.cell_edges(shard))
    found = points if len(rows) == len(points) else points[rows]
    is_filled = np.diff(starts) > 0
    firsts = starts[:-1][is_filled]
    lows = np.full((len(is_filled), points.numbers.shape[1]), np.inf, np.float32)
    highs = -lows
    word_bits = np.zeros((len(is_filled), points.codes.shape[1]), np.int64)
    lows[is_filled] = np.minimum.reduceat(found.numbers, firsts)
    highs[is_filled] = np.maximum.reduceat(found.numbers, firsts)
    word_bits[is_filled] = np.bitwise_or.reduceat(np.int64(1) << (found.codes & 63), firsts)
    overlay = situations.overlay_shards
    is_amended = overlay is not None and shard < len(situations.nodes.shards)
    none = np.empty(0, np.int64)
    late, twins = overlay.twins(shard) if overlay and is_amended else (none, none)
    return ShardRecord(
        numbers=points.numbers,
        codes=points.codes,
        keys=situations.node_keys.chunk(shard),
        rows=rows,
        cell_starts=starts,
        lows=lows,
        highs=highs,
        word_bits=word_bits,
        tallies=tally_record(situations, shard) if situations.keep else None,
        firsts=situations.firsts.chunk(shard) if situations.keep and part_group is None else none,
        lost=overlay.lost_voters(situations.nodes_of(shard)) if overlay and is_amended else none,
        late=late,
        twins=twins,
    )


def tally_record(situations: Situations, shard: int) -> TallyRecord:
    is_weighted = situations.schema.weight is not None
    return TallyRecord(
        situations.rows("tally_starts").chunk(shard),
        situations.rows("tallies").chunk(shard),
        situations.rows("tally_weights").chunk(shard) if is_weighted else np.empty(0),
    )
