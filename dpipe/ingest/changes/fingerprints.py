"""A hash for each row of a table: of its cells as typed, of its values, or of its id."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.columns import (
    column_or_empty,
    hash_words,
    matches,
    notations_of,
    read_moments,
    read_numbers,
    trimmed,
)
from dpipe.space.hashing import Hashes, mix
from dpipe.space.points import Floats, Ints
from dpipe_storage.experiences.contents import PLAIN, Notation

# A fraction as Python spells it, so that nothing is lost by reading it as a number.
_PLAIN_FRACTION = r"-?(0|[1-9][0-9]*)\.[0-9]*[1-9]|-?[1-9](\.[0-9]*[1-9])?e-[0-9]+"
_LARGEST_EXACT = 2.0**53
_LARGEST_ROUNDED = 2.0**16


@dataclass(frozen=True)
class Fingerprint:
    """One way to hash rows. The store caches the hashes under `subject`."""

    subject: str
    of_piece: Callable[[pa.RecordBatch], Hashes] = field(compare=False)


def of_ids(column: str) -> Fingerprint:
    """Hash each row's id, with 0 for a row that has none."""
    return Fingerprint(f"ids in {column}", lambda piece: hash_words(column_or_empty(piece, column)))


def of_unpadded_ids(column: str) -> Fingerprint:
    """Hash each id that is all digits without its leading zeros, with 0 for any other id."""

    def of_piece(piece: pa.RecordBatch) -> Hashes:
        ids = trimmed(column_or_empty(piece, column))
        hashes: Hashes = hash_words(_unpadded(ids))
        return hashes * matches(ids, "[0-9]+")

    return Fingerprint(f"unpadded ids in {column}", of_piece)


def of_loose_ids(column: str) -> Fingerprint:
    """Hash each id so that those which are equal, or equal but for leading zeros, have one hash."""

    def of_piece(piece: pa.RecordBatch) -> Hashes:
        ids = column_or_empty(piece, column)
        return hash_words(_unpadded(trimmed(ids)) if ids.type == pa.string() else ids)

    return Fingerprint(f"loose ids in {column}", of_piece)


def _unpadded(ids: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(ids, "^0+([0-9])", r"\1")


def of_cells() -> Fingerprint:
    """Hash each row's cells as they were typed, so that any change to any cell changes the hash."""

    def of_piece(piece: pa.RecordBatch) -> Hashes:
        return _sum_cells(piece.column_names, map(_hash_typed, piece.columns), len(piece))

    return Fingerprint("cells", of_piece)


def of_values(columns: Sequence[str]) -> Fingerprint:
    """Hash each row's values, so that saving a table in another format or notation changes no hash."""
    return Fingerprint(
        f"values in {sorted(columns)}",
        lambda piece: _sum_cells(columns, iter(hash_values(piece, columns).T), len(piece)),
    )


def tombstones_of(fingerprint: Fingerprint, hashes: Hashes) -> Hashes:
    """Return what erased rows keep of their hashes. It confirms a guess, but cannot be worked backwards."""
    salted = hashes ^ hash_words(pa.array([fingerprint.subject]))
    tombstones: Hashes = mix(mix(salted)) ^ salted
    return tombstones


def hash_values(piece: pa.RecordBatch, columns: Sequence[str]) -> Hashes:
    """Hash each value in these columns, with 0 for a missing value."""
    notations = notations_of(piece)
    return np.array(
        [_hash_values(column_or_empty(piece, name), notations.get(name, PLAIN)) for name in columns]
    ).T


class HashSet:
    """Distinct hashes, in ascending order, to be looked for among many others."""

    def __init__(self, hashes: Hashes) -> None:
        self._hashes = hashes
        # A table of leading bits rules out most other hashes, far faster than a binary search.
        bits = len(hashes).bit_length() + 3
        self._shift = np.uint64(64 - bits)
        self._present = np.zeros(1 << bits, bool)
        self._present[hashes >> self._shift] = True

    def find(self, hashes: Hashes) -> tuple[Ints, Ints]:
        """Return the rows of `hashes` that are in the set, and their places in it."""
        rows = np.flatnonzero(self._present[hashes >> self._shift])
        places = self._hashes.searchsorted(hashes[rows])
        found = self._hashes.take(places, mode="clip") == hashes[rows]
        return rows[found], places[found]


def _sum_cells(names: Sequence[str], columns: Iterator[Hashes], rows: int) -> Hashes:
    """Sum the filled cells' hashes, so that neither the columns' order nor an empty column matters."""
    total = np.zeros(rows, np.uint64)
    for name, cells in zip(hash_words(pa.array(names, pa.string())), columns, strict=True):
        total += mix(cells ^ name) * (cells != 0)
    return total


def _hash_typed(column: pa.Array) -> Hashes:
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(False).astype(np.float64)
        hashes = _hash_numbers(numbers)
        # An empty cell turns a frame's integers into floats.
        whole = (numbers == np.rint(numbers)) & (np.abs(numbers) < _LARGEST_EXACT)
        hashes[whole] = hash_words(pa.array(numbers[whole].astype(np.int64)))
        return hashes
    hashes = hash_words(column)
    if column.type == pa.string():
        text = trimmed(column)
        fractions = matches(text, _PLAIN_FRACTION)
        hashes[fractions] = _hash_numbers(text.filter(fractions).cast(pa.float64()).to_numpy())
    return hashes


def _hash_values(column: pa.Array, notation: Notation) -> Hashes:
    numbers, is_word = read_numbers(column, notation)
    numbers = numbers.copy()
    if is_word.any():
        numbers[is_word], is_word[is_word] = read_moments(column.filter(is_word), notation)
    if not pa.types.is_floating(column.type):
        is_word |= np.abs(numbers) >= _LARGEST_EXACT
    # Parsers and formats disagree about a fraction's last digits.
    small = np.abs(numbers) < _LARGEST_ROUNDED
    numbers[small] = numbers[small].astype(np.float32)
    large = ~small & (np.abs(numbers) < _LARGEST_EXACT)
    numbers[large] = np.rint(numbers[large] * 1024) / 1024
    hashes = _hash_numbers(numbers + 0.0)
    if is_word.any():
        hashes[is_word] = hash_words(column.filter(is_word))
    return hashes


def _hash_numbers(numbers: Floats) -> Hashes:
    hashes: Hashes = mix(numbers.view(np.uint64)) * ~np.isnan(numbers)
    return hashes
