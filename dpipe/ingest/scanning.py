"""Scanning tables side by side, with a task for each file or for some of its row groups."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

from dpipe.ingest.notation import Scan
from dpipe.ingest.sources.source import Source
from dpipe.ingest.tasks import Each, visit_sources


@dataclass(frozen=True)
class ScannedTable:
    scan: Scan
    ranges: list[range | None]  # the rows of each task, or [None] if one task read the table
    text_bytes: list[int]  # of each range


def scan_sources(
    sources: Sequence[Source], each: Each, *, counting: bool = False
) -> Generator[ScannedTable, None, None]:
    """Yield each table's scan, in order. `counting` reads to its end a table that does not state its rows."""
    ranges = [source.ranges() for source in sources]
    visits = [
        (source, partial(Source.scan, rows=rows, to_end=counting and source.row_count is None))
        for source, own in zip(sources, ranges, strict=True)
        for rows in own
    ]
    with closing(visit_sources(each, "scanning tables", visits)) as scans:
        for own in ranges:
            scan = next(scans)
            text_bytes = [scan.text_bytes]
            for later in islice(scans, len(own) - 1):
                scan.extend(later)
                text_bytes.append(later.text_bytes)
            yield ScannedTable(scan, own, text_bytes)
