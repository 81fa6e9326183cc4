"""Turning the files, folders, patterns, standard input or frames that a user names into sources."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from dpipe.errors import InputError
from dpipe.ingest.formats.delimited import open_delimited
from dpipe.ingest.formats.json_lines import open_json_lines
from dpipe.ingest.formats.registry import FORMATS, format_of, open_parquet
from dpipe.ingest.sources.delta import LOG, live_files
from dpipe.ingest.sources.frames import frame_of, is_lazy, save_lazy
from dpipe.ingest.sources.partitions import column_of, constants_of, reaching
from dpipe.ingest.sources.source import Source
from dpipe.location import BucketLocation, LocalLocation, Location
from dpipe.settings import Reading
from dpipe.shared_folder import SharedFolder
from dpipe_storage.backends.files import DeniedError

STANDARD_INPUT = "-"
# Editors' lock files and Spark's marker files begin with these.
NO_TABLE_PREFIXES = (".", "~$", "_")
# These are refused, because skipping them would lose their rows silently.
UNREAD_TABLES = (".orc", ".avro", ".feather", ".arrow")
UNREAD_COMPRESSIONS = (".zip", ".bz2", ".xz", ".zst", ".lz4", ".snappy")
# A text file that is any longer has more than a header.
MOST_HEADER_BYTES = 1 << 14
# Arrow reads this much of a Parquet file's end at first.
FOOTER_BYTES = 1 << 16
FETCHING_THREADS = 16
# In these formats only a log says which rows are current. Each has a marker, a name and a mend.
LOGGED_TABLES = {
    LOG: ("a Delta table", "Name that folder itself"),
    ".hoodie": ("a Hudi table", "Read its live rows with the hudi package, and give dpipe those"),
    "metadata/*.metadata.json": (
        "an Iceberg table",
        "Read its live rows with pyiceberg's table.scan().to_arrow(), and give dpipe those",
    ),
}


def gather(given: object, reading: Reading | None = None, wanted: Sequence[str] = ()) -> list[Source]:
    """Return a source for each table in `given`, which may be a list. A folder's files are sorted by name."""
    template = Source(None, reading or Reading(), wanted=tuple(wanted))
    items = given if isinstance(given, list | tuple) else [given]
    if items and all(isinstance(item, Mapping) for item in items):
        items = [frame_of(items)]
    sources = _with_partitions([source for item in items for source in _sources(item, template)])
    _refuse_logged_tables(sources)
    if len(sources) == 1:
        return sources
    _fetch_footers(sources)
    # Dask and Spark write a part for a partition with no rows.
    return [source for source in sources if not _is_empty_part(source)] or sources


def is_stream(name: str) -> bool:
    return name == STANDARD_INPUT or Path(name).expanduser().is_fifo()


def _sources(item: object, template: Source) -> Iterator[Source]:
    if isinstance(item, Source):
        yield item
    elif isinstance(item, str | os.PathLike | Location):
        yield from _named(item, template)
    elif is_lazy(item):
        scratch = SharedFolder()
        save_lazy(item, path := scratch.path / "frame.parquet")
        yield replace(template, data=Location.at(path), scratch=scratch)
    else:
        yield replace(template, data=item)


def _named(item: str | os.PathLike[str] | Location, template: Source) -> Iterator[Source]:
    location = Location.at(item)
    name = str(item) if isinstance(item, Location) else os.fspath(item)
    if name == STANDARD_INPUT:
        yield _saved(sys.stdin.buffer, replace(template, name="stdin", where="Standard input"))
    elif is_stream(name):
        with location.open() as pipe:
            yield _saved(pipe, replace(template, name=location.name, where=name))
    elif location.is_file():
        yield _file(location.pinned(), location.name, template)
    elif name and (location / LOG).is_folder():
        yield from _of_delta(location, template)
    elif name and location.is_folder():
        yield from _below(name, location, location.files(), template)
    elif matched := _matching(location):
        root = matched[0].parent
        while not all(_is_within(each.parent, root) for each in matched):
            root = root.parent
        files = [file for each in matched for file in _files_meant_by(each)]
        yield from _below(name, root, list(dict.fromkeys(files)), template)
    else:
        raise InputError(f"There is no file {name}. Check the path.")


def _of_delta(root: Location, template: Source) -> Iterator[Source]:
    listed = {file: file for file in root.files()}
    for file, name, in_delta in live_files(root):
        if file not in listed:
            raise InputError(
                f"The Delta table {root} lacks its file {file.name}. Restore it, or repair the table."
            )
        yield _file(listed[file], name, replace(template, in_delta=in_delta))


def _matching(pattern: Location) -> list[Location]:
    folder = pattern
    while re.search(r"[*?[]", folder.address):
        folder = folder.parent
    return [] if folder is pattern else folder.glob(_relative(pattern, folder))


def _files_meant_by(match: Location) -> list[Location]:
    """Of the folders that a pattern matches, only partitions are read."""
    return [match] if match.is_file() else match.files() if column_of(match.name) else []


def _is_within(location: Location, folder: Location) -> bool:
    return PurePosixPath(location.address).is_relative_to(folder.address)


def _relative(location: Location, folder: Location) -> str:
    return str(PurePosixPath(location.address).relative_to(folder.address))


def _below(name: str, root: Location, found: Sequence[Location], template: Source) -> list[Source]:
    files = [
        file
        for file in found
        if not any(part.startswith(NO_TABLE_PREFIXES) for part in _relative(file, root).split("/"))
    ]
    tables = [file for file in files if format_of(file)]
    unpacked = set(tables)
    for file in files:
        inner = Location.at(file.address.removesuffix(file.suffix))
        is_packed = file.suffix.lower() in UNREAD_COMPRESSIONS and format_of(inner)
        if (is_packed and inner not in unpacked) or file.suffix.lower() in UNREAD_TABLES:
            raise InputError(
                f"{name} holds {file.name}, a table in a form that dpipe does not read. Save it as CSV or "
                "Parquet, or name the other tables with a pattern."
            )
    if not tables:
        raise InputError(f"{name} holds no tables. A table's name must end in {', '.join(FORMATS)}.")
    return _without_notes([_file(file, _relative(file, root), template) for file in tables])


def _with_partitions(sources: list[Source]) -> list[Source]:
    """Tables named one by one get the columns in which their partitions differ, as a pattern's do."""
    lakes: dict[tuple[str, ...], list[Source]] = {}
    for source in sources:
        above = source.folders_above
        lakes.setdefault(tuple(above[: len(above) - reaching(above, constants_of(above))]), []).append(source)
    raised: dict[Source, Source] = {}
    for root, tables in lakes.items():
        values = [constants_of(table.folders_above[len(root) :]) for table in tables]
        varied = {name for name in values[0] if len({each.get(name) for each in values} - {None}) > 1}
        raised |= {table: table.from_higher_root(reaching(table.folders_above, varied)) for table in tables}
    return [raised[source] for source in sources]


def _without_notes(sources: list[Source]) -> list[Source]:
    """Leave out a .txt file that lies beside other tables and lacks their columns, such as a README."""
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


def _fetch_footers(sources: Sequence[Source]) -> None:
    """Bring the footers of a bucket's Parquet files into the cache, many at a time."""

    def fetch(location: BucketLocation) -> None:
        with location.open() as file:
            file.seek(max(0, location.stat().size - FOOTER_BYTES))
            file.read(FOOTER_BYTES)

    files = [source.data for source in sources if isinstance(source.data, BucketLocation)]
    with ThreadPoolExecutor(FETCHING_THREADS) as threads:
        list(threads.map(fetch, [file for file in files if format_of(file) is open_parquet]))


def _is_empty_part(source: Source) -> bool:
    if not isinstance(source.data, Location):
        return False
    try:
        if format_of(source.data) is open_parquet:
            return not source.estimate_rows()
        size = source.data.stat().size
        if size > MOST_HEADER_BYTES or format_of(source.data) not in (open_delimited, open_json_lines):
            return False
        return not size or (source.estimate_rows() <= 1 and source.first_piece() is None)
    except InputError:  # it is raised again when the table is read
        return False


def _refuse_logged_tables(sources: Sequence[Source]) -> None:
    folders = set[Location]()
    for source in sources:
        if (
            isinstance(folder := source.data, Location)
            and format_of(folder) is open_parquet
            and not source.in_delta
        ):
            # A log lies above the partitions, of which a lake may have thousands.
            for _ in range(source.name.count("/") + 1):
                folder = folder.parent
                if not column_of(folder.name):
                    break
            folders.add(folder)
    for folder in sorted(_with_parents(folders), key=str):
        for marker, (kind, mend) in LOGGED_TABLES.items():
            # Credentials may reach no higher than the folder that was named.
            with suppress(DeniedError):
                if folder.glob(marker):
                    raise InputError(
                        f"{folder} is {kind}, whose Parquet files also hold rows that were deleted or "
                        f"replaced. {mend}."
                    )


def _with_parents(folders: set[Location]) -> set[Location]:
    found = set[Location]()
    for each in folders:
        folder = Location.at(each.path.resolve()) if isinstance(each, LocalLocation) else each
        while folder not in found:
            found.add(folder)
            folder = folder.parent
    return found


def _file(file: Location, name: str, template: Source) -> Source:
    sheet = "" if template.reading.sheet is None else f"[{template.reading.sheet}]"
    return replace(template, data=file.absolute(), name=name + sheet, where=str(file))


def _saved(stream: BinaryIO, template: Source) -> Source:
    """Copy a stream to a temporary file, so that it can be read again. It holds JSON Lines or CSV."""
    scratch = SharedFolder()
    start = stream.read(1)
    path = (scratch.path / template.name).with_suffix(".jsonl" if start == b"{" else ".csv")
    with path.open("wb") as file:
        file.write(start)
        shutil.copyfileobj(stream, file)
    return replace(template, name=path.name, data=Location.at(path), scratch=scratch)
