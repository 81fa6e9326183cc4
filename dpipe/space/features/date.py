"""Dates and times: the moment itself, and each cycle that the column has been through."""

import calendar
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np

from dpipe.space.features.feature import Feature
from dpipe.space.features.kind import FeatureKind, Reader, StoredColumn, TableCells, describe_rank
from dpipe.space.points import Floats
from dpipe.space.times.dates import ASPECTS, DAY, EPOCH, YEAR, as_moment
from dpipe.space.times.zones import NO_ZONE, NO_ZONE_RULE, written_offset
from dpipe_storage.experiences.contents import Notation


class DateKind(FeatureKind):
    name = "date"
    example = "2024-01-31 14:30"
    aspects = tuple(ASPECTS)
    has_notation = True
    has_range = True

    def features(self, column: StoredColumn) -> tuple[Feature, ...]:
        if (date := column.as_date()) is None:
            return ()
        features = [date]
        if date.high - date.low >= 14 * DAY:
            features.append(_cycle(date, "weekday", 0.0, 6.0))
        if column.has_times_of_day():
            features += [_cycle(date, wave, -1.0, 1.0) for wave in ("0h to 12h", "6h to 18h")]
        if date.high - date.low > YEAR:
            features += [_cycle(date, wave, -1.0, 1.0) for wave in ("January to July", "April to October")]
        return tuple(features)

    def reader(self, feature: Feature) -> Reader:
        def read(value: object, notation: Notation) -> float | None:
            seconds = as_moment(value, notation, zone=feature.zone)
            # As in a table of one row, a date that can be read only one way settles its own order.
            seconds = as_moment(value, zone=feature.zone) if seconds is None else seconds
            return None if seconds is None else float(_from_seconds(feature, seconds))

        return read

    def read_column(self, feature: Feature, cells: TableCells, stored: Notation) -> Floats:
        return np.asarray(
            _from_seconds(feature, cells.seconds(feature.column, feature.missing, feature.zone))
        )

    def why_unreadable(self, feature: Feature, text: str, notation: Notation) -> str | None:
        return NO_ZONE_RULE if feature.zone == NO_ZONE and written_offset(text) is not None else None

    def describe(self, feature: Feature) -> str:
        if feature.aspect:
            return "from a date or time"
        clock = "" if feature.zone in ("", NO_ZONE) else f", on the clock of {feature.zone}"
        return f"{_moment(feature.low)} to {_moment(feature.high)}{clock}"

    def describe_mean(self, feature: Feature, mean: float, gap: float) -> str:
        if feature.aspect == "weekday":
            return describe_rank(tuple(calendar.day_name), mean)
        moment = EPOCH + timedelta(seconds=mean)
        clock = moment.time().isoformat("minutes" if gap >= 120 else "seconds")
        if feature.low >= 0 and feature.high < DAY:
            return f"around {clock}"
        return f"around {moment.date()} {clock}" if gap < 2 * DAY else f"around {moment.date()}"


def _cycle(date: Feature, aspect: str, low: float, high: float) -> Feature:
    name = f"{date.name} ({aspect})"
    return replace(date, name=name, low=low, high=high, mean=(low + high) / 2, aspect=aspect, extremes=())


def _from_seconds(feature: Feature, seconds: Any) -> Any:
    """A date beyond the stored ones counts as the nearest, or every new situation would be unfamiliar."""
    if feature.aspect:
        return ASPECTS[feature.aspect](seconds)
    first, last = feature.extremes or feature.bounds
    return np.clip(seconds, first, last)


def _moment(seconds: float) -> str:
    moment = EPOCH + timedelta(seconds=seconds)
    return str(moment.time() if 0 <= seconds < DAY else moment.date())
