"""Time zones. A date's weekday and hour are those of one zone's clock, whichever zone a value comes in."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

# The zone of a column whose times name none. An instant cannot be placed on its clock.
NO_ZONE = "none"
ZONE = r"z|utc|gmt|[+-][0-9]{2}(?::?[0-9]{2})?"
# The end of a date with a time and a zone. After a time alone, as in 09:00-17:00, it may be no zone.
ZONED = (
    r"(?i)[0-9][t ,]+[0-9]{1,2}[:.][0-9]{2}(?:[:.][0-9]{2}(?:[.,][0-9]+)?)? ?(?:[ap]m)? ?"
    rf"(?P<zone>{ZONE})$"
)
NO_ZONE_RULE = (
    "the stored times have no zone, so an instant cannot be placed among them. Give the local time without "
    "a zone, or name the stored times' zone under [zones] in a --schema file and fit again."
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Python's dates end in the years 1 and 9999, and tables use both to mean "never".
_FIRST_INSTANT = -6.2e10
_LAST_INSTANT = 2.5e11

_zoned = re.compile(ZONED).search


def written_offset(text: str) -> int | None:
    """The seconds by which a cell's clock is ahead of UTC, if it says."""
    found = _zoned(text)
    return None if found is None else offset_seconds(found["zone"])


def offset_seconds(zone: str) -> int:
    """`zone` has the pattern `ZONE`."""
    if zone[0] not in "+-":
        return 0
    digits = zone[1:].replace(":", "")
    seconds = int(digits[:2]) * 3600 + int(digits[2:] or 0) * 60
    return -seconds if zone[0] == "-" else seconds


def offset_at(instant: float, zone: str) -> int:
    """The seconds by which a zone's clock is ahead of UTC, at so many seconds since 1970."""
    moment = _EPOCH + timedelta(seconds=min(max(instant, _FIRST_INSTANT), _LAST_INSTANT))
    return int((moment.astimezone(_rules(zone)).utcoffset() or timedelta()).total_seconds())


def fixed_zone(offset: int) -> str:
    hours, minutes = divmod(abs(offset) // 60, 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


def is_zone(name: str) -> bool:
    try:
        _rules(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return False
    return True


@cache
def _rules(zone: str) -> tzinfo:
    if re.fullmatch(ZONE, zone, re.IGNORECASE):
        return timezone(timedelta(seconds=offset_seconds(zone)))
    return ZoneInfo(zone)
