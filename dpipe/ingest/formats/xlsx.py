"""Reading an .xlsx file's XML for what calamine does not report: a sheet's extent, and unsaved formulas.

openpyxl reports both, but it needs two passes and is several times slower.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

CHUNK_BYTES = 1 << 22
WORKBOOK = "xl/workbook.xml"

_CELL = rb'<(?:\w+:)?c r="([A-Z]+)([0-9]+)"([^>/]*)>'
_filled_cells = re.compile(_CELL + rb"\s*<(?!/)").findall
_formulas = re.compile(
    _CELL + rb"\s*<(?:\w+:)?f\b[^>]*?(?:/>|>([^<]*)</(?:\w+:)?f>)\s*(?:<(?:\w+:)?v>([^<]*))?"
).findall
_has_formula = re.compile(rb"[<:]f[ >/]").search
_asks_for_calculation = re.compile(rb'fullCalcOnLoad="(1|true)"').search
# One function of a range within one column, as in SUM(B2:B31).
_range = re.compile(rb"^[A-Z.]+\((?:[0-9]+,)?\$?([A-Z]+)\$?[0-9]+:\$?\1\$?([0-9]+)\)$").findall


@dataclass
class Outline:
    """The extent of a sheet, and its formulas that have no saved value. Rows and columns count from 0."""

    last_row: int = 0
    last_column: int = 0
    # For each column, the last row that has a formula with no saved value.
    unsaved: dict[int, int] = field(default_factory=dict)
    # The rows in which such a formula summarises the column above it.
    summaries: set[int] = field(default_factory=set)


def is_xlsx(path: Path) -> bool:
    if not is_zipfile(path):
        return False
    with ZipFile(path) as archive:
        return WORKBOOK in archive.namelist()


def outline_of(path: Path, sheet: str) -> Outline:
    outline = Outline()
    # A library that cannot calculate saves no value, or saves 0 for all and asks for a calculation.
    zeros = Outline()
    with ZipFile(path) as archive:
        all_are_zero = _asks_for_calculation(archive.read(WORKBOOK)) is not None
        for chunk in _whole_rows(archive, _part(archive, sheet)):
            if cells := _filled_cells(chunk):
                outline.last_row = max(outline.last_row, int(cells[-1][1]) - 1)
                outline.last_column = max(outline.last_column, *map(_place, {cell[0] for cell in cells}))
            for letters, row, attributes, formula, value in _formulas(chunk) if _has_formula(chunk) else ():
                if not value and b't="str"' not in attributes:
                    _note_unsaved(outline, letters, int(row) - 1, formula)
                elif value != b"0":
                    all_are_zero = False
                elif all_are_zero:
                    _note_unsaved(zeros, letters, int(row) - 1, formula)
    if all_are_zero:
        outline.unsaved |= zeros.unsaved
        outline.summaries |= zeros.summaries
    return outline


def _note_unsaved(outline: Outline, letters: bytes, row: int, formula: bytes) -> None:
    if any(own == letters and int(last) <= row for own, last in _range(formula)):
        outline.summaries.add(row)
    elif row not in outline.summaries:
        outline.unsaved[_place(letters)] = row


def cell_name(row: int, column: int) -> str:
    letters = ""
    while column >= 0:
        column, letter = divmod(column, 26)
        letters = chr(ord("A") + letter) + letters
        column -= 1
    return f"{letters}{row + 1}"


def _place(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _part(archive: ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read(WORKBOOK)).iterfind(".//{*}sheet")
    attributes = next(each.attrib for each in sheets if each.get("name") == sheet)
    link = next(value for key, value in attributes.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return posixpath.normpath(posixpath.join("xl", target)).lstrip("/")


def _whole_rows(archive: ZipFile, part: str) -> Iterator[bytes]:
    rest = b""
    with archive.open(part) as file:
        while data := file.read(CHUNK_BYTES):
            rows, _, rest = (rest + data).rpartition(b"row>")
            yield rows
