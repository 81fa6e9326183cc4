"""Deleting what no version needs. The log says so first, so a writer that was using it fails in time.

A file is deleted only if dpipe has named it, and a whole log shows that nothing uses it.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from dpipe_storage.backends.files import DamagedError, Stat
from dpipe_storage.experiences.unlogged import traces_of_lost_entries
from dpipe_storage.log import Listing, Prune, State, append
from dpipe_storage.log_files import CHECKPOINTS, key_in, numbers_in
from dpipe_storage.names import PENDING, owner_of
from dpipe_storage.store import Store

# What no entry names and is younger than this may belong to a run that is under way, or will resume.
UNFINISHED = timedelta(days=1)
KEPT_CHECKPOINTS = 2

# The keys that a version's record refers to. It raises if that is damaged.
Needs = Callable[[Listing], set[str]]


@dataclass(frozen=True)
class Pruned:
    versions: list[int]
    freed_bytes: int
    # Pruned versions whose files stay until their grace period is over.
    waiting: list[int]


def prune(store: Store, keep: int, grace: timedelta, needs: Needs) -> Pruned:
    """Keeps the served version, the newest `keep`, and the last `keep` that were served."""
    pruned = Pruned([], 0, [])
    doomed: list[str] = []

    def propose(state: State) -> Prune | None:
        nonlocal pruned, doomed
        if not state.entries:
            # An empty log proves nothing unused: it may be yet to be copied.
            return None
        now = datetime.now(UTC)
        files = _survey(store)
        listed = {
            n: v for n, v in enumerate(state.versions, 1) if v.published.record in files or not v.pruned
        }
        standing = [number for number, listing in listed.items() if not listing.pruned]
        keys: dict[int, set[str]] = {}
        for number, listing in listed.items():
            # A damaged version is not worth keeping, and its folders turn up as leftovers.
            with suppress(DamagedError) if number != state.served else nullcontext():
                keys[number] = needs(listing)
        sound = [number for number in reversed(standing) if number in keys]
        # A run of rejections must not push out every version that one could go back to.
        kept = {state.served, *sound[:keep], *[n for n in sound if listed[n].was_served][:keep]}
        waiting = [n for n, listing in listed.items() if n not in kept and listing.left > now - grace]
        needed = state.folders
        ended = set(state.deleted)
        for number, listing in listed.items():
            owner = needed if number in kept or number in waiting else ended
            owner.update([listing.published.record, *keys.get(number, ())])
            # A helper may still be reading an attachment that has just been replaced.
            needed.update(key for key, time in listing.replaced.items() if time > now - grace)
        # A lost entry, or the damaged record of a version that may still be read, could name any of these.
        is_all_known = keys.keys() >= set(waiting) and not traces_of_lost_entries(store, state)
        stale = _older_than(now - UNFINISHED, files) if is_all_known else set()
        doomed = sorted(((ended | stale) & files.keys()) - needed)
        freed = sum(file.size for key in doomed for file in files[key])
        pruned = Pruned([n for n in standing if n not in kept], freed, waiting)
        return Prune(tuple(pruned.versions), tuple(doomed)) if pruned.versions or doomed else None

    append(store, propose)
    for key in doomed:
        _delete(store, key)
    for number in numbers_in(store, CHECKPOINTS)[:-KEPT_CHECKPOINTS]:
        store.remove(key_in(CHECKPOINTS, number))
    return pruned


def _survey(store: Store) -> dict[str, list[Stat]]:
    """The files of each batch, retirement, version's record, report, and stage with its record."""
    files = defaultdict(list)
    for folder in ("batches", "stages", "versions", "reports"):
        for key, file in store.files.walk(folder).items():
            if owner := owner_of(key):
                files[owner].append(file)
    return dict(files)


def _older_than(time: datetime, files: dict[str, list[Stat]]) -> set[str]:
    return {key for key, own in files.items() if all(file.modified < time.timestamp() for file in own)}


def _delete(store: Store, owner: str) -> None:
    """A folder goes whole, unless the user has put a file in it."""
    keys = list(store.files.walk(owner))
    own = [key for key in keys if owner_of(key) == owner]
    for key in [owner] if own == keys else own:
        store.remove(key)
    if own != keys:
        store.remove(owner + PENDING)
    if owner_of(record := f"{owner}.json") == owner:
        store.remove(record)
