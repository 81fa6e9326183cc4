"""CSV and its kin. The first rows settle the separator and the header, and Arrow parses the rest."""

import csv
import io
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpipe.errors import InputError
from dpipe.ingest.columns import text_bytes
from dpipe.ingest.formats.body import body
from dpipe.ingest.formats.estimate import count_lines
from dpipe.ingest.formats.footer import FOOTER_ROWS, footer_note, is_remark, is_summary
from dpipe.ingest.formats.header import MOST_TITLE_ROWS, TOP_ROWS, Row, filled, find_header, is_value
from dpipe.ingest.formats.table import MOST_CELL_BYTES, Arrays, Note, Request, Table

# On a tie, the one that is least likely to be part of a cell.
SEPARATORS = "\t;|,"
# Lines of prose may have as many commas as the rows of a narrower table.
PROSE_COLUMNS = 6


def open_delimited(path: Path, request: Request) -> Table:
    with io.TextIOWrapper(pa.input_stream(path), request.reading.encoding, newline="") as file:
        text = file.read(MOST_CELL_BYTES).removeprefix("\ufeff")
        is_whole = not file.read(1)
    candidates = request.reading.separator or SEPARATORS
    tops = {separator: _top(text, separator, is_whole) for separator in candidates}
    separator = max(candidates, key=lambda each: _evenness(tops[each][0]))
    rows, lines = tops[separator]
    if not rows and text.strip():
        raise _too_long(request.where)
    header = find_header(rows, request)
    widths = Counter(len(row) for row in rows[header.start :] if filled(row))
    width = len(rows[header.start - 1]) if header.is_given else max(widths, key=widths.__getitem__)
    if header.places[-1] >= width:  # a row is too long, and is named when it is reached
        inside = sum(place < width for place in header.places)
        header = replace(header, names=header.names[:inside], places=header.places[:inside])
    # Rows may all end in a separator that the header lacks, or the other way round.
    if widths and (usual := max(widths, key=widths.__getitem__)) > header.places[-1] == _last_filled(rows):
        width = usual
    spaced = f'{separator} "' in text
    grid = _TextGrid(path, request, separator, lines[header.start], width, header.places, spaced)
    is_empty = is_whole and len(rows) == header.start
    return Table(
        header.names,
        lambda note: body((lambda _: []) if is_empty else grid.pieces, header, request, note),
        lambda: count_lines(path),
        "suspect" if separator == ";" else "unknown",
    )


def _parse(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _top(text: str, separator: str, is_whole: bool) -> tuple[list[Row], list[int]]:
    """The first rows, and how many lines come before each."""
    reader = _parse(text, separator)
    rows = list[Row]()
    lines = [0]
    with suppress(csv.Error):  # a cell too long for Python's parser, which Arrow's may yet take
        for row in islice(reader, TOP_ROWS):
            rows.append(row)
            lines.append(reader.line_num)
        if not is_whole and len(rows) < TOP_ROWS:
            rows.pop()
    return rows, lines


def _evenness(rows: list[Row]) -> int:
    """How many rows share a number of cells above one, unless most rows are not split at all."""
    widths = Counter(len(row) for row in rows if any(row))
    whole = widths.pop(1, 0)
    split = max(widths.values(), default=0)
    return split if split >= whole or (whole < MOST_TITLE_ROWS and len(rows[-1]) > 1 < split) else 0


def _last_filled(rows: list[Row]) -> int:
    return max(place for row in rows for place, cell in enumerate(row) if filled([cell]))


@dataclass(frozen=True)
class _TextGrid:
    path: Path
    request: Request
    separator: str
    skipped: int  # lines
    width: int
    places: list[int]
    spaced: bool  # whether a space comes before a quote, which Arrow then takes for text

    def pieces(self, note: Note) -> Iterator[Arrays]:
        odd = _OddRows(self)
        last = None
        names = [str(place) for place in range(self.width)]
        try:
            with pyarrow.csv.open_csv(
                self.path,
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=self.skipped,
                    block_size=MOST_CELL_BYTES,
                    encoding=self.request.reading.encoding,
                    use_threads=False,  # so that odd rows come with their numbers
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    # Arrow gives an empty line as a row of empty cells.
                    ignore_empty_lines=self.request.keeps_empty_rows,
                    invalid_row_handler=odd.take,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            ) as reader:
                for piece in filter(len, reader):
                    last = piece.column(self.width - 1)[-1].as_py()
                    self._refuse_swallowed_rows(piece)
                    yield self._columns(odd.put_into(piece))
                yield self._columns(odd.put_into(pa.RecordBatch.from_pylist([], reader.schema)))
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise _too_long(self.request.where) from error
            if "UTF8" in str(error):
                raise UnicodeError(str(error).partition("\n")[0]) from error
            raise
        # Arrow lets an open quote in the last column swallow the rest of the file.
        if last and "\n" in last and not self._ends_with_quote():
            raise InputError(
                f"{self.request.where}, line {odd.line - 1}: a quote is never closed. Close it, or remove it."
            )
        if summaries := odd.finish(note):
            padded = [{str(place): cell or None for place, cell in enumerate(row)} for row in summaries]
            yield self._columns(pa.RecordBatch.from_pylist(padded, reader.schema))

    def _refuse_swallowed_rows(self, piece: pa.RecordBatch) -> None:
        """The text between two stray quotes in one column has a row's separators for each line break."""
        for column in piece.columns if self.width > 1 else ():
            if not (text_bytes(column)[0] == ord("\n")).any():
                continue
            for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
                separators = cell.count(self.separator)
                is_prose = cell.count(f"{self.separator} ") > separators / 2 and self.width < PROSE_COLUMNS
                if separators == (self.width - 1) * cell.count("\n") > 1 and not is_prose:
                    raise InputError(
                        f"{self.request.where}: the cell that starts {cell[:30]!r} holds whole rows. Remove "
                        "the stray quote before it; or, if it is one cell, save the table as Parquet."
                    )

    def _columns(self, piece: pa.RecordBatch) -> Arrays:
        columns = [piece.column(place) for place in self.places]
        if not self.spaced:
            return columns
        return [pc.replace_substring_regex(column, r'^ +"([^"]*)" *$', r"\1") for column in columns]

    def _ends_with_quote(self) -> bool:
        end = b""
        with pa.input_stream(self.path) as file:
            while data := file.read(MOST_CELL_BYTES):
                end = data.rstrip(b" \t\r\n\0") or end
        return end.endswith(b'"')


@dataclass
class _OddRows:
    """Rows of another width. One that only lacks or adds empty columns is mended; notes may end a file."""

    grid: _TextGrid
    waiting: deque[tuple[int, Row]] = field(default_factory=deque)
    wrong: list[tuple[int, Row]] = field(default_factory=list)
    done: int = 0

    @property
    def line(self) -> int:
        return self.grid.skipped + self.done + 1

    def take(self, row: pyarrow.csv.InvalidRow) -> str:
        cells = [row.text[:60]]
        with suppress(csv.Error):
            cells = next(_parse(row.text, self.grid.separator), [])
        self.waiting.append((row.number, cells))
        return "skip"

    def put_into(self, piece: pa.RecordBatch) -> pa.RecordBatch:
        """The piece with the mended rows that come within it or right after it. Arrow reads further ahead."""
        places = []
        mended = []
        start = 0
        while self.waiting and (before := self.waiting[0][0] - self.line) <= len(piece) - start:
            self._pass(piece[start : start + before])
            start = start + before
            (line, cells) = self.waiting.popleft()
            self.done += 1
            last = self.grid.places[-1]
            if len(cells) < 2 and not filled(cells) and self.grid.request.keeps_empty_rows:
                continue  # a line of spaces
            if not filled(cells) or (len(cells) > last and not filled(cells[last + 1 :])):
                self._pass_row(cells)
                places.append(start)
                mended.append({str(place): cell or None for place, cell in enumerate(cells)})
            else:
                self.wrong.append((line, cells))
        self._pass(piece[start:])
        if not mended:
            return piece
        order = np.insert(np.arange(len(piece)), places, len(piece) + np.arange(len(mended)))
        return pa.concat_batches([piece, pa.RecordBatch.from_pylist(mended, piece.schema)]).take(order)

    def finish(self, note: Note) -> list[Row]:
        """The short rows that may be summaries, which only their arithmetic can prove."""
        rows = [cells for _, cells in self.wrong]
        summaries = list(takewhile(lambda row: is_summary(row) and len(row) < self.grid.width, rows))
        if notes := rows[len(summaries) :]:
            have_values = any(cell and is_value(cell) for row in notes if not is_remark(row) for cell in row)
            if have_values or not is_remark(notes[0]):
                raise self._ragged()
            note(footer_note(self.grid.request.where, notes))
        return summaries

    def _pass(self, rows: pa.RecordBatch) -> None:
        self.done += len(rows)
        for row in rows.to_pylist() if self.wrong else ():
            self._pass_row([cell or "" for cell in row.values()])
        if len(self.wrong) > FOOTER_ROWS:
            raise self._ragged()

    def _pass_row(self, cells: Row) -> None:
        if self.wrong and filled(cells):
            raise self._ragged()

    def _ragged(self) -> InputError:
        line, cells = self.wrong[0]
        return InputError(
            f"{self.grid.request.where}, line {line} has {len(cells)} cells where the header has "
            f"{self.grid.width}: {self.grid.separator.join(cells)[:60]!r}. Give every row a cell for each "
            "column, and quote cells that hold the separator. --separator and --header say what is misjudged."
        )


def _too_long(where: str) -> InputError:
    return InputError(
        f"{where} has a row longer than {MOST_CELL_BYTES >> 20} MB. "
        "Look for a quote that is never closed, or remove the column of long text."
    )
