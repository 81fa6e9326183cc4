"""Pruning, which also erases the withdrawn rows that no version needs, and so is how an erasure ends."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from dpipe.living.erasure.rows import erase_withdrawn
from dpipe.query.info import as_json
from dpipe.space.stored_vectors import stored_folders
from dpipe.version.record import Version, report_key
from dpipe_storage.events import Prune
from dpipe_storage.log import append, read_state
from dpipe_storage.prune import Retention, is_swept
from dpipe_storage.prune import prune as prune_store
from dpipe_storage.state import Listing
from dpipe_storage.store import Store, StoreError


def finish_erasure(store: Store, entry: int) -> int:
    """Delete all but the served version, which must be free of withdrawn rows, and count the rows erased."""
    erased: int = prune_and_erase(store, Retention(0, timedelta(0), unfinished=False))["erased"]
    if not is_swept(store, read_state(store), partial(_needs, store)):
        raise StoreError(
            f"The erasure has not finished, because some files of {store.root} could not be deleted. Check "
            "their permissions and run `dpipe verify`. Then run `dpipe withdraw --erase` again."
        )
    append(store, lambda _: Prune((), (), erasure=entry))
    return erased


def prune_and_erase(store: Store, retention: Retention) -> dict[str, Any]:
    """Versions go first, which makes room for the batches that are then written without withdrawn rows."""
    needs = partial(_needs, store)
    pruned = prune_store(store, retention, needs)
    if erased := erase_withdrawn(store, pruned.waiting):
        pruned = replace(
            pruned, freed_bytes=pruned.freed_bytes + prune_store(store, retention, needs).freed_bytes
        )
    return as_json(pruned) | {"erased": erased}


def _needs(store: Store, listing: Listing, batches: set[str]) -> set[str]:
    record = listing.published.record
    version = store.read(record, Version)
    embedded = (feature for feature in version.schema.features if feature.embedding)
    vectors = [folder for feature in embedded for folder in stored_folders(store, feature, batches)]
    folders = version.folders_for(batches) | version.retirement_folders
    return {*folders, *vectors, *listing.attachments.values(), report_key(record)}
