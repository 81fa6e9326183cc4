"""Checking files against their checksums, without Zarr."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import google_crc32c
import msgspec

from dpipe_storage.backends.files import DamagedError, Stat
from dpipe_storage.descriptions import CHECKSUM_BYTES, describe
from dpipe_storage.names import DESCRIPTION, is_of_array
from dpipe_storage.store import Store

# The CRC-32C of any bytes followed by their own.
SOUND_CHECKSUM = 0x48674BC7


@dataclass(frozen=True)
class Damage:
    key: str
    problem: str


def checksum_of(data: bytes) -> bytes:
    """What ends the file of a chunk with these bytes."""
    return int(google_crc32c.value(data)).to_bytes(CHECKSUM_BYTES, "little")


def is_sound(pieces: Iterable[bytes]) -> bool:
    checksum = 0
    for piece in pieces:
        checksum = google_crc32c.extend(checksum, piece)
    return checksum == SOUND_CHECKSUM


def find_damage(store: Store, folder: str) -> Iterator[Damage]:
    """Check every array below a folder. This cannot notice an array that is missing altogether."""
    return damage_among(store, store.files.walk(folder))


def damage_among(store: Store, present: dict[str, Stat]) -> Iterator[Damage]:
    for array in sorted({key.rpartition("/")[0] for key in present if is_of_array(key)}):
        yield from _of_array(store, array, present)


def damaged_record(store: Store, key: str) -> Iterator[Damage]:
    try:
        store.read(key, msgspec.Raw)
    except DamagedError:
        yield Damage(key, "cannot be read, or fails its checksum" if store.has(key) else "is missing")


def _of_array(store: Store, folder: str, present: dict[str, Stat]) -> Iterator[Damage]:
    key = f"{folder}/{DESCRIPTION}"
    try:
        array = describe(store, folder, store.bytes_of(key))
    except FileNotFoundError:
        yield Damage(key, "is missing")
        return
    except DamagedError:
        yield Damage(key, "is not as it was written")
        return
    for chunk in (f"{folder}/{name}" for name in array.chunks()):
        try:
            if not is_sound(store.files.pieces(chunk)):
                yield Damage(chunk, "fails its checksum")
            elif chunk in present and not array.fits(present[chunk].size):
                yield Damage(key, "does not agree with the array's chunks")
                return
        except FileNotFoundError:
            yield Damage(chunk, "is missing")
