"""`outcome_of` for one situation and a vote of the nearest."""

import math
from typing import NamedTuple

import numpy as np

from dpipe.compiled.kernels.jit import kernel, record_at
from dpipe.compiled.kernels.matches import rule_out_matches, worth_a_search
from dpipe.compiled.kernels.placing import count_up_to, guide_chances, project, rounded, weigh
from dpipe.compiled.kernels.search import Padded, locate, nearest, pad, slot_of, squared_distance
from dpipe.compiled.kernels.vote import calibrate, count_votes, find_winners, weigh_novelty
from dpipe.compiled.records import (
    DONE,
    LEFT_OUT,
    LEFT_TO_NUMPY,
    NO_SLOT,
    ChunkRecord,
    DonorsRecord,
    PartGroupRecord,
    RoundRecord,
    ShardRecord,
    VoteRecord,
)
from dpipe.rounds.confidence import CONFIDENCE_DECIMALS
from dpipe.rounds.novelty import NOVELTY_DECIMALS
from dpipe.space.points import NO_NODE, Floats, Ints, Mask


class PlainPoint(NamedTuple):
    numbers: Floats
    codes: Ints
    left_out: Mask  # empty if it gives every feature
    is_vague: bool


class Answer(NamedTuple):
    """One situation's rows of the arrays to fill."""

    chances: Floats
    nodes: Ints  # part group × rank
    squared: Floats
    totals: Floats
    turns: Ints
    probabilities: Floats
    winners: Ints
    leading: Ints


@kernel
def find_chances(address: int, slots: Ints, point: PlainPoint, chances: Floats) -> int:
    """`guide_chances` of `dpipe.version.empties`."""
    round = record_at(RoundRecord, address)
    if not round.guide:
        return DONE
    width = len(point.numbers)
    if not len(point.left_out):
        codes = point.codes.reshape(1, len(point.codes))
        guide_chances(round.guide, point.numbers.reshape(1, width), codes, chances.reshape(1, len(chances)))
        return DONE
    donors = record_at(DonorsRecord, round.donors)
    nodes = np.empty(donors.number, np.int32)
    placed, words = _place(round.distance, point, np.int64(0))
    squared = np.empty(donors.number, np.float32)
    status = nearest(
        donors.weighted, slots, pad(donors.weighted, placed, words), np.bool_(False), nodes, squared
    )
    if status != DONE:
        return status
    numbers = np.empty((len(nodes), width), np.float32)
    codes = np.empty((len(nodes), len(point.codes)), np.int32)
    for place, donor in enumerate(nodes):
        node = np.int64(nodes[0] if donor == NO_NODE else donor)
        if donors.first_slot != NO_SLOT:
            shard, row = locate(donors.weighted, slots, node)
            experience = record_at(ShardRecord, shard).firsts[row]
            chunk = count_up_to(donors.chunk_offsets, 0, len(donors.chunk_offsets), experience) - 1
            if not slots[donors.first_slot + chunk]:
                return donors.first_slot + chunk
            plain_nodes = record_at(ChunkRecord, slots[donors.first_slot + chunk]).values
            node = np.int64(plain_nodes[experience - donors.chunk_offsets[chunk]])
        shard, row = locate(donors.plain, slots, node)
        if not shard:
            return slot_of(donors.plain, node)
        stored = record_at(ShardRecord, shard)
        for column in range(width):
            numbers[place, column] = (
                stored.numbers[row, column] if point.left_out[column] else point.numbers[column]
            )
        for column in range(len(point.codes)):
            is_lent = point.left_out[width + column]
            codes[place, column] = stored.codes[row, column] if is_lent else point.codes[column]
    each = np.empty((len(nodes), len(chances)), np.float32)
    guide_chances(round.guide, numbers, codes, each)
    for column in range(len(chances)):
        total = 0.0
        for place in range(len(nodes)):
            total += each[place, column]
        chances[column] = total / len(nodes)
    return DONE


@kernel
def decide(address: int, slots: Ints, point: PlainPoint, answer: Answer) -> tuple[int, float, bool]:
    """From the guide's chances on. Gives a status, the novelty, and whether the situation is unfamiliar."""
    round = record_at(RoundRecord, address)
    status = _find_voters(address, slots, point, answer)
    if status != DONE:
        return status, 0.0, False
    nodes = answer.nodes
    if not count_votes(
        round.vote, slots, nodes, answer.squared, answer.chances, answer.totals, answer.turns, answer.leading
    ):
        return LEFT_TO_NUMPY, 0.0, False
    find_winners(round.vote, answer.totals, answer.turns, answer.winners)
    status = DONE if point.is_vague else _check_matches(address, slots, point, answer)
    if status != DONE:
        return status, 0.0, False
    calibrate(address, answer.totals, answer.winners, answer.probabilities)
    if len(point.left_out):
        bounds = np.empty(len(answer.totals))
        turns = np.empty(len(answer.totals), np.int64)
        count_votes(round.wide_vote, slots, nodes, answer.squared, answer.chances, bounds, turns, turns[:0])
        for value in range(len(bounds)):
            answer.probabilities[value] = min(answer.probabilities[value], bounds[value] + round.least_bound)
    novelty = math.nan
    is_unfamiliar = False
    for group in range(len(nodes)):
        distance = _to_nearest_voter(address, slots, group, point, answer)
        share, doubt = weigh_novelty(round.vote, group, distance, point.is_vague, answer.probabilities)
        novelty = np.fmax(novelty, share)
        is_unfamiliar |= doubt > 0
    for value, probability in enumerate(answer.probabilities):
        answer.probabilities[value] = rounded(probability, CONFIDENCE_DECIMALS)
    return DONE, rounded(novelty, NOVELTY_DECIMALS), is_unfamiliar


@kernel
def _place(distance: int, point: PlainPoint, further: int) -> tuple[Floats, Ints]:
    """The point in a distance, with room for some further numbers."""
    width = len(point.numbers)
    numbers = np.empty(width + further, np.float32)
    codes = point.codes.copy()
    for column in range(width):
        numbers[column] = point.numbers[column]
    if distance:
        weigh(distance, numbers[:width], numbers)
    for column in range(len(point.left_out)):
        if point.left_out[column] and column < width:
            numbers[column] = np.nan
        elif point.left_out[column]:
            codes[column - width] = LEFT_OUT
    return numbers, codes


@kernel
def without_chances(address: int, search: int, point: PlainPoint) -> Padded:
    """The point in the round's distance, leaving out any numbers that come from the guide."""
    round = record_at(RoundRecord, address)
    numbers, codes = _place(round.distance, point, round.projection.shape[1])
    for column in range(len(point.numbers), len(numbers)):
        numbers[column] = np.nan
    return pad(search, numbers, codes)


@kernel
def _find_voters(address: int, slots: Ints, point: PlainPoint, answer: Answer) -> int:
    round = record_at(RoundRecord, address)
    width = len(point.numbers)
    numbers, codes = _place(round.distance, point, round.projection.shape[1])
    if round.beside_retired:
        nodes = np.empty(round.edge_count, np.int32)
        squared = np.empty(round.edge_count, np.float32)
        weighted = pad(round.beside_retired, numbers[:width], codes)
        status = nearest(round.beside_retired, slots, weighted, np.bool_(False), nodes, squared)
        if status != DONE:
            return status
        for node in nodes:
            shard, row = locate(round.beside_retired, slots, nodes[0] if node == NO_NODE else node)
            lost = record_at(ShardRecord, shard).lost
            if len(lost) and lost[row]:
                return LEFT_TO_NUMPY
    if len(numbers) > width:
        project(answer.chances, round.projection, numbers[width:])
    vote = record_at(VoteRecord, round.wide_vote if len(point.left_out) else round.vote)
    for group in range(len(vote.part_groups)):
        search = record_at(PartGroupRecord, vote.part_groups[group]).search
        voters = answer.nodes[group][: vote.depth]
        status = nearest(
            search,
            slots,
            pad(search, numbers, codes),
            np.bool_(True),
            voters,
            answer.squared[group][: vote.depth],
        )
        if status != DONE:
            return status
    return DONE


@kernel
def _check_matches(address: int, slots: Ints, point: PlainPoint, answer: Answer) -> int:
    status, is_worth = worth_a_search(
        address,
        slots,
        point.numbers,
        point.codes,
        answer.nodes,
        answer.squared,
        answer.totals,
        answer.winners,
    )
    if not is_worth:
        return status
    numbers, codes = _place(np.int64(0), point, np.int64(0))
    return rule_out_matches(address, slots, numbers, codes)


@kernel
def _to_nearest_voter(address: int, slots: Ints, group: int, point: PlainPoint, answer: Answer) -> float:
    """`Query.distances`."""
    round = record_at(RoundRecord, address)
    least = answer.squared[group, 0]
    if round.projection.shape[1]:
        search = record_at(PartGroupRecord, record_at(VoteRecord, round.vote).part_groups[group]).search
        weighted = without_chances(address, search, point)
        least = np.float32(np.inf)
        for node in answer.nodes[group, : round.familiar_voters]:
            if node != NO_NODE:
                shard, row = locate(search, slots, node)
                least = min(least, squared_distance(record_at(ShardRecord, shard), row, weighted))
    return float(np.float64(np.sqrt(least)))
