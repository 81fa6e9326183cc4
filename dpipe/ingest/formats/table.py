"""What every format gives: a header at once, and rows on demand."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from dpipe.errors import InputError
from dpipe.messages import listed
from dpipe.settings import Reading

Arrays = Sequence[pa.Array]
Note = Callable[[str], None]
# What the format says of decimal marks: that semicolons suggest commas, or that no number was typed.
Marks = Literal["unknown", "suspect", "native"]

MOST_COLUMNS = 10_000
MOST_CELL_BYTES = 1 << 20
UNSAVED_FORMULAS = "formulas with no saved value"


@dataclass(frozen=True)
class Table:
    header: Sequence[object]
    # It tells `Note` of the rows that it leaves out.
    pieces: Callable[[Note], Iterator[Arrays]]
    rows: Callable[[], int]  # about how many
    marks: Marks = "unknown"
    # By a column's place, what it holds if that has no value to read, as in "complex numbers".
    unreadable: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """What a format is told beside the file."""

    where: str  # the file, for messages
    reading: Reading
    names: tuple[str, ...]  # columns that it probably has
    # Whether a row of empty cells is a row, as it is where each row gets an answer.
    keeps_empty_rows: bool = False


def ignore(_: str) -> None:
    """A `Note` for a pass whose notes another pass gives."""


def check_width(where: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{where} has {columns:,} columns. Keep at most {MOST_COLUMNS:,}.")


def shown(cells: Sequence[str]) -> str:
    return listed([cell[:40] for cell in cells if cell], 3)
