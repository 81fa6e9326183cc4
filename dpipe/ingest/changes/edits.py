"""Which rows without ids are edits of stored ones, in a table whose other rows are stored as they are."""

import numpy as np

from dpipe.ingest.changes.change import Arrival
from dpipe.ingest.changes.history import SAMPLE_ROWS, History
from dpipe.space.hashing import Hashes
from dpipe.space.points import Floats, Ints, Mask

# The evidence that two rows which differ are one experience, if their neighbours do not show it.
EDIT_BITS = 16
# The share of the pairs found by values alone that may be chance.
FALSE_PAIRS = 0.01
# Odd, so that multiplying by its powers loses nothing of a hash.
MIXER = np.uint64(0x9E3779B97F4A7C15)


def pair_edits(
    history: History, arrival: Arrival, rows: Ints, numbers: Ints, places: Ints, chances: Floats
) -> None:
    """Fill in more of `places`, which has for each of `rows` its place among the stored `numbers`.

    `chances` are those that two cells of each column are equal.
    """
    _pair_moved(history, arrival, rows, numbers, places)
    _pair_in_place(history, arrival, rows, numbers, places, -np.log2(chances))


def unpaired(places: Ints, stored: int) -> Ints:
    is_paired = np.zeros(stored, bool)
    is_paired[places[places >= 0]] = True
    return np.flatnonzero(~is_paired)


def _pair_moved(history: History, arrival: Arrival, rows: Ints, numbers: Ints, places: Ints) -> None:
    """Those that equal a missing row in all columns but one, if no two stored rows are that alike."""
    own = np.flatnonzero(places < 0)
    missing = unpaired(places, len(numbers))
    sampled = numbers[:SAMPLE_ROWS]
    # If no two sampled rows are alike, then at most about so many unrelated pairs are.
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
    """Row × column: a hash of the row's other cells."""
    weighted = cells * np.full(cells.shape[1], MIXER).cumprod()
    others: Hashes = weighted.sum(axis=1, keepdims=True) - weighted
    return others


def _pair_in_place(
    history: History, arrival: Arrival, rows: Ints, numbers: Ints, places: Ints, bits: Floats
) -> None:
    """Those that have a missing row's place in the table, and most of its values."""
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
    """Unpaired rows, the unpaired stored row that each stands in for, and whether both sides say so."""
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
