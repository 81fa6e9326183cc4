"""Refusing a second row of headings, as surveys have. As data, it would add a word to every column."""

from collections import Counter

import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.formats.header import TOP_ROWS, is_value
from dpipe.ingest.formats.table import shown
from dpipe.space.values import MISSING, spell

# What survey tools write under a question, in lower case.
SURVEY_HEADINGS = ("response", "open-ended response", "other (please specify)")
QUALTRICS_HEADING = '{"importid"'
# It takes this many rows to show that the first is unlike the others.
LEAST_ROWS = 10
# A column holds categories if each of its words occurs this often on average.
LEAST_REPEATS = 4


def refuse_second_header(piece: pa.RecordBatch, where: str, *, by_words_alone: bool) -> None:
    """Check the first row of a table's first piece.

    With `by_words_alone`, only the known headings of survey tools are refused. That suits situations to be
    decided, where the first row may well be unlike the others.
    """
    first = [spell(column[0].as_py()) for column in piece.columns]
    places = [place for place, cell in enumerate(first) if not is_value(cell)]
    named = [place for place in places if _is_survey_heading(first[place])]
    is_all_words = all(cell.lower() in MISSING for cell in first if is_value(cell))
    headings = []
    if len(named) > 1 and len(piece) > 2:
        headings = [place for place in named if first[place] not in _below(piece, place)]
    if len(headings) < 2 and is_all_words and len(piece) > LEAST_ROWS and not by_words_alone:
        closed = {place: cells for place in places if _is_closed(cells := _below(piece, place))}
        alone = [place for place, cells in closed.items() if first[place] not in cells]
        headings = alone if 2 * len(alone) > len(closed) else []
    if len(headings) > 1:
        raise InputError(
            f"{where}, row 1 looks like a second header or a row of units: it has "
            f"{shown([first[place] for place in headings])}, unlike the rows below. Delete it. If it is "
            "the real header, give --header instead. If it is an experience, move it further down."
        )


def _is_survey_heading(cell: str) -> bool:
    return cell.lower() in SURVEY_HEADINGS or cell.lower().startswith(QUALTRICS_HEADING)


def _below(piece: pa.RecordBatch, place: int) -> Counter[str]:
    cells = map(spell, piece.column(place)[1:TOP_ROWS].to_pylist())
    return Counter(cell for cell in cells if cell.lower() not in MISSING)


def _is_closed(cells: Counter[str]) -> bool:
    """Tell whether a column holds only numbers, dates or a few words, so that a new word stands out."""
    return len(cells) > 1 and (cells.total() >= LEAST_REPEATS * len(cells) or all(map(is_value, cells)))
