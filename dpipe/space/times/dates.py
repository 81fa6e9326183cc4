"""What a cell means as a date or a time, and the features that one gives."""

import calendar
import math
import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any

import numpy as np

from dpipe.space.times.zones import NO_ZONE, ZONE, offset_at, written_offset
from dpipe.space.values import MISSING, spell
from dpipe_storage.experiences.contents import PLAIN, DateOrder, Notation

DAY = 86_400.0
YEAR = 365.2425 * DAY
EPOCH = datetime(1970, 1, 1)
_EPOCH_DAY = EPOCH.toordinal()
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:letters]: number for number, name in enumerate(_MONTHS.split(), 1) for letters in (3, 4, 9)
}

_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/ ]|\. ?)"
    r"(?P<b>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?:(?:[-/ ]|[.,] ?)(?P<c>[0-9]{1,4}))?"
)
_CLOCK = (
    r"(?P<hour>[0-9]{1,2})[:.](?P<minute>[0-9]{2})(?:[:.](?P<second>[0-9]{2}(?:[.,][0-9]+)?))?"
    rf" ?(?P<half>[ap]m)? ?(?P<zone>{ZONE})?"
)
_DATE_AND_CLOCK = rf"(?:{_DATE})?(?:(?:^|t|,? +){_CLOCK})?"
# A quarter or a week, as pandas prints it. It counts as its first day.
_PERIOD = r"([0-9]{4})-?q([1-4])|([0-9]{4}-[0-9]{2}-[0-9]{2})/[0-9]{4}-[0-9]{2}-[0-9]{2}"
MOMENT = f"{_DATE_AND_CLOCK}|{_PERIOD}"
_moment = re.compile(_DATE_AND_CLOCK).fullmatch
_clock = re.compile(_CLOCK).fullmatch
_period = re.compile(_PERIOD).fullmatch


def _wave(period: float, lag: float) -> Callable[[Any], Any]:
    return lambda seconds: -np.cos(2 * np.pi * (seconds / period % 1 - lag))


# From seconds since 1970, which began on a Thursday. A cycle takes two features, so that its ends meet.
ASPECTS: dict[str, Callable[[Any], Any]] = {
    "weekday": lambda seconds: (np.floor(seconds / DAY) + 3) % 7,
    "0h to 12h": _wave(DAY, 0),
    "6h to 18h": _wave(DAY, 0.25),
    "January to July": _wave(YEAR, 0),
    "April to October": _wave(YEAR, 0.25),
}


def readings(text: str) -> dict[DateOrder, float]:
    """Seconds since 1970, for each order that the cell can be read in; under "" if it has no other.

    They are those of the clock as it is written. A time alone is on the first day.
    """
    text = text.lower()
    found = dict[DateOrder, float]()
    if period := _period(text):
        text = period[3] or f"{period[1]}-{3 * int(period[2]) - 2:02}"
    if (alone := _clock(text)) and (seconds := _seconds(alone)) is not None:
        if ":" in text or alone["half"]:
            return {"": seconds}
        if alone["second"]:
            found["clock"] = seconds
    if (parts := _moment(text)) and parts["a"] and (seconds := _seconds(parts)) is not None:
        for order, fields in _orders(parts["a"], parts["mark"], parts["b"], parts["c"]).items():
            if (day := _day(*fields)) is not None:
                found[order] = day * DAY + seconds
    return found


def as_moment(value: object, notation: Notation = PLAIN, *, zone: str = "") -> float | None:
    """Seconds since 1970 on the clock of `zone`, or as written if either it or the value has no zone.

    NaN for a missing value, and None for one that is no date or time, could be either of two, or has a
    zone where the column has `NO_ZONE`.
    """
    text = spell(value)
    seconds = _as_written(text, notation)
    if seconds is None or not zone or (offset := written_offset(text)) is None:
        return seconds
    return None if zone == NO_ZONE else seconds + (offset_at(seconds - offset, zone) - offset)


def _as_written(text: str, notation: Notation) -> float | None:
    if text.lower() in MISSING:
        return math.nan
    found = readings(text)
    if notation.dates and "" not in found:
        return found.get(notation.dates)
    distinct = set(found.values())
    return distinct.pop() if len(distinct) == 1 else None


def _orders(a: str, mark: str, b: str, c: str | None) -> dict[DateOrder, tuple[str, str, str]]:
    """Year, month and day."""
    if c is None:
        if a.isalpha() and len(b) == 4:
            return {"": (b, a, "1")}
        return {"": (a, b, "1")} if len(a) == 4 and mark in "-/" and len(b) >= 2 else {}
    if a.isalpha():
        return {"": (c, a, b)}
    if b.isalpha():
        return {"": (a, b, c) if len(a) == 4 else (c, b, a)}
    if mark == " ":
        return {}
    if len(a) == 4:
        return {"": (a, b, c)}
    if "." in mark:
        # 1.2.10 is a version. Nobody puts the month first between points.
        return {"": (c, b, a)} if len(c) == 4 else {"day-first": (c, b, a)} if len(a + b) == 4 else {}
    both: dict[DateOrder, tuple[str, str, str]] = {"day-first": (c, b, a), "month-first": (c, a, b)}
    return both | {"year-first": (a, b, c)} if mark == "-" and len(c) == 2 else both


def _day(year: str, month: str, day: str) -> int | None:
    if not (year.isdigit() and len(year) in (2, 4) and day.isdigit()):
        return None
    # Two digits are a year from 1969 to 2068, as in POSIX.
    full = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100
    number = int(month) if month.isdigit() else _MONTH_NUMBERS.get(month, 0)
    if not (full and 1 <= number <= 12 and 1 <= int(day) <= calendar.monthrange(full, number)[1]):
        return None
    return date(full, number, int(day)).toordinal() - _EPOCH_DAY


def _seconds(parts: re.Match[str]) -> float | None:
    if parts["hour"] is None:
        return 0.0
    hour = int(parts["hour"])
    minute = int(parts["minute"])
    second = float((parts["second"] or "0").replace(",", "."))
    if hour > (12 if parts["half"] else 23) or minute > 59 or second >= 60:
        return None
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    return hour * 3600 + minute * 60 + second
