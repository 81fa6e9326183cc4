"""Dividing tables into slices whose rows one task decides. The slices do not depend on the cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from dpipe.ingest.columns import noted
from dpipe.ingest.formats.table import Note
from dpipe.ingest.scanning import scan_sources
from dpipe.ingest.sources.source import Source
from dpipe.ingest.tasks import Each
from dpipe_storage.experiences.contents import ColumnType, Notation

SLICE_ROWS = 1 << 16


@dataclass(frozen=True)
class SurveyedTable:
    source: Source
    rows: int
    notations: dict[str, Notation]
    types: dict[str, ColumnType]
    has_row_groups: bool


@dataclass(frozen=True)
class TableSlice:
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
    """Reads slices that do not stand alone, which must be asked for in order."""

    def __init__(self, note: Note) -> None:
        self._note = note
        self._table: SurveyedTable | None = None
        self._pieces: Iterator[pa.RecordBatch] = iter(())
        self._piece: pa.RecordBatch | None = None
        self._start = 0  # the row at which that piece begins

    def read(self, table_slice: TableSlice) -> list[pa.RecordBatch]:
        if table_slice.stands_alone:
            return list(table_slice.read(self._note))
        if table_slice.table is not self._table:
            self._table = table_slice.table
            self._pieces = table_slice.read(self._note)
            self._piece = next(self._pieces, None)
            self._start = 0
        taken = []
        while self._piece is not None:
            own = self._piece[
                max(0, table_slice.rows.start - self._start) : table_slice.rows.stop - self._start
            ]
            taken += [own] if len(own) else []
            if self._start + len(self._piece) >= table_slice.rows.stop:
                break
            self._start += len(self._piece)
            self._piece = next(self._pieces, None)
        return taken


def survey(sources: Sequence[Source], each: Each) -> list[SurveyedTable]:
    """Count each table's rows and settle how it writes numbers and dates, which takes all of its rows."""
    tables = []
    for source, scanned in zip(sources, scan_sources(sources, each, counting=True), strict=True):
        scan = scanned.scan
        rows = scan.rows if source.row_count is None else source.row_count
        notations = scan.notations(source.reading, source.known)
        types = dict(zip(source.columns, scan.types, strict=False))
        tables.append(SurveyedTable(source, rows, notations, types, source.row_count is not None))
    return tables


def slices_of(tables: Sequence[SurveyedTable]) -> list[TableSlice]:
    slices = []
    done = 0
    for table in tables:
        for start in range(0, table.rows, SLICE_ROWS):
            slices.append(
                TableSlice(table, range(start, min(start + SLICE_ROWS, table.rows)), done + start + 1)
            )
        done += table.rows
    return slices
