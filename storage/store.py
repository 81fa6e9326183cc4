"""A store's folder: its format number and its create-only JSON records."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import google_crc32c
import msgspec

FORMAT = 1
MARKER = "dpipe.json"

Record = TypeVar("Record")


class StoreError(OSError):
    """A store is missing, damaged or too new."""


@dataclass(frozen=True)
class Marker:
    format: int


@dataclass(frozen=True)
class Sealed:
    """Each record has its own format, since a later release may add to an older store."""

    format: int
    crc32c: int
    record: msgspec.Raw


@dataclass(frozen=True)
class Store:
    """The address of a store. Keys are paths below it, with forward slashes."""

    root: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        """The address alone, whatever is there."""
        if "://" in str(location):
            raise StoreError(f"{location} is a URL, but a store must be a folder. Give a path.")
        return cls(str(Path(location).expanduser().resolve()))

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> Self:
        store = cls.at(location)
        if not store.has(MARKER):
            found = f"it has no {MARKER}" if store.has("") else "there is no such folder"
            found = "it is a file, and the store comes before any file" if store.path("").is_file() else found
            raise StoreError(
                f"{location} is not a dpipe store: {found}. Check the path, or make a store in a new "
                "folder with `dpipe fit STORE FILE --action COLUMN`."
            )
        store._check_format(store.read_plain(MARKER, Marker).format)
        return store

    @classmethod
    def create(cls, location: str | os.PathLike[str]) -> Self:
        """Open a store, or make one where there is nothing or an empty folder."""
        store = cls.at(location)
        if store.is_vacant():
            store._create_file(MARKER, Marker(FORMAT))
        return cls.open(location)

    @classmethod
    @contextmanager
    def creating(cls, location: str | os.PathLike[str]) -> Iterator[Self]:
        """For writing batches. A new store is marked as one only if the block ends without an error."""
        store = cls.at(location)
        existed = store.has("")
        try:
            yield store if store.is_vacant() else cls.open(location)
        except BaseException:
            # `rmdir` leaves a folder in which another writer has put something.
            for folder in ["batches"] if existed else ["batches", ""]:
                with suppress(OSError):
                    store.path(folder).rmdir()
            raise
        cls.create(location)

    def is_vacant(self) -> bool:
        """Whether there is nothing here, but for batches that no store has taken in yet."""
        root = self.path("")
        found = {*root.glob("[!.]*"), *root.glob("batches/*")}
        return not root.is_file() and found <= {root / "batches", *root.glob("batches/batch-*")}

    def path(self, key: str) -> Path:
        return Path(self.root, key)

    def has(self, key: str) -> bool:
        return self.path(key).exists()

    def size(self, folder: str) -> int:
        """The bytes in a folder's files, without those that a file manager hides there."""
        return sum(path.stat().st_size for path in self.path(folder).rglob("[!.]*") if path.is_file())

    def read_plain(self, key: str, kind: type[Record]) -> Record:
        """JSON that is not one of the store's own records."""
        try:
            return msgspec.json.decode(self.path(key).read_bytes(), type=kind)
        except (FileNotFoundError, msgspec.DecodeError) as error:
            raise self.damaged(key, f"cannot be read ({error})") from error

    def read(self, key: str, kind: type[Record]) -> Record:
        sealed = self.read_plain(key, Sealed)
        self._check_format(sealed.format)
        if _checksum(sealed.record) != sealed.crc32c:
            raise self.damaged(key, "fails its checksum")
        return msgspec.json.decode(sealed.record, type=kind)

    def write(self, key: str, record: object) -> bool:
        """Create a durable record. False if the key is taken: of racing writers, exactly one wins."""
        text = msgspec.Raw(msgspec.json.encode(record))
        return self._create_file(key, Sealed(FORMAT, _checksum(text), text))

    def _create_file(self, key: str, record: object) -> bool:
        target = self.path(key)
        if target.exists():
            return False
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        try:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(record), indent=1))
            _flush(draft)
            os.link(draft, target)
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        self._flush_parents(target)
        return True

    def make_durable(self, folder: str) -> None:
        """Flush a folder to disk, before a record names it. Zarr itself never does."""
        top = self.path(folder)
        for path in [*top.rglob("*"), top]:
            _flush(path)
        self._flush_parents(top)

    def remove(self, folder: str) -> None:
        """Delete a folder that no record names."""
        shutil.rmtree(self.path(folder), ignore_errors=True)

    def damaged(self, key: str, problem: str) -> StoreError:
        mend = "Restore that file from a backup, or fit your tables into a new store."
        if key.startswith("stages/") and key.count("/") > 1:
            mend = "Delete that file if it is there, and run `dpipe fit` on the store to build it again."
        return StoreError(f"The store {self.root} is damaged: {key} {problem}. {mend}")

    def _check_format(self, written: int) -> None:
        if written > FORMAT:
            raise StoreError(
                f"{self.root} has store format {written}, and this dpipe reads up to {FORMAT}. Upgrade dpipe."
            )

    def _flush_parents(self, path: Path) -> None:
        for parent in path.relative_to(self.root).parents:
            _flush(Path(self.root, parent))


def fresh_name(prefix: str) -> str:
    """A folder name that no other attempt uses."""
    return f"{prefix}-{secrets.token_hex(4)}"


def _checksum(text: msgspec.Raw) -> int:
    return int(google_crc32c.value(msgspec.json.format(bytes(text), indent=-1)))


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
