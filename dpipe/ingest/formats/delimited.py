"""Delimited text, such as CSV. The first rows settle the separator and the header. Arrow parses the rest.

Arrow alone is not enough. It refuses a row that only adds an empty cell, and it reads all the rows after a
stray quote as one cell, without an error.
"""

import csv
import io
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpipe.errors import InputError, counted
from dpipe.ingest.columns import text_bytes
from dpipe.ingest.formats.body import body
from dpipe.ingest.formats.footer import FOOTER_ROWS, footer_note, is_remark, is_summary
from dpipe.ingest.formats.header import MOST_TITLE_ROWS, TOP_ROWS, Row, filled, find_header, is_value
from dpipe.ingest.formats.streams import count_lines, open_text
from dpipe.ingest.formats.table import MOST_CELL_BYTES, Arrays, Note, Request, Table
from dpipe.location import Location

# A tie goes to the earlier separator, which is less likely to be part of a cell.
SEPARATORS = "\t;|,"
# In a table with fewer columns, a line of prose may have as many commas as a row does.
PROSE_COLUMNS = 6


def open_delimited(location: Location, request: Request) -> Table:
    with io.TextIOWrapper(open_text(location), request.reading.encoding, newline="") as file:
        text = file.read(MOST_CELL_BYTES).removeprefix("\ufeff")
        is_whole = not file.read(1)
    candidates = request.reading.separator or SEPARATORS
    separator = max(candidates, key=lambda each: _evenness(_first_rows(text, each, is_whole)[0]))
    rows, lines_before = _first_rows(text, separator, is_whole)
    if not rows and text.strip():
        raise _too_long(request.where)

    header = find_header(rows, request)
    widths = Counter(len(row) for row in rows[header.start :] if filled(row))
    usual_width = max(widths, key=widths.__getitem__, default=0)
    width = len(rows[header.start - 1]) if header.is_given else usual_width
    # Cells beyond the header belong to a row that is too long, which is refused when it is reached.
    places = [place for place in header.places if place < width]
    # Every row may end in a separator that the header lacks, or the other way round.
    if places == header.places and usual_width > places[-1] == _last_filled(rows):
        width = usual_width
    header = replace(header, names=header.names[: len(places)], places=places)

    has_spaced_quotes = f'{separator} "' in text
    grid = _TextGrid(
        location, request, separator, lines_before[header.start], width, places, has_spaced_quotes
    )
    is_empty = is_whole and len(rows) == header.start
    return Table(
        header.names,
        lambda note: body((lambda _: []) if is_empty else grid.pieces, header, request, note),
        lambda: count_lines(location),
        "suspect" if separator == ";" else "unknown",
    )


def _parse(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _first_rows(text: str, separator: str, is_whole: bool) -> tuple[list[Row], list[int]]:
    """Return the first rows, and the number of lines before each of them."""
    reader = _parse(text, separator)
    rows = list[Row]()
    lines_before = [0]
    # A cell may be too long for Python's parser, and not for Arrow's.
    with suppress(csv.Error):
        for row in islice(reader, TOP_ROWS):
            rows.append(row)
            lines_before.append(reader.line_num)
        if not is_whole and len(rows) < TOP_ROWS:
            rows.pop()
    return rows, lines_before


def _evenness(rows: list[Row]) -> int:
    """Count the rows that are split into the most common number of cells, or return 0 if few are split."""
    widths = Counter(len(row) for row in rows if any(row))
    unsplit = widths.pop(1, 0)
    split = max(widths.values(), default=0)
    may_be_titles = split > 1 and unsplit < MOST_TITLE_ROWS and len(rows[-1]) > 1
    return split if split >= unsplit or may_be_titles else 0


def _last_filled(rows: list[Row]) -> int:
    return max(place for row in rows for place, cell in enumerate(row) if filled([cell]))


@dataclass(frozen=True)
class _TextGrid:
    """The rows below a file's header."""

    location: Location
    request: Request
    separator: str
    lines_above: int
    width: int
    places: list[int]  # the columns to read
    has_spaced_quotes: bool  # Arrow takes a quote that follows a space for text

    def pieces(self, note: Note) -> Iterator[Arrays]:
        uneven = _UnevenRows(self)
        last_cell = None
        for piece in self._read(uneven):
            last_cell = piece.column(self.width - 1)[-1].as_py()
            self._refuse_rows_in_a_cell(piece)
            yield self._columns(uneven.put_back(piece))
        yield self._columns(uneven.put_back(self.piece_of([])))
        if last_cell and "\n" in last_cell and not self._ends_with_quote():
            raise InputError(
                f"{self.request.where}, line {uneven.line - 1}: a quote is never closed. Close it, or "
                "remove it."
            )
        yield self._columns(self.piece_of(uneven.possible_totals(note)))

    def piece_of(self, rows: Sequence[Row]) -> pa.RecordBatch:
        """Return these rows as a piece, cut or padded to the table's width."""
        records = [{str(place): cell or None for place, cell in enumerate(row)} for row in rows]
        return pa.RecordBatch.from_pylist(records, self._schema)

    @property
    def _schema(self) -> pa.Schema:
        return pa.schema((str(place), pa.string()) for place in range(self.width))

    def _read(self, uneven: "_UnevenRows") -> Iterator[pa.RecordBatch]:
        reading = pyarrow.csv.ReadOptions(
            column_names=self._schema.names,
            skip_rows=self.lines_above,
            block_size=MOST_CELL_BYTES,
            encoding=self.request.reading.encoding,
            use_threads=False,  # with threads, Arrow does not number the uneven rows
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            # Otherwise an empty line becomes a row of empty cells.
            ignore_empty_lines=self.request.keeps_empty_rows,
            invalid_row_handler=uneven.set_aside,
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=self._schema, null_values=[""], strings_can_be_null=True
        )
        try:
            # The stream is not closed here, since Arrow may still be reading ahead in it.
            with pyarrow.csv.open_csv(open_text(self.location), reading, parsing, converting) as reader:
                yield from filter(len, reader)
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise _too_long(self.request.where) from error
            if "UTF8" in str(error):
                raise UnicodeError(str(error).partition("\n")[0]) from error
            raise

    def _refuse_rows_in_a_cell(self, piece: pa.RecordBatch) -> None:
        """Two stray quotes in a column make one cell that has a whole row's separators for each line."""
        for column in piece.columns if self.width > 1 else ():
            if not (text_bytes(column)[0] == ord("\n")).any():
                continue
            for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
                separators = cell.count(self.separator)
                is_prose = cell.count(f"{self.separator} ") > separators / 2 and self.width < PROSE_COLUMNS
                if separators == (self.width - 1) * cell.count("\n") > 1 and not is_prose:
                    raise InputError(
                        f"{self.request.where}: the cell that starts {cell[:30]!r} holds whole rows. Remove "
                        "the stray quote before it. If it really is one cell, save the table as Parquet."
                    )

    def _columns(self, piece: pa.RecordBatch) -> Arrays:
        columns = [piece.column(place) for place in self.places]
        if not self.has_spaced_quotes:
            return columns
        return [pc.replace_substring_regex(column, r'^ +"([^"]*)" *$', r"\1") for column in columns]

    def _ends_with_quote(self) -> bool:
        end = b""
        with open_text(self.location) as file:
            while data := file.read(MOST_CELL_BYTES):
                end = data.rstrip(b" \t\r\n\0") or end
        return end.endswith(b'"')


class _UnevenRows:
    """The rows that Arrow skips because they have too few or too many cells.

    A row that only lacks or adds empty columns is put back. Any other is ragged, which is an error unless
    it belongs to a footer.
    """

    def __init__(self, grid: _TextGrid) -> None:
        self.line = grid.lines_above + 1  # the number of the next row
        self._grid = grid
        self._aside = deque[tuple[int, Row]]()
        self._ragged = list[tuple[int, Row]]()

    def set_aside(self, row: pyarrow.csv.InvalidRow) -> str:
        cells = [row.text[:60]]
        with suppress(csv.Error):
            cells = next(_parse(row.text, self._grid.separator), [])
        self._aside.append((row.number, cells))
        return "skip"

    def put_back(self, piece: pa.RecordBatch) -> pa.RecordBatch:
        """Return the piece with the rows that belong within it or right after it. Arrow reads ahead."""
        places = []
        restored = []
        passed = 0
        while self._aside and (place := passed + self._aside[0][0] - self.line) <= len(piece):
            self._pass(piece[passed:place])
            passed = place
            line, cells = self._aside.popleft()
            self.line += 1
            is_line_of_spaces = len(cells) < 2 and not filled(cells)
            if self._is_ragged(cells):
                self._ragged.append((line, cells))
            elif not (is_line_of_spaces and self._grid.request.keeps_empty_rows):
                self._refuse_data_below_ragged(cells)
                places.append(place)
                restored.append(cells)
        self._pass(piece[passed:])
        if not restored:
            return piece
        order = np.insert(np.arange(len(piece)), places, len(piece) + np.arange(len(restored)))
        return pa.concat_batches([piece, self._grid.piece_of(restored)]).take(order)

    def possible_totals(self, note: Note) -> list[Row]:
        """Return the short last rows that are labelled as totals, and skip any remarks below them."""
        rows = [cells for _, cells in self._ragged]
        totals = list(takewhile(lambda row: is_summary(row) and len(row) < self._grid.width, rows))
        if remarks := rows[len(totals) :]:
            have_values = any(
                cell and is_value(cell) for row in remarks if not is_remark(row) for cell in row
            )
            if have_values or not is_remark(remarks[0]):
                raise self._ragged_error()
            note(footer_note(self._grid.request.where, remarks))
        return totals

    def _pass(self, rows: pa.RecordBatch) -> None:
        self.line += len(rows)
        if len(self._ragged) > FOOTER_ROWS:
            raise self._ragged_error()
        for row in rows.to_pylist() if self._ragged else ():
            self._refuse_data_below_ragged([cell or "" for cell in row.values()])

    def _refuse_data_below_ragged(self, cells: Row) -> None:
        if self._ragged and filled(cells):
            raise self._ragged_error()

    def _is_ragged(self, cells: Row) -> bool:
        needed = self._grid.places[-1] + 1
        return bool(filled(cells) if len(cells) < needed else filled(cells[needed:]))

    def _ragged_error(self) -> InputError:
        line, cells = self._ragged[0]
        return InputError(
            f"{self._grid.request.where}, line {line} has {counted(len(cells), 'cell')} where the header has "
            f"{self._grid.width}: {self._grid.separator.join(cells)[:60]!r}. Give every row a cell for each "
            "column, and quote cells that hold the separator. If dpipe has mistaken the separator or the "
            "header, give --separator or --header."
        )


def _too_long(where: str) -> InputError:
    return InputError(
        f"{where} has a row longer than {MOST_CELL_BYTES >> 20} MB. "
        "Look for a quote that is never closed, or remove the column of long text."
    )
