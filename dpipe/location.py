"""Where a user's file or folder is: on this machine, or in a bucket."""

import glob
import os
import posixpath
import re
import secrets
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, Self

from dpipe.errors import InputError
from dpipe_storage.backends.files import Stat
from dpipe_storage.backends.service import is_bucket_url

if TYPE_CHECKING:
    from dpipe_storage.backends.bucket import Bucket


@dataclass(frozen=True)
class Location(ABC):
    """A path or a URL. It holds no credentials and no connection, so it can be sent to a worker."""

    address: str

    @staticmethod
    def at(name: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(name, Location):
            return name
        if "://" not in (text := os.fspath(name)):
            return LocalLocation(str(Path(text).expanduser()))
        # The URL is not repeated, since it may hold a secret.
        if not is_bucket_url(text):
            raise InputError(
                "A file is a path, or a URL like s3://bucket/key, gs://bucket/key or az://container/key with "
                "nothing else in it. Credentials go in the environment."
            )
        return BucketLocation(text.rstrip("/"))

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "Location":
        return Location.at(posixpath.join(self.address, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.address)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    @abstractmethod
    def parent(self) -> "Location":
        """The folder above. That of a root or of a bucket is itself."""

    @abstractmethod
    def absolute(self) -> Self: ...

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool:
        """In a bucket, a folder exists only while something is in it."""

    @abstractmethod
    def stat(self) -> Stat:
        """Return the file's size, time and tag, or raise FileNotFoundError."""

    @abstractmethod
    def pinned(self) -> Self:
        """Return the file as it is now. In a bucket, a read then fails if the file has been replaced."""

    @abstractmethod
    def files(self) -> "list[Location]":
        """Return the files at any depth below this folder, pinned and sorted."""

    @abstractmethod
    def glob(self, pattern: str) -> "list[Location]":
        """Return the files and folders below this one that match a shell's pattern, pinned and sorted."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """Open the file for seekable reading. From a bucket, only the ranges that are read are fetched."""

    @abstractmethod
    def on_disk(self) -> AbstractContextManager[Path]:
        """The file or a copy of it, for a library that needs a path."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Path]:
        """A draft to write, which takes the file's place if the block ends without an error."""

    @abstractmethod
    def move(self, target: "Location") -> None: ...

    @abstractmethod
    def remove(self) -> None:
        """Delete the file, if it exists. In a bucket, one that has replaced a pinned file stays."""

    def is_same_file(self, other: object) -> bool:
        return self == other

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write_bytes(self, data: bytes) -> None:
        with self.writing() as draft:
            draft.write_bytes(data)


@dataclass(frozen=True)
class LocalLocation(Location):
    @property
    def path(self) -> Path:
        return Path(self.address)

    @property
    def parent(self) -> Location:
        return LocalLocation(str(self.path.parent))

    def absolute(self) -> Self:
        return type(self)(str(self.path.absolute()))

    def is_file(self) -> bool:
        return self.path.is_file()

    def is_folder(self) -> bool:
        return self.path.is_dir()

    def is_same_file(self, other: object) -> bool:
        return isinstance(other, LocalLocation) and self.is_file() and self.path.samefile(other.path)

    def stat(self) -> Stat:
        status = self.path.stat()
        return Stat(status.st_size, status.st_mtime, f"{status.st_ino} {status.st_ctime_ns}")

    def pinned(self) -> Self:
        return self

    def files(self) -> list[Location]:
        return [LocalLocation(str(path)) for path in sorted(self.path.rglob("*")) if path.is_file()]

    def glob(self, pattern: str) -> list[Location]:
        names = glob.glob(pattern, root_dir=self.path, recursive=True)  # noqa: PTH207
        return [LocalLocation(str(path)) for path in sorted(self.path / name for name in names)]

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    def on_disk(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{self.name}.{secrets.token_hex(4)}")
        try:
            yield draft
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    def move(self, target: Location) -> None:
        Path(target.parent.address).mkdir(exist_ok=True)
        self.path.rename(target.address)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class BucketLocation(Location):
    seen: Stat | None = field(default=None, compare=False)  # the state to which it is pinned

    @property
    def parent(self) -> Location:
        return BucketLocation(posixpath.dirname(self.address) if self._key else self.address)

    def absolute(self) -> Self:
        return self

    def is_file(self) -> bool:
        if self.seen:
            return True
        stat = self._bucket.stat(self._key) if self._key else None
        # Some tools mark a folder with an empty object of the same name.
        return stat is not None and bool(stat.size or not self.is_folder())

    def is_folder(self) -> bool:
        return not self.seen and any(self._bucket.entries(self._below, "/"))

    def stat(self) -> Stat:
        if stat := self.seen or (self._key and self._bucket.stat(self._key)):
            return stat
        raise FileNotFoundError(2, "No such file", self.address)

    def pinned(self) -> Self:
        return type(self)(self.address, self.stat())

    def files(self) -> list[Location]:
        entries = self._bucket.entries(self._below)
        return self._sorted({key: stat for key, stat in entries if key and not key.endswith("/")})

    def glob(self, pattern: str) -> list[Location]:
        prefix = re.split(r"[*?[]", pattern)[0]
        is_deep = "/" in pattern.removeprefix(prefix) or "**" in pattern
        found: dict[str, Stat | None] = {}
        for key, stat in self._bucket.entries(self._below + prefix, None if is_deep else "/"):
            names = key.removeprefix(self._below).split("/")
            for depth in range(1, len(names) + bool(names[-1])):
                if _matches(names[:depth], pattern.split("/")):
                    found[self._below + "/".join(names[:depth])] = stat if depth == len(names) else None
        return self._sorted(found)

    def open(self) -> BinaryIO:
        return self._bucket.open_by_ranges(self._key, self.stat())

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        with self._draft() as copy:
            with self.open() as file, copy.open("wb") as target:
                shutil.copyfileobj(file, target)
            yield copy

    @contextmanager
    def writing(self) -> Iterator[Path]:
        bucket = self._bucket
        with self._draft() as draft:
            yield draft
            with draft.open("rb") as file:
                bucket.upload(self._key, file)

    def move(self, target: Location) -> None:
        with target.writing() as draft, self.open() as file, draft.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        self.remove()

    def remove(self) -> None:
        self._bucket.delete(self._key, self.seen.tag if self.seen else "")

    @property
    def _root(self) -> str:
        return "/".join(self.address.split("/")[:3])

    @property
    def _key(self) -> str:
        return self.address[len(self._root) + 1 :]

    @property
    def _below(self) -> str:
        return f"{self._key}/" if self._key else ""

    @property
    def _bucket(self) -> "Bucket":
        from dpipe_storage.backends.bucket import Bucket

        return Bucket(self._root)

    def _sorted(self, found: dict[str, Stat | None]) -> list[Location]:
        keys = sorted(found, key=lambda key: key.split("/"))
        return [BucketLocation(f"{self._root}/{key}", found[key]) for key in keys]

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="dpipe-") as folder:
            yield Path(folder, f"draft{self.suffix}")


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """As in a shell, ** spans any folders, and a wildcard does not match a hidden name."""
    if not names or not patterns:
        return not names and not patterns
    if names[0].startswith(".") and not patterns[0].startswith("."):
        return False
    if patterns[0] == "**":
        return _matches(names, patterns[1:] or ["*"]) or _matches(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
