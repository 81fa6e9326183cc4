"""Any source of rows, a file or a frame, as a stream of Arrow tables with checked column names."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from posixpath import normpath

import pyarrow as pa
import pyarrow.compute as pc

from dpipe.errors import InputError
from dpipe.ingest.arrow_types import declared_by_type
from dpipe.ingest.blocks import regroup, to_blocks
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
from dpipe.ingest.notation import agreed, find_notations
from dpipe.ingest.sources.frames import WHERE, open_frame
from dpipe.ingest.sources.partitions import layout_of, partition_of, reaching, values_of
from dpipe.ingest.sources.second_header import refuse_second_header
from dpipe.location import Location
from dpipe.messages import listed
from dpipe.settings import Reading
from dpipe.space.schema import Schema
from dpipe.space.values import rename, spell
from dpipe_storage.backends.files import StoreError
from dpipe_storage.experiences.contents import PLAIN, Batch, Notation

FRAME = "frame"
UNNAMED = "Unnamed: "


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

    def __getstate__(self) -> dict[str, object]:
        """A worker opens the table again, and does not keep the temporary folder."""
        return {name: value for name, value in vars(self).items() if name not in ("_table", "scratch")}

    @property
    def partition(self) -> str:
        return partition_of(self.name)

    @property
    def constants(self) -> dict[str, str]:
        """The columns that come from its folders' names, as in year=2024."""
        return values_of(self._folders)

    @property
    def folders_above(self) -> list[str]:
        """The folders of its path that its name leaves out."""
        folders = normpath(self.data.address).split("/")[:-1] if isinstance(self.data, Location) else []
        return folders[: len(folders) - len(self._folders)]

    def from_higher_root(self, folders: int) -> "Source":
        """Return this source with that many more folders in its name, and so with their columns."""
        return replace(self, name="/".join([*self.folders_above[-folders:], self.name])) if folders else self

    def expecting(self, columns: Sequence[str], notations: Mapping[str, Notation]) -> "Source":
        """Return this source with its names spelled as in `columns`, and with `notations` as defaults.

        A column that it lacks comes from the partition that it lies in, if there is one.
        """
        known = {name: notations.get(name, PLAIN) for name in columns}
        source = self if known == self.known else replace(self, known=known)
        if not reaching(above := self.folders_above, known):
            return source
        return source.from_higher_root(reaching(above, known.keys() - source.columns))

    def following(self, batches: Sequence[Batch]) -> "Source":
        """Return this source as a later table of a store. If it lies as the store's do, it is named so."""
        if not batches:
            return self
        above = self.folders_above
        own = layout_of([*above, *self._folders])
        layouts = {layout_of(batch.name.split("/")[:-1]) for batch in batches if partition_of(batch.name)}
        depth = max((len(each) for each in layouts if own[-len(each) :] == each), default=0)
        source = self.from_higher_root(max(0, depth - len(self._folders)))
        return source.expecting(batches[0].columns, agreed(batches))

    def for_schema(self, schema: Schema) -> "Source":
        """Return this source ready to be decided, which keeps even its empty rows."""
        return replace(self.expecting(schema.columns, schema.notations), keeps_empty_rows=True)

    @cached_property
    def columns(self) -> list[str]:
        return rename(_distinct(self._names), list(self.known))

    @cached_property
    def notations(self) -> dict[str, Notation]:
        return self._find_notations()

    def first_piece(self) -> pa.RecordBatch | None:
        """Return the first rows, in the number and date formats that those rows alone suggest."""
        with self._explained():
            piece = next(self._pieces(ignore), None)
        return None if piece is None else noted(piece, self._find_notations(most_pieces=1))

    def estimate_rows(self) -> int:
        with self._explained():
            return self._table.rows()

    def digest(self) -> str:
        """Return the SHA-256 of a file's unzipped bytes, or of a sheet's or frame's types and cells."""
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

    def pieces(self, note: Note | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows in order, in pieces of bounded size. Columns are text, int64, bool or floats."""
        note = note or ignore
        notations = self.notations
        if repeated := [name for name, count in Counter(self._names).items() if count > 1]:
            note(
                f"{self.where} repeats the names {listed(repeated)}, so the later ones end in _2, _3 and so "
                "on."
            )
        with self._explained():
            for index, piece in enumerate(self._pieces(note)):
                if not index:
                    refuse_second_header(piece, self.where, by_words_alone=self.keeps_empty_rows)
                yield noted(piece, notations)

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
            names = (*self.known, *self.wanted)
            return open_table(self.data, Request(self.where, self.reading, names, self.keeps_empty_rows))

    @cached_property
    def _names(self) -> list[str]:
        names = [" ".join(spell(name).splitlines()) for name in self._table.header]
        if not names:
            raise empty_table(self.where)
        check_width(self.where, len(names))
        names = [name or f"{UNNAMED}{index}" for index, name in enumerate(names)]
        return names + [name for name in self.constants if name not in names]

    def _find_notations(self, most_pieces: int | None = None) -> dict[str, Notation]:
        """Infer each column's notation from its cells and from its original type."""
        declared = {
            self.columns[at]: Notation(unreadable=what) for at, what in self._table.unreadable.items()
        }

        def watched() -> Iterator[Arrays]:
            for arrays in self._table.pieces(ignore):
                for name, array in zip(self.columns, arrays, strict=False):
                    own = declared_by_type(array)
                    if own != PLAIN and (name not in declared or len(own.order) > len(declared[name].order)):
                        declared[name] = own
                yield arrays

        with self._explained():
            pieces = islice(self._made_plain(watched()), most_pieces)
            found = find_notations(pieces, self._table, self.reading, self.known)
        for name, own in declared.items():
            found[name] = replace(
                found.get(name, PLAIN), zone=own.zone, order=own.order, unreadable=own.unreadable
            )
        return found

    def _pieces(self, note: Note) -> Iterator[pa.RecordBatch]:
        return self._made_plain(self._table.pieces(note))

    def _made_plain(self, typed: Iterable[Arrays]) -> Iterator[pa.RecordBatch]:
        names = self.columns
        row = 1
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
