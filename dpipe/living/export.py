"""A store's experiences, or one of its maps, as a Parquet or CSV file, a piece at a time."""

from collections.abc import Collection, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_standing
from dpipe.ingest.columns import ARROW_TYPES, notations_of
from dpipe.ingest.formats.formulas import FormulaGuard
from dpipe.ingest.notation import in_plain_notation, noted_columns
from dpipe.ingest.schema.infer import infer_schema
from dpipe.ingest.schema.roles import roles_of
from dpipe.location import Location
from dpipe.output import whole_file
from dpipe.progress import Progress
from dpipe.query.base import Base
from dpipe.space.points import Ints
from dpipe.version.record import read_version
from dpipe_storage.experiences.contents import ColumnType, Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.log import read_state
from dpipe_storage.store import Store

WRITERS = {".parquet": pyarrow.parquet.ParquetWriter, ".csv": pyarrow.csv.CSVWriter}


def experiences_of(location: str, number: int | None) -> Iterator[pa.RecordBatch]:
    """All that stand now, or those that a version was fitted on. A column that a table lacked is empty."""
    store = Store.open(location)
    state = read_state(store)
    contents = state.contents if number is None else state.fitted(read_version(store, state, number)[0])
    values = set[str]()
    if any(batch.notations for batch in contents.batches):
        retired = read_retired(store, contents.retirements)
        schema, _ = infer_schema(store, contents.batches, roles_of(state), retired)
        values = noted_columns(schema)
    return (piece for _, piece in _rows(store, contents, values))


def map_of(
    location: str, number: int | None, epsilon: float | None, level: int, *, raw: bool = False
) -> Iterator[pa.RecordBatch]:
    """Each experience's id if it has one, its source and row, and its coordinates.

    The served version's map lacks all that no longer stands, and a numbered one's what has been withdrawn.
    """
    store = Store.open(location)
    state = read_state(store)
    gone = tuple(each for each in state.contents.retirements if number is None or each.withdrawn)
    number, version = read_version(store, state, number)
    contents = state.fitted(number)
    id_column = version.schema.id
    coordinates = Base(location, number).map(epsilon, level, raw=raw)
    unmapped = read_retired(store, contents.retirements)
    experiences = Experiences(store, contents.batches)
    shown = Contents(contents.batches, tuple(dict.fromkeys(contents.retirements + gone)))
    for numbers, piece in _rows(store, shown):
        values = coordinates[unmapped.place_of(numbers)]
        columns = dict(zip(("source", "row"), experiences.source(numbers), strict=True))
        columns |= {f"psi_{index}": column for index, column in enumerate(values.T, 1)}
        if id_column is not None:
            columns = {id_column + ("_" if id_column in columns else ""): piece.column(id_column), **columns}
        yield pa.record_batch(columns)


def write_table(pieces: Iterator[pa.RecordBatch], output: str, progress: Progress) -> int:
    """Gives the number of rows."""
    target = Location.at(output)
    if (suffix := target.suffix.lower()) not in WRITERS:
        raise InputError(f"The output is {output}. Name a .parquet or .csv file.")
    pieces = _as_text(pieces, progress) if suffix == ".csv" else pieces
    if (first := next(pieces, None)) is None:
        raise InputError("Every experience of that version has been withdrawn. Run `dpipe refit` first.")
    rows = 0
    with whole_file(target) as draft, WRITERS[suffix](str(draft), first.schema) as writer:
        for piece in chain([first], pieces):
            writer.write(piece)
            progress.advance("exporting", rows := rows + len(piece), None)
    return rows


def _rows(
    store: Store, contents: Contents, values: Collection[str] = ()
) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """The columns of `values` are written plainly, since one file cannot keep each table's notation."""
    kinds: dict[str, set[ColumnType]] = {}
    for batch in contents.batches:
        for name, kind in zip(batch.columns, batch.types, strict=True):
            kinds.setdefault(name, set()).add(kind)
    # Where tables differ in a column's type, text keeps each value as it was.
    types = {name: ARROW_TYPES[found.pop() if len(found) == 1 else "text"] for name, found in kinds.items()}
    retired = read_retired(store, contents.retirements)
    for numbers, piece in read_standing(store, contents.batches, 0, contents.numbered, retired):
        present = dict(zip(piece.column_names, piece.columns, strict=True))
        for name, notation in notations_of(piece).items():
            present[name] = in_plain_notation(present[name], notation) if name in values else present[name]
        empty = pa.nulls(len(piece))
        yield (
            numbers,
            pa.record_batch({name: present.get(name, empty).cast(kind) for name, kind in types.items()}),
        )


def _as_text(pieces: Iterator[pa.RecordBatch], progress: Progress) -> Iterator[pa.RecordBatch]:
    guard = FormulaGuard()
    yield from map(guard.piece, pieces)
    guard.tell(progress.note, "Parquet")
