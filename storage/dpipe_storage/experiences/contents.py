"""Which experiences a store holds at some point in its log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Annotated, Literal

from dpipe_storage.records import FORMAT_3

ColumnType = Literal["text", "int", "bool", "float32", "float64"]
FLOAT_TYPES = ("float32", "float64")
# "clock" is for a column in which 10.11.12 is a time of day.
DateOrder = Literal["", "day-first", "month-first", "year-first", "clock"]


@dataclass(frozen=True)
class Notation:
    """How to read a column's ambiguous cells, such as 1,234 or 03/04/2024."""

    # With "", 1.234 is a fraction and 1,234 is refused. With "?", both are refused.
    decimal: Literal["", ".", ",", "?"] = ""
    dates: DateOrder = ""
    unit: str = ""
    # The rest comes from the column's original type: its time zone, its categories in ascending order, and
    # a description of values that cannot be compared, such as "complex numbers".
    zone: str = ""
    order: tuple[str, ...] = ()
    unreadable: str = ""

    @property
    def reads_points(self) -> bool:
        return self.decimal in ("", ".")


PLAIN = Notation()


@dataclass(frozen=True)
class Batch:
    folder: str
    name: str  # of the source
    digest: str  # of the source's content
    rows: int
    columns: tuple[str, ...]
    types: tuple[ColumnType, ...]
    block_rows: int
    # Whether some of the source's rows were left out. The array `rows` then lists the others.
    partial: bool = False
    # If the source is a later edition of a stored table, the folder of the first.
    edition_of: str | None = None
    notations: tuple[tuple[str, Notation], ...] = ()  # of the columns that are not plain
    # Whether its rows are never held back, because the user accepted them.
    accepted: bool = False
    # Whether it restores rows whose replacements were held back or undone.
    reinstated: bool = False
    # Whether its rows only fill in unknown actions. They are never held back, and vouch for no others.
    only_fills: bool = False
    # What tells its lake from others, if the source is a file of a partition or of a Delta table.
    origin: Annotated[str, FORMAT_3] = ""
    # If a compaction or an erasure wrote it, how many tables it holds. `table_list.py` says what they were.
    tables: Annotated[int, FORMAT_3] = 0
    erased: Annotated[int, FORMAT_3] = 0  # how many of its rows have been emptied
    # In the contents of an earlier time, how many later rows follow its `rows` in the arrays.
    later_rows: Annotated[int, FORMAT_3] = 0


def with_starts(batches: Sequence[Batch], first: int = 0) -> Iterator[tuple[Batch, int]]:
    """Yield each batch with the number of its first experience."""
    return zip(batches, accumulate((batch.rows for batch in batches), initial=first), strict=False)


@dataclass(frozen=True)
class Retirement:
    """The array at `folder` lists experiences that were replaced, withdrawn or held, each only once."""

    folder: str
    count: int
    withdrawn: bool = False
    held: bool = False
    # The folders of the batches that were withdrawn whole. Format 1 does not say.
    tables: tuple[str, ...] | None = None
    # In the contents of a stretch of time, how many earlier numbers of a merged array are not part of it.
    skipped: Annotated[int, FORMAT_3] = 0

    @property
    def replaced(self) -> bool:
        return not (self.withdrawn or self.held)


@dataclass(frozen=True)
class Successions:
    """The array at `folder` pairs new experiences with their earlier forms."""

    folder: str
    count: int


@dataclass(frozen=True)
class Edition:
    """A table as it was given, including the rows that the store already had.

    One without rows says that the file of this name, digest and origin has left its lake.
    """

    name: str
    digest: str
    rows: int
    start: int  # the number of the first experience that it added, or would have added
    added: int
    folder: str | None = None  # of the array that `editions.py` describes, unless every row was added
    origin: Annotated[str, FORMAT_3] = ""

    @property
    def is_sheet(self) -> bool:
        """Whether `add --update` took it. No other table logs an edition if every row of it was added."""
        return self.folder is None and self.rows > 0

    def is_sheet_in(self, experiences: range) -> bool:
        return self.is_sheet and self.added > 0 and self.start in experiences


@dataclass(frozen=True)
class Lake:
    """What is known of a Delta table, or of a lake that has been reached by several paths."""

    origin: str
    earlier: tuple[str, ...] = ()  # the origins whose files count as its own
    # Of a Delta table: a hash of its folder's address, and the version that was last taken.
    place: str = ""
    version: int = 0


def with_lakes(known: tuple[Lake, ...], changed: tuple[Lake, ...]) -> tuple[Lake, ...]:
    origins = {origin for lake in changed for origin in (lake.origin, *lake.earlier)}
    return (*(lake for lake in known if lake.origin not in origins), *changed)


@dataclass(frozen=True)
class Contents:
    """Experiences are numbered from 0 in the order they were added. A retired one keeps its number."""

    batches: tuple[Batch, ...] = ()
    retirements: tuple[Retirement, ...] = ()

    @property
    def numbered(self) -> int:
        return sum(batch.rows for batch in self.batches)

    @property
    def retired(self) -> int:
        return sum(retirement.count for retirement in self.retirements)

    @property
    def count(self) -> int:
        return self.numbered - self.retired

    @property
    def folders(self) -> set[str]:
        return {batch.folder for batch in self.batches} | {each.folder for each in self.retirements}

    def plus(self, batches: tuple[Batch, ...], retirement: Retirement | None) -> "Contents":
        return Contents(self.batches + batches, self.retirements + ((retirement,) if retirement else ()))

    def covers(self, other: "Contents") -> bool:
        """Tell whether these contents are at least as recent as `other`, in the same log."""
        return self.numbered >= other.numbered and self.retired >= other.retired

    def until(self, numbered: int, retired: int) -> "Contents":
        """Return the contents of the time when so many experiences had been numbered and retired."""
        batches = [batch for batch, start in with_starts(self.batches) if start < numbered]
        if later := sum(batch.rows for batch in batches) - numbered:
            last = batches[-1]
            batches[-1] = replace(last, rows=last.rows - later, later_rows=last.later_rows + later)
        return Contents(tuple(batches), self._retirements_between(0, retired))

    def since(self, earlier: "Contents") -> tuple[Retirement, ...]:
        """Return the retirements that came after the earlier contents."""
        return self._retirements_between(earlier.retired, self.retired)

    def _retirements_between(self, first: int, last: int) -> tuple[Retirement, ...]:
        found = []
        start = 0
        for each in self.retirements:
            count = min(start + each.count, last) - max(start, first)
            if count > 0 or count == each.count:
                skipped = each.skipped + max(0, first - start)
                found.append(each if count == each.count else replace(each, count=count, skipped=skipped))
            start += each.count
        return tuple(found)
