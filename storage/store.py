"""A store's folder: its format number and its create-only JSON records."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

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
            found = "it is a file" if store.path("").is_file() else found
            raise StoreError(
                f"{location} is not a dpipe store: {found}. Check the path, or make a store in a new "
                "folder with `dpipe fit STORE FILE --action COLUMN`."
            )
        written = store.read(MARKER, Marker).format
        if written > FORMAT:
            raise StoreError(
                f"{location} has store format {written}, and this dpipe reads up to {FORMAT}. Upgrade dpipe."
            )
        return store

    @classmethod
    def create(cls, location: str | os.PathLike[str]) -> Self:
        """Open a store, or make one where there is nothing or an empty folder."""
        store = cls.at(location)
        if store.is_vacant():
            store.write(MARKER, Marker(FORMAT))
        return cls.open(location)

    @classmethod
    @contextmanager
    def creating(cls, location: str | os.PathLike[str]) -> Iterator[Self]:
        """As `create`, but a store that this made is taken away again if an error leaves it empty."""
        existed, vacant = cls.at(location).has(""), cls.at(location).is_vacant()
        store = cls.create(location)
        try:
            yield store
        except BaseException:
            # `rmdir` fails where another writer has put something meanwhile.
            with suppress(OSError):
                if vacant and store.has("batches"):
                    store.path("batches").rmdir()
                if vacant:
                    store.path(MARKER).unlink()
                if not existed:
                    store.path("").rmdir()
            raise

    def is_vacant(self) -> bool:
        return not self.path("").is_file() and not any(self.path("").glob("[!.]*"))

    def path(self, key: str) -> Path:
        return Path(self.root, key)

    def has(self, key: str) -> bool:
        return self.path(key).exists()

    def read(self, key: str, kind: type[Record]) -> Record:
        try:
            return msgspec.json.decode(self.path(key).read_bytes(), type=kind)
        except (FileNotFoundError, msgspec.DecodeError) as error:
            raise self.damaged(key, f"cannot be read ({error})") from error

    def write(self, key: str, record: object) -> bool:
        """Create a durable record. False if the key is taken: of racing writers, exactly one wins."""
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
        return StoreError(
            f"The store {self.root} is damaged: {key} {problem}. "
            "Restore that file from a backup, or fit your tables into a new store."
        )

    def _flush_parents(self, path: Path) -> None:
        for parent in path.relative_to(self.root).parents:
            _flush(Path(self.root, parent))


def fresh_name(prefix: str) -> str:
    """A folder name that no other attempt uses."""
    return f"{prefix}-{secrets.token_hex(4)}"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
