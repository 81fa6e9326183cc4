"""A journal: rows that many processes append at once, without the log and without locks.

Rows lie in segments, which are Parquet files in the folder of the hour in which they were written. A segment
never changes. Its successor is written first, so a row may lie in two files, but never in none.

A segment's receipt is an empty file in another folder. It is written after the segment and deleted before it,
so a receipt without its segment shows a loss.
"""

import re
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dpipe_storage.backends.files import DamagedError
from dpipe_storage.store import Store

JournalName = Literal["decisions", "confirmations"]

HOUR_SECONDS = 3600
# An hour is closed so long after its end. That allows for retried writes, and for clocks that differ.
CLOSING_SECONDS = 900
MERGED_AT_ONCE = 8
# A segment of this size in memory is not merged again.
FULL_BYTES = 1 << 21
RECEIPTS = "receipts"

_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_SEGMENT = re.compile(r".*/(\d+)-(\d+)-[0-9a-f]{8}-([0-9a-f]{8})\.parquet")


@dataclass(frozen=True)
class Segment:
    """All of this is in the file's name."""

    key: str
    rows: int
    size: int  # in memory
    checksum: int


@dataclass(frozen=True)
class Journal:
    """Its tables have the columns `id` and `time`, which together identify a row. Hours count from 1970."""

    store: Store
    name: JournalName

    def folder(self, hour: int) -> str:
        return f"{self.name}/{datetime.fromtimestamp(hour * HOUR_SECONDS, UTC):%Y-%m-%d/%H}"

    def hours(self, first: int = 0, *, newest_first: bool = False) -> Iterator[int]:
        """Yield the hours from `first` on that have a folder."""
        return self._hours_in(self.name, first, newest_first=newest_first)

    def _hours_in(self, root: str, first: int = 0, *, newest_first: bool = False) -> Iterator[int]:
        days = list(filter(_DAY.fullmatch, self.store.files.names(root)))
        for day in sorted(days, reverse=newest_first):
            midnight = hour_of(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
            if midnight + 24 > first:
                names = self.store.files.names(f"{root}/{day}")
                own = [midnight + int(name) for name in names if re.fullmatch(r"\d\d", name)]
                yield from sorted((hour for hour in own if hour >= first), reverse=newest_first)

    def segments(self, hour: int) -> list[Segment]:
        folder = self.folder(hour)
        found = (_SEGMENT.fullmatch(f"{folder}/{name}") for name in self.store.files.names(folder))
        return [Segment(each[0], int(each[1]), int(each[2]), int(each[3], 16)) for each in found if each]

    def append(self, table: pa.Table) -> None:
        """Write rows durably."""
        while True:
            self._write(hour := hour_of(time.time()), table)
            # A closed hour may have been indexed without these rows.
            if hour >= first_open_hour():
                break
        # The rows stand, so this must not look like a failure.
        with suppress(OSError):
            self._merge_similar(hour)

    def read(self, segment: Segment, columns: Sequence[str] | None = None) -> pa.Table:
        """It raises FileNotFoundError if the segment has been replaced since it was listed."""
        return self._open(segment).read(columns, use_threads=False)

    def find(self, hour: int, ids: pa.Array) -> Iterator[pa.Table]:
        """Yield the rows of an hour that have one of these ids. Of most segments, only ids are decoded."""
        for _, file in self._open_all(hour):
            is_wanted = pc.is_in(file.read(["id"], use_threads=False)["id"], ids)
            if pc.any(is_wanted).as_py():
                yield file.read(use_threads=False).filter(is_wanted)

    def scan(
        self, hour: int, columns: Sequence[str] | None = None, *, skips_damaged: bool = False
    ) -> Iterator[tuple[Segment, pa.Table]]:
        """Yield every row of an hour at least once, even while its segments are being replaced."""
        for segment, file in self._open_all(hour, skips_damaged=skips_damaged):
            yield segment, file.read(columns, use_threads=False)

    def merge_small(self, hour: int) -> None:
        """Leave a closed hour in few files."""
        self._merge(hour, [each for each in self.segments(hour) if each.size < FULL_BYTES // MERGED_AT_ONCE])

    def drop(self, hour: int, is_dropped: Callable[[pa.Table], np.ndarray]) -> int:
        """Remove the chosen rows from an hour, and count them."""
        dropped = 0
        while True:
            before = dropped
            for segment, table in self.scan(hour):
                if (chosen := is_dropped(table)).any():
                    dropped += int(chosen.sum())
                    self._replace(hour, [segment], table.filter(~chosen))
            # A merge may have copied them meanwhile.
            if dropped == before:
                return dropped

    def delete_before(self, first: int) -> int:
        """Delete the hours before `first`, and return the number of bytes that they took."""
        freed = 0
        # The receipts of an hour that has been lost go too.
        for hour in sorted({*self.hours(), *self._hours_in(_receipt_of(self.name))}):
            if hour >= first:
                break
            freed += self.store.size(self.folder(hour))
            for folder in (_receipt_of(self.folder(hour)), self.folder(hour)):
                self.store.remove(folder)
                if hour // 24 < first // 24 and not self.store.files.names(day := folder.rpartition("/")[0]):
                    self.store.remove(day)
        return freed

    def missing(self) -> Iterator[str]:
        """Yield the keys of the segments that have been lost."""
        receipts = self.store.files.walk(_receipt_of(self.name))
        present = self.store.files.walk(self.name)
        for receipt in sorted(receipts):
            key = f"{receipt.removeprefix(f'{RECEIPTS}/')}.parquet"
            # It may have been merged since its receipt was listed.
            if _SEGMENT.fullmatch(key) and key not in present and self.store.has(receipt):
                yield key

    def _open(self, segment: Segment) -> pq.ParquetFile:
        data = self.store.bytes_of(segment.key)
        if google_crc32c.value(data) != segment.checksum:
            raise self.store.damaged(segment.key, "fails its checksum")
        return pq.ParquetFile(pa.BufferReader(data))

    def _open_all(
        self, hour: int, *, skips_damaged: bool = False
    ) -> Iterator[tuple[Segment, pq.ParquetFile]]:
        seen = set[Segment]()
        is_whole = False
        while not is_whole:
            is_whole = True
            for segment in [each for each in self.segments(hour) if each not in seen]:
                seen.add(segment)
                try:
                    file = self._open(segment)
                except FileNotFoundError:
                    is_whole = False
                except DamagedError:
                    if not skips_damaged:
                        raise
                else:
                    yield segment, file

    def _write(self, hour: int, table: pa.Table) -> str:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd", use_dictionary=False, write_statistics=False)
        data = sink.getvalue().to_pybytes()
        name = f"{len(table)}-{table.nbytes}-{secrets.token_hex(4)}-{google_crc32c.value(data):08x}.parquet"
        self.store.files.create(key := f"{self.folder(hour)}/{name}", data)
        # The rows stand, so this must not look like a failure.
        with suppress(OSError):
            self.store.files.put(_receipt_of(key), b"")
            if not self.store.has(key):  # another process has merged it already
                self.store.remove(_receipt_of(key))
        return key

    def _remove(self, key: str) -> None:
        """The receipt goes twice, since the segment's writer may be writing it only now."""
        for each in (_receipt_of(key), key, _receipt_of(key)):
            self.store.remove(each)

    def _merge_similar(self, hour: int) -> None:
        """Only segments of about one size are merged, so that a row is copied just a few times."""
        by_size = defaultdict(list)
        for segment in self.segments(hour):
            if segment.size < FULL_BYTES:
                by_size[(segment.size >> 12).bit_length() // 3].append(segment)
        for similar in by_size.values():
            if len(similar) >= MERGED_AT_ONCE:
                self._merge(hour, similar[: 2 * MERGED_AT_ONCE])

    def _merge(self, hour: int, segments: Sequence[Segment]) -> None:
        if len(segments) > 1:
            with suppress(FileNotFoundError):
                self._replace(hour, segments, _distinct(pa.concat_tables(map(self.read, segments))))

    def _replace(self, hour: int, segments: Sequence[Segment], table: pa.Table) -> None:
        written = [self._write(hour, table)] if len(table) else []
        # If another process has replaced one first, it may have erased rows, which must not come back.
        is_first = set(segments) <= set(self.segments(hour))
        for key in [segment.key for segment in segments] if is_first else written:
            self._remove(key)


def hour_of(seconds: float) -> int:
    return int(seconds // HOUR_SECONDS)


def first_open_hour() -> int:
    """No row is appended to an earlier one any more."""
    return hour_of(time.time() - CLOSING_SECONDS)


def _receipt_of(key: str) -> str:
    """Without the ending, no other tool takes it for a table."""
    return f"{RECEIPTS}/{key.removesuffix('.parquet')}"


def _distinct(table: pa.Table) -> pa.Table:
    """The rows in order of time, each once."""
    numbered = table.select(["id", "time"]).append_column("row", pa.array(np.arange(len(table))))
    firsts = numbered.group_by(["id", "time"], use_threads=False).aggregate([("row", "min")])
    return table.take(firsts.sort_by("time")["row_min"])
