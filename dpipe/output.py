"""Writing a file for the user, all of it or none."""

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
    if not target.parent.is_folder() and isinstance(target, LocalLocation):
        raise InputError(f"There is no folder {target.parent} for the output. Make it, or name another.")
    with cleanup_on_signal(), target.writing() as draft:
        yield draft
