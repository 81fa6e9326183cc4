"""The log's files. Each entry is kept twice, so that the loss of one file can be noticed and repaired.

Creating `log/N.json` makes a change. Its copy, `log-copy/N.json`, is written before the change is reported. A
marker file exists until then, so that a killed writer is not mistaken for a lost copy.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from dpipe_storage.backends.files import DamagedError, StoreError
from dpipe_storage.chunks import Damage, damaged_record
from dpipe_storage.names import PENDING
from dpipe_storage.store import MEND, Record, Store

LOG = "log"
COPIES = "log-copy"
CHECKPOINTS = "checkpoints"
# So many numbers past the last entry are looked for too. After a longer gap there would be a checkpoint.
LOOK_AHEAD = 32


def numbers_in(store: Store, folder: str, ending: str = "", beginning: str = "") -> list[int]:
    pattern = rf"[0-9]{{8}}\.json{re.escape(ending)}"
    return [int(name[:8]) for name in store.files.names(folder, beginning) if re.fullmatch(pattern, name)]


def key_in(folder: str, number: int) -> str:
    return f"{folder}/{number:08d}.json"


def sound_twin(store: Store, key: str) -> str | None:
    """Return the other file of the same entry, if this one is damaged and that one is not."""
    folder, _, name = key.partition("/")
    twin = {LOG: f"{COPIES}/{name}", COPIES: f"{LOG}/{name}"}.get(folder)
    if twin is None or any(damaged_record(store, twin)) or not any(damaged_record(store, key)):
        return None
    return twin


def count_entries(store: Store) -> int:
    """Return the highest entry number that has left any trace, so that a lost last entry is noticed."""
    numbers = [number for folder in (LOG, COPIES, CHECKPOINTS) for number in numbers_in(store, folder)]
    if numbers:
        return max(numbers)
    # There is no version without an entry for its rows.
    return 1 if store.files.names("versions", "fit-") else 0


def count_entries_from(store: Store, checkpoint: int) -> int:
    """The same, without listing the entries before a checkpoint, of which there may be any number."""
    if not checkpoint:
        return count_entries(store)
    return _last_number(store, COPIES, _last_number(store, LOG, checkpoint))


def _last_number(store: Store, folder: str, known: int) -> int:
    number = known + 1
    while number <= known + LOOK_AHEAD:
        if store.is_remote:  # one request lists a hundred
            hundreds = number // 100
            known = max([known, *numbers_in(store, folder, beginning=f"{hundreds:06d}")])
            number = 100 * (hundreds + 1)
        else:
            known = number if store.has(key_in(folder, number)) else known
            number += 1
    return known


def read_entry(store: Store, number: int, kind: type[Record]) -> Record:
    try:
        return store.read(key_in(LOG, number), kind)
    except DamagedError:
        with suppress(DamagedError):
            entry = store.read(key_in(COPIES, number), kind)
            _warn_once(
                f"{key_in(LOG, number)} of {store.root} is missing or damaged, so its copy is read. {MEND}"
            )
            return entry
        raise


def write_entry(store: Store, number: int, entry: object) -> bool:
    """Write an entry and its copy. Return False if another writer has taken the number."""
    key = key_in(LOG, number)
    copy = key_in(COPIES, number)
    data = store.seal(entry)
    store.files.put(copy + PENDING, b"")
    try:
        is_created = store.files.create(key, data)
    except OSError as error:
        raise StoreError(
            f"{error} This happened while the change was being logged, so it may have been made anyway. "
            "`dpipe info` shows whether it was."
        ) from error
    if not is_created:
        if store.has(copy):
            store.remove(copy + PENDING)
        return False
    try:
        is_first = store.files.create(copy, data) or store.bytes_of(copy) == data
    except OSError as error:
        # The entry stands, so this must not look like a failure.
        _warn_once(f"The change is made, but {copy} is left for the next command to write. {error}")
        return True
    if not is_first:
        # Another writer had this number, and its entry has been lost since this one read the log.
        store.files.put(key, store.bytes_of(copy))
    with suppress(OSError):
        store.remove(copy + PENDING)
    return is_first


def replace_entry(store: Store, number: int, entry: object) -> None:
    """Only an erasure does this. The copy comes first, so that a rerun finds what is left to do."""
    for folder in (COPIES, LOG):
        store.replace(key_in(folder, number), entry)


def complete_last_pair(store: Store, number: int) -> None:
    """Every writer calls this before it adds an entry, so if the last pair is whole then all were."""
    copy = key_in(COPIES, number)
    if store.has(copy + PENDING) or not (store.has(copy) and store.has(key_in(LOG, number))):
        complete_pairs(store)


def complete_pairs(store: Store) -> None:
    """Write the missing file of each entry that has only one, after a kill, a loss or format 1."""
    entries = set(numbers_in(store, LOG))
    copies = set(numbers_in(store, COPIES))
    for number in sorted(entries ^ copies):
        source, target = (LOG, COPIES) if number in entries else (COPIES, LOG)
        if not any(damaged_record(store, key_in(source, number))):
            store.files.create(key_in(target, number), store.bytes_of(key_in(source, number)))
    for copy in (key_in(COPIES, number) for number in numbers_in(store, COPIES, PENDING)):
        if store.has(copy):
            store.remove(copy + PENDING)


def damage_of_entries(store: Store) -> Iterator[Damage]:
    for number in range(1, count_entries(store) + 1):
        yield from damaged_record(store, key_in(LOG, number))


def damage_of_copies(store: Store) -> Iterator[Damage]:
    count = count_entries(store)
    # Format 1 made no copies. The first later writer makes them all before it adds an entry.
    is_copied = store.format_of(key_in(LOG, count)) != 1
    for number in range(1, count + 1):
        key = key_in(LOG, number)
        copy = key_in(COPIES, number)
        if not store.has(copy):
            # A running writer may have made the copy, and removed its mark, since it was looked for.
            if is_copied and store.has(key) and not store.has(copy + PENDING) and not store.has(copy):
                yield Damage(copy, "is missing")
        elif damage := list(damaged_record(store, copy)):
            yield from damage
        elif not any(damaged_record(store, key)) and store.bytes_of(key) != store.bytes_of(copy):
            yield Damage(key, "is another entry than its copy")


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("dpipe").warning(message)
