"""Runs a kernel over rows, pinning each shard when the kernel first asks for it."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dpipe.compiled.pinned import Pinned
from dpipe.compiled.records import DONE
from dpipe.forks import Lock
from dpipe.space.points import Ints

Result = TypeVar("Result")

# Fewer rows than this do not pay for a thread.
LEAST_THREAD_ROWS = 256
NO_ROWS = np.empty(0, np.int64)


class Slots(NamedTuple):
    """It never changes, so that a kernel can go on reading a shard that another thread has dropped."""

    addresses: Ints  # of each slot's record, or 0
    pinned: dict[int, Pinned]  # oldest first


class PinnedShards:
    """At most `limit` shards are pinned at a time."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._readers: list[tuple[Callable[[int], tuple[Any, ...]], int]] = []
        self._slots = Slots(np.zeros(0, np.int64), {})
        self._changing = Lock()

    def reserve(self, count: int, read: Callable[[int], tuple[Any, ...]]) -> int:
        """The first of `count` slots, whose records come from `read(0)`, `read(1)` and so on."""
        with self._changing:
            first = len(self._readers)
            self._readers += [(read, index) for index in range(count)]
            self._slots = Slots(np.pad(self._slots.addresses, (0, count)), self._slots.pinned)
            return first

    def run(self, kernel: Callable[..., tuple[int, int]], rows: Ints, *arguments: object) -> Ints:
        """Gives the rows that are left, from the first that needs more shards than may be pinned at once."""
        slots = self._slots
        misses = 0
        while True:
            done, wanted = kernel(slots.addresses, rows, *arguments)
            if wanted == DONE:
                return NO_ROWS
            rows = rows[done:]
            misses = 1 if done else misses + 1
            if misses > self._limit:
                with self._changing:
                    self._slots = Slots(np.zeros_like(self._slots.addresses), {})  # room for NumPy's
                return rows
            slots = self._with(wanted)

    def _with(self, slot: int) -> Slots:
        if slot in (slots := self._slots).pinned:
            return slots
        read, index = self._readers[slot]
        record = Pinned(read(index))
        with self._changing:
            pinned = dict([*self._slots.pinned.items(), (slot, record)][-self._limit :])
            addresses = np.zeros_like(self._slots.addresses)
            addresses[list(pinned)] = [each.address for each in pinned.values()]
            self._slots = Slots(addresses, pinned)
            return self._slots


def in_threads(work: Callable[[Ints], Result], rows: Ints) -> list[Result]:
    """Each thread takes a stretch of the rows. As for BLAS, OMP_NUM_THREADS limits their number."""
    if len(rows) < 2 * LEAST_THREAD_ROWS:
        return [work(rows)]
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = max(1, min(int(limit) if limit.isdigit() else cores, len(rows) // LEAST_THREAD_ROWS))
    # Python starts no pool once the main thread has ended.
    if threads == 1 or not threading.main_thread().is_alive():
        return [work(rows)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, np.array_split(rows, threads)))
