"""`voters_of` for a vote of the nearest: the precedents, with their shares and distances."""

import math

import numpy as np

from dpipe.compiled.kernels.decision import PlainPoint, without_chances
from dpipe.compiled.kernels.distances import squared_gaps, word_costs
from dpipe.compiled.kernels.jit import inlined, kernel, record_at
from dpipe.compiled.kernels.search import locate, slot_of
from dpipe.compiled.kernels.vote import seat_voters
from dpipe.compiled.records import (
    DONE,
    MembersRecord,
    PartGroupRecord,
    RoundRecord,
    ShardRecord,
    VoteRecord,
)
from dpipe.space.points import NO_NODE, Floats, Ints
from dpipe_storage.tables import Member

EXPERIENCE = int(Member.EXPERIENCE)
ACTION = int(Member.ACTION)


@kernel
def add_voters(
    address: int,
    group: int,
    slots: Ints,
    point: PlainPoint,
    totals: Floats,
    nodes: Ints,
    squared: Floats,
    numbers: Ints,
    reals: Floats,
) -> int:
    """One part group's. The last of `numbers` counts the others, and `reals` has shares and distances."""
    round = record_at(RoundRecord, address)
    vote = record_at(VoteRecord, round.vote)
    part_group = record_at(PartGroupRecord, vote.part_groups[group])
    search = part_group.search
    for node in nodes:
        if node != NO_NODE and not locate(search, slots, node)[0]:
            return slot_of(search, node)
    portions = np.empty(vote.depth)
    places = np.empty((vote.depth, 2), np.int64)
    voting = seat_voters(round.vote, group, slots, nodes, squared, portions, places)
    cast = np.zeros(len(totals))
    for rank in range(voting):
        shard, row = locate(search, slots, nodes[rank])
        record = record_at(MembersRecord, record_at(ShardRecord, shard).members)
        for member in range(record.starts[row], record.starts[row + 1]):
            if record.members[member, ACTION + part_group.parts[0]] >= 0:
                votes = portions[rank] * _weight(record, member)
                for part in part_group.parts:
                    cast[vote.value_starts[part] + record.members[member, ACTION + part]] += votes
    weighted = without_chances(address, search, point)
    earlier = numbers[-1]
    for rank in range(voting):
        shard, row = locate(search, slots, nodes[rank])
        stored = record_at(ShardRecord, shard)
        record = record_at(MembersRecord, stored.members)
        gaps = squared_gaps((row,), stored.numbers, weighted.numbers)[0]
        distance = math.sqrt(gaps + word_costs((row,), stored.codes, weighted.codes, weighted.costs)[0])
        copies = 0
        for member in range(record.starts[row], record.starts[row + 1]):
            if copies == round.listed_copies:
                break
            if record.members[member, ACTION + part_group.parts[0]] < 0:
                continue
            copies += 1
            votes = portions[rank] * _weight(record, member)
            share = 0.0
            for part in part_group.parts:
                value = vote.value_starts[part] + record.members[member, ACTION + part]
                share += round.part_weights[part] * totals[value] * votes / cast[value]
            if share > 0:
                _add(numbers, reals, earlier, record.members[member, EXPERIENCE], share, distance)
    return DONE


@kernel
def sort_voters(decimals: int, numbers: Ints, reals: Floats) -> None:
    """Largest share first. They are almost in order, which suits an insertion sort."""
    scale = 10.0**decimals
    for place in range(1, numbers[-1]):
        number = numbers[place]
        share = reals[0, place]
        distance = reals[1, place]
        own = (-np.rint(share * scale), distance, number)
        while place and own < (
            -np.rint(reals[0, place - 1] * scale),
            reals[1, place - 1],
            numbers[place - 1],
        ):
            numbers[place] = numbers[place - 1]
            reals[0, place] = reals[0, place - 1]
            reals[1, place] = reals[1, place - 1]
            place -= 1
        numbers[place] = number
        reals[0, place] = share
        reals[1, place] = distance


@inlined
def _weight(record: MembersRecord, member: int) -> float:
    return float(np.float64(record.weights[member])) if len(record.weights) else 1.0


@inlined
def _add(numbers: Ints, reals: Floats, earlier: int, experience: int, share: float, distance: float) -> None:
    """The experience may be among the `earlier` ones, of other part groups."""
    for place in range(earlier):
        if numbers[place] == experience:
            reals[0, place] += share
            return
    place = numbers[-1]
    numbers[place] = experience
    reals[0, place] = share
    reals[1, place] = distance
    numbers[-1] += 1
