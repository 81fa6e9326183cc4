"""A partition that was written again: its new files take the place of those that have gone.

A Delta table's log is taken at its word, and so is the user. In a plain lake, files may also have been
cleared away to make room for others, so there the rows themselves must show that they are the same.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from dpipe.errors import InputError, counted
from dpipe.ingest.changes.by_content import DOUBT
from dpipe.ingest.changes.by_id import match_by_id
from dpipe.ingest.changes.change import NO_EXPERIENCE, Arrival, Change
from dpipe.ingest.changes.fingerprints import Fingerprint, of_cells, of_ids, of_values
from dpipe.ingest.changes.history import SAMPLE_ROWS, TILE_ROWS, History
from dpipe.ingest.changes.lakes import ChangedPartition
from dpipe.ingest.changes.overlap import collision_chances, pair_equal, pair_rows
from dpipe.ingest.sources.delta import is_delta
from dpipe.ingest.sources.partitions import partition_of
from dpipe.messages import listed
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Mask
from dpipe_storage.experiences.contents import Batch, Edition
from dpipe_storage.experiences.editions import read_edition

# Rows are removed unasked only if at least this share of those of their files are there again.
LEAST_CARRIED = 0.9
# If this share of the stored situations recur, the user must say whether they are the same experiences.
DOUBTFUL_SHARE = 0.5


@dataclass
class Losses:
    """What partitions no longer have."""

    removed: list[Ints] = field(default_factory=list)
    done: list[Edition] = field(default_factory=list)  # these say which files need no further look
    # By partition, how many rows stay although they are missing, in the same lake and in another.
    kept: dict[str, int] = field(default_factory=dict)
    kept_elsewhere: dict[str, int] = field(default_factory=dict)

    @property
    def notes(self) -> Iterator[str]:
        if self.kept:
            yield (
                f"The lake lacks {counted(sum(self.kept.values()), 'stored row')} of "
                f"{listed([*self.kept], 3)}. Their files may only have been cleared away, or be half "
                "written, so they stay. To remove them, run the same `dpipe add` with --remove-missing."
            )
        if elsewhere := self.kept_elsewhere:
            yield (
                f"Rows of {listed([*elsewhere], 3)} were first taken by another path, with "
                f"{counted(sum(elsewhere.values()), 'other row')}. These stay, since that may be another "
                "lake. If the lake has moved, add all of it, so that dpipe knows it by its unchanged files."
            )


class PartitionOverwrite:
    """Call `prepare`, `reconcile` for each new table, and `find_losses` once all are in the history."""

    def __init__(
        self,
        history: History,
        partition: ChangedPartition,
        tables: Sequence[Batch],
        id_column: str | None,
        *,
        remove_missing: bool,
    ) -> None:
        self.partition = partition
        self.tables = tables
        self.is_ours = partition.is_same_lake
        self._history = history
        self._id_column = id_column
        self._is_certain = is_delta(partition.origin) or (remove_missing and self.is_ours)
        self._is_all_new = False  # whether the user has said so
        self._is_paired = False
        # Without ids, which of the earlier rows no other file has had since.
        self.is_open = np.empty(0, bool)
        # For each table's rows: the experience that each was, and whether it stands as it is.
        self._pairs: dict[str, tuple[Ints, Mask]] = {}

    def reconcile(self, arrival: Arrival, outcomes: Sequence[str]) -> Change | None:
        """Return None if the table is no overwrite. The columns `outcomes` are no part of a situation."""
        if not self._is_paired:
            self._is_paired = True
            self._pair(arrival, [name for name in arrival.used if name not in outcomes] or arrival.used)
        if (pairs := self._pairs.pop(arrival.table.folder, None)) is None:
            return None
        history = self._history
        numbers, is_same = pairs
        change = Change.all_new(len(numbers))
        is_known = numbers >= 0
        is_withdrawn = history.withdrawn.holds(numbers) & ~history.went_with_table(numbers)
        is_restored = history.is_set_aside(numbers) & ~history.pending.holds(numbers) & arrival.restore
        change.kept = ~is_same & ~is_withdrawn | is_restored
        change.experiences = numbers
        change.is_withdrawn = ~change.kept & history.withdrawn.holds(numbers)
        if self._id_column is None and len(history.erased) and not arrival.restore:
            is_erased = change.kept & history.repeats_erased(arrival.table, of_values(arrival.columns))
            change.kept &= ~is_erased
            change.is_withdrawn |= is_erased
        succeeds = change.kept & is_known
        change.replaced[succeeds] = history.forms.standing(numbers[succeeds], history.retired)
        if self._id_column is not None:
            ids = history.hash_table(arrival.table, of_ids(self._id_column))
            # As in any table, an id's last row counts.
            lasts = len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]
            is_settled = (ids != 0) & np.isin(ids, ids[lasts[is_known[lasts] & ~change.kept[lasts]]])
            change.kept[is_settled] = False
            arrival = replace(arrival, is_current=True, is_alone=True)
            match_by_id(history, arrival, self._id_column, ids * ~is_settled, change)
        return change

    def settle(self, losses: Losses, standing: Ints, is_carried: Mask) -> None:
        """Both arrays are as `_trace` gives them."""
        partition = self.partition
        files = np.repeat(np.arange(len(partition.gone)), list(map(len, self._gone_rows())))
        is_lost = ~is_carried & (standing >= 0)
        is_done = ~np.isin(np.arange(len(partition.gone)), files[is_lost])
        # A file of which no row has come again is no part of the overwrite.
        is_overwritten = np.isin(files, files[is_carried])
        carried = np.count_nonzero(is_carried)
        if self._is_certain:
            is_done[:] = True
        elif self.is_ours and carried >= LEAST_CARRIED * (
            carried + np.count_nonzero(is_lost & is_overwritten)
        ):
            is_done[files[is_overwritten]] = True
        kept = np.unique(standing[is_lost & ~is_done[files]])
        if self.is_ours:
            losses.removed.append(np.setdiff1d(standing[is_lost], kept))
            gone = compress(partition.gone, is_done | self._is_all_new)
            now = self._history.numbered
            losses.done += [replace(each, rows=0, start=now, added=0, folder=None) for each in gone]
        if len(kept) and not self._is_all_new and (partition.is_same_lake or carried):
            (losses.kept if partition.is_same_lake else losses.kept_elsewhere)[partition.name] = len(kept)

    def earlier(self) -> Ints:
        """Return the experiences of the files that have gone, in the order of their rows."""
        return np.concatenate(self._gone_rows())

    def live(self) -> list[Edition]:
        gone = set(self.partition.gone)
        files = self._history.taken.in_partition(self.partition.name, self.partition.origin)
        return [each for each in files if each not in gone]

    def _gone_rows(self) -> list[Ints]:
        return list(_rows_of(self._history, self.partition.gone))

    def _pair(self, arrival: Arrival, situation: Sequence[str]) -> None:
        history = self._history
        if self._id_column is None:
            earlier = self.earlier()[self.is_open]
        elif self.is_ours:
            earlier = self._last_forms(self._id_column)
        else:
            return
        earlier = earlier[np.sort(np.unique(earlier, return_index=True)[1])]
        places = pair_equal(self._hashes(of_cells()), history.take(of_cells(), earlier))
        is_same = places >= 0
        if self._id_column is None:
            own = self._hashes(of_values(situation))
            theirs = history.take(of_values(situation), earlier)
            if not (self._is_certain or self._shows_overwrite(arrival, situation, own, theirs)):
                return
            rest = np.setdiff1d(np.arange(len(earlier)), places)
            places[~is_same] = np.append(rest, NO_EXPERIENCE)[pair_equal(own[~is_same], theirs[rest])]
        numbers = np.append(earlier, NO_EXPERIENCE)[places]
        # A table that was withdrawn or held comes back whole once it is corrected, but not unchanged.
        owners = np.where(history.awaits_mend(numbers) & (numbers >= 0), history.owners(numbers), -1)
        returns = (owners >= 0) & np.isin(owners, owners[~is_same])
        is_same &= ~returns
        edges = np.cumsum([table.rows for table in self.tables])[:-1]
        pairs = zip(np.split(numbers, edges), np.split(is_same, edges), strict=True)
        self._pairs = {table.folder: pair for table, pair in zip(self.tables, pairs, strict=True)}

    def _last_forms(self, id_column: str) -> Ints:
        """Return the earlier rows whose ids are in no later file of the partition, and in no live one."""
        history = self._history
        earlier = self.earlier()
        numbers = np.concatenate([earlier, *_rows_of(history, self.live())])
        identities = _identities(history, id_column, numbers)
        lasts = len(numbers) - 1 - np.unique(identities[::-1], return_index=True)[1]
        earlier = earlier[np.sort(lasts[lasts < len(earlier)])]
        # `match_by_id` knows what becomes of a table that was set aside.
        return earlier[np.flatnonzero(~history.awaits_mend(earlier))]

    def _shows_overwrite(
        self, arrival: Arrival, situation: Sequence[str], own: Hashes, theirs: Hashes
    ) -> bool:
        """Tell whether the tables share more situations than chance explains. Raise if that is unclear."""
        if arrival.repeats is not None or not len(theirs):
            is_said = arrival.repeats == "skip" and bool(np.isin(theirs, own).any())
            self.is_ours |= is_said
            self._is_all_new = arrival.repeats == "keep"
            return is_said
        history = self._history
        longer = max(history.batches[0], arrival.table, key=lambda batch: min(batch.rows, SAMPLE_ROWS))
        places = pair_rows(own, theirs, collision_chances(history.sample(longer, tuple(situation)))[0], DOUBT)
        is_proven = places is not None and bool((places >= 0).any())
        if is_proven and self.is_ours:
            return True
        may_be = (pair_equal(theirs, own) >= 0).mean() >= DOUBTFUL_SHARE and self.is_ours
        if places is None or is_proven or may_be:
            raise InputError(
                f"{self.partition.name} no longer has the stored {self.partition.gone[0].name}, and its "
                "files have many of the same situations. If the partition was written again, use --repeats "
                "skip, which replaces the stored rows. If they are new experiences, use --repeats keep."
            )
        return False

    def _hashes(self, fingerprint: Fingerprint) -> Hashes:
        return np.concatenate([self._history.hash_table(table, fingerprint) for table in self.tables])


def prepare(history: History, overwrites: Iterable[PartitionOverwrite], id_column: str | None) -> None:
    """Call this before the history has any of the new tables."""
    if id_column is None:
        for each, _, is_carried in _traced(history, [each for each in overwrites if each.tables], None):
            each.is_open = ~is_carried


def find_losses(history: History, overwrites: Iterable[PartitionOverwrite], id_column: str | None) -> Losses:
    """A partition waits until all its files have been added, and none is held back."""
    ready = []
    for each in overwrites:
        starts = np.array([edition.start for edition in each.live() if edition.added], np.int64)
        if each.partition.is_whole and not history.pending.holds(starts).any():
            ready.append(each)
    losses = Losses()
    for each, standing, is_carried in _traced(history, ready, id_column):
        each.settle(losses, standing, is_carried)
    return losses


def _traced(
    history: History, overwrites: Sequence[PartitionOverwrite], id_column: str | None
) -> Iterator[tuple[PartitionOverwrite, Ints, Mask]]:
    """A trace passes over all the stored rows, so one serves as many partitions as fill a tile."""
    sizes = [sum(edition.rows for edition in each.partition.gone) for each in overwrites]
    tiles = np.cumsum(sizes, dtype=np.int64) // TILE_ROWS
    for tile in np.unique(tiles):
        group = list(compress(overwrites, tiles == tile))
        earlier = [each.earlier() for each in group]
        live = [edition for each in group for edition in each.live()]
        edges = np.cumsum(list(map(len, earlier)))[:-1]
        standing, is_carried = _trace(history, id_column, np.concatenate(earlier), live)
        yield from zip(group, np.split(standing, edges), np.split(is_carried, edges), strict=True)


def _trace(
    history: History, id_column: str | None, earlier: Ints, live: Sequence[Edition]
) -> tuple[Ints, Mask]:
    """Return each experience's standing form, and whether a lake has had it again since, in any form."""
    identities, own = np.unique(_identities(history, id_column, earlier), return_inverse=True)
    numbers, places = map(np.concatenate, zip(*_forms(history, id_column, earlier, identities), strict=True))
    standing = np.full(len(identities), NO_EXPERIENCE)
    stands = ~history.retired.holds(numbers)
    np.maximum.at(standing, places[stands], numbers[stands])
    lakes = [each.start for each in history.editions if each.added and each.name and _is_of_lake(each)]
    is_of_lake = np.isin(history.starts, lakes)[history.owners(numbers)]
    latest = np.full(len(identities), NO_EXPERIENCE)
    np.maximum.at(latest, places[is_of_lake], numbers[is_of_lake])
    order = numbers.argsort()
    ordered = numbers[order]
    for rows in _rows_of(history, live) if len(numbers) else ():
        first, stop = (ordered.searchsorted(rows, side) for side in ("left", "right"))
        found = first < stop
        # An experience may be listed twice: as a form of another, and by its id.
        latest[places[order[np.append(first[found], stop[found] - 1)]]] = history.numbered
    return standing[own], latest[own] > earlier


def _identities(history: History, id_column: str | None, numbers: Ints) -> Hashes:
    roots = history.forms.first(numbers).astype(np.uint64)
    ids = history.take(of_ids(id_column), numbers) if id_column else np.zeros_like(roots)
    return np.where(ids != 0, ids, roots)


def _forms(
    history: History, id_column: str | None, earlier: Ints, identities: Hashes
) -> Iterator[tuple[Ints, Ints]]:
    """Yield the experiences that have these identities, and their places among them."""
    numbers = np.union1d(history.forms.pairs.ravel(), earlier)
    roots = history.forms.first(numbers).astype(np.uint64)
    is_wanted = np.isin(roots, identities)
    yield numbers[is_wanted], identities.searchsorted(roots[is_wanted])
    if id_column is not None:
        for found, places in history.find(of_ids(id_column), identities):
            # The first experience's number is also the hash of an empty id.
            yield found[identities[places] != 0], places[identities[places] != 0]


def _rows_of(history: History, editions: Iterable[Edition]) -> Iterator[Ints]:
    for edition in editions:
        numbers = read_edition(history.store, edition)
        yield numbers[numbers >= 0]


def _is_of_lake(edition: Edition) -> bool:
    """Earlier releases kept no origin."""
    return bool(edition.origin or partition_of(edition.name))
