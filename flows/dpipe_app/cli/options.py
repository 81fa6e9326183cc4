"""Options that several commands share, and the parsing of lists."""

import csv
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from dpipe.errors import InputError

Number = TypeVar("Number", int, float)

AUTO = "auto"
CLUSTER = "Cluster"
COLUMNS = "Columns"
FILES = "Files (found from each file unless given)"
Store = Annotated[str, Argument(metavar="STORE", help="A folder, or s3://bucket/prefix.", show_default=False)]
Table = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="A table, a folder or pattern of them, or - for standard input.",
        show_default=False,
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Epsilon = Annotated[float | None, Option(help="The map whose graph is used. Default: the widest.")]
Workers = Annotated[
    int | None, Option(help="Local worker processes. Default: one a core, up to 8.", rich_help_panel=CLUSTER)
]
MemoryLimit = Annotated[
    str | None, Option(metavar="SIZE", help="For each local worker, such as 1.5GB.", rich_help_panel=CLUSTER)
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use an existing Dask cluster.", rich_help_panel=CLUSTER)
]
NoPrefect = Annotated[
    bool, Option("--no-prefect", help="Run the stages directly, without a flow.", rich_help_panel=CLUSTER)
]


def _column(help: str, metavar: str = "COL") -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel=COLUMNS)


def _file(help: str, metavar: str) -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel=FILES)


Action = Annotated[list[str] | None, _column("The columns to decide. FIRST..LAST is a range.", "COL,...")]
Ignore = Annotated[list[str] | None, _column("Columns to leave out.", "COL,...")]
Id = Annotated[str | None, _column("The column that identifies an experience.")]
Group = Annotated[str | None, _column("Rows that share this column are held out together.")]
NoGroup = Annotated[
    bool,
    Option(
        "--no-group",
        help="Hold out single rows, even if several are about one subject.",
        rich_help_panel=COLUMNS,
    ),
]
Time = Annotated[str | None, _column("Hold out the latest rows by this column.")]
Weight = Annotated[str | None, _column("Weigh each experience's vote by this outcome.")]
Missing = Annotated[list[str] | None, _column("Further values that mean unknown, such as -999.", "VALUE,...")]
SchemaFile = Annotated[str | None, _column("Kinds, orders, bins and costs: see `dpipe schema`.", "FILE.toml")]

Encoding = Annotated[str, _file("Of text files, such as cp1252 or utf-16. It is never guessed.", "NAME")]
Sheet = Annotated[str | None, _file("Of a workbook.", "NAME")]
Header = Annotated[int | None, _file("The header's row, from 1; 0 if there is none.", "ROW")]
Separator = Annotated[str | None, _file("Between cells: one character, or tab.", "CHAR")]
Decimal = Annotated[str | None, _file("The decimal mark.", ".|,")]
Dates = Annotated[str | None, _file("How 01/02/2024 is read.", "day-first|month-first")]
Repeats = Annotated[
    str | None, _file("Whether rows that equal stored ones are those again, or new experiences.", "skip|keep")
]


def names(lists: list[str] | None) -> tuple[str, ...]:
    """Names between commas. One that holds a comma goes in double quotes, as in a header."""
    return tuple(name for row in csv.reader(lists or [], skipinitialspace=True) for name in row if name)


def numbers(option: str, text: str, kind: Callable[[str], Number], example: str) -> tuple[Number, ...] | None:
    """Numbers between commas, or None for the automatic choice."""
    try:
        return None if text == AUTO else tuple(kind(item) for item in text.split(","))
    except ValueError:
        raise InputError(f"{option} is {text!r}. Give a list such as {example}, or {AUTO}.") from None


def whole_number(option: str, text: str) -> int | None:
    """A whole number, or None for the automatic choice."""
    try:
        return None if text == AUTO else int(text)
    except ValueError:
        raise InputError(f"{option} is {text!r}. Give a whole number, or {AUTO}.") from None
