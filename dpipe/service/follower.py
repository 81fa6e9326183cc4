"""Following a store: the next base is opened and warmed up while the last one goes on deciding."""

import copy
import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from dpipe.forks import Lock, delays_fork
from dpipe.query.base import Base, version_in
from dpipe.query.info import describe
from dpipe.query.serving.opened import OpenVersion
from dpipe.results import InfoResult
from dpipe.service.batcher import Batcher
from dpipe.service.summaries import Summaries
from dpipe_storage.backends.cache import shared_cache
from dpipe_storage.log import read_state
from dpipe_storage.log_files import LOG, key_in
from dpipe_storage.store import Store

POLL_SECONDS = 1.0
# A poll looks only for the log's next entry. So often, it reads the log, in case the store has been replaced.
READING_SECONDS = 30.0
# The cache must hold the next version as well.
CACHE_SHARE = 0.4

logger = logging.getLogger("dpipe")


@dataclass
class Snapshot:
    """A base that is never refreshed, so that no request mixes versions."""

    base: Base
    # Whether all its files are on this machine, so that no decision can wait for a bucket.
    is_local: bool
    batcher: Batcher
    summaries: Summaries = field(default_factory=Summaries)

    @property
    def opened(self) -> OpenVersion:
        return version_in(self.base)

    @cached_property
    def info(self) -> InfoResult:
        return describe(self.opened.store.root, self.base.version)


class Follower:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._lock = Lock()
        self._entries = read_state(store).entries
        self._fetched: dict[str, int] = {}
        self._fetching: Iterator[None]
        self._take(Base(store.root))
        # When the snapshot was last known to be current, and when the log was last read.
        self.checked = time.time()
        self._read = self.checked

    def refresh(self) -> None:
        with self._lock:
            started = time.time()
            entries = read_state(Store.open(self.store.root)).entries
            base = copy.copy(self.snapshot.base)
            base.refresh()
            if version_in(base) is not self.snapshot.opened:
                self._take(base)
            self._entries = entries
            self.checked = started
            self._read = started

    def follow_until(self, stopped: threading.Event) -> None:
        problem = ""
        while not stopped.wait(POLL_SECONDS):
            try:
                self._poll()
                problem = ""
            except Exception as error:  # whatever is wrong with the store, the last snapshot still answers
                if problem != str(error):
                    problem = str(error)
                    logger.warning(
                        f"The service goes on with version {self.snapshot.base.version}. {problem}"
                    )

    @delays_fork
    def _poll(self) -> None:
        started = time.time()
        has = self.store.has
        is_unchanged = has(key_in(LOG, self._entries)) and not has(key_in(LOG, self._entries + 1))
        if is_unchanged and started < self._read + READING_SECONDS:
            self.checked = started
        else:
            self.refresh()
        with self._lock:
            try:
                for _ in self._fetching:
                    if time.time() > started + POLL_SECONDS:
                        break
            except OSError:
                self._fetching = self._fetch(self.snapshot)
                raise

    def _take(self, base: Base) -> None:
        base.warm_up()
        self.snapshot = Snapshot(base, is_local=not self.store.is_remote, batcher=Batcher(version_in(base)))
        self._fetching = self._fetch(self.snapshot)

    def _fetch(self, snapshot: Snapshot) -> Iterator[None]:
        """Copy a snapshot's files into the cache, if they fit, and yield after each."""
        if snapshot.is_local:
            return
        folders = snapshot.opened.version.folders | snapshot.opened.contents.folders
        self._fetched = {folder: size for folder, size in self._fetched.items() if folder in folders}
        for folder in sorted(folders - self._fetched.keys()):
            files = self.store.files.walk(folder)
            size = sum(file.size for file in files.values())
            if size + sum(self._fetched.values()) > CACHE_SHARE * shared_cache().limit:
                return
            for key in files:
                self.store.files.open(key).close()
                yield
            self._fetched[folder] = size
        snapshot.is_local = True
