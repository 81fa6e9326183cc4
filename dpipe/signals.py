"""Cleaning up before SIGTERM or SIGHUP ends the process."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from dpipe.shared_folder import close_all_folders


@contextmanager
def cleanup_on_signal() -> Iterator[None]:
    """A signal that would end the process at once first unwinds this block, as Ctrl-C does.

    The process then ends by that signal. A signal that the program handles or ignores is left to it.
    """
    received: list[int] = []

    def unwind(number: int, _: FrameType | None) -> None:
        received.append(number)
        # A second signal must not cut short the clean-up after the first.
        if len(received) == 1 or sys.exception() is None:
            raise SystemExit(128 + number)

    taken = _unhandled_signals()
    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        if received:
            _prepare_to_end()
        for number in taken:
            if signal.getsignal(number) is unwind:
                signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def _unhandled_signals() -> list[signal.Signals]:
    # Python lets only its main thread set handlers.
    if threading.current_thread() is not threading.main_thread():
        return []
    return [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) is signal.SIG_DFL]


def _prepare_to_end() -> None:
    close_all_folders()
    for stream in (sys.stdout, sys.stderr):
        # After SIGHUP there may be no terminal to write to.
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
