"""What a cell means as a length of time."""

import re
from datetime import timedelta

import numpy as np

# The unit of a column of durations. It counts seconds, and refuses a bare number, whose unit nobody knows.
DURATION = "duration"
DAY_SECONDS = 86_400
SECONDS_IN = {
    DURATION: 1.0,
    "ns": 1e-9,
    **dict.fromkeys(("us", "µs", "μs"), 1e-6),
    "ms": 1e-3,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), float(DAY_SECONDS)),
    **dict.fromkeys(("week", "weeks"), 7.0 * DAY_SECONDS),
}
# As pandas and Python print one: "-2 days +23:00:00.5", "1 day, 0:01:30" or "25:30:00".
PRINTED = (
    r"(?:(?P<days>-?[0-9]+) days?,? \+?)?"
    r"(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9]):(?P<seconds>[0-5][0-9](?:\.[0-9]+)?)"
)
_AMOUNT = r"(-?[0-9]+(?:\.[0-9]+)?)"
# ISO 8601, as in P1DT2H30M. Years and months have no fixed length.
ISO = rf"(-?)P(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
_ISO_SECONDS = (7 * DAY_SECONDS, DAY_SECONDS, 3600, 60, 1)

_printed = re.compile(PRINTED).fullmatch
_iso = re.compile(ISO).fullmatch


def duration_seconds(text: str) -> float | None:
    """None if the text is in neither the printed nor the ISO form."""
    if found := _printed(text):
        days = int(found["days"] or 0)
        whole = days * DAY_SECONDS + int(found["hours"]) * 3600 + int(found["minutes"]) * 60
        return whole + float(found["seconds"])
    if text.startswith("-") and ":" in text and (found := _printed(text[1:])) and not found["days"]:
        return -(duration_seconds(text[1:]) or 0.0)
    if (found := _iso(text)) and any(found.groups()[1:]):
        sign, *amounts = found.groups()
        seconds = sum(float(amount or 0) * size for amount, size in zip(amounts, _ISO_SECONDS, strict=True))
        return -seconds if sign else seconds
    return None


def duration_mismatch(text: str, unit: str) -> str:
    """The end of a sentence about a cell that a column in this unit refuses, if durations are the cause."""
    if unit == DURATION:
        return "the column holds durations. Give a duration, or text with its unit, as in 90 s or 0:01:30."
    if duration_seconds(text) is not None:
        return (
            "the store has plain numbers there, and does not know their unit of time. Give a number in that "
            "unit, or fit a new store on durations."
        )
    return ""


def spell_duration(value: timedelta | np.timedelta64) -> str:
    """As pandas prints it, whatever its class and unit."""
    if isinstance(value, timedelta):
        microseconds = (value.days * DAY_SECONDS + value.seconds) * 10**6 + value.microseconds
        nanoseconds = microseconds * 1000 + getattr(value, "nanoseconds", 0)
    elif np.isnat(value):
        return ""
    elif np.datetime_data(value.dtype)[0] in ("Y", "M", "generic"):
        return str(value)
    else:
        whole = value.astype("m8[s]")
        rest = (value - whole).astype("m8[ns]")
        nanoseconds = int(whole.astype(np.int64)) * 10**9 + int(rest.astype(np.int64))
    seconds, fraction = divmod(nanoseconds, 10**9)
    days, seconds = divmod(seconds, DAY_SECONDS)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    if fraction:
        clock += f".{fraction:09}".removesuffix("000")
    return f"{days} days +{clock}" if days < 0 else f"{days} days {clock}"
