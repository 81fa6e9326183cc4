"""When a process loads the kernels.

Loading takes about half a second and 150 MB, which a script that decides a few situations should not pay. So
NumPy does the work until it has taken that long, and goes on while a thread loads them.
"""

import atexit
import importlib
import logging
import os
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from dpipe.forks import delays_fork

if TYPE_CHECKING:
    from dpipe.compiled.cache import NumbaCache

# The module `kernels.entries`.
Kernels = ModuleType

LOADING_SECONDS = 0.5
SWITCH = "DPIPE_COMPILED"


class Loader:
    def __init__(self) -> None:
        self.kernels: Kernels | None = None
        self._spent = 0.0
        self._thread: threading.Thread | None = None
        self._is_importing = False
        self._is_exiting = False
        self._is_stuck = False

    def kernels_for(self, seconds: float) -> Kernels | None:
        """The kernels, unless NumPy should do this piece of work, for which it needs about so long."""
        if self.kernels is None:
            self._spent += seconds
            if self._spent > LOADING_SECONDS and self._is_wanted() and threading.main_thread().is_alive():
                thread = self._start()
                if seconds > LOADING_SECONDS and _cache().is_filled():
                    thread.join()
        return self.kernels

    def load(self) -> Kernels | None:
        """Wait for the kernels, even if this process must compile them. None if they are off or broken."""
        if self.kernels is None and self._is_wanted():
            _fill_cache_apart()
            self._import()
        return self.kernels

    def _is_wanted(self) -> bool:
        return os.environ.get(SWITCH) != "0" and not self._is_stuck

    def _start(self) -> threading.Thread:
        if (thread := self._thread) is None:
            # Two threads may both get here, and then both import the same module.
            thread = threading.Thread(target=self._import_if_cached, name="dpipe kernels", daemon=True)
            thread.start()
            self._thread = thread
        return thread

    def _import_if_cached(self) -> None:
        """To compile here would hold up the process's other threads, its forks and its exit."""
        if _fill_cache_apart():
            self._import()

    @delays_fork
    def _import(self) -> None:
        self._is_importing = True
        try:
            self.kernels = self.kernels if self._is_exiting else _import_kernels()
        except Exception as error:
            logging.getLogger("dpipe").warning(f"Deciding stays slow, since Numba failed: {error!r}")
        self._is_importing = False

    def _before_exit(self) -> None:
        """A process that exits while LLVM is at work may crash."""
        self._is_exiting = True
        if self._is_importing and self._thread is not None:
            self._thread.join()

    def _after_fork(self) -> None:
        # If the fork could not wait for an import, Numba's locks stay locked, and the child does without.
        self._is_stuck = self._is_importing
        self._thread = None


@delays_fork
def _cache() -> "NumbaCache":
    # Its imports would add a tenth to the time until a process's first decision.
    from dpipe.compiled.cache import NumbaCache, source_digest

    return NumbaCache("dpipe.compiled.kernels", "dpipe.compiled.loading", source_digest())


def _fill_cache_apart() -> bool:
    """Whether the cache is filled, by now."""
    cache = _cache()
    is_filled = delays_fork(cache.is_filled)
    if is_filled():
        return True
    cache.fill_quietly()
    return is_filled()


def _import_kernels() -> Kernels:
    return importlib.import_module("dpipe.compiled.kernels.entries")


def _fill_cache() -> None:
    import fcntl

    cache = _cache()
    cache.receipt().parent.mkdir(parents=True, exist_ok=True)
    with cache.receipt().with_suffix(".lock").open("w") as lock:
        # A server's workers all start at once, and one compiles for the others.
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder = _import_kernels().decide_rows.stats.cache_path
        cache.write_receipt(Path(folder).glob(f"*{cache.revision}*") if folder else ())


LOADER = Loader()
atexit.register(LOADER._before_exit)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=LOADER._after_fork)

if __name__ == "__main__":
    _fill_cache()
