"""What a store needs of the place that holds its files. Keys are paths below it, with forward slashes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Protocol

PIECE_BYTES = 1 << 20


class StoreError(OSError):
    """A store is missing, damaged, full, out of reach or too new.

    Examples:
        >>> try:
        ...     dpipe.open("nowhere")
        ... except dpipe.StoreError:
        ...     print("No store")
        No store
    """


class DamagedError(StoreError):
    """A file is missing, or is not as it was written."""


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


class Files(Protocol):
    """Hidden files, such as a file manager leaves, are never listed. A missing file is FileNotFoundError."""

    def has(self, key: str) -> bool: ...

    def pieces(self, key: str) -> Iterator[bytes]:
        """A file's bytes, from where it is kept and never from a cache."""

    def open(self, key: str) -> BinaryIO:
        """A file that will not change, on this machine's disk, so that it can be mapped."""

    def forget(self, key: str) -> None:
        """Have `open` fetch this file again."""

    def create(self, key: str, data: bytes) -> bool:
        """A durable file. False if the key is taken: of racing writers, exactly one wins."""

    def put(self, key: str, data: bytes) -> None:
        """A whole file, in place of any earlier one. It is durable only after `make_durable`."""

    def names(self, folder: str) -> list[str]:
        """Of the files and folders right inside a folder, sorted."""

    def walk(self, folder: str) -> dict[str, Stat]:
        """Every file below a folder by its key, or the file itself."""

    def make_durable(self, folder: str) -> None:
        """Before a record names a folder."""

    def remove(self, key: str) -> None:
        """A folder or a file, if it is there."""

    def free_bytes(self) -> float: ...
