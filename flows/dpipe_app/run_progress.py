"""A run's progress bar and notes in Prefect's UI. The work never waits for them, or fails with them."""

import contextvars
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from dpipe.progress import Progress

UPDATE_SECONDS = 5


@contextmanager
def best_effort(what: str) -> Iterator[None]:
    """Only log a failure in an optional step, so that a run that has served its version still succeeds."""
    try:
        # Prefect's retries take a minute.
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
            yield
    except Exception as error:
        get_run_logger().warning("This run lacks %s: %r", what, error)


class RunProgress(Progress):
    """One bar that counts the run's finished stages, and names the current step."""

    def __init__(self, stages: int) -> None:
        self._stages = stages
        self._finished = 0
        self._updated = time.monotonic()
        self._logger = get_run_logger()
        self._sender: threading.Thread | None = None
        self._bar: Any = None
        with best_effort("its progress bar"):
            self._bar = create_progress_artifact(0.0, description="Starting")

    def advance(self, step: str, done: int, total: int | None) -> None:
        if time.monotonic() - self._updated >= UPDATE_SECONDS:
            # The description is Markdown, and a step may name a user's file.
            name = " ".join(step.replace("`", "'").split())
            self._show(f"`{name}`: {done:,}" + (f" of {total:,}" if total else ""))

    def note(self, message: str) -> None:
        self._logger.warning(message)

    def finished(self, stage: str, seconds: float) -> None:
        self._finished = min(self._finished + 1, self._stages - 1)
        self._show(f"{stage}: done in {seconds:.1f} s")

    def end(self) -> None:
        self._finished = self._stages
        self._await_sender()
        self._show("Done")
        self._await_sender()

    def _show(self, description: str) -> None:
        """Update the bar in the background, unless the last update is still being sent."""
        if self._bar is None or (self._sender and self._sender.is_alive()):
            return
        self._updated = time.monotonic()
        update = (self._send, 100 * self._finished / self._stages, description)
        self._sender = threading.Thread(target=contextvars.copy_context().run, args=update, daemon=True)
        self._sender.start()

    def _send(self, percent: float, description: str) -> None:
        with suppress(httpx.HTTPError), temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
            update_progress_artifact(self._bar, percent, description)

    def _await_sender(self) -> None:
        if self._sender:
            self._sender.join(UPDATE_SECONDS)
