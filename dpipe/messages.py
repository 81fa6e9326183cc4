"""Naming columns and words in messages."""

import difflib
import json
from collections.abc import Mapping, Sequence

from dpipe.errors import counted
from dpipe.space.times.dates import readings
from dpipe.space.values import as_word


def listed(names: Sequence[str], shown: int = 8) -> str:
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(repr(name) for name in names[:shown]) + rest


def suggestion(name: str, columns: Sequence[str]) -> str:
    """A sentence to follow the news that `name` is not among `columns`."""
    folded = {column.casefold(): column for column in columns}
    near = difflib.get_close_matches(name.casefold(), folded, n=3, cutoff=0.7)
    if near:
        return f"Did you mean {' or '.join(repr(folded[match]) for match in near)}?"
    return f"The columns are {listed(columns, 20)}."


def quoted(text: str) -> str:
    """As a TOML string."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def declare(name: str, kind: str) -> str:
    return f'put {quoted(name)} = "{kind}" under [kinds] in a --schema file'


def merged_note(column: str, taken_for: Mapping[str, str]) -> str:
    """Of spellings that are read as another, unless only formats tell them apart."""
    for spelling, word in taken_for.items():
        if word and as_word(spelling) != as_word(word):
            return (
                f"{column!r} has both {word!r} and {spelling!r}, which are read as one value. "
                f"If they differ, {declare(column, 'code')}."
            )
    return ""


def why_no_date(text: str) -> str:
    """The end of a sentence, about a cell that `as_moment` refuses."""
    orders = readings(text)
    if len(set(orders.values())) > 1:
        return (
            f"which can be read in two ways. Say which, with {' or '.join(f'--dates {o}' for o in orders)}."
        )
    if orders:
        return f"which is {next(iter(orders))}, unlike the column's other dates. Write all as in 2024-01-31."
    return "which is no date or time. Write it as in 2024-01-31 14:30, or empty the cell."


def first_few(values: list[str], noun: str, shown: int = 4) -> str:
    listed = ", ".join(values[:shown]) + (", ..." if len(values) > shown else "")
    return f"{counted(len(values), noun)}: {listed}"
