"""What a service's process holds: the base that it follows, its recorder, and their threads."""

import atexit
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

from dpipe.living.feedback.recorder import Recorder
from dpipe.query.recording.recorded import Recorded
from dpipe.results import Json
from dpipe.service.follower import Follower
from dpipe.service.metrics import Metrics
from dpipe_storage.store import Store

STALE_SECONDS = 10.0
CONFIRMING_THREADS = 8


class RunningService:
    def __init__(self, store: Store, *, record: bool) -> None:
        self.follower = Follower(store)
        self.recorder = Recorder(store) if record else None
        self.metrics = Metrics()
        # Confirmations wait for records and for each other, so they must not take the threads that decide.
        self.confirming = ThreadPoolExecutor(CONFIRMING_THREADS)
        # Whether something will call `stop`.
        self.is_supervised = False
        # Whether the process may end at any moment, so that each request must write its own records.
        self.is_ending = False
        self._process: int | None = None
        self._stopped = threading.Event()
        self.start()
        atexit.register(self.stop)

    def start(self) -> None:
        """Start the threads unless they run. A server may have forked since."""
        if self._process != os.getpid():
            self._process = os.getpid()
            self._stopped = threading.Event()
            for work in [self.follower.follow_until, *([self.recorder.flush_until] if self.recorder else [])]:
                threading.Thread(target=work, args=[self._stopped], name="dpipe service", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._process = None
        if self.recorder:
            self.recorder.flush_or_warn()

    def record(self, record: Recorded) -> str | None:
        """Return the id under which the decision will be written, or None if there is no room for it."""
        if self.recorder and self.recorder.add(record):
            return record.id
        self.metrics.lost.inc()
        return None

    def supervise_by_signal(self) -> None:
        """A mounted application is told of no shutdown, and after SIGTERM uvicorn skips `atexit` too."""
        self.is_supervised = True
        earlier = signal.getsignal(signal.SIGTERM)
        recorder = self.recorder
        is_main = threading.current_thread() is threading.main_thread()
        if recorder is None or not is_main or earlier in (None, signal.SIG_IGN):
            return

        def flush(number: int, frame: FrameType | None) -> None:
            self.is_ending = True
            recorder.flush_or_warn()
            if callable(earlier):
                earlier(number, frame)
            else:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)

        signal.signal(signal.SIGTERM, flush)

    @property
    def stale_seconds(self) -> float:
        return max(0.0, time.time() - self.follower.checked)

    def health(self) -> Json:
        base = self.follower.snapshot.base
        return {
            "status": "ok" if self.stale_seconds < STALE_SECONDS else "stale",
            "version": base.version,
            "state": base.state,
            "stale_seconds": round(self.stale_seconds, 1),
            "waiting_records": self.recorder.waiting if self.recorder else 0,
            "lost_records": self.recorder.lost if self.recorder else 0,
        }
