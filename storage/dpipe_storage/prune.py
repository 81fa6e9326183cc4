"""Deleting what no version needs. The log says so first, so a writer that was using it fails in time."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from dpipe_storage.files import DamagedError
from dpipe_storage.log import Listing, Prune, State, append, key_in, numbers_in
from dpipe_storage.store import Store, top_folder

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
        now, (sizes, changed) = datetime.now(UTC), _survey(store)
        listed = {
            n: v for n, v in enumerate(state.versions, 1) if v.published.record in sizes or not v.pruned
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
        needed, ended = state.contents.folders, set(state.deleted)
        for number, listing in listed.items():
            owner = needed if number in kept or number in waiting else ended
            owner.update([listing.published.record, *keys.get(number, ())])
            # A helper may still be reading an attachment that has just been replaced.
            needed.update(key for key, time in listing.replaced.items() if time > now - grace)
        stale = {key for key, time in changed.items() if time < (now - UNFINISHED).timestamp()}
        doomed = sorted(((ended | stale) & sizes.keys()) - needed)
        pruned = Pruned([n for n in standing if n not in kept], sum(sizes[key] for key in doomed), waiting)
        return Prune(tuple(pruned.versions), tuple(doomed)) if pruned.versions or doomed else None

    append(store, propose)
    for key in doomed:
        store.remove(key)
        store.remove(f"{key}.json")
    for number in numbers_in(store, "checkpoints")[:-KEPT_CHECKPOINTS]:
        store.remove(key_in("checkpoints", number))
    return pruned


def _survey(store: Store) -> tuple[dict[str, int], dict[str, float]]:
    """The size and the last change of each batch, version's record, report, and stage with its record."""
    sizes: dict[str, int] = {}
    changed: dict[str, float] = {}
    for folder in ("batches", "stages", "versions", "reports"):
        for key, file in store.files.walk(folder).items():
            top = top_folder(key) if folder == "versions" else top_folder(key).removesuffix(".json")
            sizes[top], changed[top] = sizes.get(top, 0) + file.size, max(changed.get(top, 0), file.modified)
    return sizes, changed
