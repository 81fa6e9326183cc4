"""Deleting what no version needs. The log says so first, so a writer that was using it fails in time.

A file is deleted only if dpipe has named it, and a whole log shows that nothing uses it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from dpipe_storage.backends.files import DamagedError, Stat
from dpipe_storage.events import Prune
from dpipe_storage.experiences.rows import drop_kept_blocks
from dpipe_storage.experiences.unlogged import superseded_folders, traces_of_lost_entries
from dpipe_storage.journal.upkeep import journals_of
from dpipe_storage.log import append
from dpipe_storage.mapped import drop_kept_chunks
from dpipe_storage.names import PENDING, is_half_written, is_index, owner_of
from dpipe_storage.state import Listing, State
from dpipe_storage.store import Store

# What no entry names and is younger than this may belong to a run that is under way, or will resume.
UNFINISHED = timedelta(days=1)
FOLDERS = ("batches", "indexes", "stages", "versions", "reports")

# The keys that a version's record refers to, given the batches that stay. It raises if that is damaged.
Needs = Callable[[Listing, set[str]], set[str]]
Survey = dict[str, dict[str, Stat]]


@dataclass(frozen=True)
class Retention:
    """What stays beside the served version."""

    versions: int  # so many of the newest, and of those that were last served
    grace: timedelta  # for so long, the files that a reader may still use
    recorded: Collection[int] = ()  # the versions that recorded decisions refer to
    unfinished: bool = True  # whether what may belong to a run that is under way stays


@dataclass(frozen=True)
class Pruned:
    versions: list[int]
    freed_bytes: int
    # Pruned versions whose files stay until their grace period is over.
    waiting: list[int]


@dataclass(frozen=True)
class _Plan:
    pruned: Pruned
    event: Prune | None
    doomed: Survey  # in the order of deletion
    erases: bool  # whether some of it holds erased values


def prune(store: Store, retention: Retention, needs: Needs) -> Pruned:
    plan = _Plan(Pruned([], 0, []), None, {}, False)

    def propose(state: State) -> Prune | None:
        nonlocal plan
        # An empty log proves nothing unused: it may be yet to be copied.
        if state.entries:
            plan = _plan(store, state, retention, needs)
        return plan.event

    append(store, propose)
    if plan.erases:
        _delete_copies(store)
    for owner, files in plan.doomed.items():
        _delete(store, owner, files)
    return plan.pruned


def is_swept(store: Store, state: State, needs: Needs) -> bool:
    """Tell whether nothing is left that only an earlier version or an earlier form of a batch used."""
    plan = _plan(store, state, Retention(len(state.versions), timedelta(0)), needs)
    is_left = plan.erases or not plan.doomed.keys().isdisjoint(state.deleted)
    return not (is_left or traces_of_lost_entries(store, state))


def _plan(store: Store, state: State, retention: Retention, needs: Needs) -> _Plan:
    now = datetime.now(UTC)
    files = _survey(store)
    read_until = now - retention.grace
    superseded = superseded_folders(store, state)
    # Once rows are erased, whatever is older may hold their values, and waits only for readers.
    erasures = [each.time for each in superseded.values() if each.erases and each.time <= read_until]
    stale_until = max([now - UNFINISHED if retention.unfinished else now, *erasures])
    swept = {key: each.entry for key, each in superseded.items() if each.time <= stale_until}
    tables = state.folders | (superseded.keys() - swept.keys())

    listed = {n: v for n, v in enumerate(state.versions, 1) if v.published.record in files or not v.pruned}
    standing = [number for number, listing in listed.items() if not listing.pruned]
    keys: dict[int, set[str]] = {}
    for number, listing in listed.items():
        # A damaged version is not worth keeping, and its folders turn up as leftovers.
        with suppress(DamagedError) if number != state.served else nullcontext():
            keys[number] = needs(listing, tables)
    sound = [number for number in reversed(standing) if number in keys]
    # A run of rejections must not push out every version that one could go back to.
    were_served = [number for number in sound if listed[number].was_served]
    kept = {state.served, *sound[: retention.versions], *were_served[: retention.versions]}
    kept.update(number for number in sound if number in retention.recorded)
    waiting = [n for n, listing in listed.items() if n not in kept and listing.left > read_until]

    needed = set(tables)
    ended = set(state.deleted)
    for number, listing in listed.items():
        owner = needed if number in kept or number in waiting else ended
        owner.update([listing.published.record, *keys.get(number, ())])
        # A base may still be reading an attachment that has just been replaced.
        needed.update(key for key, time in listing.replaced.items() if time > read_until)
    # A lost entry, or the damaged record of a version that may still be read, could name any of these.
    is_all_known = keys.keys() >= set(waiting) and not traces_of_lost_entries(store, state)
    stale = _older_than(stale_until, files) if is_all_known else set()
    deleted = sorted(((ended | stale) & files.keys()) - needed - swept.keys())
    # These go last and oldest first, since after a kill an erased batch shows that the rest must not wait.
    last = sorted((swept.keys() & files.keys()) - needed, key=swept.__getitem__)

    doomed = {key: files[key] for key in [*deleted, *last]}
    freed = sum(file.size for own in doomed.values() for file in own.values())
    versions = [number for number in standing if number not in kept]
    event = Prune(tuple(versions), tuple(deleted), swept[last[-1]] if last else 0)
    erases = bool(erasures) or not retention.unfinished
    return _Plan(Pruned(versions, freed, waiting), event if versions or doomed else None, doomed, erases)


def _survey(store: Store) -> Survey:
    """The files of each batch, retirement, version's record, report, and stage with its record."""
    files: Survey = defaultdict(dict)
    for folder in FOLDERS:
        for key, file in store.files.walk(folder).items():
            if owner := owner_of(key):
                files[owner][key] = file
    return dict(files)


def _older_than(time: datetime, files: Survey) -> set[str]:
    return {key for key, own in files.items() if all(f.modified < time.timestamp() for f in own.values())}


def _delete(store: Store, owner: str, files: Collection[str]) -> None:
    """A folder goes whole, unless the user has put a file in it."""
    for key in filter(is_index, files):
        store.remove(key)
    keys = list(store.files.walk(owner))
    own = [key for key in keys if owner_of(key) == owner]
    for key in [owner] if own == keys else own:
        store.remove(key)
    if own != keys:
        store.remove(owner + PENDING)
    if owner_of(record := f"{owner}.json") == owner:
        store.remove(record)


def _delete_copies(store: Store) -> None:
    """Delete the copies that no listing shows: those in caches, and what killed writers have half written."""
    store.files.forget_all()
    drop_kept_blocks()
    drop_kept_chunks()
    folders = [*set(FOLDERS) - {"batches"}, *(f"{journal.name}/*/*" for journal in journals_of(store))]
    for folder in () if store.is_remote else folders:
        for path in store.path("").glob(f"{folder}/.*"):
            if is_half_written(path.name):
                path.unlink(missing_ok=True)
