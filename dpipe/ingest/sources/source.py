"""Any source of rows, a file or a frame, as a stream of Arrow tables with checked column names."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, pairwise, starmap
from posixpath import normpath

import pyarrow as pa
import pyarrow.compute as pc

from dpipe.errors import InputError
from dpipe.ingest.arrow_types import declared_by_type
from dpipe.ingest.blocks import regroup, texts_of, to_blocks
from dpipe.ingest.columns import noted, plain
from dpipe.ingest.formats.registry import FORMATS, format_of, open_parquet
from dpipe.ingest.formats.streams import open_file, open_text
from dpipe.ingest.formats.table import (
    MOST_CELL_BYTES,
    Arrays,
    Note,
    Request,
    Table,
    check_width,
    empty_table,
    ignore,
)
from dpipe.ingest.formats.workbook import open_workbook
from dpipe.ingest.notation import Scan, agreed
from dpipe.ingest.sources.delta import DeltaFile
from dpipe.ingest.sources.frames import WHERE, open_frame
from dpipe.ingest.sources.partitions import constants_of, folder_pattern, partition_of, reaching
from dpipe.ingest.sources.second_header import refuse_second_header
from dpipe.location import Location
from dpipe.messages import listed
from dpipe.settings import Reading
from dpipe.space.schema import Schema
from dpipe.space.values import rename, spell
from dpipe_storage.backends.files import StoreError
from dpipe_storage.experiences.batches import MOST_BLOCK_ROWS
from dpipe_storage.experiences.contents import PLAIN, Batch, Notation

FRAME = "frame"
UNNAMED = "Unnamed: "
# In a store without ids, a confirmed experience has its decision's id in this column, which is never used.
DECISION_ID = "dpipe_id"
# One task reads at least so much of a file that has row groups.
RANGE_CELLS = 1 << 22
LEAST_RANGE_ROWS = 1 << 16

Aliases = Mapping[str, Sequence[str]]


@dataclass(frozen=True, eq=False)
class Source:
    """One table. `dpipe.ingest.sources.gather` makes a source for each table that a user names."""

    data: object  # a Location, or a table in memory
    reading: Reading = field(default_factory=Reading)
    name: str = FRAME  # what the store and its precedents call the table
    where: str = WHERE  # for messages
    # The store's columns, with how it writes each.
    known: Mapping[str, Notation] = field(default_factory=dict)
    # Columns that the options name, which tell a workbook's table from its notes.
    wanted: tuple[str, ...] = ()
    scratch: object = None  # a temporary folder, which lasts as long as this does
    keeps_empty_rows: bool = False
    aliases: Aliases = field(default_factory=dict)  # other names of the store's columns
    in_delta: DeltaFile | None = None

    def __getstate__(self) -> dict[str, object]:
        """A worker opens the table again, and does not keep the temporary folder."""
        return {name: value for name, value in vars(self).items() if name not in ("_table", "scratch")}

    @property
    def partition(self) -> str:
        return partition_of(self.name)

    @property
    def origin(self) -> str:
        """What tells its lake from others. It is empty outside partitions and Delta tables."""
        if self.in_delta:
            return self.in_delta.origin
        root = "/".join(self.folders_above)
        return hashlib.sha256(os.fsencode(root)).hexdigest()[:16] if self.partition else ""

    @property
    def constants(self) -> dict[str, str]:
        """The columns that come from its folders' names, as in year=2024."""
        return constants_of(self._folders)

    @property
    def folders_above(self) -> list[str]:
        """The folders of its path that its name leaves out."""
        folders = normpath(self.data.address).split("/")[:-1] if isinstance(self.data, Location) else []
        return folders[: len(folders) - len(self._folders)]

    def from_higher_root(self, folders: int) -> "Source":
        """Return this source with that many more folders in its name, and so with their columns."""
        return replace(self, name="/".join([*self.folders_above[-folders:], self.name])) if folders else self

    def expecting(
        self, columns: Iterable[str], notations: Mapping[str, Notation], aliases: Aliases | None = None
    ) -> "Source":
        """Return this source with its names spelled as in `columns`, and with `notations` as defaults.

        A column that it lacks comes from the partition that it lies in, if there is one.
        """
        known = {name: notations.get(name, PLAIN) for name in columns}
        aliases = aliases or {}
        is_same = (known, aliases) == (self.known, self.aliases)
        source = self if is_same else replace(self, known=known, aliases=aliases)
        if not reaching(above := self.folders_above, known):
            return source
        return source.from_higher_root(reaching(above, known.keys() - source.columns))

    def named_like(self, layouts: Iterable[tuple[str, ...]]) -> "Source":
        """Return this source named as a store's tables are, if it lies in folders as they do."""
        own = folder_pattern([*self.folders_above, *self._folders])
        depth = max((len(each) for each in layouts if own[-len(each) :] == each), default=0)
        return self.from_higher_root(max(0, depth - len(self._folders)))

    def for_schema(self, schema: Schema) -> "Source":
        """Return this source ready to be decided, which keeps even its empty rows."""
        source = self.expecting(schema.columns, schema.notations, schema.aliases)
        return replace(source, keeps_empty_rows=True)

    @cached_property
    def columns(self) -> list[str]:
        return rename(_distinct(self._names), list(self.known), self.aliases)

    @cached_property
    def stamp(self) -> tuple[int, float] | None:
        """What a worker knows the file by. A frame has none, nor a workbook, which is read for its header."""
        if not isinstance(self.data, Location) or format_of(self.data) is open_workbook:
            return None
        with self._explained():
            return self.read_stamp()

    def read_stamp(self) -> tuple[int, float]:
        assert isinstance(self.data, Location)
        with self.data.open():
            stat = self.data.stat()
        return stat.size, stat.modified

    @cached_property
    def notations(self) -> dict[str, Notation]:
        return self.scan().notations(self.reading, self.known)

    def first_piece(self) -> pa.RecordBatch | None:
        """Return the first rows, in the number and date formats that those rows alone suggest."""
        with self._explained():
            piece = next(self._pieces(ignore), None)
        if piece is None:
            return None
        return noted(piece, self.scan(most_pieces=1).notations(self.reading, self.known))

    def estimate_rows(self) -> int:
        with self._explained():
            return self._table.rows()

    def digest(self) -> str:
        """Return the SHA-256 of a file's unzipped bytes, or of a sheet's or frame's types and cells."""
        if self.in_delta:
            return self.in_delta.digest
        digest = hashlib.sha256("".join(map(repr, self.constants.items())).encode())
        with self._explained():
            if isinstance(self.data, Location) and format_of(self.data) is not open_workbook:
                # A Parquet file that is named .gz has its compression inside.
                opener = open_file if format_of(self.data) is open_parquet else open_text
                with opener(self.data) as file:
                    while data := file.read(1 << 20):
                        digest.update(data)
                return digest.hexdigest()
            for piece in self._pieces(ignore):
                digest.update(repr([(field.name, str(field.type)) for field in piece.schema]).encode())
                for block in to_blocks(piece, len(piece)):
                    for array in (block.text, block.lengths, block.floats):
                        digest.update(array.tobytes())
        return digest.hexdigest()

    @property
    def row_count(self) -> int | None:
        """The exact number of rows, if the table has row groups."""
        groups = self._table.row_groups
        return None if groups is None else groups.starts[-1]

    def ranges(self) -> list[range | None]:
        """Return the rows that tasks can read side by side, or [None] if one must read them all."""
        if (groups := self._table.row_groups) is None:
            return [None]
        least = max(LEAST_RANGE_ROWS, RANGE_CELLS // len(self.columns))
        edges = [0]
        for start in groups.starts:
            # Each range fills whole blocks of a batch.
            edge = start + -start % MOST_BLOCK_ROWS
            if edges[-1] + least <= edge <= groups.starts[-1] - least // 2:
                edges.append(edge)
        return [*starmap(range, pairwise([*edges, groups.starts[-1]]))] if len(edges) > 1 else [None]

    def scan(
        self, rows: range | None = None, most_pieces: int | None = None, *, to_end: bool = False
    ) -> Scan:
        """Read the table, or one of its ranges, for what its cells and their original types suggest."""
        unreadable = self._table.unreadable.items()
        scan = Scan(
            self._table.marks, {self.columns[at]: Notation(unreadable=what) for at, what in unreadable}
        )

        def watched() -> Iterator[Arrays]:
            for arrays in self._typed(ignore, rows):
                for name, array in zip(self.columns, arrays, strict=False):
                    scan.declare(name, declared_by_type(array))
                yield arrays

        with self._explained():
            # Every piece counts, since a late cell may settle earlier ones.
            for piece in islice(self._made_plain(watched(), rows), most_pieces):
                scan.add(piece)
                if rows is not None:
                    scan.text_bytes += sum(len(data) for data, _ in texts_of(piece))
                elif not (scan.evidence or to_end):
                    break
        return scan

    def pieces(self, note: Note | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows in order, in pieces of bounded size. Columns are text, int64, bool or floats."""
        notations = self.notations
        return (noted(piece, notations) for piece in self.plain_pieces(note or ignore))

    def plain_pieces(self, note: Note, rows: range | None = None) -> Iterator[pa.RecordBatch]:
        """The same without the notations, of the table or of one of its ranges."""
        with self._explained():
            for index, piece in enumerate(self._made_plain(self._typed(note, rows), rows)):
                if not index and not (rows and rows.start):
                    self._check_top(piece, note)
                yield piece
            if rows is not None and self.read_stamp() != self.stamp:
                raise InputError(f"{self.where} changed while it was read. Add it again once it is whole.")

    def _check_top(self, piece: pa.RecordBatch, note: Note) -> None:
        if repeated := [name for name, count in Counter(self._names).items() if count > 1]:
            note(
                f"{self.where} repeats the names {listed(repeated)}, so the later ones end in _2, _3 and so "
                "on."
            )
        refuse_second_header(piece, self.where, by_words_alone=self.keeps_empty_rows)

    @property
    def _folders(self) -> list[str]:
        return self.name.split("/")[:-1]

    @cached_property
    def _table(self) -> Table:
        with self._explained():
            if not isinstance(self.data, Location):
                return open_frame(self.data)
            if (open_table := format_of(self.data)) is None:
                raise InputError(
                    f"{self.where} is not in a format that dpipe reads. Save it with a name that ends in "
                    f"{', '.join(FORMATS)} (and then .gz, if it is gzipped text)."
                )
            if not self.data.stat().size:
                raise empty_table(self.where)
            names = (*self.known, *self.wanted, *chain(*self.aliases.values()))
            table = open_table(self.data, Request(self.where, self.reading, names, self.keeps_empty_rows))
            return self.in_delta.view(table) if self.in_delta else table

    @cached_property
    def _names(self) -> list[str]:
        names = [" ".join(spell(name).splitlines()) for name in self._table.header]
        if not names:
            raise empty_table(self.where)
        check_width(self.where, len(names))
        names = [name or f"{UNNAMED}{index}" for index, name in enumerate(names)]
        return names + [name for name in self.constants if name not in names]

    def _typed(self, note: Note, rows: range | None) -> Iterator[Arrays]:
        groups = self._table.row_groups
        return groups.pieces(rows) if groups and rows else self._table.pieces(note)

    def _pieces(self, note: Note) -> Iterator[pa.RecordBatch]:
        return self._made_plain(self._table.pieces(note))

    def _made_plain(self, typed: Iterable[Arrays], rows: range | None = None) -> Iterator[pa.RecordBatch]:
        names = self.columns
        row = 1 + (rows.start if rows else 0)
        constants = [
            pa.scalar(self.constants[name] or None, pa.string())
            for name in self._names[len(self._table.header) :]
        ]
        pieces = (
            pa.record_batch([*map(plain, arrays), *(pa.repeat(c, len(arrays[0])) for c in constants)], names)
            for arrays in typed
        )
        for piece in regroup(pieces):
            self._check_cells(piece, row)
            row += len(piece)
            yield piece

    def _check_cells(self, piece: pa.RecordBatch, row: int) -> None:
        for name, column in zip(piece.column_names, piece.columns, strict=True):
            if column.type == pa.string() and column.nbytes > MOST_CELL_BYTES:
                long = pc.index(pc.greater(pc.binary_length(column), MOST_CELL_BYTES), True).as_py()
                if long >= 0:
                    raise InputError(
                        f"{self.where}, row {row + long}, column {name!r} is longer than "
                        f"{MOST_CELL_BYTES >> 20} MB. Shorten it, or remove the column."
                    )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn a library's error into one that names the table and says what to do."""
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"{self.where} is not text in {self.reading.encoding.upper()} ({error}). Name its encoding, "
                "such as --encoding cp1252 for Excel's CSV in Western Europe and the Americas, or "
                "--encoding utf-16 for Excel's Unicode text."
            ) from error
        except StoreError:  # the fault is the bucket's, and not the table's
            raise
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{self.where} cannot be read: {str(error).rstrip('.')}. Check that it is whole and "
                "readable, and that its extension matches its format."
            ) from error


def lined_up(sources: Sequence[Source], stored: Sequence[Batch], aliases: Aliases) -> list[Source]:
    """Return the sources as a store's next tables. Each expects the columns of all that come before it."""
    columns = dict.fromkeys(name for batch in stored for name in batch.columns)
    layouts = {folder_pattern(batch.name.split("/")[:-1]) for batch in stored if partition_of(batch.name)}
    notations = agreed(stored)
    lined = []
    for source in sources:
        lined.append(source.named_like(layouts).expecting(columns, notations, aliases))
        columns |= dict.fromkeys(lined[-1].columns)
    return lined


def estimate_rows(sources: Sequence[Source]) -> int:
    """Estimate the rows of them all. The first large text file of each format stands for the others."""
    rows = 0.0
    rows_per_byte: dict[str, float] = {}
    for source in sources:
        if source.stamp is None or source._table.row_groups or source.stamp[0] < MOST_CELL_BYTES:
            rows += source.estimate_rows()
            continue
        if (ending := source.name.rpartition(".")[2]) not in rows_per_byte:
            rows_per_byte[ending] = source.estimate_rows() / source.stamp[0]
        rows += rows_per_byte[ending] * source.stamp[0]
    return round(rows)


def _distinct(names: Sequence[str]) -> list[str]:
    taken = set(names)
    seen = Counter[str]()
    distinct = []
    for name in names:
        free = name
        while free in taken and (seen[name] or free != name):
            seen[name] += 1
            free = f"{name}_{seen[name]}"
        seen[name] = seen[name] or 1
        taken.add(free)
        distinct.append(free)
    return distinct
