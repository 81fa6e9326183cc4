"""From what a user names (files, folders, patterns, standard input or frames) to sources."""

import glob
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO
from urllib.parse import unquote

from dpipe.errors import InputError
from dpipe.ingest.formats import FORMATS, format_of
from dpipe.ingest.memory import is_lazy, save_lazy
from dpipe.ingest.sources import Source
from dpipe.settings import Reading

STANDARD_INPUT = "-"
# Editors' locks, and the markers that Spark and its kin leave.
NO_TABLE_PREFIXES = (".", "~$", "_")


def gather(given: object, reading: Reading | None = None, wanted: Sequence[str] = ()) -> list[Source]:
    """`given` is one of those, or a list of them. A folder's or a pattern's files come in order of name."""
    template = Source(None, reading or Reading(), wanted=tuple(wanted))
    items = given if isinstance(given, list | tuple) else [given]
    return [source for item in items for source in _sources(item, template)]


def is_stream(name: str) -> bool:
    return name == STANDARD_INPUT or Path(name).expanduser().is_fifo()


def _sources(item: object, template: Source) -> Iterator[Source]:
    if isinstance(item, Source):
        yield item
    elif isinstance(item, str | os.PathLike):
        yield from _named(os.fspath(item), template)
    elif is_lazy(item):
        scratch = TemporaryDirectory(prefix="dpipe-")
        save_lazy(item, path := Path(scratch.name, "frame.parquet"))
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
        yield from _below(path, _tables(name, path, sorted(path.rglob("*"))), template)
    elif matched := sorted(map(Path, glob.glob(str(path), recursive=True))):  # noqa: PTH207
        root = Path(os.path.commonpath([match.parent for match in matched]))
        yield from _below(root, _tables(name, root, matched), template)
    else:
        raise InputError(f"There is no file {name}. Check the path.")


def _tables(name: str, root: Path, paths: Sequence[Path]) -> list[Path]:
    tables = [
        path
        for path in paths
        if format_of(path) and path.is_file()
        if not any(part.startswith(NO_TABLE_PREFIXES) for part in path.relative_to(root).parts)
    ]
    if not tables:
        raise InputError(f"{name} holds no tables. Their names end in {', '.join(FORMATS)}.")
    # Text beside other tables is most often a README.
    return [path for path in tables if path.suffix.lower() != ".txt"] or tables


def _below(root: Path, paths: Sequence[Path], template: Source) -> Iterator[Source]:
    for path in paths:
        relative = path.relative_to(root)
        partitions = (unquote(folder).partition("=") for folder in relative.parent.parts)
        constants = {key: value for key, is_partition, value in partitions if is_partition}
        yield _file(path, relative.as_posix(), replace(template, constants=constants))


def _file(path: Path, name: str, template: Source) -> Source:
    sheet = "" if template.reading.sheet is None else f"[{template.reading.sheet}]"
    return replace(template, data=path, name=name + sheet, where=str(path))


def _saved(stream: BinaryIO, template: Source) -> Source:
    """A table is read more than once, and a stream only once. It holds JSON Lines, or else CSV."""
    scratch, start = TemporaryDirectory(prefix="dpipe-"), stream.read(1)
    path = Path(scratch.name, template.name).with_suffix(".jsonl" if start == b"{" else ".csv")
    with path.open("wb") as file:
        file.write(start)
        shutil.copyfileobj(stream, file)
    return replace(template, name=path.name, data=path, scratch=scratch)
