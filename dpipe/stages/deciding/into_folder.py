"""Deciding into a folder of Parquet files. Each task reads, decides and writes one, so a rerun resumes."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from dpipe.cluster.connection import Cluster
from dpipe.cluster.run import holds_on_every_worker, require_shared, stream
from dpipe.cluster.table_workers import TableWorkers
from dpipe.errors import InputError
from dpipe.ingest.encode import require_features
from dpipe.ingest.formats.table import Note
from dpipe.ingest.sources.source import Source
from dpipe.ingest.tasks import sees_source
from dpipe.location import Location
from dpipe.progress import Progress
from dpipe.query.bookmark import Bookmark, open_served_at, served_at
from dpipe.query.serving.served import Served
from dpipe.query.tables.answer_files import write_parquet
from dpipe.query.tables.answers import (
    AnswerRequest,
    answer,
    copied_names,
    input_pieces,
    read_pieces,
    tell_limits,
)
from dpipe.query.tables.frames import encode_situations
from dpipe.stages.deciding.answer_folder import AnswerFolder, Manifest
from dpipe.stages.deciding.slices import InTurn, SurveyedTable, TableSlice, slices_of, survey
from dpipe_storage.store import Store


@dataclass(frozen=True)
class _SliceTask:
    number: int
    source: str
    rows: range  # of that source, from 0
    first_row: int
    read: Callable[[Note], Iterable[pa.RecordBatch]]


class FolderJob:
    """Making one finds the mistakes that need no worker, and writes nothing."""

    def __init__(self, location: str, sources: Sequence[Source], output: str, request: AnswerRequest) -> None:
        self._store = Store.open(location)
        self._folder = AnswerFolder(Location.at(output).absolute())
        self._request = request
        self._served, self._bookmark, self._manifest = self._open(_digest(sources, request))
        schema = self._served.encoder.schema
        self._sources = [source.for_schema(schema) for source in sources]
        for source in self._sources:
            require_features(schema, source.columns, source.name)
        self._copied = copied_names(schema, sources, request.keep)

    def run(self, cluster: Cluster, progress: Progress) -> int:
        """Write the files that are missing, and return the number of rows in all of them."""
        tell_limits(self._served, self._request, progress.note)
        require_shared(cluster.client(), self._store)
        tables = survey(self._sources, TableWorkers(cluster, self._store, progress).each)
        self._folder.begin(self._manifest)
        try:
            self._write(tables, cluster, progress)
        except InputError:
            # The input must change, and then no file would be of use.
            self._folder.abandon()
            raise
        self._folder.finish()
        return sum(table.rows for table in tables)

    def _open(self, digest: str) -> tuple[Served, Bookmark, Manifest]:
        """All the files come from the state in which the first run began, even if the store has moved on."""
        begun = self._folder.manifest()
        if begun is not None and begun.request != digest:
            raise self._folder.in_use(", for other tables or options")
        if begun is not None and not self._folder.is_finished():
            try:
                return *open_served_at(self._store, begun.state, keep=False), begun
            except (InputError, OSError) as error:
                raise self._folder.in_use(f", and its state {begun.state} cannot be opened") from error
        served, bookmark = open_served_at(self._store, self._request.version, keep=False)
        if begun is not None and begun.state != served.state_name:
            raise self._folder.in_use(f", and was finished from the state {begun.state}")
        return served, bookmark, Manifest(served.state_name, digest)

    def _write(self, tables: Sequence[SurveyedTable], cluster: Cluster, progress: Progress) -> None:
        if not (slices := slices_of(tables)):
            pieces = read_pieces(self._served, self._sources, self._request, progress.note)
            self._folder.file(0).write_bytes(
                _as_parquet(answer(self._served, self._request, p) for p in pieces)
            )
            return
        missing = self._folder.missing_files(len(slices))
        if done := len(slices) - len(missing):
            progress.note(f"An earlier run wrote {done:,} of the {len(slices):,} files, which are kept.")
        client = cluster.client()
        as_text = {name: _types_differ(tables, name) for name in self._copied}
        # A worker on another machine may not see this one's tables.
        reads = holds_on_every_worker(client, partial(_sees_all, [(s, s.stamp) for s in self._sources]))
        task = partial(
            _decide, self._store, self._bookmark, self._request, as_text, self._folder, self._manifest
        )
        tasks = _tasks({number: slices[number] for number in missing}, reads, progress.note)
        with closing(stream(client, task, tasks, "deciding")) as results:
            for number, (unwritten, notes) in zip(missing, results, strict=True):
                if unwritten:
                    self._folder.file(number).write_bytes(unwritten)
                for note in notes:
                    progress.note(note)
                done += 1
                progress.advance("deciding", done, len(slices))


def _digest(sources: Sequence[Source], request: AnswerRequest) -> str:
    tables = [(each.name, each.reading, _edition_of(each)) for each in sources]
    options = request.decide_options
    asked = (options.min_confidence, options.conditions, options.accepted, request.keep, request.version)
    return hashlib.sha256(ascii((tables, asked, request.recording is not None)).encode()).hexdigest()


def _edition_of(source: Source) -> object:
    """What changes when the table does, found without reading it where that is possible."""
    if source.in_delta:
        return source.in_delta.digest, source.in_delta.columns
    # A copy of standard input has a new time in each run.
    return (not source.scratch and source.stamp) or source.digest()


def _types_differ(tables: Sequence[SurveyedTable], column: str) -> bool:
    return len({table.types.get(column) for table in tables if table.rows}) > 1


def _sees_all(stamped: Sequence[tuple[Source, object]], _: object) -> bool:
    return all(stamp and sees_source(source, stamp) for source, stamp in stamped)


def _tasks(slices: dict[int, TableSlice], workers_read: bool, note: Note) -> Iterator[_SliceTask]:
    in_turn = InTurn(note)
    for number, table_slice in slices.items():
        read = (
            table_slice.read
            if workers_read and table_slice.stands_alone
            else partial(_given, in_turn.read(table_slice))
        )
        yield _SliceTask(number, table_slice.table.source.name, table_slice.rows, table_slice.first_row, read)


def _given(pieces: list[pa.RecordBatch], _: Note) -> list[pa.RecordBatch]:
    return pieces


def _decide(
    store: Store,
    bookmark: Bookmark,
    request: AnswerRequest,
    as_text: dict[str, bool],
    folder: AnswerFolder,
    manifest: Manifest,
    task: _SliceTask,
) -> tuple[bytes, list[str]]:
    """Return the file if this worker does not see the folder to write it to, and the notes on its table."""
    notes: list[str] = []
    file = _as_parquet(_answers(served_at(store, bookmark), request, as_text, task, notes.append))
    if not folder.is_begun(manifest):
        return file, notes
    folder.file(task.number).write_bytes(file)
    return b"", notes


def _answers(
    served: Served, request: AnswerRequest, as_text: dict[str, bool], task: _SliceTask, note: Note
) -> Iterator[pa.RecordBatch]:
    done = 0
    for table in task.read(note):
        encoded = encode_situations(served.encoder, table, task.source, task.rows.start + done + 1)
        for piece in input_pieces(table, encoded, request, as_text, task.first_row + done):
            yield answer(served, request, piece)
        done += len(table)
    if done != len(task.rows):
        raise InputError(f"{task.source} changed while it was read. Decide it again once it is whole.")


def _as_parquet(pieces: Iterator[pa.RecordBatch]) -> bytes:
    file = io.BytesIO()
    write_parquet(pieces, file)
    return file.getvalue()
