"""Writing the rows that a command gives: as CSV, JSON Lines or a Parquet file."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal, Self, TextIO

import pyarrow as pa
import pyarrow.parquet

from dpipe.errors import InputError
from dpipe.ingest.formats.formulas import FormulaGuard
from dpipe.ingest.formats.table import Note
from dpipe.ingest.sources.source import Source
from dpipe.location import Location
from dpipe.output import whole_file
from dpipe.query.decision import json_safe
from dpipe.query.tables.answers import Answers

Format = Literal["csv", "json", "parquet"]

FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
}
# Names that promise another format. Any other name gets CSV.
NOT_WRITTEN = (".arrow", ".feather", ".gz", ".ods", ".tsv", ".xls", ".xlsx", ".zip")


@dataclass(frozen=True)
class AnswerFile:
    location: Location
    format: Format

    @classmethod
    def named(cls, name: str, sources: Sequence[Source], *, as_json: bool = False) -> Self:
        location = Location.at(name)
        suffix = location.suffix.lower()
        format = FORMATS.get(suffix, "json" if as_json else "csv")
        if names_folder(name):
            raise InputError(f"The output {name} is a folder. Name a {'.jsonl' if as_json else '.csv'} file.")
        if as_json and format != "json":
            raise InputError(f"--json writes JSON Lines, but the output is {name}. Name a .jsonl file.")
        if location.is_folder():
            raise InputError(f"The output {name} is a folder. Name a file, or end the name in / for Parquet.")
        if suffix in NOT_WRITTEN:
            raise InputError(f"The output is {name}. Name a .csv, .jsonl or .parquet file.")
        if any(location.is_same_file(source.data) for source in sources):
            raise InputError(f"The output {name} would replace the input. Name another file.")
        return cls(location, format)

    def write(self, pieces: Iterable[Answers], note: Note, *, verbatim: bool = False) -> int:
        """All of them or none. Gives the number of rows."""
        with whole_file(self.location) as draft:
            if self.format == "parquet":
                return write_parquet(iter(pieces), draft)
            if self.format == "json":
                pieces = map(_as_json_lines, pieces)
            with draft.open("w", encoding="utf-8", newline="") as text:
                return write_text(pieces, text, note, verbatim=verbatim)


def _as_json_lines(piece: Answers) -> list[str]:
    if isinstance(piece, list):
        return piece
    return [json.dumps(json_safe(row)) for row in piece.to_pylist()]


def names_folder(output: str) -> bool:
    return output.endswith(("/", os.sep))


def write_text(pieces: Iterable[Answers], text: TextIO, note: Note, *, verbatim: bool = False) -> int:
    """Lines of JSON as they are, and columns as CSV. Gives the number of rows."""
    rows = 0
    guard = FormulaGuard()
    for index, piece in enumerate(pieces):
        if isinstance(piece, list):
            text.writelines(f"{line}\n" for line in piece)
        else:
            frame = (piece if verbatim else guard.piece(piece)).to_pandas(integer_object_nulls=True)
            frame.to_csv(text, index=False, header=not index, lineterminator="\n")
        rows += len(piece)
    guard.tell(note, "--verbatim")
    return rows


def write_parquet(pieces: Iterator[pa.RecordBatch], target: Path | BinaryIO) -> int:
    first = next(pieces)
    rows = 0
    with pyarrow.parquet.ParquetWriter(target, first.schema) as writer:
        for piece in chain([first], pieces):
            writer.write(piece)
            rows += len(piece)
    return rows
