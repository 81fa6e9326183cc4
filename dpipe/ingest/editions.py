"""Telling a later edition of a stored table from a table of new rows, where there are no ids to say so."""

import re
from collections.abc import Sequence

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.fingerprints import Fingerprints, matches
from dpipe.ingest.sources import FRAME
from dpipe.space.hashing import Hashes, mix
from dpipe.space.points import Mask
from dpipe.space.values import as_word
from dpipe_storage.batches import Experiences
from dpipe_storage.contents import Batch
from dpipe_storage.store import Store

COMPARED_BATCHES, COMPARED_ROWS, LEAST_ROWS = 20, 200, 10
# A column repeats if this share of its cells do. It tells nothing if nearly as many match one row down.
REPEATED, BY_CHANCE = 0.9, 0.7
# So many rows in the same order are no accident, unless more of a table's rows than RARE repeat anyway.
RUN_ROWS, RARE = 8, 0.05
LEAST_PREFIX, SAMPLED_ROWS = 3, 4096
# A table of about the same size that has nearly all of another's rows may be that one, reordered.
NEARLY_ALL, ABOUT_AS_LONG = 0.99, 1.25


def find_new_rows(prints: Fingerprints, batch: Batch, earlier: Sequence[Batch]) -> tuple[Mask, Batch | None]:
    """The rows that its earlier editions lack, and the first of those editions."""
    families: dict[str, list[Batch]] = {}
    for each in earlier:
        families.setdefault(each.edition_of or each.folder, []).append(each)
    recent = {each.edition_of or each.folder for each in earlier[-COMPARED_BATCHES:]}
    alike = {first for first in recent if _begins_alike(prints.store, batch, families[first][0])}
    suspects = [
        family
        for first, family in families.items()
        if first in alike or any(given_name(each) == batch.name != FRAME for each in family)
    ]
    if not suspects:
        return np.ones(batch.rows, bool), None

    own = prints.rows(batch)
    distinct, kinds = np.unique(own, return_inverse=True)
    copies, held, first = np.bincount(kinds), np.zeros(len(distinct), np.int64), None
    # A small table is too short to show how often rows repeat by chance.
    repeats = max(_repeats(own), _repeats(prints.rows(earlier[0])[:SAMPLED_ROWS]))
    for family in suspects:
        theirs = np.concatenate([prints.rows(each) for each in family])
        counts = np.bincount(matches(theirs, distinct)[1], minlength=len(distinct))
        shared = np.minimum(counts, copies).sum() / len(theirs)
        is_reordered = shared >= NEARLY_ALL and RUN_ROWS <= len(own) <= ABOUT_AS_LONG * len(theirs)
        if shared and _is_edition(own, theirs, shared, repeats):
            held, first = held + counts, first or family[0]
        elif is_reordered or family[0].folder in alike:
            raise InputError(
                f"{batch.name} looks like the stored {family[0].name}, edited or reordered, so adding it "
                "could double those rows. Give only its new rows, or name a column of ids with --id."
            )
    order = kinds.argsort(kind="stable")
    earlier_copies = np.empty(len(own), np.int64)
    earlier_copies[order] = np.arange(len(own)) - (copies.cumsum() - copies)[kinds[order]]
    return earlier_copies >= held[kinds], first


def _is_edition(own: Hashes, theirs: Hashes, shared: float, repeats: float) -> bool:
    if min(len(own), len(theirs)) < RUN_ROWS:
        has_grown = LEAST_PREFIX <= len(theirs) < len(own) and np.array_equal(own[: len(theirs)], theirs)
        return has_grown or not repeats
    runs = len(matches(_runs(own), np.sort(_runs(theirs)))[0])
    if repeats <= RARE:
        return runs > 0 or shared >= 0.5
    return 2 * runs > min(len(own), len(theirs)) - RUN_ROWS


def _repeats(rows: Hashes) -> float:
    return 1 - len(np.unique(rows)) / len(rows)


def _runs(rows: Hashes) -> Hashes:
    runs = np.zeros(len(rows) - RUN_ROWS + 1, np.uint64)
    for offset in range(RUN_ROWS):
        runs = mix(runs ^ rows[offset : offset + len(runs)])
    return runs


def given_name(batch: Batch) -> str:
    """Without the number that tells it from earlier tables of that name."""
    return re.sub(r" \(\d+\)$", "", batch.name)


def _begins_alike(store: Store, batch: Batch, earlier: Batch) -> bool:
    """Whether most of the telling columns have the same first cells in both."""
    rows = np.arange(min(COMPARED_ROWS, batch.rows, earlier.rows))
    if len(rows) < LEAST_ROWS:
        return False
    new, old = (Experiences(store, [table]).take(rows) for table in (batch, earlier))
    repeats = []
    for name in set(batch.columns) & set(earlier.columns):
        left, right = (np.array([as_word(row[name]) for row in table], object) for table in (new, old))
        if np.mean(left[1:] == right[:-1]) < BY_CHANCE:
            repeats.append(np.mean(left == right) >= REPEATED)
    return bool(2 * sum(repeats) > len(repeats))
