"""A layout's shards as the compiled search and vote read them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from dpipe.compiled.records import WORD_LANES, MembersRecord, ShardRecord, TallyRecord
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.space.points import Floats, Ints, Mask
from dpipe.version.part_group import PartGroup
from dpipe.version.situations import KEPT_SHARDS, Situations


@dataclass(frozen=True)
class _Boxes:
    """The bounds of each cell's findable nodes. They are a hundredth of a shard, and most of its cost."""

    is_findable: NDArray[np.uint8]  # a bit for each node
    starts: Ints
    lows: Floats
    highs: Floats
    word_bits: Ints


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


def shard_reader(
    situations: Situations, part_group: PartGroup | None, visible: int
) -> Callable[[int], ShardRecord]:
    """A batch may pin a shard many times, where not all fit at once. Its boxes are found only once."""
    boxes = lru_cache(KEPT_SHARDS)(partial(_find_boxes, situations, part_group, visible))
    return lambda shard: _shard_record(situations, part_group, shard, boxes(shard))


def _find_boxes(situations: Situations, part_group: PartGroup | None, visible: int, shard: int) -> _Boxes:
    points = situations.shard(shard)
    mask = findable(situations, part_group, visible, shard)
    mask = np.ones(len(points), bool) if mask is None else mask
    rows = np.flatnonzero(mask)
    starts = rows.searchsorted(situations.cell_edges(shard))
    lows = np.full((len(starts) - 1, points.numbers.shape[1]), np.inf, np.float32)
    highs = -lows
    # NumPy's `reduceat` is several times slower than this loop.
    for cell, (start, stop) in enumerate(pairwise(starts.tolist())):
        if start < stop:
            numbers = points.numbers.take(rows[start:stop], axis=0)
            numbers.min(axis=0, out=lows[cell])
            numbers.max(axis=0, out=highs[cell])
    is_filled = np.diff(starts) > 0
    word_bits = np.zeros((len(is_filled), points.codes.shape[1]), np.int64)
    bits = np.int64(1) << (points.codes.take(rows, axis=0) & 63)
    word_bits[is_filled] = np.bitwise_or.reduceat(bits, starts[:-1][is_filled])
    return _Boxes(np.packbits(mask), starts, lows, highs, word_bits)


def _shard_record(
    situations: Situations, part_group: PartGroup | None, shard: int, boxes: _Boxes
) -> ShardRecord:
    """The shard after the stored ones has the late nodes."""
    points = situations.shard(shard)
    rows = np.flatnonzero(np.unpackbits(boxes.is_findable).view(bool))
    overlay = situations.overlay_shards
    is_amended = overlay is not None and shard < len(situations.nodes.shards)
    none = np.empty(0, np.int64)
    late, twins = overlay.twins(shard) if overlay and is_amended else (none, none)
    return ShardRecord(
        numbers=points.numbers,
        codes=points.codes,
        keys=situations.node_keys.chunk(shard),
        rows=rows,
        cell_starts=boxes.starts,
        lows=boxes.lows,
        highs=boxes.highs,
        word_bits=boxes.word_bits,
        word_bytes=np.pad(points.codes[rows].T.astype(np.uint8, order="C"), ((0, 0), (0, WORD_LANES))),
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
