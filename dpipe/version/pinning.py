"""A layout's shards as the compiled search and vote read them."""

import numpy as np

from dpipe.compiled.records import WORD_LANES, MembersRecord, ShardRecord, TallyRecord
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.space.points import Ints, Mask
from dpipe.version.part_group import PartGroup
from dpipe.version.situations import Situations


def findable(situations: Situations, part_group: PartGroup | None, visible: int, shard: int) -> Mask | None:
    """Which of a shard's nodes a search may find, or None for all."""
    if part_group is None and visible == ALL_FOLDS and not situations.is_limited:
        return None
    return np.asarray((part_group or situations).folds(shard) & visible != 0)


def cell_sizes(situations: Situations, part_group: PartGroup | None) -> Ints:
    """How many nodes a search may find in each cell. Some cell has one, so that there is a cell to scan."""
    if not (situations.is_limited or (part_group and part_group.taking)):
        if part_group is None:
            return np.diff(situations.cell_starts)
        return situations.index("cell_voters")[:, part_group.fitted]
    sizes = np.zeros(len(situations.cell_starts) - 1, np.int64)
    for shard in range(len(situations.nodes.shards)):
        nodes = situations.offsets[shard] + np.flatnonzero((part_group or situations).folds(shard))
        np.add.at(sizes, situations.cell_starts.searchsorted(nodes, "right") - 1, 1)
    sizes[0] += not sizes.any()
    return sizes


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
        word_bytes=np.pad(found.codes.T.astype(np.uint8, order="C"), ((0, 0), (0, WORD_LANES))),
        tallies=tally_record(situations, shard) if situations.keep else None,
        members=_members_record(situations, shard) if situations.keep and part_group else None,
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


def _members_record(situations: Situations, shard: int) -> MembersRecord:
    is_weighted = situations.schema.weight is not None
    return MembersRecord(
        situations.rows("member_starts").chunk(shard),
        situations.rows("members").chunk(shard),
        situations.rows("weights").chunk(shard) if is_weighted else np.empty(0),
    )
