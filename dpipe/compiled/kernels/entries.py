"""The kernels that Python calls. Importing this module compiles them, or loads them from Numba's cache.

One that takes `slots` goes through its `rows` until it needs a shard that is not pinned. It gives how many
rows it has done and that shard's slot, or `DONE`.
"""

import numpy as np
from numba import boolean, float32, float64, int32, int64

from dpipe.compiled.kernels.decision import Answer, PlainPoint, decide, find_chances
from dpipe.compiled.kernels.jit import array, entry, record_at
from dpipe.compiled.kernels.listing import add_voters, sort_voters
from dpipe.compiled.kernels.placing import guide_chances, scale
from dpipe.compiled.kernels.search import nearest, pad
from dpipe.compiled.records import (
    DONE,
    IS_DECIDED,
    IS_UNFAMILIAR,
    LEFT_TO_NUMPY,
    NOVELTY,
    RoundRecord,
    ScaleRecord,
    VoteRecord,
)
from dpipe.rounds.poll import LEADING_VOTERS
from dpipe.space.points import Floats, Ints, Mask

# The guide takes so many points at a time.
GUIDED_ROWS = 128

_ROWS = (array(int64), array(int64), int64)
_POINTS = (array(float32, 2, readonly=True), array(int32, 2, readonly=True))


@entry(array(int64), int64, *_POINTS, array(float32, 2))
def chances_of_rows(rows: Ints, address: int, numbers: Floats, codes: Ints, chances: Floats) -> None:
    """The rows are consecutive."""
    for first in rows[::GUIDED_ROWS]:
        stop = min(first + GUIDED_ROWS, rows[-1] + 1)
        guide_chances(address, numbers[first:stop].copy(), codes[first:stop].copy(), chances[first:stop])


@entry(*_ROWS, *_POINTS, array(int32, 2), array(float32, 2))
def search_rows(
    slots: Ints, rows: Ints, address: int, numbers: Floats, codes: Ints, nodes: Ints, squared: Floats
) -> tuple[int, int]:
    for done, row in enumerate(rows):
        point = pad(address, numbers[row].copy(), codes[row].copy())
        status = nearest(address, slots, point, np.bool_(False), nodes[row], squared[row])
        if status != DONE:
            return done, status
    return len(rows), DONE


@entry(
    *_ROWS,
    *_POINTS,
    array(boolean, 2),
    array(boolean),
    boolean,
    array(float32, 2),
    array(int32, 3),
    array(float32, 3),
    array(float64, 2),
    array(int64, 2),
)
def decide_rows(
    slots: Ints,
    rows: Ints,
    address: int,
    numbers: Floats,
    codes: Ints,
    left_out: Mask,
    vague: Mask,
    has_chances: bool,
    chances: Floats,
    nodes: Ints,
    squared: Floats,
    reals: Floats,
    wholes: Ints,
) -> tuple[int, int]:
    """`left_out` and `vague` may have no rows. Every array adds to the time of a call, so two hold several.

    A row of `reals` is the totals, the probabilities, and the numbers from `NOVELTY` on. One of `wholes` is
    the turns, the winners and the leading voters.
    """
    values = len(record_at(VoteRecord, record_at(RoundRecord, address).vote).prior)
    for done, row in enumerate(rows):
        is_partial = len(left_out) > 0 and left_out[row].any()
        own = left_out[row] if is_partial else vague[:0]
        point = PlainPoint(numbers[row].copy(), codes[row].copy(), own, len(vague) > 0 and vague[row])
        whole = wholes[row]
        answer = Answer(
            chances[row],
            nodes[row],
            squared[row],
            reals[row][:values],
            whole[:values],
            reals[row][values:NOVELTY],
            whole[values:-LEADING_VOTERS],
            whole[-LEADING_VOTERS:],
        )
        status = (
            DONE if has_chances and not is_partial else find_chances(address, slots, point, answer.chances)
        )
        if status == DONE:
            status, reals[row, NOVELTY], reals[row, IS_UNFAMILIAR] = decide(address, slots, point, answer)
        if status != DONE and status != LEFT_TO_NUMPY:
            return done, status
        reals[row, IS_DECIDED] = status == DONE
    return len(rows), DONE


@entry(*_ROWS, array(float64), array(float64), array(float64))
def decide_cells(
    slots: Ints, rows: Ints, address: int, cells: Floats, results: Floats, voters: Floats
) -> tuple[int, int]:
    """For one situation, from its unscaled numbers and then its codes, if it can use them all.

    It fills `results` with each part's winner, each one's confidence, and the numbers from `NOVELTY` on;
    and `voters` with what `list_voters` takes.
    """
    round = record_at(RoundRecord, address)
    vote = record_at(VoteRecord, round.vote)
    width = len(record_at(ScaleRecord, round.scale).low)
    point = PlainPoint(
        np.empty(width, np.float32),
        np.empty(len(cells) - width, np.int32),
        np.empty(0, np.bool_),
        np.bool_(False),
    )
    is_usable = scale(round.scale, cells[:width], point.numbers)
    for column in range(len(point.codes)):
        point.codes[column] = cells[width + column]
        is_usable &= point.codes[column] >= 0
    parts = len(vote.value_starts) - 1
    values = vote.value_starts[parts]
    answer = Answer(
        np.empty(len(vote.guided_values), np.float32),
        np.empty((len(vote.part_groups), vote.depth), np.int32),
        np.empty((len(vote.part_groups), vote.depth), np.float32),
        voters[:values],
        np.empty(values, np.int64),
        np.empty(values),
        np.empty(parts, np.int64),
        rows[:0],
    )
    status = find_chances(address, slots, point, answer.chances) if is_usable else LEFT_TO_NUMPY
    if status == DONE:
        status, results[NOVELTY], results[IS_UNFAMILIAR] = decide(address, slots, point, answer)
    if status != DONE and status != LEFT_TO_NUMPY:
        return 0, status
    results[IS_DECIDED] = status == DONE
    for part in range(parts if status == DONE else 0):
        results[part] = answer.winners[part]
        results[parts + part] = answer.probabilities[vote.value_starts[part] + answer.winners[part]]
    for column in range(len(cells)):
        voters[values + column] = point.numbers[column] if column < width else cells[column]
    start = values + len(cells)
    for place in range(answer.nodes.size):
        group, rank = divmod(place, vote.depth)
        voters[start + place] = answer.nodes[group, rank]
        voters[start + answer.nodes.size + place] = answer.squared[group, rank]
    return 1, DONE


@entry(*_ROWS, array(float64), array(int64), array(float64, 2))
def list_voters(
    slots: Ints, rows: Ints, address: int, voters: Floats, numbers: Ints, reals: Floats
) -> tuple[int, int]:
    """`voters` is the totals, the marked plain point, each part group's nodes, and their squared distances.

    It fills `numbers` with the precedents and, last, their count; and `reals` with shares and distances.
    """
    round = record_at(RoundRecord, address)
    vote = record_at(VoteRecord, round.vote)
    values = len(vote.prior)
    width = len(record_at(ScaleRecord, round.scale).low)
    found = len(vote.part_groups) * vote.depth
    start = len(voters) - 2 * found
    point = PlainPoint(
        np.empty(width, np.float32),
        np.empty(start - values - width, np.int32),
        np.empty(0, np.bool_),
        np.bool_(False),
    )
    for column in range(width):
        point.numbers[column] = voters[values + column]
    for column in range(len(point.codes)):
        point.codes[column] = voters[values + width + column]
    nodes = np.empty(vote.depth, np.int32)
    squared = np.empty(vote.depth, np.float32)
    numbers[-1] = 0
    for group in range(len(vote.part_groups)):
        for rank in range(vote.depth):
            nodes[rank] = voters[start + group * vote.depth + rank]
            squared[rank] = voters[start + found + group * vote.depth + rank]
        status = add_voters(address, group, slots, point, voters[:values], nodes, squared, numbers, reals)
        if status != DONE:
            return 0, status
    sort_voters(round.share_decimals, numbers, reals)
    return 1, DONE
