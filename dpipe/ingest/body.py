"""The rows below a header, without the blank ones, the header's repeats, and totals or notes at the end."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.header import FILLER, TOP_ROWS, Header, Row, filled, is_value
from dpipe.ingest.table import Arrays, Note, shown
from dpipe.space.points import Mask
from dpipe.space.values import fold

FOOTER_ROWS = 12
# A row of nothing else is a rule, or says that no column has a unit.
DASHES = "-–—"
TOTALS = frozenset({"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt"})
SUMMARIES = TOTALS | {"average", "mean", "median", "count"}


def body(pieces: Iterable[Arrays], header: Header, where: str, note: Note) -> Iterator[Arrays]:
    """`pieces` have the header's columns, as text."""
    for text in header.notes:
        note(text)
    names, held, follows_gap = [str(place) for place in header.places], None, np.empty(0, bool)
    labels, gaps, ends_blank, repeats = set[str](), 0, False, 0
    for piece in filter(len, (pa.record_batch(list(arrays), names=names) for arrays in pieces)):
        is_blank = _rows_equal(piece, [""] * len(names), FILLER + DASHES)
        is_repeat = _rows_equal(piece, header.names, FILLER) & header.is_given
        kept = ~(is_blank | is_repeat)
        after_blank = np.append(ends_blank, is_blank[:-1])[kept]
        follows_gap, ends_blank = np.append(follows_gap, after_blank), bool(is_blank[-1])
        gaps, repeats = gaps + int(after_blank.sum()), repeats + int(is_repeat.sum())
        piece = piece if kept.all() else piece.filter(kept)
        if held is not None and len(piece) >= FOOTER_ROWS:
            yield held.columns
        elif held is not None:
            piece = pa.concat_batches([held, piece])
        sure, held = piece[:-FOOTER_ROWS], piece[-FOOTER_ROWS:]
        follows_gap = follows_gap[len(follows_gap) - len(held) :]
        if len(sure):
            labels = labels or {fold(cell or "") for cell in sure.column(0)[:TOP_ROWS].to_pylist()}
            yield sure.columns
    if held is not None and len(held):
        rows = [[(cell or "").strip(FILLER) for cell in row.values()] for row in held.to_pylist()]
        end = _footer_start(rows, follows_gap, header.usual, labels)
        yield held[:end].columns
        if end < len(rows):
            note(footer_note(where, rows[end:]))
        gaps -= int(follows_gap[end:].sum())
    if gaps:
        note(f"{where}: blank rows are skipped, and not counted in row numbers.")
    if repeats:
        note(f"{where}: rows that repeat the header are skipped ({repeats:,} of them).")


def footer_note(where: str, rows: Sequence[Row]) -> str:
    last = "row is" if len(rows) == 1 else f"{len(rows)} rows are"
    return f"{where}: its last {last} left out as totals or notes, from {shown(rows[0])}."


def is_total(row: Row, labels: frozenset[str] = TOTALS) -> bool:
    return _label(row) in labels and sum(not is_value(cell.strip(FILLER)) for cell in row) == 1


def is_remark(row: Row) -> bool:
    return filled(row) == 1 and len(_label(row).split()) > 2 and not is_value(_label(row))


def _label(row: Row) -> str:
    return fold(next((cell for cell in row if cell.strip(FILLER)), "")).rstrip(":")


def _footer_start(rows: Sequence[Row], follows_gap: Mask, usual: float, labels: set[str]) -> int:
    """The first of the last rows that are all sparse or totals, if something sets it apart.

    `labels` are first cells from further up. One that has come before starts a row like any other.
    """
    start = len(rows)
    for at in reversed(range(0 if labels else 2, len(rows))):
        row, is_sparse = rows[at], 2 * filled(rows[at]) < usual
        is_new = fold(row[0]) not in labels.union(fold(earlier[0]) for earlier in rows[:at])
        sums = is_new and (is_total(row, SUMMARIES) or (is_sparse and not row[0]))
        if not (sums or is_sparse):
            break
        if sums or follows_gap[at] or (is_new and is_remark(row)):
            start = at
    return start


def _rows_equal(piece: pa.RecordBatch, cells: Sequence[str], around: str) -> Mask:
    equal = np.ones(len(piece), bool)
    for column, cell in zip(piece.columns, cells, strict=True):
        equal &= pc.equal(pc.utf8_trim(column.fill_null(""), around), cell).to_numpy(False)
        if not equal.any():
            break
    return equal
