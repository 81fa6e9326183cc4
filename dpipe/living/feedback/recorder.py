"""Recording decisions in the background, so that no request waits for the store."""

import logging
import threading
from collections import deque

from dpipe.query.recording.recorded import Recorded, as_table
from dpipe_storage.journal.segments import FULL_BYTES, Journal
from dpipe_storage.store import Store

FLUSH_SECONDS = 1.0
# While the store cannot be written, records wait in memory up to this size.
MOST_WAITING_BYTES = 1 << 28
# What a record takes in memory beside its situation and its options.
RECORD_BYTES = 600

logger = logging.getLogger("dpipe")


class Recorder:
    """One thread adds records, and any may flush them. Adding takes no lock, so a signal may interrupt it."""

    def __init__(self, store: Store) -> None:
        self._journal = Journal(store, "decisions")
        self._waiting = deque[Recorded]()
        self._added_bytes = 0
        self._written_bytes = 0
        self._flushing = threading.RLock()
        self._added = 0
        self._written = 0
        self.lost = 0

    @property
    def waiting(self) -> int:
        return self._added - self._written

    def add(self, record: Recorded) -> bool:
        """Return False if there is no room for it."""
        if self._added_bytes - self._written_bytes > MOST_WAITING_BYTES:
            self.lost += 1
            return False
        self._added_bytes += _size(record)
        self._added += 1
        self._waiting.append(record)
        return True

    def flush(self) -> None:
        """Write all that was added before this call. After an error, the rest still waits."""
        with self._flushing:
            left = len(self._waiting)
            while left > 0 and self._waiting:
                records = list[Recorded]()
                size = 0
                while self._waiting and size < 4 * FULL_BYTES:
                    records.append(self._waiting.popleft())
                    size += _size(records[-1])
                try:
                    self._journal.append(as_table(records))
                except BaseException:
                    self._waiting.extendleft(reversed(records))
                    raise
                self._written_bytes += size
                self._written += len(records)
                left -= len(records)

    def flush_or_warn(self) -> None:
        try:
            self.flush()
        except OSError as error:
            logger.warning(f"{self.waiting:,} decisions are not recorded yet. {error}")

    def flush_until(self, stopped: threading.Event) -> None:
        while not stopped.wait(FLUSH_SECONDS):
            self.flush_or_warn()


def _size(record: Recorded) -> int:
    return RECORD_BYTES + len(record.situation) + len(record.options)
