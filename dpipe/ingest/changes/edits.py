"""Finding edited rows in a table without ids, whose other rows equal stored ones."""

import numpy as np

from dpipe.ingest.changes.change import Arrival
from dpipe.ingest.changes.history import SAMPLE_ROWS, History
from dpipe.space.hashing import Hashes
from dpipe.space.points import Floats, Ints, Mask

# Two differing rows need this much evidence to be one experience, unless their neighbours show it.
EDIT_BITS = 16
# The share of the pairs found by values alone that may be chance.
FALSE_PAIRS = 0.01
# This is odd, so that multiplying a hash by its powers loses no information.
MIXER = np.uint64(0x9E3779B97F4A7C15)


def pair_edits(
    history: History, arrival: Arrival, rows: Ints, numbers: Ints, places: Ints, chances: Floats
) -> None:
    """Pair edited rows with stored ones, by filling in more of `places`.

    `places` has the index in `numbers` of each of `rows`. `chances` has, for each column, the probability
    that two of its cells are equal.
    """
    _pair_moved(history, arrival, rows, numbers, places)
    _pair_in_place(history, arrival, rows, numbers, places, -np.log2(chances))


def unpaired(places: Ints, stored: int) -> Ints:
    is_paired = np.zeros(stored, bool)
    is_paired[places[places >= 0]] = True
    return np.flatnonzero(~is_paired)


def _pair_moved(history: History, arrival: Arrival, rows: Ints, numbers: Ints, places: Ints) -> None:
    """Pair rows that differ from an unpaired stored row in one column, if no stored rows are so alike."""
    own = np.flatnonzero(places < 0)
    missing = unpaired(places, len(numbers))
    sampled = numbers[:SAMPLE_ROWS]
    # If no two sampled rows are alike, then at most about this many unrelated pairs are.
    by_chance = len(own) * len(missing) / max(1, len(sampled) * (len(sampled) - 1) / 2)
    if not 0 < by_chance <= FALSE_PAIRS * min(len(own), len(missing)):
        return
    new = _without_each_column(history.values([arrival.table], rows[own], arrival.used))
    old = _without_each_column(history.values(history.batches, numbers[missing], arrival.used))
    sample = _without_each_column(history.values(history.batches, sampled, arrival.used))
    for column in range(len(arrival.used)):
        _, ours, theirs = np.intersect1d(new[:, column], old[:, column], return_indices=True)
        is_free = (places[own[ours]] < 0) & ~np.isin(missing[theirs], places)
        tells_apart = len(np.unique(sample[:, column])) == len(sample)
        if tells_apart and by_chance <= FALSE_PAIRS * is_free.sum():
            places[own[ours[is_free]]] = missing[theirs[is_free]]


def _without_each_column(cells: Hashes) -> Hashes:
    """Return for each cell a hash of the other cells in its row."""
    weighted = cells * np.full(cells.shape[1], MIXER).cumprod()
    others: Hashes = weighted.sum(axis=1, keepdims=True) - weighted
    return others


def _pair_in_place(
    history: History, arrival: Arrival, rows: Ints, numbers: Ints, places: Ints, bits: Floats
) -> None:
    """Pair rows that have the position of an unpaired stored row, and most of its values."""
    candidates, wanted, is_enclosed = _same_places(places, len(numbers))
    for start in range(0, len(candidates), SAMPLE_ROWS):
        part = slice(start, start + SAMPLE_ROWS)
        new = history.values([arrival.table], rows[candidates[part]], arrival.used)
        old = history.values(history.batches, numbers[wanted[part]], arrival.used)
        kept_bits = (new == old) @ bits
        lost_bits = ((new != old) & (old != 0)) @ bits
        is_filled_in = (new != old).any(axis=1) & (lost_bits == 0)
        is_told = is_enclosed[part] | (kept_bits >= EDIT_BITS) | is_filled_in
        is_edit = is_told & (kept_bits >= lost_bits) & (kept_bits > 0)
        is_edit |= is_enclosed[part] & ((new != old).sum(axis=1) <= 1)
        places[candidates[part][is_edit]] = wanted[part][is_edit]


def _same_places(places: Ints, stored: int) -> tuple[Ints, Ints, Mask]:
    """Return unpaired rows, the stored rows at their positions, and whether both neighbours confirm each."""
    paired = np.flatnonzero(places >= 0)
    rows = np.flatnonzero(places < 0)
    # The tables' ends count as paired rows.
    offsets = np.concatenate([[0], places[paired] - paired, [stored - len(places)]])
    following = paired.searchsorted(rows)
    before = offsets[following]
    after = offsets[following + 1]
    wanted = rows + np.where(following > 0, before, after)
    is_missing = np.isin(wanted, unpaired(places, stored))
    wanted, firsts = np.unique(wanted[is_missing], return_index=True)
    return rows[is_missing][firsts], wanted, (before == after)[is_missing][firsts]
