"""Keeping a spreadsheet from running the cells of a CSV file as formulas."""

import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.formats.table import Note
from dpipe.space.numbers import NUMBER

# A spreadsheet runs a cell that matches this as a formula, unless the cell is a number.
FORMULA = r"(?s)^[=+\-@\t\r]."


class FormulaGuard:
    """Puts a ' before each cell or column name that would run as a formula, and counts them."""

    def __init__(self) -> None:
        self._count = 0

    def piece(self, piece: pa.RecordBatch) -> pa.RecordBatch:
        names = self._guard(pa.array(piece.column_names)).to_pylist()
        return pa.record_batch([self._guard(column) for column in piece.columns], names=names)

    def tell(self, note: Note, alternative: str) -> None:
        if self._count:
            note(
                f"{self._count:,} cells would run as formulas in a spreadsheet, so each has a ' before it. "
                f"{alternative} keeps them as they are."
            )

    def _guard(self, cells: pa.Array) -> pa.Array:
        if cells.type != pa.string():
            return cells
        is_number = pc.match_substring_regex(cells, rf"^(?:{NUMBER}|[+-][0-9.,]+%?)$", ignore_case=True)
        runs = pc.and_not(pc.match_substring_regex(cells, FORMULA), is_number)
        self._count += runs.true_count
        return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
