"""A store's files in a folder, which may be on a shared file system."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from dpipe_storage.files import PIECE_BYTES, Stat, StoreError

if TYPE_CHECKING:
    from zarr.abc.store import Store as ZarrStore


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

    def create(self, key: str, data: bytes) -> bool:
        target = self._root / key
        if target.exists():
            return False
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        with self._writing():
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(data)
                _flush(draft)
                os.link(draft, target)
            except FileExistsError:
                # On NFS a link whose answer was lost is sent again, and then meets itself.
                if not draft.samefile(target):
                    return False
            finally:
                draft.unlink(missing_ok=True)
            self._flush_parents(target)
        return True

    def names(self, folder: str) -> list[str]:
        return sorted(path.name for path in (self._root / folder).glob("[!.]*"))

    def walk(self, folder: str) -> dict[str, Stat]:
        top, found = self._root / folder, {}
        paths = [Path(parent, name) for parent, _, names in os.walk(top) for name in names if name[0] != "."]
        for path in [top] if top.is_file() else paths:
            # A running fit deletes its scratch files.
            with suppress(FileNotFoundError):
                status = path.stat()
                found[path.relative_to(self._root).as_posix()] = Stat(status.st_size, status.st_mtime)
        return found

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
    def zarr(self, key: str, *, read_only: bool = False) -> Iterator["ZarrStore"]:
        from zarr.storage import LocalStore

        with self._writing():
            yield LocalStore(self._root / key, read_only=read_only)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise StoreError(
                f"The disk of {self._root} is full. The served version stands. Make room, for instance with "
                "`dpipe prune`, and run this again: it skips the stages that had finished."
            ) from error

    def _flush_parents(self, path: Path) -> None:
        for parent in path.relative_to(self._root).parents:
            _flush(self._root / parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
