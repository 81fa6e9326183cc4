"""What the reader of every format returns: a header at once, and rows on demand."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from dpipe.errors import InputError
from dpipe.messages import listed
from dpipe.settings import Reading

Arrays = Sequence[pa.Array]
Note = Callable[[str], None]
# What a format reveals of the decimal mark. "suspect" means that semicolons suggest decimal commas, and
# "native" that every number is stored as a number and not as text.
Marks = Literal["unknown", "suspect", "native"]

MOST_COLUMNS = 10_000
MOST_CELL_BYTES = 1 << 20
UNSAVED_FORMULAS = "formulas with no saved value"


@dataclass(frozen=True)
class Table:
    header: Sequence[object]
    # Reads the rows, and writes a note about any that it leaves out.
    pieces: Callable[[Note], Iterator[Arrays]]
    rows: Callable[[], int]  # estimates their number
    marks: Marks = "unknown"
    # What each unreadable column holds, such as "complex numbers", by the column's position.
    unreadable: Mapping[int, str] = field(default_factory=dict)
    row_groups: "RowGroups | None" = None


@dataclass(frozen=True)
class RowGroups:
    """How a table can be read from the middle."""

    starts: Sequence[int]  # each group's first row, from 0, and then the number of rows
    pieces: Callable[[range], Iterator[Arrays]]


@dataclass(frozen=True)
class Request:
    """What a reader needs to know besides the file's location."""

    where: str  # the file, for messages
    reading: Reading
    names: tuple[str, ...]  # columns that it probably has
    # True when deciding, because then even a row of empty cells gets an answer.
    keeps_empty_rows: bool = False


def ignore(_: str) -> None:
    """Drop a note, because another pass over the table reports it."""


def empty_table(where: str) -> InputError:
    return InputError(f"{where} is empty. Give a table with a header and rows.")


def check_width(where: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{where} has {columns:,} columns. Keep at most {MOST_COLUMNS:,}.")


def shown(cells: Sequence[str]) -> str:
    return listed([cell[:40] for cell in cells if cell], 3)
