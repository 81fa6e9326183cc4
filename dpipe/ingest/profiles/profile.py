"""What a column holds, gathered as it streams by, so that finding a schema needs no pass over the rows."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.blocks import read_standing
from dpipe.ingest.columns import (
    blanked,
    matches,
    read_moments,
    read_numbers,
    trimmed,
    values_of,
    written_offsets,
)
from dpipe.ingest.profiles.value_sample import ValueSample
from dpipe.ingest.profiles.vector_sums import VectorSums
from dpipe.space.features.vector import as_vector
from dpipe.space.numbers import CURRENCIES, DRESSED
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.schema import Roles
from dpipe.space.times.column_zones import Offsets, join_offsets, sample_offsets
from dpipe.space.times.dates import DAY
from dpipe.space.values import spell
from dpipe_storage.experiences.contents import PLAIN, Batch, Notation
from dpipe_storage.experiences.erased import read_erased
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.experiences.table_list import table_edges
from dpipe_storage.store import Store

Sort = TypeVar("Sort")

# It rises whenever a profile gains a field or a cell is read anew, so that stored profiles are made again.
REVISION = 3
MOST_WORDS = 50_000
# Columns of numbers rarely turn out to be words, so they share one allowance of distinct values.
NUMBER_WORDS_IN_ALL = 1 << 19
LEAST_NUMBER_WORDS = 2_000
# Beyond this a number counts as infinite, so that sums and ranges cannot overflow.
LARGEST_NUMBER = 1e150
WRONG = -1

# A word that starts with a letter which is no capital, as those of names and titles do not.
_SMALL = r"(?-i:[^\s\dA-ZÀ-ÞΑ-ΩЀ-Я[:punct:]])\S*"
_UNSPACED = r"[\x{e00}-\x{eff}\x{3001}-\x{9fff}\x{ff01}-\x{ff1f}]"
_LETTER = r"[^\s\d[:punct:]]"
# Four words with two such in a row; or eight of any kind; or eight characters of a script without spaces.
PROSE = (
    rf"\S\s+{_SMALL}\s+{_SMALL}\s+\S|\S\s+\S+\s+{_SMALL}\s+{_SMALL}"
    rf"|(\s+{_LETTER}\S*){{7}}|{_UNSPACED}{{8}}"
)
# Shapes of text that is no number. A cell has the first one that fits, unless it is a "date".
SHAPES = {
    "day": r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}([T ,].*)?",
    "thousands": rf"[-+−(]?[{CURRENCIES}]? ?-?[1-9][0-9]{{0,2}}[.,][0-9]{{3}}[-)]? ?[%{CURRENCIES}]?",
    "code": r"[A-Z]{1,3}[0-9]+(\.[0-9]+)?",
    "unit": DRESSED,
    "list": r"\[\]|\[([-+0-9.e]+|nan|-?inf|none|null)([,\s]+([-+0-9.e]+|nan|-?inf|none|null))*\]",
    "prose": rf"(?s:.*({PROSE}).*)",
    "other": r"(?s:.*)",
}


@dataclass(frozen=True)
class Cells:
    """How many cells there are of some sort, and the first of them."""

    count: int
    source: str
    row: int
    text: str

    def plus(self, count: int) -> "Cells":
        return Cells(self.count + count, self.source, self.row, self.text)

    def place(self, column: str) -> str:
        return f"{self.source}, row {self.row}, column {column!r}"


@dataclass(frozen=True)
class Span:
    """Of the cells that are dates or times, in seconds."""

    total: float
    low: float
    high: float
    earliest_hour: float
    latest_hour: float

    @staticmethod
    def join(spans: "Sequence[Span | None]") -> "Span | None":
        if not (found := [astuple(span) for span in spans if span]):
            return None
        total, low, high, earliest, latest = zip(*found, strict=True)
        return Span(math.fsum(total), min(low), max(high), min(earliest), max(latest))


@dataclass(frozen=True)
class Profile:
    rows: int
    numbers: int  # cells that are finite numbers, which the next five describe
    total: float
    low: float
    high: float
    whole: bool
    rising: bool  # every cell is a number above the one before it in its table
    missing: Cells | None  # empty, or a usual spelling of missing
    text: dict[str, Cells] = field(default_factory=dict)  # the remaining cells, by shape
    # The count of each spelling, "" too, by first appearance. None if there are too many.
    words: dict[str, int] | None = None
    span: Span | None = None
    offsets: Offsets = ()  # a sample of the times that have a zone
    padded: Cells | None = None  # whole numbers with a leading zero
    sample: ValueSample = field(default_factory=ValueSample)  # of the numbers, and of the dates' seconds
    # The lists of numbers by their length, with WRONG for those that hold something else, and their sums.
    lengths: dict[int, Cells] = field(default_factory=dict)
    vectors: VectorSums | None = None
    revision: int = 0

    @property
    def text_count(self) -> int:
        return sum(cells.count for cells in self.text.values())


class Profiler:
    """Gathers one column's profile, piece by piece."""

    def __init__(self, source: str, columns: int, notation: Notation = PLAIN, first_row: int = 1) -> None:
        self._source = source
        self._first_row = first_row
        self._notation = notation
        self._span: Span | None = None
        self._offsets: Offsets = ()
        self._sample = ValueSample()
        self._number_words = _most_number_words(columns)
        self._rows = 0
        self._numbers = 0
        self._total = 0.0
        self._low = math.inf
        self._high = -math.inf
        self._last = -math.inf
        self._whole = True
        self._rising = True
        self._counting = True
        self._cells: dict[str, Cells] = {}
        self._lengths: dict[int, Cells] = {}
        self._vectors: VectorSums | None = None
        self._distinct: pa.Array | None = None
        self._counts = np.empty(0, np.int64)

    def update(self, column: pa.Array, begins_table: Mask | bool = False) -> None:
        numbers, is_text = read_numbers(column, self._notation)
        usable = np.abs(numbers) < LARGEST_NUMBER
        if not usable.all():
            self._rising = False
            self._note("missing", column, np.isnan(numbers) & ~is_text)
            self._note_text(column, is_text)
            numbers = numbers[usable]
        if len(numbers):
            self._rising = self._rising and bool(
                ((np.diff(numbers, prepend=self._last) > 0) | begins_table).all()
            )
            self._note_numbers(numbers)
            self._note_padded(column)
        if self._counting:
            self._count_words(column)
        self._rows += len(column)

    def finish(self) -> Profile:
        words: Counter[str] = Counter()
        if self._distinct is not None:
            for value, count in zip(values_of(self._distinct), self._counts.tolist(), strict=True):
                words[spell(value)] += count
        low, high = (self._low, self._high) if self._numbers else (0.0, 0.0)
        text = {shape: cells for shape, cells in self._cells.items() if shape not in ("missing", "padded")}
        return Profile(
            rows=self._rows,
            numbers=self._numbers,
            total=self._total,
            low=low,
            high=high,
            whole=self._whole,
            rising=self._rising,
            missing=self._cells.get("missing"),
            text=dict(sorted(text.items(), key=lambda item: item[1].row)),
            words=dict(words) if self._counting else None,
            span=self._span,
            offsets=self._offsets,
            sample=self._sample,
            padded=self._cells.get("padded"),
            lengths=self._lengths,
            vectors=self._vectors,
            revision=REVISION,
        )

    def _note_numbers(self, numbers: Floats) -> None:
        self._last = float(numbers[-1])
        self._whole = self._whole and bool((numbers == np.rint(numbers)).all())
        self._numbers += len(numbers)
        self._sample = self._sample.plus(numbers)
        self._total += float(numbers.sum())
        self._low = min(self._low, float(numbers.min()))
        self._high = max(self._high, float(numbers.max()))

    def _note_padded(self, column: pa.Array) -> None:
        if self._whole and column.type == pa.string():
            text = trimmed(column)
            if pc.any(pc.and_(pc.starts_with(text, "0"), pc.not_equal(text, "0"))).as_py():
                self._note("padded", column, matches(text, "0[0-9]+"))

    def _note_text(self, column: pa.Array, is_text: Mask) -> None:
        if not is_text.any():
            return
        encoded = column.dictionary_encode(null_encoding="encode")
        text = trimmed(encoded.dictionary)
        cells = encoded.indices.to_numpy()
        seconds, _ = read_moments(encoded.dictionary, self._notation)
        is_date = is_text & ~np.isnan(seconds[cells])
        if is_date.any():
            self._note("date", column, is_date)
            self._note_offsets(seconds, written_offsets(text))
            seconds = seconds[cells[is_date]]
            self._sample = self._sample.plus(seconds)
            found = seconds.sum(), seconds.min(), seconds.max(), (seconds % DAY).min(), (seconds % DAY).max()
            self._span = Span.join([self._span, Span(*map(float, found))])
        left = is_text & ~is_date
        for shape, pattern in SHAPES.items():
            if left.any():
                fits = left & matches(text, pattern)[cells]
                self._note(shape, column, fits)
                left = left & ~fits
                if shape == "list" and fits.any():
                    self._note_lists(column, np.flatnonzero(fits))

    def _note_lists(self, column: pa.Array, rows: Ints) -> None:
        by_length: dict[int, list[Floats]] = {}
        for row, text in zip(rows.tolist(), column.take(rows).to_pylist(), strict=True):
            vector = as_vector(text)
            length = WRONG if vector is None else len(vector)
            first = Cells(0, self._source, self._first_row + self._rows + row, text[:60])
            self._lengths[length] = self._lengths.get(length, first).plus(1)
            if vector is not None and length:
                by_length.setdefault(length, []).append(vector)
        sums = [VectorSums.of(np.array(vectors)) for vectors in by_length.values()]
        self._vectors = VectorSums.join([self._vectors, *sums])

    def _note_offsets(self, seconds: Floats, offsets: Floats) -> None:
        if (is_zoned := ~np.isnan(seconds + offsets)).any():
            sample = sample_offsets((seconds - offsets)[is_zoned], offsets[is_zoned])
            self._offsets = join_offsets([self._offsets, sample])

    def _note(self, sort: str, column: pa.Array, found: Mask) -> None:
        count = int(np.count_nonzero(found))
        if sort in self._cells:
            self._cells[sort] = self._cells[sort].plus(count)
        elif count:
            first = int(found.argmax())
            text = spell(column[first].as_py())[:60]
            self._cells[sort] = Cells(count, self._source, self._first_row + self._rows + first, text)

    def _count_words(self, column: pa.Array) -> None:
        known = column[:0] if self._distinct is None else self._distinct
        # The known values go first, so they keep their places.
        encoded = pa.concat_arrays([known, column]).dictionary_encode(null_encoding="encode")
        counts = np.bincount(encoded.indices.to_numpy()[len(known) :], minlength=len(encoded.dictionary))
        counts[: len(known)] += self._counts
        most = MOST_WORDS if self._cells.keys() - {"missing"} else self._number_words
        # One more for the empty cell.
        self._counting = len(counts) <= most + 1 and encoded.dictionary.nbytes <= 200 * MOST_WORDS
        self._distinct, self._counts = (encoded.dictionary, counts) if self._counting else (None, counts[:0])


def merge(profiles: Sequence[Profile]) -> Profile:
    """The profile of a column's batches, end to end. It is `rising` if each of them is."""
    numeric = [profile for profile in profiles if profile.numbers]
    words: Counter[str] = Counter()
    counted = all(profile.words is not None for profile in profiles)
    for profile in profiles:
        if counted:
            words.update(profile.words)
            counted = len(words) <= MOST_WORDS + 1
    return Profile(
        rows=sum(profile.rows for profile in profiles),
        numbers=sum(profile.numbers for profile in profiles),
        total=math.fsum(profile.total for profile in profiles),
        low=min((profile.low for profile in numeric), default=0.0),
        high=max((profile.high for profile in numeric), default=0.0),
        whole=all(profile.whole for profile in profiles),
        rising=all(profile.rising for profile in profiles),
        missing=_joined([profile.missing for profile in profiles]),
        text=_merged([profile.text for profile in profiles]),
        words=dict(words) if counted else None,
        span=Span.join([profile.span for profile in profiles]),
        offsets=join_offsets([profile.offsets for profile in profiles]),
        sample=ValueSample.join([profile.sample for profile in profiles]),
        padded=_joined([profile.padded for profile in profiles]),
        lengths=_merged([profile.lengths for profile in profiles]),
        vectors=VectorSums.join([profile.vectors for profile in profiles]),
        revision=REVISION,
    )


def continued(first: Profile, rest: Profile, columns: int) -> Profile:
    """The profile of two consecutive parts of one table, which has so many columns."""
    both = merge([first, rest])
    most = MOST_WORDS if both.text or both.padded else _most_number_words(columns)
    words = both.words if len(both.words or ()) <= most + 1 else None
    return replace(both, rising=both.rising and first.high < rest.low, words=words)


def empty_profile(source: str, rows: int) -> Profile:
    return Profile(rows, 0, 0.0, 0.0, 0.0, True, False, Cells(rows, source, 1, ""), words={"": rows})


def _most_number_words(columns: int) -> int:
    return min(MOST_WORDS, max(LEAST_NUMBER_WORDS, NUMBER_WORDS_IN_ALL // columns))


def _merged(sorted_cells: Sequence[dict[Sort, Cells]]) -> dict[Sort, Cells]:
    merged: dict[Sort, Cells] = {}
    for each in sorted_cells:
        for sort, cells in each.items():
            merged[sort] = merged[sort].plus(cells.count) if sort in merged else cells
    return merged


def _joined(sorts: Sequence[Cells | None]) -> Cells | None:
    found = [cells for cells in sorts if cells]
    return found[0].plus(sum(cells.count for cells in found[1:])) if found else None


def write_profiles(store: Store, folder: str, profiles: Sequence[Profile]) -> None:
    store.write(f"{folder}/profiles.json", profiles)


def profilers_for(batch: Batch, first_row: int = 1) -> list[Profiler]:
    notations = dict(batch.notations)
    width = len(batch.columns)
    return [Profiler(batch.name, width, notations.get(name, PLAIN), first_row) for name in batch.columns]


def profile_rows(store: Store, batch: Batch, retired: Retired, roles: Roles) -> list[Profile]:
    """`retired` numbers the batch's own rows, from 0."""
    profilers = profilers_for(batch)
    notations = dict(batch.notations)
    retired = Retired(np.union1d(retired.numbers, read_erased(store, [batch])[0]))
    edges = table_edges(store, [batch])
    table = 0
    for rows, piece in read_standing(store, [batch], 0, batch.rows, retired):
        tables = edges.searchsorted(rows, "right")
        begins_table = np.diff(tables, prepend=table) > 0
        table = int(tables[-1])
        for name, profiler in zip(batch.columns, profilers, strict=True):
            cells = blanked(piece.column(name), roles.missing_in(name), notations.get(name, PLAIN))
            profiler.update(cells, begins_table)
    return [profiler.finish() for profiler in profilers]


def standing_profiles(
    store: Store, batch: Batch, start: int, retired: Retired, roles: Roles
) -> dict[str, Profile]:
    """Of the batch whose first experience is `start`. A corrected slip must not stretch a range for ever."""
    first, last = retired.before(np.array([start, start + batch.rows]))
    # The stored profiles leave out the erased rows.
    is_as_stored = last - first in (0, batch.erased) and not batch.later_rows
    missing = [roles.missing_in(name) for name in batch.columns]
    if is_as_stored and not any(missing):
        written = store.read(f"{batch.folder}/profiles.json", list[Profile])
        if written[0].revision == REVISION:
            return dict(zip(batch.columns, written, strict=True))
    subject = hashlib.sha256(repr((REVISION, missing)).encode()).hexdigest()[:16]
    key = f"{batch.folder}/profiles-{subject}.json"
    if is_as_stored and store.has(key):
        return dict(zip(batch.columns, store.read(key, list[Profile]), strict=True))
    profiles = profile_rows(store, batch, Retired(retired.numbers[first:last] - start), roles)
    if is_as_stored:
        store.write(key, profiles)
    return dict(zip(batch.columns, profiles, strict=True))
