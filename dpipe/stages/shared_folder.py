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


class SharedFolder:
    """It lasts as long as this object does in any process."""

    def __init__(self) -> None:
        # On a network drive, another machine's locks may not show, so its folders have other names.
        prefix = f"dpipe-shared-{socket.gethostname()}."
        # A last user that was killed, or left by `os._exit`, could not clean up.
        for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*.held"):
            _remove_if_unused(folder)
        # It gets the name that others look for only once it is locked.
        draft = Path(tempfile.mkdtemp(prefix=prefix))
        descriptor = os.open(draft, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        self.path = draft.rename(f"{draft}.held")
        weakref.finalize(self, _leave, self.path, descriptor)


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
