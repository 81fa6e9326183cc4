"""Rows that one task leaves in a scratch folder, sorted by shard, for other tasks to gather."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.space.points import Ints
from dpipe_storage.mapped import locate, map_chunk
from dpipe_storage.store import Store

# A scratch folder, and a range of its arrays' rows.
Slice = tuple[str, int, int]


@dataclass(frozen=True)
class Sent:
    """A scratch folder whose rows for shard s run from bounds[s] up to bounds[s + 1]."""

    folder: str
    bounds: Ints


def deliver(sent: Sequence[Sent]) -> list[list[Slice]]:
    """For each shard, the slices that were left for it, in the senders' order."""
    slices: list[list[Slice]] = [[] for _ in sent[0].bounds[1:]]
    for sender in sent:
        for shard in np.flatnonzero(np.diff(sender.bounds)):
            slices[shard].append((sender.folder, int(sender.bounds[shard]), int(sender.bounds[shard + 1])))
    return slices


def gather(store: Store, slices: Sequence[Slice], name: str) -> NDArray[Any]:
    """One array's rows from each slice, end to end. Each is copied, so that its file is unmapped at once."""
    return np.concatenate(
        [map_chunk(store, f"{folder}/{name}")[start:stop].copy() for folder, start, stop in slices]
    )


def take(store: Store, slices: Sequence[Slice], name: str, rows: Ints) -> NDArray[Any]:
    """Only these rows of what `gather` would give."""
    first = map_chunk(store, f"{slices[0][0]}/{name}")
    taken = np.empty((len(rows), *first.shape[1:]), first.dtype)
    for index, places, within in locate(np.cumsum([0, *(stop - start for _, start, stop in slices)]), rows):
        folder, start, _ = slices[index]
        taken[places] = map_chunk(store, f"{folder}/{name}")[start + within]
    return taken
