"""A store's address, its format number and its create-only JSON records."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self, get_args

import google_crc32c
import msgspec

from dpipe_storage.backends.files import DamagedError, Files, StoreError
from dpipe_storage.backends.folder import Folder
from dpipe_storage.backends.service import is_bucket_url
from dpipe_storage.names import DESCRIPTION, PENDING, is_draft_name
from dpipe_storage.records import LOWEST_FORMAT, NEWEST_FORMAT, Record, decode_record, encode_record, too_new

__all__ = ["MARKER", "Record", "Store", "StoreError", "fresh_name", "top_folder"]

Draft = Literal["batch", "retired", "edition", "successions"]

MARKER = "dpipe.json"
ROSTER = "team.json"  # a folder of agents' stores has this instead

MEND = "Run `dpipe verify --mend` on the store."
REFIT = "Run `dpipe refit --full` on the store, which builds a sound version, and then `dpipe verify --mend`."
FINISH_ERASURE = "Run `dpipe withdraw --erase` on the store to finish the erasure."
RESTORE = "Restore that file from a backup, or fit your tables into a new store."
DISCARD = (
    "Restore that file from a backup. To give up the records in it, delete it and the empty file of the same "
    "name under `receipts`."
)
# These files can be rebuilt from the log, the batches' chunks and the recorded decisions.
REDUNDANT = re.compile(
    r"dpipe\.json|(checkpoints|indexes)/.*|batches/.*/(zarr|tables|profiles[^/]*)\.json|decisions/.*/states\.json"
)


@dataclass(frozen=True)
class Marker:
    format: int


@dataclass(frozen=True)
class Sealed:
    """A record with its checksum and its own format, since a later release may add to an older store."""

    format: int
    crc32c: int
    record: msgspec.Raw


@dataclass(frozen=True)
class Store:
    """The address of a store: a folder, or a prefix in a bucket. It holds no credentials."""

    root: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        """Return a store's address, without checking that a store is there."""
        if "://" not in (text := str(location)):
            return cls(str(Path(location).expanduser().resolve()))
        # The URL is not repeated, since it may hold a secret.
        if not is_bucket_url(text) or re.search("[?#@]", text):
            raise StoreError(
                "A store is a folder, or a URL like s3://bucket/prefix, gs://bucket/prefix or "
                "az://container/prefix with nothing else in it. Credentials go in the environment."
            )
        return cls(text.rstrip("/"))

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> Self:
        store = cls.at(location)
        if not store.has(MARKER):
            if store.has(ROSTER):
                raise StoreError(
                    f"{location} is a team of agents. Open it with dpipe.open_team, or name one agent's "
                    f"store, such as {store.root}/agent-1."
                )
            if store.is_logged():
                raise store.damaged(MARKER, "is missing")
            found = (
                f"it has no {MARKER}" if store.files.names("") else "there is no such folder, or it is empty"
            )
            found = "it is a file, and the store comes before any file" if store._is_file else found
            raise StoreError(
                f"{location} is not a dpipe store: {found}. Check the path, or make a store in a new "
                "folder with `dpipe fit STORE FILE --action COLUMN`."
            )
        written = store._decode(MARKER, Marker).format
        store._check_format(MARKER, written)
        if written > LOWEST_FORMAT:
            raise store.damaged(MARKER, f"has the format {written}, which only records have")
        return store

    @classmethod
    def create(cls, location: str | os.PathLike[str]) -> Self:
        """Open a store, or make one where there is nothing or an empty folder."""
        store = cls.at(location)
        if store.is_vacant():
            marker = _formatted(Marker(LOWEST_FORMAT))
            store.files.create(MARKER, marker)
            if store.files.create(MARKER, marker + b"\n"):
                store.remove(MARKER)
                raise StoreError(
                    f"{store.root} ignores conditional writes, so two writers could lose "
                    "each other's rows. Use a service that has them."
                )
        return cls.open(location)

    @classmethod
    @contextmanager
    def creating(cls, location: str | os.PathLike[str]) -> Iterator[Self]:
        """Open a store for writing batches. A new store gets its marker only if the block raises no error."""
        store = cls.at(location)
        folders = [] if store.is_remote else ["batches"] if store.has("") else ["batches", ""]
        try:
            yield store if store.is_vacant() else cls.open(location)
        except BaseException:
            # `rmdir` leaves a folder in which another writer has put something.
            for folder in folders:
                with suppress(OSError):
                    store.path(folder).rmdir()
            raise
        cls.create(location)

    @property
    def is_remote(self) -> bool:
        return "://" in self.root

    @property
    def files(self) -> Files:
        return _files(self.root)

    def is_logged(self) -> bool:
        """Tell whether a log has begun here, which identifies a store even if its marker is lost."""
        return self._first_format() is not None

    def mark(self) -> None:
        """Write the marker again."""
        self.files.put(MARKER, _formatted(Marker(1 if self._first_format() == 1 else LOWEST_FORMAT)))

    def is_vacant(self) -> bool:
        """Tell whether the folder is empty, apart from draft batches."""
        return (
            not self._is_file
            and set(self.files.names("")) <= {"batches"}
            and all(name.partition("-")[0] in get_args(Draft) for name in self.files.names("batches"))
        )

    def path(self, key: str) -> Path:
        assert not self.is_remote
        return Path(self.root, key)

    def has(self, key: str) -> bool:
        return self.files.has(key)

    def size(self, folder: str) -> int:
        return sum(file.size for file in self.files.walk(folder).values())

    def read(self, key: str, kind: type[Record]) -> Record:
        sealed = self._decode(key, Sealed)
        if sealed.format < 1 or _checksum(sealed.record, sealed.format) != sealed.crc32c:
            self._check_format(key, sealed.format)
            raise self.damaged(key, "fails its checksum")
        record = decode_record(f"{self.root}/{key}", sealed.record, kind)
        if sealed.format > NEWEST_FORMAT:
            raise too_new(f"{self.root}/{key}", f"store format {sealed.format}")
        return record

    def format_of(self, key: str) -> int | None:
        """Return the format that a record states, or None if the record cannot be read."""
        try:
            return self._decode(key, Sealed).format
        except DamagedError:
            return None

    def bytes_of(self, key: str) -> bytes:
        return b"".join(self.files.pieces(key))

    @staticmethod
    def seal(record: object) -> bytes:
        encoded, format = encode_record(record)
        text = msgspec.Raw(encoded)
        return _formatted(Sealed(format, _checksum(text, format), text))

    def write(self, key: str, record: object) -> bool:
        """Create a durable record, or return False if the key is taken. Only one racing writer wins."""
        return self.files.create(key, self.seal(record))

    def replace(self, key: str, record: object) -> None:
        """Write a record in place of another."""
        self.files.put(key, self.seal(record))
        self.files.make_durable(key.rpartition("/")[0])

    def new_draft(self, kind: Draft) -> str:
        """Reserve a folder for a later log entry. Until then, a marker file shows that it is a draft."""
        while True:
            # Among thousands of tables, two may well draw one name.
            folder = fresh_name(f"batches/{kind}")
            if not (self.has(folder + PENDING) or self.has(f"{folder}/{DESCRIPTION}")):
                self.files.put(folder + PENDING, b"")
                return folder

    def remove(self, key: str) -> None:
        """Delete a folder or a file that no record names."""
        self.files.remove(key)
        if is_draft_name(key) and not self.files.walk(key):
            self.files.remove(key + PENDING)

    def damaged(self, key: str, problem: str) -> DamagedError:
        return DamagedError(f"The store {self.root} is damaged: {key} {problem}. {mend_of(key)}")

    @property
    def _is_file(self) -> bool:
        return not self.is_remote and self.path("").is_file()

    def _first_format(self) -> int | None:
        return self.format_of("log/00000001.json") or self.format_of("log-copy/00000001.json")

    def _decode(self, key: str, kind: type[Record]) -> Record:
        try:
            return msgspec.json.decode(self.bytes_of(key), type=kind)
        except (FileNotFoundError, NotADirectoryError):
            raise self.damaged(key, "is missing") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self.damaged(key, f"cannot be read ({error})") from error

    def _check_format(self, key: str, written: int) -> None:
        if written < 1:
            raise self.damaged(key, f"has the format {written}")
        if written > NEWEST_FORMAT:
            # No checksum vouches for this number, so it may also be damage.
            raise DamagedError(
                f"{key} of {self.root} has store format {written}, and this dpipe reads up to "
                f"{NEWEST_FORMAT}. Upgrade dpipe. If no later release has written to the store, run "
                "`dpipe verify` on it."
            )


def fresh_name(prefix: str) -> str:
    """Return a folder name that no other attempt uses."""
    return f"{prefix}-{secrets.token_hex(4)}"


def top_folder(key: str) -> str:
    """Return the batch, the stage's folder or the record that a key belongs to."""
    return "/".join(key.split("/")[:2])


def mend_of(key: str) -> str:
    if REDUNDANT.fullmatch(key):
        return MEND
    if key.startswith(("decisions/", "confirmations/")):
        return DISCARD
    return REFIT if key.startswith(("stages/", "versions/")) else RESTORE


@lru_cache(maxsize=64)
def _files(root: str) -> Files:
    if "://" not in root:
        return Folder(root)
    from dpipe_storage.backends.bucket import Bucket

    return Bucket(root)


# A child must not share its parent's connections.
os.register_at_fork(after_in_child=_files.cache_clear)


def _formatted(record: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=1)


def _checksum(text: msgspec.Raw, format: int) -> int:
    """From format 3 on, it covers the format's number too."""
    number = str(format).encode() if format > 2 else b""
    return int(google_crc32c.value(number + msgspec.json.format(bytes(text), indent=-1)))
