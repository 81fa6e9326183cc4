"""Naming columns and words in messages."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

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


def lookalike_warning(column: str, words: Iterable[str]) -> str:
    """Of two words that a reader would take for one. Single letters differ by case on purpose."""
    seen: dict[str, str] = {}
    for word in words:
        look = " ".join(unicodedata.normalize("NFKC", as_word(word)).casefold().split()).rstrip(".")
        look = word if len(word) == 1 else look
        if seen.setdefault(look, word) != word:
            return (
                f"{column!r} has both {seen[look]!a} and {word!a}, which count as different values. "
                "If they mean the same, spell them the same."
            )
    return ""
