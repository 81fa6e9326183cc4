"""Naming columns in messages."""

import difflib
from collections.abc import Sequence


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
