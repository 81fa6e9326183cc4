"""Matching rows by their ids. A row that is unchanged since its table's last edition changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpipe.errors import InputError, counted
from dpipe.ingest.changes.change import NO_EXPERIENCE, Arrival, Change
from dpipe.ingest.changes.fingerprints import HashSet, of_cells, of_ids, of_unpadded_ids, of_values
from dpipe.ingest.changes.history import SAMPLE_ROWS, TILE_ROWS, History
from dpipe.messages import listed
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Mask
from dpipe_storage.experiences.editions import read_edition
from dpipe_storage.experiences.rows import Experiences

# A table that repeats this many rows of another unchanged is an export, not a list of corrections.
EXPORT_ROWS = 8
# Fewer replacements than this are accepted whatever they change.
LEAST_WIPED_ROWS = 20


@dataclass(frozen=True)
class _Past:
    """For each id, the last stored experience of each kind, or NO_EXPERIENCE."""

    latest: Ints
    standing: Ints
    withdrawn: Ints
    outside_withdrawn_tables: Ints
    same_cells: Ints
    same_values: Ints


class _Rows:
    """The last row of each id of a table, in the order of the ids' hashes."""

    def __init__(self, history: History, arrival: Arrival, column: str, ids: Hashes) -> None:
        distinct, from_end = np.unique(ids[::-1], return_index=True)
        self.history = history
        self.arrival = arrival
        self.column = column
        self.ids = distinct[distinct != 0]
        self.rows = (len(ids) - 1 - from_end)[distinct != 0]
        self._own: tuple[Hashes, Hashes] | None = None

    def compare(self, numbers: Ints, places: Ints) -> tuple[Mask, Mask]:
        """Compare experiences with the rows at `places`, in all cells and in the used values only."""
        cells = of_cells()
        values = of_values(self.arrival.used)
        if self._own is None:
            table = self.arrival.table
            hashed = self.history.hash_table
            self._own = hashed(table, cells)[self.rows], hashed(table, values)[self.rows]
        take = self.history.take
        return take(cells, numbers) == self._own[0][places], take(values, numbers) == self._own[1][places]

    def past(self) -> _Past:
        history = self.history
        found = np.full((6, len(self.ids)), NO_EXPERIENCE)
        for numbers, places in history.find_ids(self.arrival.table, of_ids(self.column), self.ids):
            kinds = (
                np.ones(len(numbers), bool),
                ~history.retired.holds(numbers),
                history.withdrawn.holds(numbers),
                ~history.went_with_table(numbers),
                *self.compare(numbers, places),
            )
            for last, is_of_kind in zip(found, kinds, strict=True):
                np.maximum.at(last, places[is_of_kind], numbers[is_of_kind])
        return _Past(*found)

    def describe(self, among: Mask) -> str:
        """Describe the first of the chosen rows, for a message."""
        row = int(self.rows[among].min())
        return f"row {row + 1}, with the id {self.id_in(row)!r}"

    def id_in(self, row: int) -> object:
        return Experiences(self.history.store, [self.arrival.table]).take(np.array([row]))[0][self.column]


def match_by_id(history: History, arrival: Arrival, column: str, ids: Hashes, change: Change) -> None:
    """Fill in `change` for the rows that have an id."""
    own = _Rows(history, arrival, column, ids)
    name = arrival.table.name
    if repeats := np.count_nonzero(ids) - len(own.rows):
        _refuse_groups(own, np.setdiff1d(np.flatnonzero(ids), own.rows))
        change.notes.append(f"In {name}, {repeats:,} rows have the id of a later one, which replaces them.")
    past = own.past()
    if arrival.repeats != "keep":
        _refuse_lost_zeros(own, past.latest < 0)

    stands = past.standing >= 0
    has_standing_values = stands & (past.same_values == past.standing)
    # The stored form of each id that its row repeats. A change to an unused column is a change too.
    repeated = np.where((past.same_cells >= 0) | has_standing_values, past.same_cells, past.same_values)
    is_unchanged = np.zeros(len(stands), bool)
    if stands.any():
        is_unchanged[stands] = own.compare(past.standing[stands], np.flatnonzero(stands))[0]
    repeated[is_unchanged] = past.standing[is_unchanged]

    kept = ~is_unchanged
    if not arrival.restore:
        kept &= ~_stays_out(history, arrival, past, repeated)
        undoing = kept & stands & (repeated >= 0)
        if undoing.any() and not arrival.is_current:
            has_news = bool((kept & ~undoing).any())
            outdated = _find_outdated(own, undoing, has_standing_values, repeated, has_news=has_news)
            kept &= ~outdated
            if outdated.any():
                change.notes.append(
                    f"{name} repeats {counted(int(outdated.sum()), 'row')} from before a correction, such as "
                    f"{own.describe(outdated)}. The corrections are kept. To undo one, add its row with "
                    "--restore."
                )
        _refuse_wiping(own, kept & stands & (repeated < 0), past.standing)

    change.kept[ids != 0] = False
    change.kept[own.rows] = kept
    change.experiences[ids != 0] = NO_EXPERIENCE
    change.experiences[own.rows] = np.where(repeated >= 0, repeated, past.withdrawn)
    change.replaced[ids != 0] = NO_EXPERIENCE
    change.replaced[own.rows[kept]] = past.standing[kept]
    change.is_withdrawn[ids != 0] = False
    change.is_withdrawn[own.rows] = ~kept & ~stands & (past.withdrawn >= 0)


def find_standing(history: History, column: str, wanted: Hashes) -> Iterator[tuple[Ints, Ints]]:
    """Yield the standing experiences whose hashed id is in the sorted `wanted`, and their places in it."""
    for numbers, places in history.find(of_ids(column), wanted):
        stands = ~history.retired.holds(numbers)
        yield numbers[stands], places[stands]


def are_withdrawn(history: History, column: str, wanted: Hashes) -> Mask:
    """Which of the sorted `wanted` ids have been withdrawn, and have not come back."""
    was_withdrawn = np.zeros(len(wanted), bool)
    stands = np.zeros(len(wanted), bool)
    for numbers, places in history.find(of_ids(column), wanted):
        was_withdrawn[places[history.withdrawn.holds(numbers)]] = True
        stands[places[~history.retired.holds(numbers)]] = True
    return was_withdrawn & ~stands


def require_distinct_ids(history: History, column: str) -> None:
    """Raise if a column that is newly named as the id repeats among the stored experiences."""
    repeats = 0
    step = 4 * TILE_ROWS
    for start in range(0, history.numbered, step):
        numbers = history.retired.standing(start, min(start + step, history.numbered))
        ids = history.take(of_ids(column), numbers)
        distinct, firsts = np.unique(ids, return_index=True)
        repeats += int(np.count_nonzero(ids) - np.count_nonzero(distinct))
        came_before = np.zeros(len(distinct), bool)
        for others, places in find_standing(history, column, distinct) if start else ():
            came_before[places[others < numbers[firsts[places]]]] = True
        repeats += int((came_before & (distinct != 0)).sum())
    if repeats:
        raise InputError(
            f"{column!r} cannot be the id: {repeats:,} stored experiences share theirs with another, and one "
            "new row would replace them all. Name a column that never repeats."
        )


def _stays_out(history: History, arrival: Arrival, past: _Past, repeated: Ints) -> Mask:
    """Find the rows whose id is withdrawn, and those that repeat a row that is held back."""
    is_withdrawn = (past.standing < 0) & (past.withdrawn >= 0)
    is_held = history.pending.holds(repeated) | (repeated > past.standing) & history.held.holds(repeated)
    if not (is_withdrawn | is_held).any():
        return is_withdrawn
    set_aside = np.where(is_held, repeated, past.withdrawn)
    if arrival.is_alone and ((past.standing < 0) & (past.latest >= 0)).all() and (repeated < 0).any():
        # A table that was withdrawn or held comes back whole once it is corrected, but not unchanged.
        returns = history.awaits_mend(set_aside)
    else:
        # Withdrawing a table of corrections does not withdraw the ids that it corrected.
        was_corrected = (past.outside_withdrawn_tables >= 0) & ~history.is_set_aside(repeated)
        was_corrected &= ~history.withdrawn.holds(past.outside_withdrawn_tables)
        returns = history.went_with_table(set_aside) & was_corrected
        # A row that repeats no stored form could be the erased one again.
        returns &= (repeated >= 0) | ~history.erased.holds(set_aside)
    stays_out: Mask = (is_withdrawn | is_held) & ~returns
    return stays_out


def _find_outdated(own: _Rows, undoing: Mask, unchanged: Mask, repeated: Ints, *, has_news: bool) -> Mask:
    """Find the rows that would undo a correction only because they come from an outdated export.

    A row is outdated if the table's previous edition had it in the same form. That edition is taken to be the
    latest earlier table with the row's id, unless an older one shares over twice as many unchanged rows with
    this table. A short list of corrections never counts as an edition of an export.
    """
    history = own.history
    arrival = own.arrival
    if arrival.is_resent:
        return undoing
    lookup = HashSet(own.ids)
    most_shared = np.count_nonzero(~undoing & (repeated >= 0) | unchanged)
    shared = np.full(len(undoing), -1)
    is_settled = ~undoing
    is_outdated = np.zeros(len(undoing), bool)
    is_unclear = np.zeros(len(undoing), bool)
    for edition in reversed(history.editions):
        numbers = read_edition(history.store, edition)
        numbers = numbers[numbers >= 0]
        found, places = lookup.find(history.take(of_ids(own.column), numbers))
        if not edition.name or is_settled[places].all():
            continue
        same_cells, same_values = own.compare(numbers[found], places)
        is_same = same_cells | same_values & ~(undoing & unchanged)[places]
        count = np.count_nonzero(is_same & ~undoing[places])
        is_namesake = arrival.is_named and edition.name == arrival.table.name
        # Every row of that table is here again, beside new ones, though none of them stands.
        has_grown = has_news and is_same.sum() == edition.rows >= EXPORT_ROWS

        is_closer = (count > 2 * shared[places]) | (shared[places] == 0) & (is_namesake or has_grown)
        chosen = ~is_settled[places] & is_closer
        is_export = is_namesake or (count and 2 * is_same.sum() >= edition.rows)
        is_export = is_export or (has_news and count >= EXPORT_ROWS)
        places = places[chosen]
        is_same = is_same[chosen]
        shared[places] = max(count, is_namesake)
        is_mere_correction = not is_namesake and count < EXPORT_ROWS <= most_shared / 2
        is_outdated[places] = is_same & bool(is_export) | is_mere_correction
        is_unclear[places] = is_same & ~is_outdated[places] & bool(count or has_grown)
        is_settled[places] = 2 * shared[places] >= max(1, most_shared)
        if is_settled.all():
            break
    if is_unclear.any() and arrival.repeats != "skip":
        raise InputError(
            f"{arrival.table.name} has {counted(int(is_unclear.sum()), 'row')} from before a correction, "
            f"such as {own.describe(is_unclear)}. To undo the correction, run `dpipe add` with --restore. To "
            "keep it, use --repeats skip."
        )
    return is_outdated | is_unclear


def _refuse_groups(own: _Rows, repeated: Ints) -> None:
    """Raise if ids repeat in the first table or in most rows, because the column is then probably a group."""
    if not own.history.batches or len(repeated) > max(20, len(own.rows)):
        raise InputError(
            f"{own.arrival.table.name}, row {repeated[0] + 1}: the id {own.id_in(repeated[0])!r} in "
            f"{own.column!r} comes again, and only an id's last row would count. If such rows are separate "
            f"experiences, use --group {own.column}."
        )


def _refuse_wiping(own: _Rows, replaces: Mask, standing: Ints) -> None:
    """Raise if a table would replace rows because it has lost a column, or because its ids have restarted."""
    history = own.history
    table = own.arrival.table
    columns = [name for name in own.arrival.used if name != own.column]
    if len(sample := np.flatnonzero(replaces)[:SAMPLE_ROWS]) < LEAST_WIPED_ROWS or not columns:
        return
    new = history.values([table], own.rows[sample], columns)
    old = history.values(history.batches, standing[sample], columns)
    lost = ((new == 0) & (old != 0)).sum(axis=0)
    is_emptied = (lost >= LEAST_WIPED_ROWS) & (lost > 0.9 * (old != 0).sum(axis=0))
    if is_emptied.any():
        emptied = [name for name, is_so in zip(columns, is_emptied, strict=True) if is_so]
        raise InputError(
            f"{table.name} would empty {listed(emptied)} in the stored rows that it replaces, such as "
            f"{own.describe(replaces)}. To keep the stored values of empty cells, add it with --update. To "
            "empty them, add it with --restore."
        )
    # The rows are in the order of their ids' hashes, so a row's neighbour is a random one.
    same = (new == old).mean(axis=0)
    by_chance = (new == np.roll(old, 1, axis=0)).mean(axis=0)
    if (by_chance < 0.5).any() and not (2 * same > 1 + by_chance).any():
        raise InputError(
            f"{table.name} has the ids of {int(replaces.sum()):,} stored rows, such as "
            f"{own.describe(replaces)}, but they have nothing else in common. If they are other experiences, "
            "give them ids of their own. To replace the stored rows, add it with --restore."
        )


def _refuse_lost_zeros(own: _Rows, is_new: Mask) -> None:
    """Raise if a spreadsheet has turned an id such as 0021 into 21, which would count as a new experience."""
    history = own.history
    fingerprint = of_unpadded_ids(own.column)
    if not (history.batches and is_new.any()):
        return
    unpadded = history.hash_table(own.arrival.table, fingerprint)[own.rows] * is_new
    wanted = np.unique(unpadded[unpadded != 0])
    for numbers, places in history.find_ids(own.arrival.table, fingerprint, wanted):
        # A table that has both spellings means both.
        is_absent = ~np.isin(history.take(of_ids(own.column), numbers), own.ids)
        if is_absent.any():
            stored = Experiences(history.store, history.batches).take(numbers[is_absent][:1])[0][own.column]
            raise InputError(
                f"{own.arrival.table.name}, {own.describe(unpadded == wanted[places[is_absent][0]])}: the "
                f"store has the id {stored!r}, which differs only in its leading zeros. Write the ids as the "
                "store does or, if these are other experiences, use --repeats keep."
            )
