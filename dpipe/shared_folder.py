"""A temporary folder that forked processes share, and that the last of them removes.

Its users hold a shared `flock` on it. A fork inherits the lock, and the system releases it when the last
process has closed it or died, so a folder that can be locked exclusively is of no use to anyone.
"""

import fcntl
import os
import shutil
import socket
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_open_folders: "weakref.WeakSet[SharedFolder]" = weakref.WeakSet()


class SharedFolder:
    """It lasts until every process that has this object has closed it, dropped it or ended."""

    def __init__(self, parent: str | None = None) -> None:
        # On a network drive, another machine's locks may not show, so its folders have other names.
        prefix = f"dpipe-shared-{socket.gethostname()}."
        place = Path(parent or tempfile.gettempdir()).absolute()
        # A last user that was killed, or left by `os._exit`, could not clean up.
        for folder in place.glob(f"{prefix}*.held"):
            _remove_if_unused(folder)
        # It gets the name that others look for only once it is locked.
        draft = Path(tempfile.mkdtemp(prefix=prefix, dir=place))
        descriptor = os.open(draft, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        self.path = draft.rename(f"{draft}.held")
        self._leave = weakref.finalize(self, _leave, self.path, descriptor)
        _open_folders.add(self)

    def close(self) -> None:
        self._leave()


def close_all_folders() -> None:
    """For a process that is about to end without Python's own clean-up."""
    for folder in list(_open_folders):
        folder.close()


def _leave(folder: Path, descriptor: int) -> None:
    # Unlocking would release the lock of the other processes too. Closing does not.
    with suppress(OSError):
        os.close(descriptor)
    _remove_if_unused(folder)


def _remove_if_unused(folder: Path) -> None:
    # The folder may be locked, gone already, or another user's.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            os.close(descriptor)
