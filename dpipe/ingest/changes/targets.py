"""Finding the standing experience that each row of a table of updates refers to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpipe.errors import InputError, counted
from dpipe.ingest.blocks import read_stored
from dpipe.ingest.changes.change import NO_EXPERIENCE
from dpipe.ingest.changes.fingerprints import Fingerprint, of_cells, of_ids, of_unpadded_ids
from dpipe.ingest.changes.history import History
from dpipe.ingest.changes.respelling import unguarded
from dpipe.ingest.columns import each_distinct, hash_words, matches
from dpipe.ingest.schema.naming import free_name
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Mask
from dpipe.space.values import as_word
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.rows import Experiences

_grouped = re.compile(r"[1-9][0-9]{0,2}([,.' \xa0\u202f][0-9]{3})+").fullmatch


@dataclass(frozen=True)
class _Matches:
    """For each row of a sheet, the stored experiences that have its key."""

    latest: Ints  # even if it is retired
    standing: Ints
    count: Ints  # of the standing ones


def key_columns(batches: Sequence[Batch], id_column: str | None) -> tuple[str, ...]:
    """A sheet's columns that identify an experience. They give way to stored columns of the same names."""
    if id_column is not None:
        return (id_column,)
    stored = {name for batch in batches for name in batch.columns}
    return free_name("source", stored), free_name("row", stored)


def find_targets(history: History, sheet: Batch, id_column: str | None) -> Ints:
    """Return the experience of each row, or NO_EXPERIENCE for a blank row. Raise if a row has none."""
    keys = key_columns(history.batches, id_column)

    def refuse(rows: Mask, problem: str) -> None:
        if not rows.any():
            return
        first = rows.argmax()
        cells = Experiences(history.store, [sheet]).take(np.array([first]))[0]
        words = [as_word(cells[key]) for key in keys]
        key = f"the id {words[0]!r}" if id_column else f"row {words[1]} of {words[0]!r}"
        key = key if all(words) else f"a row with an empty {keys[words.index('')]!r}"
        others = f" This applies to {counted(int(rows.sum()), 'row')}." if rows.sum() > 1 else ""
        raise InputError(f"{sheet.name}, row {first + 1}: {problem.format(key)}{others} Nothing was changed.")

    found = _by_id(history, sheet, id_column) if id_column else _by_source_and_row(history, sheet, *keys)
    is_blank = history.hash_table(sheet, of_cells()) == 0
    refuse(
        (found.latest < 0) & ~is_blank,
        "the store does not hold {}. Correct it or delete that row. To add new rows, leave --update out.",
    )
    refuse(
        found.count > 1,
        "{} could be any of several stored ids that differ only in their leading zeros. Write it as the "
        "store does, in a column that is formatted as text.",
    )
    is_gone = (found.standing < 0) & ~is_blank
    refuse(
        is_gone & history.pending.holds(found.latest),
        "{} is in a table that is held back. Run `dpipe accept` first, or delete that row.",
    )
    refuse(is_gone, "{} has been withdrawn. Delete that row, or add it again whole with --restore.")
    return found.standing


def _by_id(history: History, sheet: Batch, column: str) -> _Matches:
    """Match each id as it is written or, failing that, as it was before a spreadsheet changed it."""
    found = _match(history, of_ids(column), history.hash_table(sheet, of_ids(column)))
    if (found.latest < 0).any():
        plain = np.concatenate([hash_words(ids) for ids in _plain_keys(history, sheet, column)])
        found = _first_of(found, _match(history, of_ids(column), plain * (found.latest < 0)))
    may_have_lost_zeros = np.concatenate(
        [hash_words(ids) * matches(ids, "0|[1-9][0-9]*") for ids in _plain_keys(history, sheet, column)]
    )
    padded = _match(history, of_unpadded_ids(column), may_have_lost_zeros)
    is_doubtful = (found.standing >= 0) & (padded.count > 1)
    found = _first_of(found, padded)
    if is_doubtful.any():
        rows = np.flatnonzero(is_doubtful)
        found.count[rows] += _fits_another(history, sheet, column, rows, may_have_lost_zeros, found.standing)
    return found


def _fits_another(
    history: History, sheet: Batch, column: str, rows: Ints, unpadded: Hashes, targets: Ints
) -> Mask:
    """Tell which rows have an id such as 7, but share more cells with the stored 007 than with the 7."""
    columns = [name for name in sheet.columns if name != column]

    def count_shared(rows: Ints, numbers: Ints) -> Ints:
        own = history.values([sheet], rows, columns)
        return np.asarray(((own == history.values(history.batches, numbers, columns)) & (own != 0)).sum(1))

    ids, kinds = np.unique(unpadded[rows], return_inverse=True)
    fits = np.zeros(len(rows), bool)
    for numbers, places in history.find(of_unpadded_ids(column), ids):
        pairs = [
            (place, number)
            for number, kind in zip(numbers, places, strict=True)
            for place in np.flatnonzero(kinds == kind)
        ]
        own, others = np.array(pairs).T
        is_closer = count_shared(rows[own], others) > count_shared(rows[own], targets[rows[own]])
        fits[own[is_closer & ~history.retired.holds(others)]] = True
    return fits


def _match(history: History, fingerprint: Fingerprint, hashes: Hashes) -> _Matches:
    distinct, kinds = np.unique(hashes, return_inverse=True)
    skipped = int(distinct[0] == 0)  # an empty id matches nothing
    latest = np.full(len(distinct), NO_EXPERIENCE)
    standing = latest.copy()
    count = np.zeros(len(distinct), np.int64)
    for numbers, places in history.find(fingerprint, distinct[skipped:]):
        stands = ~history.retired.holds(numbers)
        np.maximum.at(latest, places + skipped, numbers)
        np.maximum.at(standing, places[stands] + skipped, numbers[stands])
        np.add.at(count, places[stands] + skipped, 1)
    return _Matches(latest[kinds], standing[kinds], count[kinds])


def _first_of(first: _Matches, second: _Matches) -> _Matches:
    is_found = first.latest >= 0
    return _Matches(
        np.where(is_found, first.latest, second.latest),
        np.where(is_found, first.standing, second.standing),
        np.where(is_found, first.count, second.count),
    )


def _by_source_and_row(history: History, sheet: Batch, source: str, row: str) -> _Matches:
    """A row that has been replaced since stands for its replacement."""
    sources = np.concatenate([hash_words(names) for names in _plain_keys(history, sheet, source)])
    pieces = read_stored(history.store, [sheet], 0, sheet.rows)
    rows = np.concatenate([each_distinct(piece.column(row), _row_index, np.int64) for piece in pieces])
    latest = np.full(sheet.rows, NO_EXPERIENCE)
    names = hash_words(pa.array([_plain_key(table.name) for table in history.tables]))
    for index in np.flatnonzero(np.isin(names, sources)).tolist():
        batch = history.tables[index]
        start = history.starts[index]
        own = np.flatnonzero((sources == names[index]) & (rows >= 0))
        places = rows[own]
        if batch.partial and len(own):
            listed = Experiences(history.store, history.batches).source(start + np.arange(batch.rows))[1] - 1
            order = listed.argsort()
            places = order.take(listed.searchsorted(rows[own], sorter=order), mode="clip")
            places[listed[places] != rows[own]] = batch.rows
        latest[own[places < batch.rows]] = start + places[places < batch.rows]
    standing = latest.copy()
    standing[latest >= 0] = history.forms.standing(latest[latest >= 0], history.retired)
    return _Matches(latest, standing, (standing >= 0).astype(np.int64))


def _plain_keys(history: History, sheet: Batch, column: str) -> Iterator[pa.Array]:
    for piece in read_stored(history.store, [sheet], 0, sheet.rows):
        yield pa.array(each_distinct(piece.column(column), _plain_key, object), pa.string())


def _plain_key(cell: object) -> str:
    """Undo a guard against formulas, and the separators that a spreadsheet puts into a whole number."""
    word = unguarded(as_word(cell))
    if _grouped(word):
        return re.sub("[^0-9]", "", word)
    return re.sub(r"^([0-9]+),0+$", r"\1", word)


def _row_index(cell: object) -> int:
    # 1.000 is a thousand here, though as a word it is 1.
    word = re.sub("[^0-9]", "", cell) if isinstance(cell, str) and _grouped(cell) else _plain_key(cell)
    return int(word) - 1 if re.fullmatch("[0-9]{1,18}", word) else -1
