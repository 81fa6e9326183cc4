"""Forking at any moment, as gunicorn, Celery and `multiprocessing` do.

A child has only the thread that forked, so a lock that another thread held stays locked for ever: ours,
Python's on a module that is being imported, or a library's. A fork therefore waits for the calls under way.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cached_property, wraps
from typing import ParamSpec, TypeVar
from weakref import WeakSet

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A call may be waiting for the thread that forks, or be deciding a very large table.
LONGEST_WAIT_SECONDS = 5.0
POLL_SECONDS = 0.001


class Lock:
    """A lock that is free in a forked child. It suits state that changes in one assignment."""

    def __init__(self) -> None:
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: WeakSet[Lock] = WeakSet()
_forking = Lock()
_threads_in_calls: set[int] = set()


def delays_fork(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A fork by another thread waits until this function has returned."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        thread = threading.get_ident()
        if thread in _threads_in_calls:
            return function(*arguments, **keywords)
        try:
            with _forking:
                _threads_in_calls.add(thread)
            return function(*arguments, **keywords)
        finally:
            _threads_in_calls.discard(thread)

    return call


def _wait_for_calls() -> None:
    _forking.__enter__()
    limit = time.monotonic() + LONGEST_WAIT_SECONDS
    while _threads_in_calls - {threading.get_ident()} and time.monotonic() < limit:
        time.sleep(POLL_SECONDS)


def _free_locks() -> None:
    _threads_in_calls.intersection_update({threading.get_ident()})
    for lock in _locks:
        lock.reset()
    if sys.version_info < (3, 12):
        # There each cached property has a lock, which all the instances of its class share.
        modules = [module for name, module in sys.modules.items() if name.startswith("dpipe") and module]
        classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
        for member in (member for each in classes for member in vars(each).values()):
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(before=_wait_for_calls, after_in_parent=_forking.__exit__, after_in_child=_free_locks)
