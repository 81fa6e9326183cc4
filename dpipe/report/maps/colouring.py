"""The colour of each drawn row, by a part of the action or by any other column."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpipe.report import limits
from dpipe.report.palette import (
    RARER,
    UNKNOWN,
    Symbol,
    legend_of,
    ordered_symbol,
    reading_order,
    symbol_of,
    word_symbol,
)
from dpipe.space.features.kind import Reader
from dpipe.space.features.registry import kind_of
from dpipe.space.numbers import as_number
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Part, Schema
from dpipe.space.times.dates import as_moment
from dpipe.space.values import as_word, word_key
from dpipe_storage.experiences.contents import Notation

RANGES = 8
ORDERED_KINDS = ("number", "date", "ordered")
# A column that is no feature, and has no more distinct numbers than this, is taken for labels.
MOST_LABELS = 12


@dataclass(frozen=True)
class Colouring:
    column: str
    legend: list[Symbol]
    symbols: Ints  # for each drawn experience, its place in the legend
    is_ordered: bool = False
    undrawn: Sequence[str] = ()  # a part's values that no drawn experience has

    @property
    def name(self) -> str:
        return limits.clipped(self.column)


def colour_alike(rows: int) -> Colouring:
    return Colouring("", [word_symbol("every row", 0)], np.zeros(rows, np.int64))


def colour_by_part(part: Part, codes: Ints) -> Colouring:
    """`codes` are the numbers of its values, which for an amount are ranges."""
    legend = legend_of(part, codes.tolist())
    places = {symbol: place for place, symbol in enumerate(legend)}
    symbols = np.array([places[symbol_of(part, code)] for code in codes.tolist()])
    undrawn = [part.values[code] for code in np.setdiff1d(np.arange(len(part.values)), codes).tolist()]
    return Colouring(part.name, legend, symbols, bool(part.edges), undrawn)


def colour_by_column(
    schema: Schema, column: str, cells: Sequence[object], notations: Sequence[Notation]
) -> Colouring | None:
    """None if its colours would say nothing: its cells are all alike, or are words that never repeat."""
    for read in _readers(schema, column, cells):
        if (numbers := _numbers(read, cells, notations)) is not None:
            colouring = _by_ranges(column, cells, numbers)
            break
    else:
        colouring = _by_words(column, cells)
    return colouring if len(colouring.legend) > 1 and colouring.legend[0] != RARER else None


def _readers(schema: Schema, column: str, cells: Sequence[object]) -> list[Reader]:
    """The ways in which its cells may have an order."""
    if feature := next((each for each in schema.features if each.name == column), None):
        return [kind_of(feature).reader_with_missing(feature)] if feature.kind in ORDERED_KINDS else []
    is_labels = column == schema.group or (column != schema.time and len(set(cells)) <= MOST_LABELS)
    return [] if is_labels else [as_number, as_moment]


def _numbers(read: Reader, cells: Sequence[object], notations: Sequence[Notation]) -> Floats | None:
    numbers = []
    for cell, notation in zip(cells, notations, strict=True):
        if (number := read(cell, notation)) is None:
            return None
        numbers.append(number)
    return np.array(numbers)


def _by_ranges(column: str, cells: Sequence[object], numbers: Floats) -> Colouring:
    """Ranges of about equally many rows, each named by its least and its greatest cell."""
    rising = numbers.argsort()[: np.count_nonzero(~np.isnan(numbers))]
    _, starts, counts = np.unique(numbers[rising], return_index=True, return_counts=True)
    if len(starts) > RANGES:
        # By its middle row, so that a very common number gets a range of its own.
        shares = (starts + counts // 2) * RANGES // len(rising)
        starts = starts[np.unique(shares, return_index=True)[1]]
    ranges = np.split(rising, starts[1:]) if len(rising) else []
    ends = _spelled([cells[row] for rows in ranges for row in rows[[0, -1]].tolist()])
    symbols = np.full(len(cells), len(ranges))
    legend = []
    for rank, (rows, least, greatest) in enumerate(zip(ranges, ends[::2], ends[1::2], strict=True)):
        symbols[rows] = rank
        is_single = numbers[rows[0]] == numbers[rows[-1]]
        legend.append(ordered_symbol(least if is_single else f"{least} to {greatest}", rank, len(ranges)))
    return Colouring(column, legend + [UNKNOWN] * (len(rising) < len(cells)), symbols, is_ordered=True)


def _spelled(cells: Sequence[object]) -> list[str]:
    """As typed, but a float has only the digits that tell it from the others, and a day has no time."""
    for digits in range(3, 18):
        texts = [as_word(_rounded(cell, digits) if isinstance(cell, float) else cell) for cell in cells]
        if len(set(texts)) == len(set(map(as_word, cells))):
            break
    return [text.removesuffix(" 00:00:00") for text in texts]


def _rounded(number: float, digits: int) -> float:
    return round(number, 0) if 10**digits <= abs(number) < math.inf else float(f"{number:.{digits}g}")


def _by_words(column: str, cells: Sequence[object]) -> Colouring:
    words = [as_word(cell) for cell in cells]
    keys = [word_key(word) for word in words]
    spellings = dict(zip(keys, words, strict=True))
    counts = Counter(filter(None, keys))
    # Where most words occur once, as names do, those stay grey and out of the page.
    least = 2 if len(counts) > min(limits.COLOURS, counts.total() / 2) else 1
    common = [key for key, count in counts.most_common(limits.COLOURS) if count >= least]
    coloured = {key: word_symbol(spellings[key], rank) for rank, key in enumerate(common)}
    symbols = [coloured.get(key, RARER if key else UNKNOWN) for key in keys]
    legend = sorted(coloured.values(), key=lambda symbol: reading_order(symbol.name))
    legend += [grey for grey in (RARER, UNKNOWN) if grey in symbols]
    places = {symbol: place for place, symbol in enumerate(legend)}
    return Colouring(column, legend, np.array([places[symbol] for symbol in symbols]))
