"""Moving rows between tasks, through arrays in a scratch folder.

A sender sorts its rows into at most `fan_out` slices. With more receivers than that, a slice is for a group
of them, and further tasks sort each group's rows again. So the slices that the driver lists and the tasks
read grow with the number of shards, and not with its square.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.cluster.run import Run
from dpipe.space.points import Ints
from dpipe_storage.arrays import write_array
from dpipe_storage.mapped import locate, map_chunk
from dpipe_storage.store import Store, fresh_name

# From about here on, copying the rows once more costs less than reading a slice for each pair of tasks.
FAN_OUT = 256
# From a bucket, a task fetches the whole of each array that it has a slice of. The host's cache must hold
# those, or every task would fetch them again.
MOST_FETCHED_BYTES = 4_000_000_000


@dataclass(frozen=True)
class Sent:
    """A folder with the arrays `names`, whose slice s runs from row bounds[s] up to bounds[s + 1]."""

    folder: str
    names: tuple[str, ...]
    bounds: Ints

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])


@dataclass(frozen=True)
class Received:
    """The rows for one task: sender by sender, each in the order in which it gave them."""

    store: Store
    folders: tuple[str, ...]
    starts: Ints
    stops: Ints

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def gather(self, name: str) -> NDArray[Any]:
        """One array's rows, of which there must be some. Only one file is mapped at a time."""
        gathered = None
        for index, (start, stop) in enumerate(pairwise(self._offsets)):
            rows = self._slice(index, name)
            if gathered is None:
                gathered = np.empty((len(self), *rows.shape[1:]), rows.dtype)
            gathered[start:stop] = rows
        assert gathered is not None
        return gathered

    def take(self, name: str, rows: Ints) -> NDArray[Any]:
        """Only these rows of what `gather` would give."""
        first = self._slice(0, name)
        taken = np.empty((len(rows), *first.shape[1:]), first.dtype)
        for index, places, within in locate(self._offsets, rows):
            taken[places] = self._slice(index, name)[within]
        return taken

    def split(self, rows: int) -> Iterator["Received"]:
        """Split the rows into runs of whole slices, with about so many rows each."""
        firsts = np.unique(self._offsets[:-1] // rows, return_index=True)[1].tolist()
        for first, last in pairwise([*firsts, len(self.folders)]):
            yield Received(
                self.store, self.folders[first:last], self.starts[first:last], self.stops[first:last]
            )

    @property
    def _offsets(self) -> Ints:
        return np.append(0, (self.stops - self.starts).cumsum())

    def _slice(self, index: int, name: str) -> NDArray[Any]:
        return map_chunk(self.store, f"{self.folders[index]}/{name}")[self.starts[index] : self.stops[index]]


@dataclass(frozen=True)
class Shuffle:
    """The caller removes the folder when the receivers have ended."""

    store: Store
    folder: str
    receivers: int
    # About how much a receiver gets, where rows may be wide.
    receiver_bytes: int = 0

    def send(self, to: Ints, /, **arrays: NDArray[Any]) -> Sent:
        """On a worker: leave each row of these arrays for the receiver that `to` names."""
        size = self._group_size
        groups = (to // size).astype(np.min_scalar_type(FAN_OUT))
        order = groups.argsort(kind="stable")
        folder = fresh_name(f"{self.folder}/sent/rows")
        within = {"receiver": (to % size).astype(np.int32)} if size > 1 else {}
        for name, values in (arrays | within).items():
            write_array(self.store, f"{folder}/{name}", values[order], ["row", "column"][: values.ndim])
        bounds = groups[order].searchsorted(np.arange(len(self._groups) + 1))
        return Sent(folder, tuple(arrays), bounds.astype(np.int32))

    def deliver(self, run: Run, sent: Sequence[Sent]) -> list[Received]:
        """What each receiver was sent."""
        by_group = self._slices(sent)
        if self._group_size == 1:
            return by_group
        onward = [
            replace(
                self,
                folder=f"{self.folder}/group={first}",
                receivers=min(self._group_size, self.receivers - first),
            )
            for first in self._groups
        ]
        rows = max([run.plan.block_rows, *(each.rows for each in sent)])
        pieces = [(group, piece) for group, received in enumerate(by_group) for piece in received.split(rows)]
        # Tasks that read the same senders run one after another, while those arrays are in the caches.
        senders = {each.folder: number for number, each in enumerate(sent)}
        pieces.sort(key=lambda each: senders[each[-1].folders[0]])
        jobs = [(onward[group], piece) for group, piece in pieces]
        relayed = run.each("passing rows on", partial(_relay, sent[0].names if sent else ()), jobs)
        self.store.remove(f"{self.folder}/sent")
        passed_on: list[list[Sent]] = [[] for _ in onward]
        for (group, _), each in zip(pieces, relayed, strict=True):
            passed_on[group].append(each)
        return [
            received
            for shuffle, own in zip(onward, passed_on, strict=True)
            for received in shuffle.deliver(run, own)
        ]

    @property
    def fan_out(self) -> int:
        if not (self.store.is_remote and self.receiver_bytes):
            return FAN_OUT
        return min(FAN_OUT, max(3, MOST_FETCHED_BYTES // self.receiver_bytes))

    @property
    def _group_size(self) -> int:
        if self.receivers <= self.fan_out:
            return 1
        return math.ceil(self.receivers / min(self.fan_out, math.isqrt(self.receivers)))

    @property
    def _groups(self) -> range:
        """The first receiver of each group."""
        return range(0, self.receivers, self._group_size)

    def _slices(self, sent: Sequence[Sent]) -> list[Received]:
        folders = np.array([each.folder for each in sent], object)
        bounds = np.array([each.bounds for each in sent], np.int32).reshape(-1, len(self._groups) + 1)
        slices = []
        for starts, stops in pairwise(bounds.T):
            is_filled = stops > starts
            slices.append(
                Received(self.store, tuple(folders[is_filled]), starts[is_filled], stops[is_filled])
            )
        return slices


def _relay(names: Sequence[str], job: tuple[Shuffle, Received]) -> Sent:
    onward, received = job
    return onward.send(received.gather("receiver"), **{name: received.gather(name) for name in names})
