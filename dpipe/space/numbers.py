"""What a cell means as a number, in the ways that people and spreadsheets write them."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from dpipe.space.times.durations import DURATION, SECONDS_IN, duration_seconds
from dpipe.space.values import FLAGS, MISSING, as_word, fold, spell
from dpipe_storage.experiences.contents import PLAIN, Notation

NUMBER = r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
CURRENCIES = "$€£¥₹"
# The unit of a column that has 950, 404k and 19M. B is left out, since it is bytes as often as billions.
ABBREVIATED = "k or M"
MAGNITUDES = {ABBREVIATED: 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "bn": 1e9}
# The unit of a column of lower bounds, such as 10,000+.
AT_LEAST = "+"
# A number with its sign and unit, in whichever order.
DRESSED = (
    rf"(?P<open>\(?)(?P<sign>[+-]?)(?:(?P<currency>[{CURRENCIES}]) ?(?P<inner>[-(]?))?"
    r"(?P<digits>[0-9.,' ]*[0-9](?:e[+-]?[0-9]+)?)(?P<trailing>-?)"
    rf"(?: ?(?P<unit>[%‰℃℉+{CURRENCIES}]|[a-zµμ°Ω][a-z/]{{0,6}}[23²³]?))?(?P<close>\)?)"
)
# With a decimal point, and digits grouped in threes or, as in India, in twos.
_WITH_POINT = (
    r"([0-9]*\.?[0-9]+|([1-9][0-9]{0,2}([,' ][0-9]{3})+|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3})(\.[0-9]+)?)"
    r"(e[+-]?[0-9]+)?"
)

_is_number = re.compile(NUMBER, re.IGNORECASE | re.ASCII).fullmatch
_dressed = re.compile(DRESSED, re.IGNORECASE).fullmatch
_has_point = re.compile(_WITH_POINT, re.IGNORECASE).fullmatch
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TO_ASCII = str.maketrans("−–’\xa0\u202f\u2009", "--'   ") | _FULL_WIDTH
_FLOAT_TYPES = (float, np.floating, Decimal)
_SWAP_MARKS = str.maketrans(".,", ",.")
_UNGROUP = str.maketrans("", "", ",' ")


class Readings(NamedTuple):
    """A cell's value if its decimal mark is a point, and if it is a comma. 1,234 has both."""

    point: float | None
    comma: float | None
    unit: str


def readings(text: str) -> Readings | None:
    found = _dressed(text.translate(_TO_ASCII))
    # 2024Q2 is a quarter.
    if found is None or (found["currency"] and found["unit"]) or found["unit"] in ("Q2", "Q3", "q2", "q3"):
        return None
    signs = found["open"] + found["sign"] + (found["inner"] or "") + found["trailing"]
    if len(signs) > 1 or (signs == "(") != bool(found["close"]):
        return None
    unit = found["currency"] or found["unit"] or ""
    # A spreadsheet holds 12% as 0.12, and saves it either way.
    divisor = (1 if signs in ("", "+") else -1) * (100 if unit == "%" else 1)
    point, comma = (
        float(digits.translate(_UNGROUP)) / divisor if _has_point(digits) else None
        for digits in (found["digits"], found["digits"].translate(_SWAP_MARKS))
    )
    return None if point is None and comma is None else Readings(point, comma, unit)


def is_plain(text: str) -> bool:
    return _is_number(text) is not None


def is_currency(unit: str) -> bool:
    return len(unit) == 1 and unit in CURRENCIES


def as_number(value: object, notation: Notation = PLAIN) -> float | None:
    """NaN for a missing value, and None for one that is no number, or could be either of two."""
    if isinstance(value, _FLOAT_TYPES):
        return None if notation.unit == DURATION and not math.isnan(value) else float(value)
    number = _read(text := spell(value), notation)
    # Among percentages, a typed 12 may as well have lost its sign as be 1200%.
    is_bare = notation.unit == "%" and isinstance(value, str) and "%" not in text
    return None if is_bare and number is not None and abs(number) > 1 else number


def _read(text: str, notation: Notation) -> float | None:
    if _is_number(text) and (notation.reads_points or "." not in text):
        return None if notation.unit == DURATION else float(text)
    if text.lower() in MISSING:
        return math.nan
    if notation.unit in SECONDS_IN and (seconds := duration_seconds(text)) is not None:
        return seconds / SECONDS_IN[notation.unit]
    if (found := readings(text)) is None:
        return float(text) if _is_number(text) and notation.unit != DURATION else None
    number = _with_mark(text, found, notation)
    return None if number is None else _converted(number, found.unit, notation.unit)


def _with_mark(text: str, found: Readings, notation: Notation) -> float | None:
    if found.point is None or found.comma is None or found.point == found.comma:
        return found.comma if found.point is None else found.point
    if notation.decimal == ",":
        return found.comma
    return found.point if notation.decimal == "." or (notation.reads_points and "," not in text) else None


def _converted(number: float, unit: str, into: str) -> float | None:
    """A cell's number in its column's unit, if it can be."""
    if not unit:
        return None if into == DURATION else number
    if unit == into or (not into and is_currency(unit)):
        return number
    for sizes in (SECONDS_IN, MAGNITUDES):
        if unit in sizes and into in sizes:
            return number * sizes[unit] / sizes[into]
    return None


def as_flag(value: object) -> float:
    """1 for yes, 0 for no and NaN for other words. A number stays itself: 0 and 1 may have been counts."""
    truth = FLAGS.get(fold(spell(value)))
    if truth is None:
        truth = as_number(value)
    return math.nan if truth is None else truth


def stands_in(value: object, missing: tuple[str, ...], notation: Notation = PLAIN) -> bool:
    """Whether it is one of the values that the user has said mean missing."""
    number = as_number(value, notation)
    if number is None or math.isnan(number):
        return fold(as_word(value)) in map(fold, missing)
    return number in map(as_number, missing)
