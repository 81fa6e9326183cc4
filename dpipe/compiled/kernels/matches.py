"""Whether a matching experience may overrule a vote. The rare situation where one may is left to NumPy."""

import numpy as np

from dpipe.compiled.kernels.heap import UNRANKED, empty_heap, rank_of, replace_highest, sort_heap, squared_of
from dpipe.compiled.kernels.jit import kernel, record_at
from dpipe.compiled.kernels.placing import count_up_to
from dpipe.compiled.kernels.search import (
    Padded,
    add_late,
    find_stored,
    in_order,
    locate,
    nearest_centres,
    pad,
    slot_of,
    squared_distance,
)
from dpipe.compiled.kernels.vote import ACTION, count_known, tallies_of
from dpipe.compiled.records import (
    DONE,
    LEFT_TO_NUMPY,
    MatchesRecord,
    PartGroupRecord,
    RoundRecord,
    ShardRecord,
    TallyRecord,
    TwinShardRecord,
    TwinsRecord,
    VoteRecord,
)
from dpipe.space.points import NO_NODE, Floats, Ints


@kernel
def worth_a_search(
    address: int,
    slots: Ints,
    numbers: Floats,
    codes: Ints,
    nodes: Ints,
    squared: Floats,
    totals: Floats,
    winners: Ints,
) -> tuple[int, bool]:
    """A status, and what its namesake in `dpipe.version.matches` gives."""
    round = record_at(RoundRecord, address)
    vote = record_at(VoteRecord, round.vote)
    matches = record_at(MatchesRecord, round.matches)
    for value in range(len(totals)):
        if matches.rare_values[value] and totals[value]:
            return DONE, True
    twins = record_at(TwinsRecord, matches.twins)
    slot = twins.first_slot + nearest_centres(twins.shard_centres, numbers, codes, np.int64(1))[0]
    if not slots[slot]:
        return slot, False
    shard = record_at(TwinShardRecord, slots[slot])
    fingerprint = _fingerprint(twins.factors, numbers, codes)
    twin = count_up_to(shard.fingerprints, 0, len(shard.fingerprints), fingerprint) - 1
    has_twin = twin >= 0 and shard.fingerprints[twin] == fingerprint
    for group in range(len(vote.part_groups)):
        if has_twin and _is_telling(address, group, shard.tallies, np.int64(shard.rows[twin]), winners):
            return DONE, True
        if _has_gap(round.matches, squared[group, : vote.depth]):
            search = record_at(PartGroupRecord, vote.part_groups[group]).search
            tallies, row = tallies_of(search, slots, nodes[group, 0])
            if _is_telling(address, group, tallies, row, winners):
                return DONE, True
    return DONE, False


@kernel
def rule_out_matches(address: int, slots: Ints, numbers: Floats, codes: Ints) -> int:
    """DONE if `match_polls` would find none. The point is plain."""
    round = record_at(RoundRecord, address)
    matches = record_at(MatchesRecord, round.matches)
    point = pad(matches.plain, numbers, codes)
    ranks = np.empty(matches.surrounding, np.int64)
    nodes = np.empty(matches.surrounding, np.int32)
    squared = np.empty(matches.surrounding, np.float32)
    status = find_stored(matches.plain, slots, point, ranks, nodes)
    for search in matches.plain_groups:
        if status == DONE:
            status = add_late(search, slots, point, ranks, nodes)
    if status != DONE:
        return status
    for node in nodes:
        # A late node or its twin was found through its part group's slot, and is read through another.
        if node != NO_NODE and not locate(matches.plain, slots, node)[0]:
            return slot_of(matches.plain, node)
    in_order(ranks, nodes, squared)
    for count in range(1, matches.most_matches + 1):
        last = squared[count - 1]
        beyond = squared[count]
        if nodes[count] != NO_NODE and beyond > matches.squared_gap * last:
            spread = _spread(matches.plain, slots, point, nodes[count:])
            is_isolated = beyond > matches.squared_isolation * spread
            if last <= spread and (is_isolated or (count == 1 and _is_rare(address, slots, nodes[0]))):
                return LEFT_TO_NUMPY
    return DONE


@kernel
def _spread(search: int, slots: Ints, point: Padded, nodes: Ints) -> float:
    """The median squared distance from the first node to the others, in the features that the point gives."""
    address, row = locate(search, slots, nodes[0])
    shard = record_at(ShardRecord, address)
    first = Padded(point.numbers.copy(), point.codes.copy(), point.costs)
    for column in range(shard.numbers.shape[1]):
        if not np.isnan(first.numbers[column]):
            first.numbers[column] = shard.numbers[row, column]
    for column in range(shard.codes.shape[1]):
        first.codes[column] = shard.codes[row, column]
    ranks = np.empty(len(nodes), np.int64)
    others = np.empty(len(nodes), np.int32)
    empty_heap(ranks, others, UNRANKED)
    found = 0
    for node in nodes[1:]:
        if node != NO_NODE:
            address, row = locate(search, slots, node)
            rank = rank_of(squared_distance(record_at(ShardRecord, address), row, first), 0)
            replace_highest(ranks, others, len(ranks), rank, node)
            found += 1
    sort_heap(ranks, others)
    return squared_of(ranks[found // 2])


@kernel
def _is_rare(address: int, slots: Ints, node: int) -> bool:
    round = record_at(RoundRecord, address)
    matches = record_at(MatchesRecord, round.matches)
    starts = record_at(VoteRecord, round.vote).value_starts
    tallies, row = tallies_of(matches.plain, slots, node)
    record = record_at(TallyRecord, tallies)
    for tally in range(record.starts[row], record.starts[row + 1]):
        for part in range(len(starts) - 1):
            taken = record.tallies[tally, ACTION + part]
            if taken >= 0 and matches.rare_values[starts[part] + taken]:
                return True
    return False


@kernel
def _has_gap(address: int, squared: Floats) -> bool:
    matches = record_at(MatchesRecord, address)
    has_gap = False
    for rank in range(1, min(len(squared), matches.most_matches + 1)):
        has_gap |= squared[rank] > matches.squared_gap * squared[rank - 1]
    return has_gap


@kernel
def _fingerprint(factors: Ints, numbers: Floats, codes: Ints) -> int:
    fingerprint = 0
    for column in range(len(numbers)):
        fingerprint += np.float32(numbers[column]).view(np.int32) * factors[column]
    for column in range(len(codes)):
        fingerprint += codes[column] * factors[len(numbers) + column]
    return fingerprint


@kernel
def _is_telling(address: int, group: int, tallies: int, row: int, winners: Ints) -> bool:
    round = record_at(RoundRecord, address)
    vote = record_at(VoteRecord, round.vote)
    matches = record_at(MatchesRecord, round.matches)
    parts = record_at(PartGroupRecord, vote.part_groups[group]).parts
    if count_known(tallies, row, parts[0]) >= matches.enough_copies:
        return False
    record = record_at(TallyRecord, tallies)
    for tally in range(record.starts[row], record.starts[row + 1]):
        for part in parts:
            taken = record.tallies[tally, ACTION + part]
            if taken >= 0 and (
                taken != winners[part] or matches.rare_values[vote.value_starts[part] + taken]
            ):
                return True
    return False
