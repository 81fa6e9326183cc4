"""Matching rows without ids. Each row repeats a stored experience, edits one, or is new."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpipe.errors import InputError, counted
from dpipe.ingest.changes.change import Arrival, Change
from dpipe.ingest.changes.changed_columns import refuse_changed_column
from dpipe.ingest.changes.edits import pair_edits, unpaired
from dpipe.ingest.changes.fingerprints import Fingerprint, of_values
from dpipe.ingest.changes.history import SAMPLE_ROWS, TILE_ROWS, History, given_name
from dpipe.ingest.changes.overlap import NO_ROW, PROOF_IF_DISTINCT, collision_chances, pair_equal, pair_rows
from dpipe.messages import listed
from dpipe.space.hashing import Hashes
from dpipe.space.points import Floats, Ints, Mask
from dpipe_storage.experiences.contents import Edition
from dpipe_storage.experiences.editions import read_edition

# This many of the latest tables are compared closely. An earlier one must share more rows than by chance.
RECENT_TABLES = 20
# Consecutive tables that are shorter than this, or than the new one, are also compared as one.
SHORT_ROWS = 100
# How often a table of new rows may be refused because it looks like a stored one by chance.
DOUBT = 0.01
LEAST_PREFIX = 3

SETTLE = "If they are the stored experiences again, use --repeats skip. If they are new, use --repeats keep."


@dataclass(frozen=True)
class _Stretch:
    """Stored experiences in the order in which they were given."""

    numbers: Ints
    name: str
    table: str | None  # the folder of its table's first edition; None for several tables


class _Matcher:
    def __init__(self, history: History, arrival: Arrival, *, edits: bool) -> None:
        self.history = history
        self.arrival = arrival
        self.finds_edits = edits
        self.experiences = np.full(arrival.table.rows, NO_ROW)
        self.is_edited = np.zeros(arrival.table.rows, bool)
        self.sources: list[_Stretch] = []
        self._taken = np.empty(0, np.int64)

    @cached_property
    def chances(self) -> tuple[float, Floats]:
        longer = max(self.history.batches[0], self.arrival.table, key=lambda b: min(b.rows, SAMPLE_ROWS))
        return collision_chances(self.history.sample(longer, self.arrival.used))

    def match(self, fingerprint: Fingerprint) -> None:
        """Pair the remaining rows with stored ones where the evidence suffices. Raise if it is unclear."""
        history = self.history
        arrival = self.arrival
        own = history.hash_table(arrival.table, fingerprint)
        distinct, copies = np.unique(own[self.experiences < 0], return_counts=True)
        hits = np.zeros(len(history.tables), np.int64)
        for numbers, _ in history.find(fingerprint, distinct):
            hits += np.bincount(history.owners(numbers), minlength=len(hits))
        if not hits.any():
            return
        suspects = _suspects(history, fingerprint, own, hits, copies[copies > 1].sum() / copies.sum())
        unclear = [
            stretch
            for stretch in _stretches(history, suspects, arrival.table.rows)
            if not self._pair(stretch, own, fingerprint, DOUBT / suspects.sum())
        ]
        # Rows that other stretches have taken since may have been the cause.
        unclear = [each for each in unclear if not self._pair(each, own, fingerprint, DOUBT / suspects.sum())]
        if arrival.repeats == "skip":
            for stretch in unclear if unclear or self.sources else _stretches(history, hits > 0, len(own)):
                self._pair(stretch, own, fingerprint, None)
        elif unclear:
            raise InputError(
                f"Many rows of {arrival.table.name} equal rows of the stored {unclear[0].name}, so adding it "
                f"could double them. {SETTLE} A column of ids, named with --id, avoids this doubt."
            )

    def match_short(self, fingerprint: Fingerprint) -> None:
        """Match a table by its name or its digest, because a short one has too few rows to be evidence."""
        history = self.history
        arrival = self.arrival
        table = self.arrival.table
        namesake = next((each for each in reversed(history.editions) if each.name == table.name), None)
        twins = [each for each in history.editions if each.digest == table.digest and each.rows == table.rows]
        has_grown = arrival.is_named and namesake is not None and namesake.rows < table.rows
        if not (twins or has_grown):
            return
        own = history.hash_table(table, fingerprint)
        if twins and self._recurrence_chance(own, fingerprint, len(twins)) < PROOF_IF_DISTINCT:
            edition = twins[-1]
            is_clear = True
        elif namesake is not None and (has_grown or twins[-1] is history.editions[-1] is namesake):
            edition = namesake
            is_clear = has_grown and namesake.rows >= LEAST_PREFIX
        else:
            return
        numbers = read_edition(history.store, edition)
        if (numbers < 0).any() or not np.array_equal(history.take(fingerprint, numbers), own[: edition.rows]):
            return
        if not is_clear and arrival.repeats != "skip":
            raise InputError(
                f"{table.name} begins with the {counted(edition.rows, 'row')} of the last table of that "
                f"name, but such rows are common. {SETTLE}"
            )
        self.experiences[: edition.rows] = numbers
        self.sources.append(_stretch_of(history, edition, numbers))

    def _recurrence_chance(self, own: Hashes, fingerprint: Fingerprint, copies: int) -> float:
        """Return the probability that these rows would recur by chance, given how common they are."""
        distinct, kinds, counts = np.unique(own, return_inverse=True, return_counts=True)
        stored = np.zeros(len(distinct))
        for _, places in self.history.find(fingerprint, distinct):
            stored += np.bincount(places, minlength=len(distinct))
        others = np.maximum(stored - counts, 0) / self.history.numbered
        tables = sum(edition.rows == len(own) for edition in self.history.editions) - copies + 1
        return float(others[kinds].prod() * max(tables, 1))

    def _pair(self, stretch: _Stretch, own: Hashes, fingerprint: Fingerprint, doubt: float | None) -> bool:
        """Pair rows with a stretch, or return False if unsure. With no `doubt`, pair all equal rows."""
        is_free = (stretch.numbers >= 0) & ~np.isin(stretch.numbers, self._taken)
        numbers = stretch.numbers[is_free]
        rows = np.flatnonzero(self.experiences < 0)
        theirs = self.history.take(fingerprint, numbers)
        places = np.full(len(rows), NO_ROW)
        is_clear = True
        # A table that was rotated, or put together from pieces, is paired a piece at a time.
        while len(left := np.flatnonzero(places < 0)) and len(rest := unpaired(places, len(theirs))):
            found = (
                pair_equal(own[rows[left]], theirs[rest])
                if doubt is None
                else pair_rows(own[rows[left]], theirs[rest], self.chances[0], doubt)
            )
            is_clear = found is not None
            if found is None or not (found >= 0).any():
                break
            places[left[found >= 0]] = rest[found[found >= 0]]
        if (places >= 0).any():
            if self.finds_edits:
                is_equal = places >= 0
                pair_edits(self.history, self.arrival, rows, numbers, places, self.chances[1])
                self.is_edited[rows[(places >= 0) & ~is_equal]] = True
            self.experiences[rows[places >= 0]] = numbers[places[places >= 0]]
            self._taken = self.experiences[self.experiences >= 0]
            self.sources.append(stretch)
        return is_clear


def match_by_content(history: History, arrival: Arrival, has_no_id: Mask) -> Change:
    table = arrival.table
    change = Change.all_new(arrival.table.rows)
    if not history.batches or arrival.repeats == "keep":
        return change
    matcher = _Matcher(history, arrival, edits=bool(has_no_id.all()))
    matcher.match(of_values(arrival.columns))
    if not matcher.sources:
        matcher.match_short(of_values(arrival.columns))
    if arrival.used != arrival.columns and has_no_id.all():
        _match_used_columns(matcher)
    refuse_changed_column(history, arrival, history.tables[-RECENT_TABLES:], matcher.experiences >= 0)
    if not matcher.sources:
        return change

    numbers = matcher.experiences
    is_stored = numbers >= 0
    is_aside = is_stored & history.is_set_aside(numbers)
    is_edit = matcher.is_edited & ~history.withdrawn.holds(numbers)
    if not arrival.restore:
        _keep_corrections(history, arrival, numbers, is_edit)
    # A table that was withdrawn or held comes back whole once it is corrected, but not unchanged.
    is_mended = arrival.is_alone and matcher.is_edited.any() and is_stored.all()
    comes_back = is_mended and history.awaits_mend(numbers).all()
    is_restored = is_aside & ~history.pending.holds(numbers) & arrival.restore
    change.kept = ~is_stored | is_edit | is_restored | comes_back
    change.experiences = numbers
    change.is_withdrawn = ~change.kept & history.withdrawn.holds(numbers)
    succeeds = change.kept & is_stored
    change.replaced[succeeds] = history.forms.standing(numbers[succeeds], history.retired)

    tables = {source.table for source in matcher.sources}
    if len(tables) == 1 and not tables & (history.withdrawn_tables | history.held_tables):
        (change.edition_of,) = tables
    if known := int((has_no_id & ~change.kept & ~is_aside).sum()):
        names = list(dict.fromkeys(source.name for source in reversed(matcher.sources)))
        change.notes.append(
            f"The store already has {counted(known, 'row')} of {table.name}, from {listed(names, 3)}, and "
            "does not add them again. If they are new experiences, use --repeats keep."
        )
    return change


def _keep_corrections(history: History, arrival: Arrival, numbers: Ints, is_edit: Mask) -> None:
    """Refuse or skip edits that would undo a correction, unless their own table made that correction."""
    rows = np.flatnonzero(is_edit & ~history.retired.holds(numbers))
    corrections = history.originals(numbers[rows])
    earlier = history.forms.previous(corrections)
    is_other = np.array([given_name(batch) != arrival.table.name for batch in history.tables])
    suspects = np.flatnonzero((earlier >= 0) & is_other[history.owners(corrections)])
    if not len(suspects):
        return
    rows = rows[suspects]
    earlier = earlier[suspects]
    fingerprint = of_values(arrival.used)
    undoes = history.hash_table(arrival.table, fingerprint)[rows] == history.take(fingerprint, earlier)
    if undoes.any() and arrival.repeats != "skip":
        raise InputError(
            f"{arrival.table.name} has {counted(int(undoes.sum()), 'row')} from before a correction, such as "
            f"row {rows[undoes][0] + 1}. To undo the correction, run `dpipe add` with --restore. To keep "
            "it, use --repeats skip."
        )
    is_edit[rows[undoes]] = False
    numbers[rows[undoes]] = earlier[undoes]


def _match_used_columns(matcher: _Matcher) -> None:
    """Raise if rows differ from stored ones only in unused columns, which may or may not matter."""
    arrival = matcher.arrival
    earlier = len(matcher.sources)
    matcher.match(of_values(arrival.used))
    if len(matcher.sources) > earlier and arrival.repeats != "skip":
        unused = [name for name in arrival.columns if name not in arrival.used]
        raise InputError(
            f"Rows of {arrival.table.name} differ from those of the stored {matcher.sources[-1].name} only "
            f"in {listed(unused)}, which the fit does not use, so adding it could double them. {SETTLE}"
        )


def _suspects(history: History, fingerprint: Fingerprint, own: Hashes, hits: Ints, repeated: float) -> Mask:
    """Choose the tables to compare closely. `repeated` is the share of rows that would match by chance."""
    sizes = np.diff(history.starts)
    is_recent = np.arange(len(sizes)) >= len(sizes) - RECENT_TABLES
    is_within = hits == sizes
    suspects: Mask = (hits > 0) & (is_recent | (hits > 2 * repeated * sizes))
    suspects |= is_within & (sizes < len(own) * 0.9)
    for owner in np.flatnonzero(is_within & ~suspects & (sizes == len(own))):
        numbers = np.arange(history.starts[owner], history.starts[owner + 1])
        suspects[owner] = history.take(fingerprint, numbers).sum() == own.sum()
    return suspects


def _stretches(history: History, suspects: Mask, rows: int) -> Iterator[_Stretch]:
    """Yield each table's last edition and each batch, latest first, and then runs of short batches."""
    longest = max(rows, TILE_ROWS)
    starts = history.starts
    owners = np.flatnonzero(suspects)[::-1].tolist()
    tables = {history.tables[owner].edition_of or history.tables[owner].folder for owner in owners}
    editions = {each.start: each for each in history.editions if each.added and each.folder}
    for owner in sorted({*owners, *history.owners(np.array(list(editions), int)).tolist()}, reverse=True):
        batch = history.tables[owner]
        table = batch.edition_of or batch.folder
        if table in tables and (edition := editions.get(int(starts[owner]))):
            tables.remove(table)
            numbers = read_edition(history.store, edition)
            for start in range(0, len(numbers), longest):
                yield _Stretch(numbers[start : start + longest], batch.name, table)
        for start in range(starts[owner], starts[owner + 1], longest) if suspects[owner] else ():
            yield _Stretch(np.arange(start, min(start + longest, starts[owner + 1])), batch.name, table)

    is_short = np.diff(starts) < max(SHORT_ROWS, rows)
    runs = np.cumsum(~is_short) + starts[:-1] // max(rows, SAMPLE_ROWS)
    for run in np.unique(runs[is_short & suspects])[::-1]:
        first, last = np.flatnonzero(is_short & (runs == run))[[0, -1]]
        if first < last:
            yield _Stretch(np.arange(starts[first], starts[last + 1]), history.tables[first].name, None)


def _stretch_of(history: History, edition: Edition, numbers: Ints) -> _Stretch:
    batch = history.table_at(edition.start if edition.added else numbers[0])
    return _Stretch(numbers, batch.name, batch.edition_of or batch.folder)
