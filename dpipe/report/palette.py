"""The colour and shape of each value. Every section takes them from here."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from dpipe.report import limits
from dpipe.report.charts import SHADES
from dpipe.space.schema import Part

# Values differ in shape as well as in colour, for colour-blind readers and for print.
DISC = "M-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0-6.4 0"
SHAPES = (
    DISC,
    "M-2.8-2.8h5.6v5.6h-5.6z",
    "M0-4 3.8 2.8H-3.8z",
    "M0-4 4 0 0 4-4 0z",
    "M0 4 3.8-2.8H-3.8z",
    "M-1.3-4h2.6v2.7H4v2.6H1.3V4h-2.6V1.3H-4v-2.6h2.7z",
    "M4 0-2.8 3.8V-3.8z",
)
SPECK = "M-1.6 0a1.6 1.6 0 1 0 3.2 0a1.6 1.6 0 1 0-3.2 0"


@dataclass(frozen=True)
class Symbol:
    name: str
    style: str  # a class in assets/page.css
    shape: str


RARER = Symbol("a rarer value", "other", DISC)
UNKNOWN = Symbol("not known", "unknown", SPECK)


def symbol_of(part: Part, code: int) -> Symbol:
    """A value's symbol depends only on its code, never on which other values a figure shows."""
    if code < 0:
        return UNKNOWN
    if part.edges:
        return ordered_symbol(part.values[code], code, len(part.values))
    # Codes run from the commonest value.
    return word_symbol(part.values[code], code) if code < limits.COLOURS else RARER


def word_symbol(name: str, rank: int) -> Symbol:
    return Symbol(limits.clipped(name), f"value{rank}", SHAPES[rank % len(SHAPES)])


def ordered_symbol(name: str, rank: int, count: int) -> Symbol:
    """From dark to light. Shapes differ only where shades must be shared."""
    shade = round(rank * (SHADES - 1) / max(1, count - 1))
    return Symbol(
        limits.clipped(name), f"shade{shade}", SHAPES[rank % len(SHAPES)] if count > SHADES else DISC
    )


def legend_of(part: Part, codes: Iterable[int]) -> list[Symbol]:
    """The symbols of these codes in the order of their ranges or names, with the two grey ones last."""
    symbols = dict.fromkeys(symbol_of(part, code) for code in sorted(set(codes)))
    greys = [symbol for symbol in (RARER, UNKNOWN) if symbol in symbols]
    coloured = [symbol for symbol in symbols if symbol not in greys]
    if not part.edges:
        coloured.sort(key=lambda symbol: reading_order(symbol.name))
    return coloured + greys


def reading_order(name: str) -> str:
    """A key that sorts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(limits.NAME_LENGTH), name.casefold())
