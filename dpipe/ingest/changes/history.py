"""All that a store has been given: its tables in order, and what has become of each experience."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import dropwhile
from operator import attrgetter
from tempfile import TemporaryFile
from typing import IO, Self

import numpy as np

from dpipe.ingest.blocks import Extent, extents_of, read_numbered, read_stored
from dpipe.ingest.changes.fingerprints import Fingerprint, HashSet, hash_values, tombstones_of
from dpipe.ingest.changes.forms import Forms
from dpipe.ingest.changes.taken import TakenFiles
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Mask
from dpipe_storage.experiences.contents import Batch, Edition, Lake, Retirement, with_lakes, with_starts
from dpipe_storage.experiences.erased import read_erased
from dpipe_storage.experiences.indexes import indexed
from dpipe_storage.experiences.retired import NOBODY, Retired, read_retired, withdrawn_tables
from dpipe_storage.experiences.table_list import KEPT_LISTS, editions_of, table_edges, tables_of
from dpipe_storage.mapped import spans
from dpipe_storage.state import State
from dpipe_storage.store import Store

TILE_ROWS = 1 << 20
SAMPLE_ROWS = 4096


@dataclass(frozen=True)
class _IdMatches:
    """What one pass over the experiences before `stop` has found for several new tables."""

    own: dict[str, Hashes]  # each table's hashes, by its folder
    stop: int
    hashes: Hashes  # of the experiences that have one of those, in ascending order
    numbers: Ints

    def find(self, wanted: Hashes) -> tuple[Ints, Ints]:
        firsts = self.hashes.searchsorted(wanted)
        counts = self.hashes.searchsorted(wanted, "right") - firsts
        return self.numbers[spans(firsts, counts)], np.repeat(np.arange(len(wanted)), counts)


class History:
    """The stored tables, which an add extends with each new one. The rows' hashes stay on disk.

    `tables` and their `starts` are as they were added. Rows are read from `batches`, which may merge many.
    """

    def __init__(self, store: Store, state: State) -> None:
        self.store = store
        self.batches = list(state.contents.batches)
        self.tables = tables_of(store, self.batches)
        self.starts = table_edges(store, self.batches)
        self._logged_editions = _all_editions(store, state)
        self.editions = [edition for edition in self._logged_editions if edition.rows]
        self._lakes = state.lakes
        self.withdrawn_tables = withdrawn_tables(store, state.contents)

        retirements = state.contents.retirements
        self.retired = read_retired(store, retirements)
        self.withdrawn = self._read([each for each in retirements if each.withdrawn])
        self.held = self._read([each for each in retirements if each.held])
        self.held_tables = {hold.table for hold in state.held}
        self.pending = self._read([hold.rows for hold in state.held])  # neither accepted nor withdrawn yet
        self._withdrawn_by_id = self._read([each for each in retirements if each.tables == ()])
        self.forms = Forms.read(store, state)
        erased, self._tombstones = read_erased(store, self.batches)
        self.erased = Retired(erased)

        # The new tables that are to be matched by their ids, in their order.
        self.expected: Sequence[Batch] = ()
        self._id_matches: dict[Fingerprint, _IdMatches] = {}
        self._logged = len(self.batches)
        self._edges = np.cumsum([0, *(batch.rows for batch in self.batches)])
        self._files: dict[Fingerprint, IO[bytes]] = {}
        self._is_hashed: dict[Fingerprint, Mask] = {}
        self._samples: dict[tuple[str, tuple[str, ...]], Hashes] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._files.values():
            file.close()

    @property
    def numbered(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def taken(self) -> TakenFiles:
        return TakenFiles(self._logged_editions, self._lakes)

    def learn(self, lakes: tuple[Lake, ...]) -> None:
        """Call this before `extend`."""
        if lakes:
            self.taken = TakenFiles(self._logged_editions, with_lakes(self._lakes, lakes))

    def extend(self, edition: Edition, batch: Batch | None, replaced: Ints, successions: Ints) -> None:
        self.editions.append(edition)
        self.taken.add(edition)
        if len(successions):
            self.forms = Forms(np.concatenate([self.forms.pairs, successions]))
        if batch is not None:
            self.batches.append(batch)
            self.tables.append(batch)
            self.starts = np.append(self.starts, self.numbered + batch.rows)
            self._edges = np.append(self._edges, self.numbered)
        if len(replaced):
            new = np.unique(replaced[~self.retired.holds(replaced)])
            self.retired = Retired(np.insert(self.retired.numbers, self.retired.before(new), new))

    def owners(self, numbers: Ints) -> Ints:
        """Return the index in `tables` of each experience's table."""
        return self.starts.searchsorted(numbers, "right") - 1

    def table_at(self, number: int) -> Batch:
        return self.tables[int(self.starts.searchsorted(number, "right")) - 1]

    def is_set_aside(self, numbers: Ints) -> Mask:
        """Tell which experiences were withdrawn or held back, as opposed to replaced."""
        return self.withdrawn.holds(numbers) | self.held.holds(numbers)

    def went_with_table(self, numbers: Ints) -> Mask:
        """Tell which experiences belong to a withdrawn table, and were not withdrawn by their ids."""
        if not self.withdrawn_tables:
            return np.zeros(len(numbers), bool)
        is_withdrawn = np.array([batch.folder in self.withdrawn_tables for batch in self.tables])
        went: Mask = is_withdrawn[self.owners(numbers)] & ~self._withdrawn_by_id.holds(numbers)
        return went

    def awaits_mend(self, numbers: Ints) -> Mask:
        """Tell which experiences were set aside with their whole table, and so return if it is corrected."""
        return (self.went_with_table(numbers) | self.pending.holds(numbers)) & ~self.erased.holds(numbers)

    def originals(self, numbers: Ints) -> Ints:
        """Return the experiences, with each accepted or reinstated copy replaced by its original."""
        is_copy = np.isin(self.starts, [edition.start for edition in self.editions if not edition.name])
        return self.forms.among(is_copy[self.owners(self.forms.pairs[:, 0])]).first(numbers)

    def hash_table(self, table: Batch, fingerprint: Fingerprint) -> Hashes:
        if (matches := self._id_matches.get(fingerprint)) and table.folder in matches.own:
            return matches.own[table.folder]
        pieces = read_stored(self.store, [table], 0, table.rows)
        hashes = np.concatenate([fingerprint.of_piece(piece) for piece in pieces])
        self._recognise_erased(fingerprint, hashes)
        return hashes

    def repeats_erased(self, table: Batch, fingerprint: Fingerprint) -> Mask:
        """Tell which rows of a new table have the tombstone of an erased row."""
        return np.isin(tombstones_of(fingerprint, self.hash_table(table, fingerprint)), self._tombstones)

    def take(self, fingerprint: Fingerprint, numbers: Ints) -> Hashes:
        """Return the hashes of these experiences."""
        if not len(numbers):
            return np.empty(0, np.uint64)
        file = self._hashed(fingerprint, self._edges.searchsorted(numbers, "right") - 1)
        return np.asarray(np.memmap(file, np.uint64, "r")[numbers])

    def find(self, fingerprint: Fingerprint, wanted: Hashes, first: int = 0) -> Iterator[tuple[Ints, Ints]]:
        """Yield in order the experiences from `first` with a hash in the sorted `wanted`, and its place."""
        if not len(wanted) or first == self.numbered:
            return
        file = self._hashed(fingerprint, np.arange(len(self.batches)))
        self._recognise_erased(fingerprint, wanted)
        lookup = HashSet(wanted)
        for start in range(first, self.numbered, TILE_ROWS):
            file.seek(8 * start)
            rows, places = lookup.find(np.frombuffer(file.read(8 * TILE_ROWS), np.uint64))
            if len(rows):
                yield start + rows, places

    def find_ids(self, table: Batch, fingerprint: Fingerprint, wanted: Hashes) -> Iterator[tuple[Ints, Ints]]:
        """As `find`, for a new table's ids and in any order. One pass serves the next `expected` too."""
        if not len(wanted):
            return
        matches = self._id_matches.get(fingerprint)
        if matches is None or table.folder not in matches.own:
            matches = self._match_ahead(table, fingerprint)
        if matches is not None and len((found := matches.find(wanted))[0]):
            yield found
        yield from self.find(fingerprint, wanted, matches.stop if matches else 0)

    def values(self, batches: Sequence[Batch], numbers: Ints, columns: Sequence[str]) -> Hashes:
        """Return the hashed values of some rows of these batches, by row and column."""
        distinct, places = np.unique(numbers, return_inverse=True)
        pieces = read_numbered(self.store, batches, distinct)
        return np.concatenate([hash_values(piece, columns) for piece in pieces])[places]

    def sample(self, batch: Batch, columns: tuple[str, ...], rows: int = SAMPLE_ROWS) -> Hashes:
        """Return the hashed values of a batch's first rows."""
        key = (f"{batch.folder}:{rows}", columns)
        if key not in self._samples:
            if len(self._samples) >= 64:
                self._samples.clear()
            self._samples[key] = self.values([batch], np.arange(min(rows, batch.rows)), columns)
        return self._samples[key]

    def holder_of(self, number: int) -> tuple[Batch, int]:
        """Return the batch that has an experience, and its row there."""
        owner = int(self._edges.searchsorted(number, "right")) - 1
        return self.batches[owner], number - int(self._edges[owner])

    def _match_ahead(self, table: Batch, fingerprint: Fingerprint) -> _IdMatches | None:
        """Match as many tables as fill a tile, from this one on. Return None if that is this one alone."""
        tables = list(dropwhile(lambda each: each.folder != table.folder, self.expected))
        tables = tables[: np.cumsum([each.rows for each in tables]).searchsorted(TILE_ROWS, "right")]
        if len(tables) < 2:
            return None
        own = {each.folder: self.hash_table(each, fingerprint) for each in tables}
        wanted = np.unique(np.concatenate(list(own.values())))
        wanted = wanted[wanted != 0]
        found = [(NOBODY.numbers, NOBODY.numbers), *self.find(fingerprint, wanted)]
        numbers, places = map(np.concatenate, zip(*found, strict=True))
        order = places.argsort()
        self._id_matches[fingerprint] = _IdMatches(own, self.numbered, wanted[places[order]], numbers[order])
        return self._id_matches[fingerprint]

    def _recognise_erased(self, fingerprint: Fingerprint, wanted: Hashes) -> None:
        """Where an erased row has the tombstone of a wanted hash, put that hash in the temporary file."""
        if not (len(self.erased) and len(wanted)):
            return
        theirs, places = np.unique(tombstones_of(fingerprint, wanted), return_index=True)
        rows, found = HashSet(theirs).find(self._tombstones)
        if len(numbers := self.erased.numbers[rows]):
            file = self._hashed(fingerprint, self._edges.searchsorted(numbers, "right") - 1)
            np.memmap(file, np.uint64, "r+")[numbers] = wanted[places[found]]

    def _hashed(self, fingerprint: Fingerprint, owners: Ints) -> IO[bytes]:
        """Return a file with a hash for each experience, which is filled in at least for these batches."""
        if fingerprint not in self._files:
            self._files[fingerprint] = TemporaryFile()  # noqa: SIM115
            self._is_hashed[fingerprint] = np.zeros(0, bool)
        file = self._files[fingerprint]
        is_hashed = self._is_hashed[fingerprint]
        is_hashed = np.pad(is_hashed, (0, len(self.batches) - len(is_hashed)))
        self._is_hashed[fingerprint] = is_hashed
        for owner in np.unique(owners[~is_hashed[owners]]).tolist():
            file.seek(8 * int(self._edges[owner]))
            find = indexed_hashes if owner < self._logged else hash_extent
            for extent in extents_of(owner, self.batches[owner]):
                file.write(find(self.store, extent, fingerprint).data)
            is_hashed[owner] = True
        file.flush()
        return file

    def _read(self, retirements: Sequence[Retirement]) -> Retired:
        return read_retired(self.store, tuple(retirements))


def hash_extent(store: Store, extent: Extent, fingerprint: Fingerprint) -> Hashes:
    return np.concatenate([fingerprint.of_piece(piece) for piece in extent.read(store)])


def indexed_hashes(store: Store, extent: Extent, fingerprint: Fingerprint) -> Hashes:
    """The same for a batch of the log, whose hashes the store keeps. A large one has several indexes."""
    rows = extent.rows
    subject = fingerprint.subject + ("" if len(rows) == extent.batch.rows else f" in {rows}")
    find = partial(hash_extent, store, extent, fingerprint)
    return indexed(store, replace(extent.batch, rows=len(rows)), subject, find)


def given_name(batch: Batch) -> str:
    """Return a batch's name without the number that tells it from earlier tables of that name."""
    return re.sub(r" \(\d+\)$", "", batch.name)


def _all_editions(store: Store, state: State) -> list[Edition]:
    """List the editions, oldest first. A table with no edition in the log counts as one itself."""
    # Of those with one start, the editions that added nothing came first.
    editions = sorted(editions_of(store, state), key=lambda edition: edition.added > 0)
    recorded = {edition.start for edition in editions if edition.added}
    for batch, start in with_starts(state.contents.batches):
        own = (_kept_editions if batch.tables else _own_editions)(store, batch, start)
        editions += [edition for edition in own if edition.start not in recorded]
    return sorted(editions, key=attrgetter("start"))


def _own_editions(store: Store, batch: Batch, first: int) -> list[Edition]:
    editions = []
    for table, start in with_starts(tables_of(store, [batch]), first):
        edition = Edition(given_name(table), table.digest, table.rows, start, table.rows, origin=table.origin)
        editions.append(
            replace(edition, name="", digest="") if table.accepted or table.reinstated else edition
        )
    return editions


_kept_editions = lru_cache(KEPT_LISTS)(_own_editions)
