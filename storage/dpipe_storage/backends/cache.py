"""Local copies of what is in buckets, shared by a machine's processes. The least recently used go first."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from dpipe_storage.backends.files import StoreError

DEFAULT_GB = "10"
# The folder is measured again after this share of the limit has been fetched.
SLACK = 0.05
DISK_BLOCK = 4096


def shared_cache() -> "Cache":
    return _cache(os.environ.get("DPIPE_CACHE"), os.environ.get("DPIPE_CACHE_GB") or DEFAULT_GB)


@lru_cache(maxsize=1)
def _cache(folder: str | None, gigabytes: str) -> "Cache":
    try:
        limit = 1e9 * float(gigabytes)
    except ValueError:
        raise StoreError(f"DPIPE_CACHE_GB is {gigabytes!r}. Give a number of gigabytes.") from None
    return Cache(Path(folder or user_cache_path("dpipe"), "objects"), limit)


class Cache:
    def __init__(self, folder: Path, limit: float) -> None:
        self.limit = limit  # in bytes
        self._folder = folder
        self._unmeasured = limit

    def has(self, address: str) -> bool:
        return self._path(address).exists()

    def open(self, address: str, fetch: Callable[[], Iterable[bytes]]) -> BinaryIO:
        path = self._path(address)
        with suppress(FileNotFoundError):
            os.utime(path)
            return path.open("rb")
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._unmeasured > SLACK * self.limit:
            self._evict()
        descriptor, draft = tempfile.mkstemp(dir=self._folder)
        # The file stays readable through this descriptor even if another process evicts it.
        file = os.fdopen(descriptor, "w+b")
        try:
            file.writelines(fetch())
            self._unmeasured += file.tell() + DISK_BLOCK
            file.seek(0)
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            file.close()
            raise
        with suppress(FileNotFoundError):
            Path(draft).replace(path)
        return file

    def forget(self, address: str) -> None:
        self._path(address).unlink(missing_ok=True)

    def clear(self) -> None:
        """A copy's name does not say which store it is of, so all of them go."""
        with suppress(FileNotFoundError):
            for path in self._folder.iterdir():
                path.unlink(missing_ok=True)

    def _path(self, address: str) -> Path:
        return self._folder / hashlib.sha256(address.encode()).hexdigest()

    def _evict(self) -> None:
        self._unmeasured = 0
        copies = []
        held = 0
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                copies.append((path.stat(), path))
        for status, path in sorted(copies, key=lambda copy: -copy[0].st_mtime):
            held += status.st_size + DISK_BLOCK
            if held > self.limit:
                path.unlink(missing_ok=True)
