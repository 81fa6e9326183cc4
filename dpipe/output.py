"""Writing a file for the user, all of it or none."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dpipe.errors import InputError
from dpipe.location import LocalLocation, Location
from dpipe.signals import cleanup_on_signal


@contextmanager
def whole_file(target: Location | Path) -> Iterator[Path]:
    """A draft to write, which takes the file's place if the block ends without an error."""
    target = Location.at(target)
    # In a bucket this also finds wrong credentials or a wrong name before the work is done.
    has_folder = target.parent.is_folder()
    with cleanup_on_signal():
        if not isinstance(target, LocalLocation):
            writing = target.writing()
        elif not has_folder:
            raise InputError(f"There is no folder {target.parent} for the output. Make it, or name another.")
        else:
            writing = _replacing(target.path)
        with writing as draft:
            yield draft


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A link stays a link, and a private file stays private. A pipe or a device is written to directly."""
    if path.exists() and not path.is_file():
        yield path
        return
    if _is_standard_output(path):
        raise InputError(f"{path} is where standard output goes. Leave out --output, or name another file.")
    with LocalLocation(os.path.realpath(path)).writing() as draft:
        if path.is_file():
            draft.touch(stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR)
        yield draft


def _is_standard_output(path: Path) -> bool:
    """Replacing that file would lose what the shell has appended to it, and whatever it appends later."""
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False
