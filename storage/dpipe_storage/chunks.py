"""An array's files, read without Zarr: its description, its chunks' keys and their checksums."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import google_crc32c
import msgspec

from dpipe_storage.files import DamagedError
from dpipe_storage.store import Store

DESCRIPTION = "zarr.json"
CHECKSUM_BYTES = 4
# The CRC-32C of any bytes followed by their own.
SOUND_CHECKSUM = 0x48674BC7


@dataclass(frozen=True)
class _Grid:
    configuration: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Description:
    """A group has only its type."""

    node_type: str
    shape: tuple[int, ...] = (0,)
    data_type: str = ""
    chunk_grid: _Grid = _Grid({"chunk_shape": (1,)})

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return self.chunk_grid.configuration["chunk_shape"]

    def chunks(self) -> Iterator[str]:
        counts = [math.ceil(size / chunk) for size, chunk in zip(self.shape, self.chunk_shape, strict=True)]
        return (".".join(["c", *map(str, place)]) for place in product(*map(range, counts)))


@dataclass(frozen=True)
class Damage:
    key: str
    problem: str


def is_sound(pieces: Iterable[bytes]) -> bool:
    checksum = 0
    for piece in pieces:
        checksum = google_crc32c.extend(checksum, piece)
    return checksum == SOUND_CHECKSUM


def find_damage(store: Store, folder: str) -> Iterator[Damage]:
    """Reads every file below a folder. An array that has gone whole leaves no trace here."""
    present = store.files.walk(folder)
    for parent in sorted({key.rpartition("/")[0] for key in present if _is_of_zarr(key)}):
        try:
            text = b"".join(store.files.pieces(f"{parent}/{DESCRIPTION}"))
            chunks = [f"{parent}/{name}" for name in msgspec.json.decode(text, type=Description).chunks()]
        except FileNotFoundError:
            yield Damage(f"{parent}/{DESCRIPTION}", "is missing")
            continue
        except (msgspec.DecodeError, ValueError, KeyError, ZeroDivisionError):
            yield Damage(f"{parent}/{DESCRIPTION}", "cannot be read")
            continue
        for chunk in chunks:
            if chunk not in present:
                yield Damage(chunk, "is missing")
            elif not is_sound(store.files.pieces(chunk)):
                yield Damage(chunk, "fails its checksum")


def damaged_record(store: Store, key: str) -> Iterator[Damage]:
    try:
        store.read(key, msgspec.Raw)
    except DamagedError:
        yield Damage(key, "cannot be read, or fails its checksum" if store.has(key) else "is missing")


def _is_of_zarr(key: str) -> bool:
    return (name := key.rpartition("/")[2]) == DESCRIPTION or name.startswith("c.")
