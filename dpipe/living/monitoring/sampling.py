"""The records and the stored rows that the monitor looks at. Their number does not grow with the store."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import msgspec
import numpy as np

from dpipe.ingest.columns import hash_words, spelled
from dpipe.query.recording.recorded import Recorded, latest_of, records_of, situation_of
from dpipe.space.points import Ints
from dpipe.space.schema import Schema
from dpipe.space.values import as_word
from dpipe_storage.journal.segments import Journal
from dpipe_storage.store import Store

CONFIRMATIONS = 1000
SAMPLE_ROWS = 2000
WINDOW_HOURS = 7 * 24
# A sample comes from at most so many stretches of rows, which are evenly spaced.
MOST_STRETCHES = 200
STRETCH_ROWS = 4096


@dataclass(frozen=True)
class RecentDecisions:
    count: int
    sample: list[Recorded]


def latest_confirmations(store: Store) -> list[Recorded]:
    """Return each id's last confirmation. Of those made at once, the latest decisions come first."""
    journal = Journal(store, "confirmations")
    kept = list[Recorded]()
    for hour in journal.hours(newest_first=True):
        for _, table in journal.scan(hour):
            latest = latest_of([*kept, *reversed(records_of(table[max(0, len(table) - CONFIRMATIONS) :]))])
            kept = sorted(latest.values(), key=lambda record: -record.time)[:CONFIRMATIONS]
        if len(kept) == CONFIRMATIONS:
            break
    return kept


def recent_decisions(store: Store) -> RecentDecisions:
    """Count and sample the decisions of the week up to the latest one."""
    journal = Journal(store, "decisions")
    last = max(islice(journal.hours(newest_first=True), 1), default=0)
    segments = [each for hour in journal.hours(last + 1 - WINDOW_HOURS) for each in journal.segments(hour)]
    starts = np.cumsum([0, *(segment.rows for segment in segments)])
    numbers = draw_rows(int(starts[-1]))
    owners = starts.searchsorted(numbers, "right") - 1
    sample = list[Recorded]()
    for owner in np.unique(owners).tolist():
        # A file that has just been merged only makes the sample smaller.
        with suppress(FileNotFoundError):
            sample += records_of(journal.read(segments[owner]).take(numbers[owners == owner] - starts[owner]))
    return RecentDecisions(int(starts[-1]), sample)


def draw_rows(count: int) -> Ints:
    """A random sample of so many rows, in ascending order. The same count gives the same sample."""
    random = np.random.default_rng(0)
    reached = min(count, MOST_STRETCHES * STRETCH_ROWS)
    places = np.sort(random.choice(reached, min(reached, SAMPLE_ROWS), replace=False))
    return np.asarray(places + places // STRETCH_ROWS * ((count - reached) // MOST_STRETCHES))


def situations_of(schema: Schema, records: Sequence[Recorded]) -> list[dict[str, object]]:
    return [situation_of(schema, record.situation) for record in records]


def units_of(schema: Schema, situations: Sequence[Mapping[str, object]]) -> Ints:
    """A hash of each situation's group or, if it has none, of its features."""

    def unit(situation: Mapping[str, object]) -> object:
        group = as_word(situation.get(schema.group or ""))
        return group or msgspec.json.encode([situation.get(feature.column) for feature in schema.features])

    return hash_words(spelled(map(unit, situations)))
