"""Partitions: the folders of a lake that are named for a column's value, as in day=2013-01-20.

A table's name in the store is its path from the lake's root, so the name holds its partition.
"""

from collections.abc import Collection, Sequence
from itertools import takewhile
from urllib.parse import unquote

# How Hive, Spark and Arrow name the partition of an empty value.
EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def column_of(folder: str) -> str:
    """Return the column that a folder's name gives a value, or "" for an ordinary folder."""
    column, is_partition, _ = unquote(folder).partition("=")
    return column if is_partition else ""


def constants_of(folders: Sequence[str]) -> dict[str, str]:
    values = {column_of(folder): unquote(folder).partition("=")[2] for folder in folders if column_of(folder)}
    return {column: "" if value == EMPTY_PARTITION else value for column, value in values.items()}


def partition_of(name: str) -> str:
    """Return the partition in a table's name, such as year=2024/month=3, or "" if there is none."""
    folders = name.split("/")[:-1]
    while folders and not column_of(folders[-1]):
        folders.pop()
    return "/".join(folders)


def stored_name(path: str, stored: Collection[str]) -> str:
    """Return the name under which the file at a path is stored: the longest ending that is, or its own."""
    parts = path.split("/")
    endings = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((ending for ending in endings if ending in stored), parts[-1])


def folder_pattern(folders: Sequence[str]) -> tuple[str, ...]:
    """Return the folders without their values, which is the same for all of a lake's files."""
    return tuple(f"{column}=" if (column := column_of(folder)) else folder for folder in folders)


def reaching(above: Sequence[str], columns: Collection[str]) -> int:
    """Count the last folders of `above` that it takes to give these columns, passing no ordinary folder."""
    nearest_first = [*takewhile(bool, map(column_of, reversed(above)))]
    return max((nearest_first.index(name) + 1 for name in nearest_first if name in columns), default=0)
