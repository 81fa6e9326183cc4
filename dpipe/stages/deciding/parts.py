"""Dividing tables into parts whose rows one task decides. The parts do not depend on the cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa

from dpipe.ingest.columns import noted
from dpipe.ingest.formats.table import Note, ignore
from dpipe.ingest.notation import Scan
from dpipe.ingest.sources.source import Source
from dpipe.ingest.tasks import Each, visit_sources
from dpipe_storage.experiences.contents import ColumnType, Notation

PART_ROWS = 1 << 16


@dataclass(frozen=True)
class SurveyedTable:
    source: Source
    rows: int
    notations: dict[str, Notation]
    types: dict[str, ColumnType]
    has_row_groups: bool


@dataclass(frozen=True)
class TablePart:
    table: SurveyedTable
    rows: range  # of its table, from 0
    first_row: int  # among those of all the tables, from 1

    @property
    def stands_alone(self) -> bool:
        """Whether it can be read without reading the rows before it."""
        return self.table.has_row_groups or len(self.rows) == self.table.rows

    def read(self, note: Note) -> Iterator[pa.RecordBatch]:
        pieces = self.table.source.plain_pieces(note, self.rows if self.table.has_row_groups else None)
        return (noted(piece, self.table.notations) for piece in pieces)


class InTurn:
    """Reads parts that do not stand alone, which must be asked for in order."""

    def __init__(self, note: Note) -> None:
        self._note = note
        self._table: SurveyedTable | None = None
        self._pieces: Iterator[pa.RecordBatch] = iter(())
        self._piece: pa.RecordBatch | None = None
        self._start = 0  # the row at which that piece begins

    def read(self, part: TablePart) -> list[pa.RecordBatch]:
        if part.stands_alone:
            return list(part.read(self._note))
        if part.table is not self._table:
            self._table = part.table
            self._pieces = part.read(self._note)
            self._piece = next(self._pieces, None)
            self._start = 0
        taken = []
        while self._piece is not None:
            own = self._piece[max(0, part.rows.start - self._start) : part.rows.stop - self._start]
            taken += [own] if len(own) else []
            if self._start + len(self._piece) >= part.rows.stop:
                break
            self._start += len(self._piece)
            self._piece = next(self._pieces, None)
        return taken


def survey(sources: Sequence[Source], each: Each) -> list[SurveyedTable]:
    """Count each table's rows and settle how it writes numbers and dates, which takes all of its rows."""
    ranges = [source.parts() for source in sources]
    visits = [
        (source, partial(_scan, rows=rows))
        for source, own in zip(sources, ranges, strict=True)
        for rows in own
    ]
    results = visit_sources(each, "scanning tables", visits)
    tables = []
    for source, own in zip(sources, ranges, strict=True):
        scan, rows = next(results)
        for later, more in islice(results, len(own) - 1):
            scan.extend(later)
            rows += more
        notations = scan.notations(source.reading, source.known)
        types = dict(zip(source.columns, scan.types, strict=False))
        tables.append(SurveyedTable(source, rows, notations, types, source.row_count is not None))
    return tables


def parts_of(tables: Sequence[SurveyedTable]) -> list[TablePart]:
    parts = []
    done = 0
    for table in tables:
        for start in range(0, table.rows, PART_ROWS):
            parts.append(TablePart(table, range(start, min(start + PART_ROWS, table.rows)), done + start + 1))
        done += table.rows
    return parts


def _scan(source: Source, rows: range | None) -> tuple[Scan, int]:
    count = source.row_count if rows is None else len(rows)
    return source.scan(rows), sum(map(len, source.plain_pieces(ignore))) if count is None else count
