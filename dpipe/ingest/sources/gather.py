"""Turning the files, folders, patterns, standard input or frames that a user names into sources."""

import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from dpipe.errors import InputError
from dpipe.ingest.formats.delimited import open_delimited
from dpipe.ingest.formats.json_lines import open_json_lines
from dpipe.ingest.formats.registry import FORMATS, format_of, open_parquet
from dpipe.ingest.sources.frames import is_lazy, save_lazy
from dpipe.ingest.sources.source import Source
from dpipe.settings import Reading
from dpipe.shared_folder import SharedFolder

STANDARD_INPUT = "-"
# Editors' lock files and Spark's marker files begin with these.
NO_TABLE_PREFIXES = (".", "~$", "_")
# These are refused, because skipping them would lose their rows silently.
UNREAD_TABLES = (".orc", ".avro", ".feather", ".arrow")
UNREAD_COMPRESSIONS = (".zip", ".bz2", ".xz", ".zst", ".lz4", ".snappy")
# How Hive, Spark and Arrow name the partition of an empty value.
EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# A text file that is any longer has more than a header.
MOST_HEADER_BYTES = 1 << 14
# In these formats only a log says which rows are current. Each has a marker, a name and a reader.
LOGGED_TABLES = {
    "_delta_log": ("a Delta table", "deltalake.DeltaTable(folder).to_pyarrow_dataset()"),
    ".hoodie": ("a Hudi table", "the hudi package"),
    "metadata/*.metadata.json": ("an Iceberg table", "pyiceberg's table.scan().to_arrow()"),
}


def gather(given: object, reading: Reading | None = None, wanted: Sequence[str] = ()) -> list[Source]:
    """Return a source for each table in `given`, which may be a list. A folder's files are sorted by name."""
    template = Source(None, reading or Reading(), wanted=tuple(wanted))
    items = given if isinstance(given, list | tuple) else [given]
    sources = [source for item in items for source in _sources(item, template)]
    _refuse_logged_tables(sources)
    if len(sources) == 1:
        return sources
    # Dask and Spark write a part for a partition with no rows.
    return [source for source in sources if not _is_empty_part(source)] or sources


def is_stream(name: str) -> bool:
    return name == STANDARD_INPUT or Path(name).expanduser().is_fifo()


def _sources(item: object, template: Source) -> Iterator[Source]:
    if isinstance(item, Source):
        yield item
    elif isinstance(item, str | os.PathLike):
        yield from _named(os.fspath(item), template)
    elif is_lazy(item):
        scratch = SharedFolder()
        save_lazy(item, path := scratch.path / "frame.parquet")
        yield replace(template, data=path, scratch=scratch)
    else:
        yield replace(template, data=item)


def _named(name: str, template: Source) -> Iterator[Source]:
    path = Path(name).expanduser()
    if name == STANDARD_INPUT:
        yield _saved(sys.stdin.buffer, replace(template, name="stdin", where="Standard input"))
    elif path.is_fifo():
        with path.open("rb") as pipe:
            yield _saved(pipe, replace(template, name=path.name, where=name))
    elif path.is_file():
        yield _file(path, path.name, template)
    elif name and path.is_dir():
        yield from _without_notes(_below(path, _tables(name, path, sorted(path.rglob("*"))), template))
    elif matched := sorted(map(Path, glob.glob(str(path), recursive=True))):  # noqa: PTH207
        root = Path(os.path.commonpath([match.parent for match in matched]))
        yield from _without_notes(_below(root, _tables(name, root, matched), template))
    else:
        raise InputError(f"There is no file {name}. Check the path.")


def _tables(name: str, root: Path, paths: Sequence[Path]) -> list[Path]:
    files = [
        path
        for path in paths
        if path.is_file()
        and not any(part.startswith(NO_TABLE_PREFIXES) for part in path.relative_to(root).parts)
    ]
    tables = [path for path in files if format_of(path)]
    unpacked = set(tables)
    for path in files:
        is_packed = path.suffix.lower() in UNREAD_COMPRESSIONS and format_of(inner := path.with_suffix(""))
        if (is_packed and inner not in unpacked) or path.suffix.lower() in UNREAD_TABLES:
            raise InputError(
                f"{name} holds {path.name}, a table in a form that dpipe does not read. Save it as CSV or "
                "Parquet, or name the other tables with a pattern."
            )
    if not tables:
        raise InputError(f"{name} holds no tables. A table's name must end in {', '.join(FORMATS)}.")
    return tables


def _without_notes(found: Iterable[Source]) -> list[Source]:
    """Leave out a .txt file that lies beside other tables and lacks their columns, such as a README."""
    sources = list(found)
    texts = {source for source in sources if Path(str(source.data)).suffix.lower() == ".txt"}
    table = next((source for source in sources if source not in texts), None)
    if table is None:
        return sources

    def has_columns(source: Source) -> bool:
        try:
            return set(source.expecting(table.columns, {}).columns) >= set(table.columns)
        except InputError:
            return False

    return [source for source in sources if source not in texts or has_columns(source)]


def _is_empty_part(source: Source) -> bool:
    if not isinstance(source.data, Path):
        return False
    try:
        if format_of(source.data) is open_parquet:
            return not source.estimate_rows()
        size = source.data.stat().st_size
        if size > MOST_HEADER_BYTES or format_of(source.data) not in (open_delimited, open_json_lines):
            return False
        return not size or (source.estimate_rows() <= 1 and source.first_piece() is None)
    except InputError:  # it is raised again when the table is read
        return False


def _refuse_logged_tables(sources: Sequence[Source]) -> None:
    files = [source.data for source in sources if isinstance(source.data, Path)]
    folders = {path.parent.resolve() for path in files if format_of(path) is open_parquet}
    for folder in sorted(folders.union(*(each.parents for each in folders))):
        for marker, (kind, reader) in LOGGED_TABLES.items():
            if any(folder.glob(marker)):
                raise InputError(
                    f"{folder} is {kind}, whose Parquet files also hold rows that were deleted or replaced. "
                    f"Read its live rows with {reader}, and give dpipe that table or an export of it."
                )


def _below(root: Path, paths: Sequence[Path], template: Source) -> Iterator[Source]:
    for path in paths:
        relative = path.relative_to(root)
        partitions = (unquote(folder).partition("=") for folder in relative.parent.parts)
        constants = {
            key: "" if value == EMPTY_PARTITION else value
            for key, is_partition, value in partitions
            if is_partition
        }
        yield _file(path, relative.as_posix(), replace(template, constants=constants))


def _file(path: Path, name: str, template: Source) -> Source:
    sheet = "" if template.reading.sheet is None else f"[{template.reading.sheet}]"
    return replace(template, data=path, name=name + sheet, where=str(path))


def _saved(stream: BinaryIO, template: Source) -> Source:
    """Copy a stream to a temporary file, so that it can be read again. It holds JSON Lines or CSV."""
    scratch = SharedFolder()
    start = stream.read(1)
    path = (scratch.path / template.name).with_suffix(".jsonl" if start == b"{" else ".csv")
    with path.open("wb") as file:
        file.write(start)
        shutil.copyfileobj(stream, file)
    return replace(template, name=path.name, data=path, scratch=scratch)
