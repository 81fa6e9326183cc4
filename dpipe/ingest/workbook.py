"""Workbooks. A sheet is read whole, as its format demands, and its cells become text as in a CSV file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import python_calamine as calamine

from dpipe.errors import InputError
from dpipe.ingest.blocks import piece_rows
from dpipe.ingest.body import body
from dpipe.ingest.header import MOST_TITLE_ROWS, TOP_ROWS, Header, Row, find_header
from dpipe.ingest.names import listed
from dpipe.ingest.table import Arrays, Note, Request, Table
from dpipe.space.values import fold, rename, spell

MOST_WORKBOOK_BYTES = 200_000_000
# A sheet with less than this share of the largest one's cells is taken for notes.
NOTES_SHARE = 0.1

_typed_number = re.compile(r"[0-9],[0-9]|[0-9]\.[0-9]{3}(?![0-9])").search
_like_thousands = re.compile(r"-?[0-9]{1,3}\.[0-9]{3}").fullmatch


@dataclass(frozen=True)
class _Sheet:
    name: str
    top: Sequence[Row]
    rows: int
    cells: int
    is_visible: bool
    has_typed_numbers: bool


def open_workbook(path: Path, request: Request) -> Table:
    status = path.stat()
    if status.st_size > MOST_WORKBOOK_BYTES:
        raise InputError(
            f"{request.where} is larger than {MOST_WORKBOOK_BYTES // 10**6} MB. Save its table as CSV or "
            "Parquet."
        )
    try:
        sheets = _survey(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except calamine.CalamineError as error:
        raise InputError(
            f"{request.where} cannot be read as a workbook: {str(error).rstrip('.')}. Check that it is "
            "whole, has no password, and is not a text file under another name."
        ) from error
    sheet = _choose(sheets, request)
    header = find_header(sheet.top, request)

    def pieces(note: Note) -> Iterator[Arrays]:
        if request.reading.sheet is None and len(sheets) > 1:
            note(f"{request.where}: the sheet {sheet.name!r} is read. --sheet names another.")
        return body(_pieces(path, sheet, header), header, request.where, note)

    return Table(header.names, pieces, lambda: sheet.rows, "unknown" if sheet.has_typed_numbers else "native")


@lru_cache(maxsize=4)
def _survey(path: Path, state: tuple[int, ...]) -> list[_Sheet]:
    sheets = []
    with calamine.CalamineWorkbook.from_path(path) as book:
        for about in book.sheets_metadata:
            if (
                about.typ == calamine.SheetTypeEnum.WorkSheet
                and (sheet := book.get_sheet_by_name(about.name)).height
            ):
                top = [list(map(_spelled, row)) for row in islice(_rows(sheet), TOP_ROWS)]
                typed = any(isinstance(c, str) and _typed_number(c) for row in sheet.iter_rows() for c in row)
                visible = about.visible == calamine.SheetVisibleEnum.Visible
                sheets.append(
                    _Sheet(about.name, top, sheet.height, sheet.height * sheet.width, visible, typed)
                )
    return sheets


def _choose(sheets: list[_Sheet], request: Request) -> _Sheet:
    names = [sheet.name for sheet in sheets]
    if not sheets:
        raise InputError(f"{request.where} is empty. Give a table with a header and rows.")
    if request.reading.sheet is not None:
        (name,) = rename([request.reading.sheet], names)
        if name not in names:
            raise InputError(
                f"{request.where} has no sheet {name!r}. Give --sheet one of {listed(names, 20)}."
            )
        return sheets[names.index(name)]
    wanted = set(map(fold, request.names))

    def most_wanted(sheet: _Sheet) -> int:
        return max(len(wanted.intersection(map(fold, row))) for row in sheet.top[:MOST_TITLE_ROWS])

    visible = [sheet for sheet in sheets if sheet.is_visible] or sheets
    best = max(map(most_wanted, visible))
    likely = [sheet for sheet in visible if most_wanted(sheet) == best]
    likely = [sheet for sheet in likely if sheet.cells >= NOTES_SHARE * max(each.cells for each in likely)]
    if len(likely) > 1:
        raise InputError(
            f"{request.where} has tables in the sheets {listed([sheet.name for sheet in likely], 20)}. "
            "Say which to read with --sheet."
        )
    return likely[0]


def _rows(sheet: Any) -> Iterator[list[object]]:
    """A cell that is merged downwards stands in each of its rows."""
    left = sheet.start[1]
    merged: dict[int, list[tuple[int, int]]] = {}
    for (first, column), (last, last_column) in sheet.merged_cell_ranges or ():
        if column == last_column:
            merged.setdefault(first, []).append((column - left, last))
    spans: list[tuple[int, int, object]] = []
    for number, row in enumerate(sheet.iter_rows()):
        spans += [
            (column, last, row[column]) for column, last in merged.get(number, ()) if 0 <= column < len(row)
        ]
        spans = [span for span in spans if span[1] >= number]
        for column, _, value in spans:
            row[column] = value
        yield row


def _pieces(path: Path, sheet: _Sheet, header: Header) -> Iterator[Arrays]:
    def cells(column: Sequence[object]) -> pa.Array:
        texts = (_spelled(cell, sheet.has_typed_numbers) or None for cell in column)
        return pa.array(texts, pa.string(), size=len(column))

    with calamine.CalamineWorkbook.from_path(path) as book:
        rows = islice(_rows(book.get_sheet_by_name(sheet.name)), header.start, None)
        while piece := list(islice(rows, piece_rows(len(header.places)))):
            columns = list(zip(*piece, strict=True))
            yield [cells(columns[place]) for place in header.places]


def _spelled(cell: object, beside_typed_numbers: bool = False) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    if not isinstance(cell, float):
        return spell(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps the number 1.234 from being read as thousands.
    return text + "0" if beside_typed_numbers and _like_thousands(text) else text
