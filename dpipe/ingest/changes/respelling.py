"""Telling a cell that a spreadsheet has only re-spelled or rounded from one that the user has changed."""

import math
import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from dpipe.ingest.columns import values_of
from dpipe.ingest.formats.formulas import FORMULA
from dpipe.ingest.notation import in_plain_notation
from dpipe.space import numbers
from dpipe.space.times import dates
from dpipe.space.values import FLAGS, MISSING, as_word, spell
from dpipe_storage.experiences.contents import Notation

SPREADSHEET_TRUTHS = ("true", "false", "wahr", "falsch", "vrai", "faux")
SPREADSHEET_DIGITS = 15
SPREADSHEET_CELL_LENGTH = 32_767
# A spreadsheet counts days, and this is its number for 1 January 1970.
SPREADSHEET_EPOCH = 25_569
# A number that shows this many significant digits may have been cut to fit its column.
FITTED_DIGITS = 5
# A column with fewer decimals than this counts as rounded only if it has enough cells to show a format.
USUAL_DECIMALS = 2
LEAST_FORMATTED_CELLS = 10

_digits = re.compile(r"(?P<whole>[0-9.,' ]*?)(?:[.,](?P<decimals>[0-9]+))?(?:e(?P<power>[+-]?[0-9]{1,2}))?")
_numeral = re.compile(r"[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:e[+-]?[0-9]+)?")
_failure = re.compile(r"#{3,}|#(name\?|value!|ref!|div/0!|num!)|err:[0-9]+", re.IGNORECASE)


def unguarded(text: str) -> str:
    """Remove the ' that keeps a spreadsheet from running a cell as a formula."""
    return spell(text[1:]) if text.startswith("'") and re.match(FORMULA, text[1:]) else text


@dataclass(frozen=True, eq=False)
class SheetColumn:
    """One column of a table of updates."""

    cells: pa.Array
    notation: Notation
    may_be_rounded: bool  # false for an action, which the user typed, and for a number that is not text

    def repeats(self, value: object, stored: object, notation: Notation) -> bool:
        """Tell whether one of this column's cells says the same as a stored cell in `notation`."""
        text = unguarded(spell(value))
        old = spell(stored)
        if _failure.fullmatch(text):
            return True
        if not old:
            return self.may_be_rounded and text.lower() in MISSING - {"none", "nat"}
        return (
            _is_same_text(spell(value), old)
            or _is_same_text(text, old)
            or self._is_same_number(text, stored, notation)
            or self._is_same_moment(text, old, notation)
        )

    def restated(self, value: object, notation: Notation) -> str | None:
        """Write a number or a date so that `notation` reads it rightly. Return None if it is ambiguous."""
        text = unguarded(spell(value))
        number = numbers.as_number(value, self.notation)
        if number is None:
            if (moment := dates.as_moment(text, self.notation)) is None:
                found = numbers.readings(text)
                has_two = found and None not in found and found.point != found.comma
                return None if has_two or dates.readings(text) else text
            if moment == dates.as_moment(text, notation):
                return text
            return str(in_plain_notation(pa.array([text]), self.notation)[0])
        if math.isnan(number) or numbers.as_number(text, notation) == number:
            return text
        plain = f"{100 * number:.15g}" if notation.unit == "%" else repr(number).removesuffix(".0")
        plain = re.sub(r"(\.[0-9]{3})$", r"\g<1>0", plain)  # 1.234 could be read as thousands
        plain = plain.replace(".", ",") if notation.decimal == "," else plain
        return f"{plain}%" if notation.unit == "%" else plain

    def _is_same_number(self, text: str, stored: object, notation: Notation) -> bool:
        old = numbers.as_number(stored, notation)
        if old is None or not math.isfinite(old):
            return False
        if text.isdigit() and len(text.rstrip("0")) > SPREADSHEET_DIGITS:
            return text.lstrip("0") == as_word(stored).lstrip("0")
        slack = abs(old) * (1e-7 if isinstance(stored, np.float32) else 10.0 ** (1 - SPREADSHEET_DIGITS))
        if self.may_be_rounded:
            slack += self._rounding_step(text) / 2
        readings = [
            numbers.as_number(text, Notation(mark, unit=unit))
            for mark in (".", ",")
            for unit in (notation.unit, self.notation.unit)
        ]
        return any(number is not None and abs(number - old) <= slack for number in readings)

    def _rounding_step(self, text: str) -> float:
        """Return the step that a number may have been rounded to for display, or 0."""
        if (shown := _precision(text, self.notation)) is None:
            return 0.0
        decimals, digits = shown
        if digits >= FITTED_DIGITS or re.search("[0-9][eE][+-]", text):
            return 10.0**-decimals
        # A format applies to a whole column, so among cells with three decimals 1.5 stands for 1.500.
        return 0.0 if self._decimals is None else 10.0**-self._decimals

    @cached_property
    def _decimals(self) -> int | None:
        """The number of decimals that this column is formatted to, if it can be told."""
        cells = self.cells.drop_null()
        shown = [_precision(spell(cell), self.notation) for cell in values_of(cells.unique())]
        most = max((each[0] for each in shown if each), default=0)
        return most if most >= USUAL_DECIMALS or len(cells) >= LEAST_FORMATTED_CELLS else None

    def _is_same_moment(self, text: str, old: str, notation: Notation) -> bool:
        theirs = dates.readings(text)
        ours = dates.readings(old)
        if theirs and "" not in theirs and "" not in ours and self.notation.dates and notation.dates:
            # Both are like 03/04/2024, so the user may have swapped the day and the month on purpose.
            theirs = {order: moment for order, moment in theirs.items() if order == self.notation.dates}
            ours = {order: moment for order, moment in ours.items() if order == notation.dates}
        moments = list(theirs.values())
        if ours and not theirs and (days := numbers.as_number(text, self.notation)) is not None:
            moments = [float(np.rint((days - SPREADSHEET_EPOCH) * dates.DAY))]
        # A format may hide the fraction of a second, the seconds or the whole time of day.
        hidden = {0: dates.DAY, 1: 60}.get(text.count(":"), 1) if self.may_be_rounded else 1
        return any(-1 < own - moment < hidden for own in ours.values() for moment in moments)


def _is_same_text(text: str, old: str) -> bool:
    if len(text) == SPREADSHEET_CELL_LENGTH and old.startswith(text):
        return True
    truths = [FLAGS.get(each.lower()) for each in (text, old)]
    if text.lower() in SPREADSHEET_TRUTHS and truths[0] == truths[1]:
        return True
    words = [unicodedata.normalize("NFC", as_word(each)).split() for each in (text, old)]
    return words[0] == words[1]


def _precision(text: str, notation: Notation) -> tuple[int, int] | None:
    """Return how many decimals and how many significant digits a number shows."""
    numeral = _numeral.search(text.lower())
    if numeral is None or (found := _digits.fullmatch(numeral[0])) is None:
        return None
    decimals = len(found["decimals"] or "")
    number = numbers.as_number(numeral[0], replace(notation, unit=""))
    if decimals == 3 and number is not None and abs(number) >= 1000 and len(found["whole"]) <= 3:
        decimals = 0  # the mark separates thousands
    digits = re.sub("[^0-9]", "", found["whole"] + (found["decimals"] or "")).lstrip("0")
    return decimals - int(found["power"] or 0) + (2 if "%" in text else 0), len(digits)
