"""Which rows of two tables without ids are the same experiences, and which are equal by chance.

Every test has one null hypothesis: the tables are independent draws of rows from one distribution.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrc, gammaln, pdtrc

from dpipe.space.hashing import Hashes, mix
from dpipe.space.points import Floats, Ints

NO_ROW = -1
# The p-value that proves an overlap, and a laxer one for rows that are not seen to repeat at all.
PROOF = 1e-6
PROOF_IF_DISTINCT = 1e-3
# Rows are paired by their content alone only if chance could mispair at most this share.
MOST_MISPAIRED = 0.05
# Tables that agree on this many consecutive changes of row are in the same order.
LONG_RUN = 40
RUN_WIDTHS = (4, 32)


@dataclass(frozen=True)
class _Alignment:
    """A pairing of row i of the new table with row i + offset of the stored one."""

    places: Ints
    is_proven: bool
    is_clean: bool  # whether they differ only in single rows, few and far apart


def pair_rows(own: Hashes, theirs: Hashes, collision: float, doubt: float) -> Ints | None:
    """Return the index in `theirs` of each own row that is the same experience, or None if that is unclear.

    `collision` is the probability that two unrelated rows are equal. If one table contains the other, a
    p-value between PROOF and `doubt` is unclear.
    """
    kinds = np.unique(np.concatenate([own, theirs]), return_inverse=True)[1]
    ours, others = (np.bincount(part, minlength=kinds.max() + 1) for part in np.split(kinds, [len(own)]))
    unpaired = np.full(len(own), NO_ROW)
    if not (shared := int(np.minimum(ours, others).sum())):
        return unpaired

    surprisal = -np.log2((ours + others) / len(kinds))[kinds[: len(own)]]
    alignment = _align(own, theirs, surprisal)
    if alignment.is_clean:
        return alignment.places

    smaller = min(len(own), len(theirs))
    containment = _containment_chance(ours, others) if shared == smaller else 1.0
    expected = len(own) * len(theirs) * max(collision, equal_pairs(ours), equal_pairs(others))
    is_proven = (
        alignment.is_proven
        or min(containment, _split_chance(ours, others)) < PROOF
        or pdtrc(shared - 1, expected) < PROOF_IF_DISTINCT
    )
    if not is_proven:
        return None if containment < doubt else unpaired
    repeated = (ours[ours > 1].sum() + others[others > 1].sum()) / len(kinds)
    return pair_equal(own, theirs) if min(repeated, 1 - shared / smaller) <= MOST_MISPAIRED else None


def pair_equal(own: Hashes, theirs: Hashes) -> Ints:
    """The first copy of each row is paired with the first, the second with the second, and so on."""
    own_order = own.argsort(kind="stable")
    their_order = theirs.argsort(kind="stable")
    own = own[own_order]
    theirs = theirs[their_order]
    copy = np.arange(len(own)) - own.searchsorted(own)
    partner = theirs.searchsorted(own) + copy
    found = partner < theirs.searchsorted(own, "right")
    places = np.full(len(own), NO_ROW)
    places[own_order[found]] = their_order[partner[found]]
    return places


def equal_pairs(counts: Ints, prior: int = 0) -> float:
    """Return the share of pairs that are equal, given how often each value occurs."""
    total = float(counts.sum())
    return (float(counts @ (counts - 1.0)) / 2 + prior) / max(1.0, total * (total - 1) / 2 + prior)


def collision_chances(cells: Hashes) -> tuple[float, Floats]:
    """Estimate from a sample the probability that two rows are equal, and that two cells of a column are."""
    by_column = np.array([equal_pairs(np.unique(column, return_counts=True)[1], 1) for column in cells.T])
    seen = equal_pairs(np.unique(cells, axis=0, return_counts=True)[1])
    return max(seen, float(by_column.prod())), by_column


def _split_chance(ours: Ints, others: Ints) -> float:
    """Return the p-value for how many of the rows that occur exactly twice occur once in each table."""
    own = float(ours.sum())
    theirs = float(others.sum())
    twice = ours + others == 2
    split = np.count_nonzero(twice & (ours == 1))
    share = 2 * own * theirs / ((own + theirs) * (own + theirs - 1))
    return float(bdtrc(split - 1, np.count_nonzero(twice), share)) if split else 1.0


def _containment_chance(ours: Ints, others: Ints) -> float:
    """Return an upper bound on the probability that a random split leaves one table within the other."""
    smaller, larger = sorted([int(ours.sum()), int(others.sum())])
    totals = ours + others
    totals = totals[totals > 1]
    row_by_row = np.log(bdtr(totals // 2, totals, smaller / (smaller + larger))).sum()
    splits = _log_choose((larger - smaller) // 2 + len(totals) - 1, len(totals) - 1)
    likeliest = _log_choose(totals, totals // 2) - _log_choose(smaller + larger, smaller)
    return math.exp(min(row_by_row, splits + likeliest))


def _log_choose(total: Ints | int, chosen: Ints | int) -> float:
    return float(np.sum(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)))


def _align(own: Hashes, theirs: Hashes, surprisal: Floats) -> _Alignment:
    offsets = {_commonest_offset(own, theirs, min(width, len(own), len(theirs))) for width in RUN_WIDTHS}
    alignments = [_align_at(own, theirs, surprisal, offset) for offset in sorted(offsets)]
    return max(alignments, key=lambda each: (each.is_clean, each.is_proven, (each.places >= 0).sum()))


def _align_at(own: Hashes, theirs: Hashes, surprisal: Floats, offset: int) -> _Alignment:
    rows = np.arange(max(0, -offset), min(len(own), len(theirs) - offset))
    equal = own[rows] == theirs[rows + offset]
    places = np.full(len(own), NO_ROW)
    places[rows[equal]] = rows[equal] + offset

    # Sorted tables agree along their runs of one row by chance, so only a change of row is evidence.
    telling = equal & np.append(True, own[rows[1:]] != own[rows[:-1]])
    differing = np.count_nonzero(~equal)
    bits = surprisal[rows[telling]].sum() - (differing + 1) * math.log2(len(own) + len(theirs))
    is_isolated = differing <= 0.1 * len(rows) and not (~equal[1:] & ~equal[:-1]).any()
    is_clean = bool(is_isolated and bits > -math.log2(PROOF))
    longest_run = np.bincount(np.cumsum(~equal), telling).max()
    return _Alignment(places, is_clean or bool(longest_run >= LONG_RUN), is_clean)


def _commonest_offset(own: Hashes, theirs: Hashes, width: int) -> int:
    """Return the commonest offset between equal runs of `width` rows in the two tables."""
    places = pair_equal(_runs(own, width), _runs(theirs, width))
    rows = np.flatnonzero(places >= 0)
    offsets, votes = np.unique(places[rows] - rows, return_counts=True)
    return int(offsets[votes.argmax()]) if len(rows) else 0


def _runs(rows: Hashes, width: int) -> Hashes:
    runs = np.zeros(len(rows) - width + 1, np.uint64)
    for offset in range(width):
        runs = mix(runs ^ rows[offset : offset + len(runs)])
    return runs
