"""The zone of a column of times, from the offsets that its cells have."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from zoneinfo import available_timezones

import numpy as np

from dpipe.space.points import Floats
from dpipe.space.times.dates import DAY, YEAR
from dpipe.space.times.zones import fixed_zone, offset_at

# Instants, in seconds since 1970, each with the offset from UTC that it was written in.
Offsets = tuple[tuple[float, int], ...]


def sample_offsets(instants: Floats, offsets: Floats) -> Offsets:
    """The first and last instant at each offset in every 30 days, which show when summer time begins."""
    order = np.lexsort((instants, offsets))
    instants = instants[order]
    offsets = offsets[order]
    changes = (np.diff(instants // (30 * DAY)) != 0) | (np.diff(offsets) != 0)
    kept = np.append(True, changes) | np.append(changes, True)
    return tuple(zip(instants[kept].tolist(), offsets[kept].astype(int).tolist(), strict=True))


def join_offsets(samples: Sequence[Offsets]) -> Offsets:
    pairs = [pair for sample in samples for pair in sample]
    return sample_offsets(*np.array(pairs).T) if pairs else ()


def fits(zone: str, offsets: Offsets) -> bool:
    return all(offset_at(instant, zone) == offset for instant, offset in offsets)


def zone_with(tables: Sequence[Offsets]) -> str:
    """A zone whose clock the first table is written in, and as many of the later ones as can be.

    It is empty if no one zone has the first table's offsets.
    """
    offsets = {offset for table in tables for _, offset in table}
    if len(offsets) == 1:
        return fixed_zone(offsets.pop())
    zones = _zones_with(tables[0])
    explained = list(tables[0])
    for table in tables[1:]:
        if fewer := [zone for zone in zones if fits(zone, table)]:
            zones = fewer
            explained += table
    if len({offset for _, offset in explained}) == 1:
        return fixed_zone(explained[0][1])
    return _most_usual(zones, max(explained)[0]) if zones else ""


@lru_cache(maxsize=16)
def _zones_with(offsets: Offsets) -> list[str]:
    named = sorted(zone for zone in available_timezones() if "/" in zone)
    return [zone for zone in named if fits(zone, offsets)]


def _most_usual(zones: Sequence[str], latest: float) -> str:
    """Zones that agree on the stored times may part later. Take one that goes on as most of them do."""
    weeks = np.arange(latest, latest + 3 * YEAR, 7 * DAY).tolist()
    futures = {zone: tuple(offset_at(instant, zone) for instant in weeks) for zone in zones}
    counts = Counter(futures.values())
    return max(zones, key=lambda zone: counts[futures[zone]])
