"""A store's files in a folder, which may be on a shared file system."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dpipe_storage.backends.files import PIECE_BYTES, Stat, StoreError

ABSENT = (FileNotFoundError, NotADirectoryError)


class Folder:
    def __init__(self, root: str) -> None:
        self._root = Path(root)

    def has(self, key: str) -> bool:
        return (self._root / key).exists()

    def pieces(self, key: str) -> Iterator[bytes]:
        with self.open(key) as file:
            while piece := file.read(PIECE_BYTES):
                yield piece

    def open(self, key: str) -> BinaryIO:
        return (self._root / key).open("rb")

    def forget(self, key: str) -> None:
        """Nothing is cached."""

    def forget_all(self) -> None:
        """Nothing is cached."""

    def create(self, key: str, data: bytes) -> bool:
        target = self._root / key
        if target.exists():
            return False
        with self._writing():
            with _draft(target, data) as draft:
                _flush(draft)
                try:
                    os.link(draft, target)
                except FileExistsError:
                    # On NFS a link whose answer was lost is sent again, and then finds its own file.
                    if not draft.samefile(target):
                        return False
            self._flush_parents(target)
        return True

    def put(self, key: str, data: bytes) -> None:
        with self._writing(), _draft(self._root / key, data) as draft:
            draft.replace(self._root / key)

    def names(self, folder: str, beginning: str = "") -> list[str]:
        # `glob` would take a folder that cannot be read for an empty one.
        try:
            names = os.listdir(self._root / folder)  # noqa: PTH208
        except ABSENT:
            return []
        return sorted(name for name in names if name.startswith(beginning) and name[0] != ".")

    def walk(self, folder: str) -> dict[str, Stat]:
        return {key: Stat(status.st_size, status.st_mtime) for key, status in self._statuses(folder)}

    def make_durable(self, folder: str) -> None:
        top = self._root / folder
        with self._writing():
            top.mkdir(parents=True, exist_ok=True)
            for path in [*top.rglob("*"), top]:
                _flush(path)
            self._flush_parents(top)

    def remove(self, key: str) -> None:
        if (path := self._root / key).is_file():
            path.unlink(missing_ok=True)
        shutil.rmtree(path, ignore_errors=True)

    def free_bytes(self) -> float:
        return shutil.disk_usage(next(p for p in [self._root, *self._root.parents] if p.exists())).free

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise StoreError(
                f"The disk of {self._root} is full. Make room, for instance with `dpipe prune`, and run "
                "this again: it skips the stages that had finished."
            ) from error

    def _statuses(self, key: str) -> Iterator[tuple[str, os.stat_result]]:
        # A running fit deletes its scratch files.
        with suppress(*ABSENT):
            path = self._root / key
            status = path.stat()
            if not stat.S_ISDIR(status.st_mode):
                yield key, status
                return
            with os.scandir(path) as entries:
                listed = [entry for entry in entries if entry.name[0] != "."]
            for entry in listed:
                # A link to a folder may lead out of the store, or round in a circle.
                if not (entry.is_symlink() and entry.is_dir()):
                    yield from self._statuses(f"{key}/{entry.name}" if key else entry.name)

    def _flush_parents(self, path: Path) -> None:
        for parent in path.relative_to(self._root).parents:
            _flush(self._root / parent)


@contextmanager
def _draft(target: Path, data: bytes) -> Iterator[Path]:
    """Write the data to a hidden file beside the target, so that nobody reads a half-written file."""
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(data)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
