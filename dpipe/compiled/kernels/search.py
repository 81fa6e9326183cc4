"""`Search` and `LateSearch` for one point.

It scans the same cells, but nearest first, and skips those whose bounding box lies beyond what it has found.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dpipe.compiled.kernels.distances import (
    LANES,
    ROUGH_MARGIN,
    cheap_words,
    rough_costs,
    rough_gaps,
    rough_gaps_above,
    rough_gaps_below,
    squared_gaps,
    word_costs,
)
from dpipe.compiled.kernels.heap import UNRANKED, empty_heap, rank_of, replace_highest, sort_heap, squared_of
from dpipe.compiled.kernels.jit import inlined, kernel, record_at
from dpipe.compiled.kernels.placing import count_up_to
from dpipe.compiled.records import (
    DONE,
    LEFT_OUT,
    LOWEST_CODE,
    WORD_LANES,
    CentresRecord,
    SearchRecord,
    ShardRecord,
)
from dpipe.space.points import NO_NODE, Floats, Ints

WORD_BITS = 63
BISECTIONS = 7
LIMIT_STEPS = 254
LEAST_LIMIT = 1e-30
NO_COSTS = (np.float32(0),) * 4
HIGHEST_RANK = np.iinfo(np.int64).max


class Padded(NamedTuple):
    """A point as `distances` takes it."""

    numbers: Floats
    codes: Ints
    costs: Floats


@kernel
def pad(address: int, numbers: Floats, codes: Ints) -> Padded:
    costs = record_at(SearchRecord, address).word_costs
    padded = Padded(
        np.full(len(numbers) + LANES, np.nan, np.float32),
        np.zeros(len(codes) + LANES, np.int32),
        np.zeros(len(codes) + LANES, np.float32),
    )
    for column in range(len(numbers)):
        padded.numbers[column] = numbers[column]
    for column in range(len(codes)):
        padded.codes[column] = codes[column]
        padded.costs[column] = 0 if codes[column] == LEFT_OUT else costs[column]
    return padded


@inlined
def slot_of(address: int, node: int) -> int:
    search = record_at(SearchRecord, address)
    return search.first_slot + count_up_to(search.offsets, 0, len(search.offsets), node) - 1


@inlined
def locate(address: int, slots: Ints, node: int) -> tuple[int, int]:
    """The address of a node's shard, or 0 if that is not pinned, and its row there."""
    search = record_at(SearchRecord, address)
    slot = slot_of(address, node)
    return slots[slot], node - search.offsets[slot - search.first_slot]


@inlined
def squared_distance(shard: ShardRecord, row: int, point: Padded) -> float:
    squared = squared_gaps((row,), shard.numbers, point.numbers)[0]
    return np.float32(squared + word_costs((row,), shard.codes, point.codes, point.costs)[0])


@kernel
def nearest_centres(address: int, numbers: Floats, codes: Ints, count: int) -> Ints:
    """In no order."""
    record = record_at(CentresRecord, address)
    centres = record.centres
    sketch = np.empty(len(centres), np.float64)
    column = len(centres)
    for word in range(len(record.word_widths) - 1, -1, -1):
        row = min(
            record.word_starts[word] + max(codes[word] - LOWEST_CODE, 0), record.word_starts[word + 1] - 1
        )
        column -= record.word_widths[word]
        for place in range(record.word_widths[word]):
            sketch[column + place] = np.nan if codes[word] == LEFT_OUT else record.word_sketches[row, place]
    for place in range(column):
        sketch[place] = numbers[place]
    squared = record.tilt.copy()
    for column in range(len(sketch)):
        given = sketch[column]
        if not np.isnan(given):
            stored = centres[column]
            for centre in range(len(squared)):
                gap = stored[centre] - given
                squared[centre] += gap * gap
    ranks = np.empty(count, np.int64)
    nearest = np.empty(count, np.int32)
    empty_heap(ranks, nearest, HIGHEST_RANK)
    for centre in range(len(squared)):
        rank = np.float64(squared[centre]).view(np.int64)
        if rank < ranks[0]:
            replace_highest(ranks, nearest, count, rank, centre)
    return nearest


@kernel
def find_stored(address: int, slots: Ints, point: Padded, ranks: Ints, nodes: Ints) -> int:
    """Leaves the nearest stored nodes as a heap."""
    search = record_at(SearchRecord, address)
    probes = search.probes
    while True:
        is_whole = probes >= len(search.cell_shards)
        if is_whole:
            cells = np.arange(len(search.cell_shards), dtype=np.int32)
        else:
            cells = nearest_centres(search.centres, point.numbers, point.codes, probes)
        bounds = np.empty(len(cells), np.int64)
        order = np.empty(len(cells), np.int32)
        empty_heap(bounds, order, HIGHEST_RANK)
        for cell in cells:
            slot = search.first_slot + search.cell_shards[cell]
            if not slots[slot]:
                return int(slot)
            bound = _to_box(record_at(ShardRecord, slots[slot]), search.cell_places[cell], point)
            replace_highest(bounds, order, len(cells), rank_of(bound, 0), cell)
        sort_heap(bounds, order)
        empty_heap(ranks, nodes, UNRANKED)
        for place, cell in enumerate(order):
            if bounds[place] > ranks[0]:
                break
            shard = search.cell_shards[cell]
            _scan(
                slots[search.first_slot + shard],
                search.cell_places[cell],
                search.offsets[shard],
                point,
                ranks,
                nodes,
            )
        if is_whole or nodes[0] != NO_NODE:
            return DONE
        probes *= 4


@kernel
def add_late(address: int, slots: Ints, point: Padded, ranks: Ints, nodes: Ints) -> int:
    """Brings the nearest late nodes into a heap of stored ones."""
    search = record_at(SearchRecord, address)
    if not len(search.late_homes):
        return DONE
    late_shard = len(search.offsets) - 2
    slot = search.first_slot + late_shard
    if not slots[slot]:
        return int(slot)
    late_ranks = np.empty(len(ranks), np.int64)
    late_nodes = np.empty(len(ranks), np.int32)
    empty_heap(late_ranks, late_nodes, rank_of(squared_of(ranks[0]), UNRANKED & 0xFFFFFFFF))
    shard = record_at(ShardRecord, slots[slot])
    for cell in range(len(shard.lows)):
        if rank_of(_to_box(shard, cell, point), 0) <= late_ranks[0]:
            _scan(slots[slot], cell, 0, point, late_ranks, late_nodes)
    for place, late in enumerate(late_nodes):
        if late == NO_NODE:
            continue
        home = search.late_homes[late]
        if not slots[search.first_slot + home]:
            return int(search.first_slot + home)
        stored = record_at(ShardRecord, slots[search.first_slot + home])
        twin = stored.twins[count_up_to(stored.late, 0, len(stored.late), late) - 1]
        rank = late_ranks[place]
        node = search.offsets[late_shard] + late
        if twin >= 0:
            rank = rank_of(squared_of(rank), stored.keys[twin])
            node = search.offsets[home] + twin
        if rank < ranks[0] and not _holds(nodes, node):
            replace_highest(ranks, nodes, len(ranks), rank, node)
    return DONE


@kernel
def nearest(address: int, slots: Ints, point: Padded, with_late: bool, nodes: Ints, squared: Floats) -> int:
    """Nearest first."""
    ranks = np.empty(len(nodes), np.int64)
    status = find_stored(address, slots, point, ranks, nodes)
    if status == DONE and with_late:
        status = add_late(address, slots, point, ranks, nodes)
    if status == DONE:
        in_order(ranks, nodes, squared)
    return status


@kernel
def in_order(ranks: Ints, nodes: Ints, squared: Floats) -> None:
    sort_heap(ranks, nodes)
    for place in range(len(ranks)):
        squared[place] = squared_of(ranks[place])


@inlined
def _holds(nodes: Ints, node: int) -> bool:
    count = 0
    for each in nodes:
        count += each == node
    return count > 0


@kernel
def _scan(address: int, cell: int, offset: int, point: Padded, ranks: Ints, nodes: Ints) -> None:
    shard = record_at(ShardRecord, address)
    limit = np.float32(squared_of(ranks[0]) / ROUGH_MARGIN)
    rows = _within_by_words(address, cell, point, limit)
    if not len(rows):
        return
    rough = _rough_distances(address, rows, point)
    if np.isinf(limit) and len(rows) > len(ranks):
        limit = np.float32(_covering(rough[: len(rows)], len(ranks)) / ROUGH_MARGIN**2)
    # Without a jump, since which nodes pass cannot be foreseen.
    passed = np.empty(len(rows) + 1, np.int64)
    count = np.uint64(0)
    for place in range(len(rows)):
        passed[count] = rows[place]
        count += np.uint64(rough[place] <= limit)
    for row in passed[: np.int64(count)]:
        # As `squared_distance`, which would count references to the point's arrays for each node.
        squared = squared_gaps((row,), shard.numbers, point.numbers)[0]
        squared += word_costs((row,), shard.codes, point.codes, point.costs)[0]
        rank = rank_of(squared, shard.keys[row])
        if rank < ranks[0]:
            replace_highest(ranks, nodes, len(ranks), rank, offset + row)


@kernel
def _within_by_words(address: int, cell: int, point: Padded, limit: float) -> Ints:
    """A cell's rows, less some whose words alone put them beyond the limit. A box says little about words."""
    shard = record_at(ShardRecord, address)
    start = shard.cell_starts[cell]
    stop = shard.cell_starts[cell + 1]
    total = 0.0
    for word in range(len(shard.word_bytes)):
        total += point.costs[word]
    if total <= limit:
        return shard.rows[start:stop]
    # In whole steps, rounded down.
    costs = np.empty(len(shard.word_bytes), np.uint8)
    for word in range(len(costs)):
        costs[word] = np.uint8(
            min(point.costs[word] / max(limit, LEAST_LIMIT) * LIMIT_STEPS, LIMIT_STEPS + 1)
        )
    rows = np.empty(stop - start, np.int32)
    count = 0
    for first in range(start, stop, WORD_LANES):
        passing = cheap_words(shard.word_bytes, first, point.codes, costs, LIMIT_STEPS)
        while passing:
            place = first + np.int64(trailing_zeros(passing))
            if place < stop:
                rows[count] = shard.rows[place]
                count += 1
            passing &= passing - np.uint64(1)
    return rows[:count]


@kernel
def _covering(distances: Floats, count: int) -> float:
    """A distance that at least `count` of these are within, and few more. It saves work on the heap."""
    low = np.float32(0)
    high = np.float32(0)
    for distance in distances:
        high = max(high, distance)
    for _ in range(BISECTIONS):
        middle = (low + high) * np.float32(0.5)
        within = np.int32(0)
        for place in range(len(distances)):
            within += np.int32(distances[place] <= middle)
        if within >= count:
            high = middle
        else:
            low = middle
    return high


@kernel
def _rough_distances(address: int, rows: Ints, point: Padded) -> Floats:
    """Four rows at a time, which share the loop over the columns."""
    shard = record_at(ShardRecord, address)
    rough = np.empty(len(rows) + 3, np.float32)
    last = len(rows) - 1
    for place in range(0, len(rows), 4):
        four = (
            rows[place],
            rows[min(place + 1, last)],
            rows[min(place + 2, last)],
            rows[min(place + 3, last)],
        )
        gaps = rough_gaps(four, shard.numbers, point.numbers)
        costs = rough_costs(four, shard.codes, point.codes, point.costs) if shard.codes.shape[1] else NO_COSTS
        for each in range(4):
            rough[np.uint64(place + each)] = gaps[each] + costs[each]
    return rough


@inlined
def _to_box(shard: ShardRecord, cell: int, point: Padded) -> float:
    """No node of the cell is nearer than this."""
    bound = rough_gaps_below((cell,), shard.lows, point.numbers)[0]
    bound += rough_gaps_above((cell,), shard.highs, point.numbers)[0]
    for word in range(shard.word_bits.shape[1]):
        is_absent = shard.word_bits[cell, word] >> (point.codes[word] & WORD_BITS) & 1 == 0
        bound += point.costs[word] * is_absent
    return float(bound * ROUGH_MARGIN)
