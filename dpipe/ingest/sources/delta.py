"""A Delta table as the Parquet files that its log calls live.

The `deltalake` package reads only a local copy of the log. So it needs no credentials and contacts no
service, and workers do without it.
"""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.formats.table import Arrays, Note, RowGroups, Table
from dpipe.ingest.sources.partitions import EMPTY_PARTITION
from dpipe.location import Location
from dpipe.messages import listed
from dpipe.space.values import spell

LOG = "_delta_log"
ORIGIN = "delta:"
PHYSICAL_NAME = "delta.columnMapping.physicalName"
# The storage type of a deletion vector that may lie anywhere.
BY_FULL_PATH = "p"
# What a table may demand of its readers.
READER_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}


@dataclass(frozen=True)
class DeltaFile:
    """What the log says of a live file. A file is never changed, so its digest needs no read."""

    origin: str
    place: str  # as in `Lake`
    version: int  # of the table
    digest: str
    columns: Mapping[str, str]  # the table's but for its partitions, each with its name in the files
    kept: bytes = b""  # a bit for each of the first rows, if some are deleted

    def view(self, file: Table) -> Table:
        """Return the file's live rows. A column that came after it is empty."""
        header = list(file.header)
        places = [header.index(name) if name in header else None for name in self.columns.values()]

        def arranged(arrays: Arrays) -> Arrays:
            return [pa.nulls(len(arrays[0])) if at is None else arrays[at] for at in places]

        def keeps() -> np.ndarray[Any, Any]:
            bits = np.unpackbits(np.frombuffer(self.kept, np.uint8))[: file.rows()].astype(bool)
            return np.pad(bits, (0, file.rows() - len(bits)), constant_values=True)

        def live(note: Note) -> Iterator[Arrays]:
            left = keeps()
            for arrays in map(arranged, file.pieces(note)):
                own, left = np.split(left, [len(arrays[0])])
                if own.any():
                    yield [array.filter(own) for array in arrays]

        if self.kept:
            return Table(list(self.columns), live, lambda: int(keeps().sum()))
        groups = file.row_groups
        return replace(
            file,
            header=list(self.columns),
            pieces=lambda note: map(arranged, file.pieces(note)),
            row_groups=groups and RowGroups(groups.starts, lambda rows: map(arranged, groups.pieces(rows))),
        )


def is_delta(origin: str) -> bool:
    return origin.startswith(ORIGIN)


def live_files(root: Location) -> list[tuple[Location, str, DeltaFile]]:
    """Return each live file with its name as a table, oldest first."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(f"{root} is a Delta table. To read it, run `pip install 'dpipe[delta]'`.") from None
    with tempfile.TemporaryDirectory(prefix="dpipe-") as folder:
        _copy(root, _needed_of_log(root), folder)
        try:
            table = DeltaTable(folder)
            files = list(_files(root, table, folder))
        except (DeltaError, FileNotFoundError) as error:
            raise InputError(
                f"The log of the Delta table {root} cannot be read ({error}). Check that it is whole."
            ) from error
    if not files:
        raise InputError(f"The Delta table {root} has no rows. Give a table with a row for each experience.")
    return files


def _needed_of_log(root: Location) -> list[Location]:
    """Return the log from its last whole checkpoint on."""
    files = (root / LOG).files()
    first = 0
    if pointer := next((file for file in files if file.name == "_last_checkpoint"), None):
        found = re.search(rb'"version"\s*:\s*(\d+)', pointer.read_bytes())
        first = int(found[1]) if found else 0
    return [
        file
        for file in files
        if not file.name.startswith(".") and not (file.name[:20].isdigit() and int(file.name[:20]) < first)
    ]


def _copy(root: Location, files: Sequence[Location], folder: str) -> None:
    for file in files:
        if not _leads_outside(path := file.address.removeprefix(f"{root.address}/")):
            (Location.at(folder) / path).write_bytes(file.read_bytes())


def _leads_outside(path: str) -> bool:
    return re.match(r"\w+:/|/|(.*/)?\.\./", path) is not None


def _files(root: Location, table: Any, folder: str) -> Iterator[tuple[Location, str, DeltaFile]]:
    if unknown := sorted(set(table.protocol().reader_features or ()) - READER_FEATURES):
        raise InputError(
            f"The Delta table {root} uses {listed(unknown)}, which dpipe does not read. Export it as Parquet."
        )
    metadata = table.metadata()
    fields = json.loads(table.schema().to_json())["fields"]
    is_mapped = metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
    columns = {
        field["name"]: field["metadata"][PHYSICAL_NAME] if is_mapped else field["name"]
        for field in fields
        if field["name"] not in metadata.partition_columns
    }
    actions = pa.table(table.get_add_actions())
    wanted = {"path", "modification_time", "partition", "deletion_vector"}
    added = actions.select([name for name in actions.column_names if name in wanted]).to_pylist()
    # Other files would be looked for wherever the log says, on hosts that the user has not named.
    paths = [unquote(each["path"]) for each in added]
    vectors = [each["deletion_vector"] for each in added if each.get("deletion_vector")]
    if any(map(_leads_outside, paths)) or any(BY_FULL_PATH in vector.values() for vector in vectors):
        raise InputError(
            f"The Delta table {root} has files outside its folder, as a shallow clone does. Give the "
            "original table, or a deep clone."
        )
    kept = _kept_rows(root, table, folder) if vectors else {}
    place = hashlib.sha256(os.fsencode(root.address)).hexdigest()[:16]
    version = table.version()
    for each in sorted(added, key=lambda each: (each["modification_time"], each["path"])):
        path = unquote(each["path"])
        name = Path(path).name
        values = each.get("partition") or {}
        folders = [
            f"{quote(key, ' ')}={quote(spell(values[key]), ' :') or EMPTY_PARTITION}" for key in values
        ]
        own = kept.pop(path, b"")
        if each.get("deletion_vector") and not own:
            raise InputError(
                f"The deleted rows of {path} in the Delta table {root} cannot be found. Purge them with "
                "REORG TABLE, or export the table as Parquet."
            )
        digest = hashlib.sha256(path.encode() + own).hexdigest()
        file = DeltaFile(f"{ORIGIN}{metadata.id}", place, version, digest, columns, own)
        yield root / path, "/".join([*folders, name]), file


def _kept_rows(root: Location, table: Any, folder: str) -> dict[str, bytes]:
    """Read the deletion vectors, by their files' paths from the table's root."""
    _copy(root, root.glob("**/deletion_vector_*.bin"), folder)
    kept = {}
    for piece in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for path, keeps in zip(piece["filepath"].to_pylist(), piece["selection_vector"], strict=True):
            bits = keeps.values.to_numpy(False)
            kept[unquote(path).partition(f"/{Path(folder).name}/")[2]] = (~np.packbits(~bits)).tobytes()
    return kept
