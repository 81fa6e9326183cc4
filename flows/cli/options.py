"""Options that several commands share, and the parsing of lists."""

import csv
from collections.abc import Callable
from typing import Annotated, TypeVar

from typer import Argument, Option

from dpipe.errors import InputError

Number = TypeVar("Number", int, float)

CLUSTER = "Cluster"
Store = Annotated[str, Argument(metavar="STORE", help="A folder, or s3://bucket/prefix.", show_default=False)]
Table = Annotated[str, Argument(metavar="FILE", help="CSV, TSV, Parquet or JSON Lines.", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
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


def names(lists: list[str] | None) -> tuple[str, ...]:
    """Names between commas. One that holds a comma goes in double quotes, as in a header."""
    return tuple(name for row in csv.reader(lists or [], skipinitialspace=True) for name in row if name)


def numbers(
    option: str, text: str | None, kind: Callable[[str], Number], example: str
) -> tuple[Number, ...] | None:
    try:
        return None if text is None else tuple(kind(item) for item in text.split(","))
    except ValueError:
        raise InputError(f"{option} is {text!r}. Give a list such as {example}.") from None
