"""One situation's vote of the nearest, and its confidence: `Query.round_votes` and `confidence_of`."""

import math

import numpy as np

from dpipe.compiled.kernels.jit import inlined, kernel, record_at
from dpipe.compiled.kernels.placing import interpolate
from dpipe.compiled.kernels.search import locate
from dpipe.compiled.records import PartGroupRecord, RoundRecord, ShardRecord, TallyRecord, VoteRecord
from dpipe.rounds.confidence import PRIOR_VOTE
from dpipe.rounds.novelty import ROUNDING
from dpipe.rounds.votes import FALLOFF, NO_TURN, TIE_TOLERANCE, TINY
from dpipe.space.points import NO_NODE, Floats, Ints
from dpipe_storage.tables import Tally

FIRST = int(Tally.FIRST)
COUNT = int(Tally.COUNT)
ACTION = int(Tally.ACTION)


@inlined
def tallies_of(search: int, slots: Ints, node: int) -> tuple[int, int]:
    """For a node that this search has found: the address of its shard's tallies, and its row there."""
    shard, row = locate(search, slots, node)
    return record_at(ShardRecord, shard).tallies, row


@inlined
def count_known(address: int, row: int, part: int) -> int:
    record = record_at(TallyRecord, address)
    known = 0
    for tally in range(record.starts[row], record.starts[row + 1]):
        known += record.tallies[tally, COUNT] * (record.tallies[tally, ACTION + part] >= 0)
    return known


@kernel
def count_votes(
    address: int,
    slots: Ints,
    nodes: Ints,
    squared: Floats,
    chances: Floats,
    totals: Floats,
    turns: Ints,
    leading: Ints,
) -> bool:
    """From each part group's nearest nodes. Whether every part got a vote."""
    vote = record_at(VoteRecord, address)
    late = np.zeros(len(vote.value_starts) - 1)
    for value in range(len(totals)):
        totals[value] = 0
        turns[value] = NO_TURN
    for group in range(len(vote.part_groups)):
        named = leading if group == 0 else leading[:0]
        _tally(address, group, slots, nodes[group], squared[group], totals, turns, late, named)
    if not vote.k:
        for value in range(len(totals)):
            totals[value] = vote.prior[value]
            turns[value] = vote.prior_turns[value]
    trust = np.empty(len(totals))
    for part in range(len(late)):
        start = vote.value_starts[part]
        stop = vote.value_starts[part + 1]
        cast = _as_shares(totals, start, stop)
        if cast == 0:
            return False
        for value in range(start, stop):
            trust[value] = vote.trust * (1 - late[part] / cast)
    if vote.trust:
        from_guide = np.zeros(len(totals))
        for column, value in enumerate(vote.guided_values):
            from_guide[value] = trust[value] * chances[column] * (totals[value] > 0)
        for value in range(len(totals)):
            totals[value] = (1 - trust[value]) * totals[value] + from_guide[value]
        for part in range(len(late)):
            if _as_shares(totals, vote.value_starts[part], vote.value_starts[part + 1]) == 0:
                return False
    return True


@kernel
def seat_voters(
    address: int, group: int, slots: Ints, nodes: Ints, squared: Floats, portions: Floats, places: Ints
) -> int:
    """`Ballots.portions`. It gives how many nodes vote, and `places` gets what `tallies_of` says of each."""
    vote = record_at(VoteRecord, address)
    part_group = record_at(PartGroupRecord, vote.part_groups[group])
    seats = vote.k or vote.depth
    reach = 0.0
    voting = 0
    while seats and voting < vote.depth and nodes[voting] != NO_NODE:
        tallies, row = tallies_of(part_group.search, slots, nodes[voting])
        places[voting, 0] = tallies
        places[voting, 1] = row
        portions[voting] = 0
        known = count_known(tallies, row, part_group.parts[0])
        if known:
            portions[voting] = min(seats, known) / known
            seats -= min(seats, known)
            reach = np.float64(squared[voting])
        voting += 1
    if vote.graded and voting:
        # The grades are measured from the first node, or from 0 if all its voters are retired.
        start = np.float64(squared[0]) if portions[0] else 0.0
        for rank in range(voting):
            portions[rank] *= math.exp(-FALLOFF * max(squared[rank] - start, 0.0) / max(reach - start, TINY))
    return voting


@kernel
def _tally(
    address: int,
    group: int,
    slots: Ints,
    nodes: Ints,
    squared: Floats,
    totals: Floats,
    turns: Ints,
    late: Floats,
    leading: Ints,
) -> None:
    """`late` gets what late experiences cast on each part, and `leading` the first experiences to vote."""
    vote = record_at(VoteRecord, address)
    parts = record_at(PartGroupRecord, vote.part_groups[group]).parts
    portions = np.empty(vote.depth)
    places = np.empty((vote.depth, 2), np.int64)
    turn = 0
    for rank in range(seat_voters(address, group, slots, nodes, squared, portions, places)):
        portion = portions[rank]
        record = record_at(TallyRecord, places[rank, 0])
        for tally in range(record.starts[places[rank, 1]], record.starts[places[rank, 1] + 1]):
            if record.tallies[tally, ACTION + parts[0]] < 0:
                continue
            cast = portion * (record.weights[tally] if len(record.weights) else record.tallies[tally, COUNT])
            is_late = 0 < vote.first_late <= record.tallies[tally, FIRST]
            for part in parts:
                value = vote.value_starts[part] + record.tallies[tally, ACTION + part]
                totals[value] += cast
                turns[value] = min(turns[value], turn)
                late[part] += cast * is_late
            if turn < len(leading):
                leading[turn] = record.tallies[tally, FIRST]
            turn += 1
    for place in range(turn, len(leading)):
        leading[place] = -1


@inlined
def _as_shares(amounts: Floats, start: int, stop: int) -> float:
    """Gives their sum before."""
    total = 0.0
    for value in range(start, stop):
        total += amounts[value]
    for value in range(start, stop):
        amounts[value] /= max(total, TINY)
    return total


@kernel
def find_winners(address: int, totals: Floats, turns: Ints, winners: Ints) -> None:
    starts = record_at(VoteRecord, address).value_starts
    for part in range(len(winners)):
        best = 0.0
        for value in range(starts[part], starts[part + 1]):
            best = max(best, totals[value])
        winner = -1
        for value in range(starts[part], starts[part + 1]):
            if totals[value] >= best * (1 - TIE_TOLERANCE) and (winner < 0 or turns[value] < turns[winner]):
                winner = value
        winners[part] = winner - starts[part]


@kernel
def calibrate(address: int, totals: Floats, winners: Ints, probabilities: Floats) -> None:
    round = record_at(RoundRecord, address)
    vote = record_at(VoteRecord, round.vote)
    shares = round.calibration_shares
    for part in range(len(winners)):
        start = vote.value_starts[part]
        stop = vote.value_starts[part + 1]
        winner = start + winners[part]
        chance = interpolate(totals[winner] + 2.0 * part, shares, round.calibration_chances, 0, len(shares))
        for value in range(start, stop):
            probabilities[value] = totals[value] + PRIOR_VOTE * vote.prior[value]
        probabilities[winner] = 0
        _as_shares(probabilities, start, stop)
        for value in range(start, stop):
            probabilities[value] *= 1 - chance
        probabilities[winner] = chance


@kernel
def weigh_novelty(
    address: int, group: int, distance: float, is_vague: bool, probabilities: Floats
) -> tuple[float, float]:
    """One part group's novelty and doubt, by which its probabilities are lowered."""
    vote = record_at(VoteRecord, address)
    part_group = record_at(PartGroupRecord, vote.part_groups[group])
    percentiles = part_group.percentiles
    short = distance * (1 - ROUNDING) - ROUNDING**2
    share = math.nan
    if len(percentiles):
        is_beyond = short > percentiles[-1]
        share = 1.0 if is_beyond else interpolate(short, percentiles, part_group.levels, 0, len(percentiles))
    doubt = 1.0 if is_vague else min(max(short - part_group.limit, 0.0) / part_group.width, 1.0)
    if doubt:
        for part in part_group.parts:
            for value in range(vote.value_starts[part], vote.value_starts[part + 1]):
                own = probabilities[value]
                probabilities[value] = (1 - doubt) * own + doubt * min(own, vote.prior[value])
    return share, doubt
