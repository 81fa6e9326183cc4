"""The operations that a store needs on its files. A key is a relative path with forward slashes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Protocol

PIECE_BYTES = 1 << 20


class StoreError(OSError):
    """A store is missing, damaged, full or too new, or a bucket is out of reach.

    Examples:
        >>> try:
        ...     dpipe.open("nowhere")
        ... except dpipe.StoreError:
        ...     print("No store")
        No store
    """


class DamagedError(StoreError):
    """A file is missing, or is not as it was written."""


class DeniedError(StoreError):
    """A bucket refuses the credentials."""


class ConditionError(StoreError):
    """An object in a bucket has been created or replaced since it was last seen."""


class PrunedError(StoreError):
    """The version that is being read has been pruned. Call `refresh()` to move to the served version.

    Examples:
        >>> base, situation = dpipe.open("store"), {"Level": "High"}
        >>> try:
        ...     decision = base.decide(situation)
        ... except dpipe.PrunedError:
        ...     base.refresh()
        ...     decision = base.decide(situation)
    """


@dataclass(frozen=True)
class Stat:
    size: int
    modified: float
    tag: str = ""  # changes when the file does


class Files(Protocol):
    """A place for files. Hidden files are never listed, and a missing one raises FileNotFoundError."""

    def has(self, key: str) -> bool: ...

    def pieces(self, key: str) -> Iterator[bytes]:
        """Yield a file's bytes, bypassing any cache."""

    def open(self, key: str) -> BinaryIO:
        """Open a file that never changes. It is on a local disk, so it can be memory-mapped."""

    def forget(self, key: str) -> None:
        """Drop any cached copy, so that `open` fetches the file again."""

    def create(self, key: str, data: bytes) -> bool:
        """Write a new file durably, or return False if it exists. Of racing writers, exactly one wins."""

    def put(self, key: str, data: bytes) -> None:
        """Write or replace a whole file. It is durable only after `make_durable`."""

    def forget_all(self) -> None:
        """Empty this machine's cache."""

    def names(self, folder: str, beginning: str = "") -> list[str]:
        """Return the sorted names of the files and folders directly inside a folder, that begin so."""

    def walk(self, folder: str) -> dict[str, Stat]:
        """Return the size and time of every file below a folder, by key. A file's key gives that file."""

    def make_durable(self, folder: str) -> None:
        """Flush a folder's files to disk. Call this before writing a record that names the folder."""

    def remove(self, key: str) -> None:
        """Delete a folder or a file, if it exists."""

    def free_bytes(self) -> float: ...
