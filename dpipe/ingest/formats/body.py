"""The rows below a header, without blank rows, repeats of the header or a footer."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.formats.footer import FOOTER_ROWS, footer_note, footer_start
from dpipe.ingest.formats.header import FILLER, Header, filled
from dpipe.ingest.formats.table import Arrays, Note, Request, ignore
from dpipe.space.points import Mask

# A row of nothing but dashes is a ruled line, or says that no column has a unit.
DASHES = "-–—"

# A function that reads the rows below the header as text, and reports what it leaves out.
Read = Callable[[Note], Iterable[Arrays]]


def body(read: Read, header: Header, request: Request, note: Note) -> Iterator[Arrays]:
    """Yield the rows of data. The last few are held back until it is known whether they are a footer."""
    for text in header.notes:
        note(text)
    skipped = Counter[str]()
    last_rows = None
    follows_gap = np.empty(0, bool)
    yielded = 0
    for piece, after_blank in _rows(read(note), header, request, skipped):
        follows_gap = np.append(follows_gap, after_blank)[-FOOTER_ROWS:]
        if last_rows is not None and len(piece) >= FOOTER_ROWS:
            yielded += len(last_rows)
            yield last_rows.columns
        elif last_rows is not None:
            piece = pa.concat_batches([last_rows, piece])
        last_rows = piece[-FOOTER_ROWS:]
        if ready := len(piece) - len(last_rows):
            yielded += ready
            yield piece[:ready].columns

    def above() -> Iterator[Arrays]:
        left = yielded
        for piece, _ in _rows(read(ignore), header, request, Counter()):
            yield piece[:left].columns
            left = max(0, left - len(piece))

    if last_rows is not None and len(last_rows):
        rows = [[(cell or "").strip(FILLER) for cell in row.values()] for row in last_rows.to_pylist()]
        end = footer_start(rows, follows_gap.tolist(), above)
        yield last_rows[:end].columns
        if end < len(rows):
            note(footer_note(request.where, [row for row in rows[end:] if filled(row)]))
        skipped["gaps"] -= int(follows_gap[end:].sum())
    if skipped["gaps"] and not request.keeps_empty_rows:
        note(f"{request.where}: blank rows are skipped, and not counted in row numbers.")
    if repeats := skipped["repeats"]:
        note(f"{request.where}: rows that repeat the header are skipped ({repeats:,} of them).")


def _rows(
    pieces: Iterable[Arrays], header: Header, request: Request, skipped: Counter[str]
) -> Iterator[tuple[pa.RecordBatch, Mask]]:
    """Yield each piece without its skipped rows, and a mask of the rows that are blank or follow a blank."""
    names = [str(place) for place in header.places]
    ends_blank = False
    for piece in filter(len, (pa.record_batch(list(arrays), names=names) for arrays in pieces)):
        is_blank = _rows_equal(piece, [""] * len(names), FILLER + DASHES)
        is_repeat = _rows_equal(piece, header.names, FILLER) & header.is_given
        is_left_out = is_blank
        if request.keeps_empty_rows and is_blank.any():
            is_left_out = is_blank & _is_ruled_line(piece)
        kept = ~(is_left_out | is_repeat)
        after_blank = (np.append(ends_blank, is_blank[:-1]) | is_blank)[kept]
        ends_blank = bool(is_blank[-1])
        skipped.update(gaps=int(after_blank.sum()), repeats=int(is_repeat.sum()))
        yield piece if kept.all() else piece.filter(kept), after_blank


def _is_ruled_line(piece: pa.RecordBatch) -> Mask:
    """It takes three dashes to make a line, because one or two mean a missing value."""
    found = [pc.match_substring(column.fill_null(""), "---").to_numpy(False) for column in piece.columns]
    return np.asarray(np.any(found, axis=0))


def _rows_equal(piece: pa.RecordBatch, cells: Sequence[str], around: str) -> Mask:
    equal = np.ones(len(piece), bool)
    for column, cell in zip(piece.columns, cells, strict=True):
        equal &= pc.equal(pc.utf8_trim(column.fill_null(""), around), cell).to_numpy(False)
        if not equal.any():
            break
    return equal
