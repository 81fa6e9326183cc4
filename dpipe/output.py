"""Writing a file for the user, all of it or none."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dpipe.errors import InputError
from dpipe.signals import cleanup_on_signal


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the file's place if the block ends without an error."""
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} for the output. Name one on this machine.")
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    with cleanup_on_signal():
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
