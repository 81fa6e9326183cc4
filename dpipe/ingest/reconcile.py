"""What a new table changes: which of its rows are new, and which stored experiences they replace."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.editions import find_new_rows
from dpipe.ingest.fingerprints import Fingerprints, matches
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Mask
from dpipe_storage.batches import Experiences
from dpipe_storage.contents import Batch, Contents
from dpipe_storage.retired import NOBODY, Retired, read_retired
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Change:
    kept: Mask
    replaced: Ints
    edition_of: str | None = None
    notes: tuple[str, ...] = ()


def reconcile(
    prints: Fingerprints,
    batch: Batch,
    earlier: Sequence[Batch],
    retired: Retired,
    id_column: str | None,
    withdrawn: Collection[Batch],
) -> Change:
    """The `withdrawn` of the earlier batches are no editions of anything."""
    ids = np.zeros(batch.rows, np.uint64) if id_column is None else prints.ids(batch, id_column)
    kept, replaced, first, notes = np.ones(batch.rows, bool), NOBODY.numbers, None, []
    if not ids.all():
        kept, first = find_new_rows(prints, batch, [each for each in earlier if each not in withdrawn])
    if first is not None:
        notes.append(
            f"Of the rows of {batch.name}, {(~kept).sum():,} came before in {first.name}, and are not added "
            "again. Without an id, a row that was edited or deleted stays as it was."
        )
    if id_column is not None:
        distinct, from_end = np.unique(ids[::-1], return_index=True)
        rows = (batch.rows - 1 - from_end)[distinct != 0]
        if repeats := np.count_nonzero(ids) - len(rows):
            _refuse_groups(prints, batch, id_column, ids, rows, is_first=not earlier)
            notes.append(
                f"In {batch.name}, {repeats:,} rows have the id of a later one, which stands instead."
            )
        is_new, replaced = _replace(prints, batch, rows, ids[rows], earlier, retired, id_column)
        if returning := _count_returning(prints, batch, rows[is_new], ids, earlier, retired, id_column):
            notes.append(
                f"{batch.name} brings back {returning:,} rows as they were before they were corrected or "
                "withdrawn. If that is not meant, mend them where the table comes from."
            )
        kept[ids != 0] = False
        kept[rows[is_new]] = True
    return Change(kept, replaced, first.edition_of or first.folder if first else None, tuple(notes))


def find_ids(
    prints: Fingerprints, batches: Sequence[Batch], retired: Retired, column: str, wanted: Hashes
) -> Iterator[tuple[Batch, Ints, Ints, Ints]]:
    """Of standing experiences with these ids, which ascend: their batch, rows, numbers and ids' places."""
    start = 0
    for batch in batches:
        rows, places = matches(prints.ids(batch, column), wanted)
        if (stands := ~retired.holds(start + rows)).any():
            yield batch, rows[stands], start + rows[stands], places[stands]
        start += batch.rows


def _replace(
    prints: Fingerprints,
    batch: Batch,
    rows: Ints,
    ids: Hashes,
    earlier: Sequence[Batch],
    retired: Retired,
    column: str,
) -> tuple[Mask, Ints]:
    """A row that only repeats what is stored under its id changes nothing."""
    is_new, replaced, own = np.ones(len(rows), bool), [np.empty(0, np.int64)], None
    for stored, stored_rows, numbers, places in find_ids(prints, earlier, retired, column, ids):
        own = prints.rows(batch)[rows] if own is None else own
        same = prints.rows(stored)[stored_rows] == own[places]
        is_new[places[same]] = False
        replaced.append(numbers[~same])
    return is_new, np.concatenate(replaced)


def _count_returning(
    prints: Fingerprints,
    batch: Batch,
    rows: Ints,
    ids: Hashes,
    earlier: Sequence[Batch],
    retired: Retired,
    column: str,
) -> int:
    returning, start = np.zeros(len(rows), bool), 0
    for stored in earlier:
        first, last = retired.before(np.array([start, start + stored.rows]))
        gone, start = retired.numbers[first:last] - start, start + stored.rows
        found, places = matches(prints.ids(stored, column)[gone], ids[rows]) if len(gone) else (gone, gone)
        if len(found):
            returning[places[prints.rows(stored)[gone[found]] == prints.rows(batch)[rows[places]]]] = True
    return int(returning.sum())


def require_distinct_ids(store: Store, contents: Contents, column: str) -> None:
    """Of a column that is named as the id after the store has been filled."""
    prints = Fingerprints(store, set(contents.batches))
    ids = np.concatenate([np.empty(0, np.uint64), *(prints.ids(batch, column) for batch in contents.batches)])
    ids[read_retired(store, contents.retirements).numbers] = 0
    ids.sort()
    if repeats := np.count_nonzero((ids[1:] == ids[:-1]) & (ids[1:] != 0)):
        raise InputError(
            f"{column!r} cannot be the id: {repeats:,} stored experiences share theirs with another, and one "
            "new row would replace them all. Name a column that never repeats."
        )


def _refuse_groups(
    prints: Fingerprints, batch: Batch, column: str, ids: Hashes, lasts: Ints, *, is_first: bool
) -> None:
    """A later table may correct itself. In the first, or in most rows, repeats mean a mistaken role."""
    repeated = np.setdiff1d(np.flatnonzero(ids), lasts)
    if is_first or len(repeated) > max(20, len(lasts)):
        example = Experiences(prints.store, [batch]).take(repeated[:1])[0][column]
        raise InputError(
            f"{batch.name}, row {repeated[0] + 1}: the id {example!r} in {column!r} comes again, and only "
            f"an id's last row would count. If such rows are separate experiences, use --group {column}."
        )
