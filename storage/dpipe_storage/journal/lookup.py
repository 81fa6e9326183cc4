"""Finding a journal's rows by id, in a time that hardly grows with its age.

The index lists the pairs of an id's hash and a closed hour that has the id. It consists of sorted
runs, each over twice as long as the next, so there are few. A run is cut into pieces by the hash's leading
bits, so an id is looked for in one piece of each. All of it can be made again from the segments.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpipe_storage.backends.files import DamagedError
from dpipe_storage.chunks import checksum_of, is_sound
from dpipe_storage.descriptions import CHECKSUM_BYTES
from dpipe_storage.journal.segments import Journal, first_open_hour
from dpipe_storage.store import Store, fresh_name

Entries = NDArray[np.uint64]

# An entry is the leading bits of a hash, and then an hour.
HOUR_MASK = np.uint64((1 << 20) - 1)
PIECE_ENTRIES = 1 << 17
# A new run is sorted in memory. It ends with the hour that brings it to this length.
NEW_RUN_ENTRIES = 1 << 22
DONE = "done"
ATTEMPTS = 3

_RUN = re.compile(r".*/(\d+)-(\d+)-(\d+)-(\d+)-[0-9a-f]{8}")


@dataclass(frozen=True)
class IndexRun:
    """It covers the hours from `first` up to `stop`, in 2 ** `bits` pieces. Its folder's name says so."""

    folder: str
    first: int
    stop: int
    entries: int
    bits: int

    def piece(self, store: Store, number: int) -> Entries:
        data = store.bytes_of(key := f"{self.folder}/{number}")
        if not is_sound([data]):
            raise store.damaged(key, "fails its checksum")
        return np.frombuffer(data[:-CHECKSUM_BYTES], "<u8")


def index_folder(journal: Journal) -> str:
    return f"indexes/{journal.name}"


def find_rows(journal: Journal, ids: Collection[str]) -> Iterator[pa.Table]:
    """Yield every row that has one of these ids, at least once."""
    wanted = pa.array(ids, pa.string())
    for hour in hours_with(journal, ids):
        yield from journal.find(hour, wanted)


def hours_with(journal: Journal, ids: Collection[str]) -> list[int]:
    """The hours that may have one of these ids: those that the index lists, and the open ones."""
    hashes = np.unique(_hashed(ids))
    for attempts_left in reversed(range(ATTEMPTS if ids else 0)):
        try:
            runs = update_index(journal)
            listed = {hour for run in runs for hour in _hours_in(journal.store, run, hashes)}
            return sorted(listed.union(journal.hours(runs[-1].stop if runs else 0)))
        except FileNotFoundError:  # another process has merged a run, or a piece is lost
            if not attempts_left:
                raise journal.store.damaged(index_folder(journal), "lacks a piece") from None
    return []


def update_index(journal: Journal) -> list[IndexRun]:
    """Index the hours that have closed, and return runs that cover them all, oldest first."""
    store = journal.store
    chain = list[IndexRun]()
    for run in sorted(list_runs(journal), key=lambda run: (run.first, -run.stop, run.folder)):
        reached = chain[-1].stop if chain else 0
        if run.first <= reached < run.stop:
            chain.append(run)
        elif run.stop <= reached:  # two processes have indexed the same hours
            _remove(store, run)
    while new := _index_more(journal, chain[-1].stop if chain else 0):
        chain.append(new)
        while len(chain) > 1 and chain[-2].entries <= 2 * chain[-1].entries:
            chain[-2:] = [_merged(journal, *chain[-2:])]
    return chain


def list_runs(journal: Journal) -> list[IndexRun]:
    folder = index_folder(journal)
    names = (name.removesuffix(f".{DONE}") for name in journal.store.files.names(folder) if DONE in name)
    found = (_RUN.fullmatch(f"{folder}/{name}") for name in names)
    return [IndexRun(each[0], *map(int, each.groups())) for each in found if each]


def damaged_runs(journal: Journal) -> Iterator[str]:
    for run in list_runs(journal):
        try:
            for number in range(1 << run.bits):
                run.piece(journal.store, number)
        except (FileNotFoundError, DamagedError):
            if run in list_runs(journal):
                yield f"{run.folder}.{DONE}"


def _hashed(ids: Collection[str]) -> Entries:
    digests = b"".join(hashlib.blake2b(each.encode(), digest_size=8).digest() for each in ids)
    return np.asarray(np.frombuffer(digests, "<u8") & ~HOUR_MASK)


def _piece_numbers(entries: Entries, bits: int) -> NDArray[np.int64]:
    return (entries >> np.uint64(32)).astype(np.int64) >> (32 - bits)


def _hours_in(store: Store, run: IndexRun, hashes: Entries) -> Iterator[int]:
    numbers = _piece_numbers(hashes, run.bits)
    for number in np.unique(numbers).tolist():
        entries = run.piece(store, number)
        yield from (entries[np.isin(entries & ~HOUR_MASK, hashes[numbers == number])] & HOUR_MASK).tolist()


def _index_more(journal: Journal, first: int) -> IndexRun | None:
    found = list[Entries]()
    stop = first
    for hour in journal.hours(first):
        if hour >= first_open_hour() or sum(map(len, found)) >= NEW_RUN_ENTRIES:
            break
        journal.merge_small(hour)
        found += [
            _hashed(table["id"].to_pylist()) | np.uint64(hour) for _, table in journal.scan(hour, ["id"])
        ]
        stop = hour + 1
    if stop == first:
        return None
    entries = np.unique(np.concatenate([np.empty(0, np.uint64), *found]))
    return _write_run(journal, first, stop, len(entries), partial(_among, entries))


def _among(entries: Entries, bits: int, number: int) -> Entries:
    return entries.compress(_piece_numbers(entries, bits) == number)


def _merged(journal: Journal, older: IndexRun, newer: IndexRun) -> IndexRun:
    store = journal.store
    # The entries of hours that have been deleted end here.
    oldest = np.uint64(min(islice(journal.hours(), 1), default=0))

    def piece(bits: int, number: int) -> Entries:
        both = [run.piece(store, number >> (bits - run.bits)) for run in (older, newer)]
        entries = _among(np.unique(np.concatenate(both)), bits, number)
        return entries[entries & HOUR_MASK >= oldest]

    merged = _write_run(journal, older.first, newer.stop, older.entries + newer.entries, piece)
    _remove(store, older)
    _remove(store, newer)
    return merged


def _write_run(
    journal: Journal, first: int, stop: int, entries: int, piece: Callable[[int, int], Entries]
) -> IndexRun:
    store = journal.store
    bits = (entries // PIECE_ENTRIES).bit_length()
    folder = fresh_name(f"{index_folder(journal)}/{first}-{stop}-{entries}-{bits}")
    try:
        for number in range(1 << bits):
            data = piece(bits, number).astype("<u8").tobytes()
            store.files.create(f"{folder}/{number}", data + checksum_of(data))
    except BaseException:
        with suppress(OSError):
            store.remove(folder)
        raise
    store.files.create(f"{folder}.{DONE}", b"")
    return IndexRun(folder, first, stop, entries, bits)


def _remove(store: Store, run: IndexRun) -> None:
    store.remove(f"{run.folder}.{DONE}")
    store.remove(run.folder)
