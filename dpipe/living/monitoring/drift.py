"""The features in which recorded situations differ from the experiences that a version was fitted on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_with_numbers
from dpipe.ingest.encode import encode_labels, encode_stored, units_of_rows
from dpipe.living.monitoring.sampling import draw_rows, units_of
from dpipe.living.monitoring.significance import (
    FEWEST_ROWS,
    Observed,
    shift_between,
    shift_of_texts,
    shift_of_vectors,
    shift_of_words,
)
from dpipe.results import Json
from dpipe.space.encoder import Encoder
from dpipe.space.features.date import DateKind
from dpipe.space.features.feature import Feature
from dpipe.space.features.text import TextKind
from dpipe.space.points import Ints, Mask, Points
from dpipe.space.values import spell
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.store import Store

# If this quantile of the recorded dates has reached that of the stored ones, the column tells the time.
RECENT_DATES = 0.9
LAST_STORED_DATES = 0.98


@dataclass(frozen=True)
class _EncodedSample:
    points: Points
    unused: Mask  # row × the schema's features
    units: Ints
    texts: NDArray[np.object_]  # row × the features of text

    def of_feature(self, encoder: Encoder, feature: Feature) -> Observed:
        start = int(encoder.starts[encoder.features.index(feature)])
        if feature.is_coded:
            return Observed(self.points.codes[:, start - encoder.numbers], self.units)
        if feature.kind == TextKind.name:
            return Observed(self.texts[:, _text_columns(encoder).index(feature.name)], self.units)
        columns = slice(start, start + feature.width) if feature.embedding else start
        return Observed(self.points.numbers[:, columns], self.units)


def find_drift(
    store: Store, encoder: Encoder, fitted: Contents, situations: Sequence[Mapping[str, object]]
) -> list[Json]:
    """List the features that have drifted, largest shift first, and at most one for each column."""
    if (live := _encode_live(encoder, situations)) is None:
        return []
    stored = _encode_stored(store, encoder, fitted)
    drifted: dict[str, Json] = {}
    for feature, change, shift in sorted(_shifts(encoder, stored, live), key=lambda found: -abs(found[2])):
        if shift:
            drifted.setdefault(
                feature.column, {"feature": feature.name, "change": change, "shift": abs(shift)}
            )
    return list(drifted.values())


def _shifts(
    encoder: Encoder, stored: _EncodedSample, live: _EncodedSample
) -> Iterator[tuple[Feature, str, float]]:
    tests = 2 * len(encoder.features)
    clocks = set[str]()
    # A date's own feature comes before its cycles, since the names are sorted.
    for feature in encoder.features:
        before, after = (each.of_feature(encoder, feature) for each in (stored, live))
        if feature.is_coded:
            yield feature, "different", shift_of_words(before, after, tests)
            continue
        was_empty, is_empty = (
            each.unused[:, encoder.schema.features.index(feature)] for each in (stored, live)
        )
        shift = shift_between(before.with_values(was_empty), after.with_values(is_empty), tests)
        yield feature, "more often empty" if shift > 0 else "less often empty", shift
        before = before[~was_empty]
        after = after[~is_empty]
        if feature.kind == TextKind.name:
            yield feature, "different", shift_of_texts(before, after, tests)
        elif feature.embedding:
            yield feature, "different", shift_of_vectors(before, after, tests)
        elif feature.kind == DateKind.name and not feature.aspect and _tells_the_time(before, after):
            clocks.add(feature.column)
        elif feature.column not in clocks:
            shift = shift_between(before, after, tests)
            yield feature, "different" if feature.aspect else "higher" if shift > 0 else "lower", shift


def _text_columns(encoder: Encoder) -> list[str]:
    return [feature.name for feature in encoder.embedded if feature.kind == TextKind.name]


def _texts_of(encoder: Encoder, rows: Sequence[Mapping[str, object]]) -> NDArray[np.object_]:
    names = _text_columns(encoder)
    return np.array([[spell(row.get(name)) for name in names] for row in rows], object)


def _tells_the_time(stored: Observed, live: Observed) -> bool:
    """Time moves on in any stream, and takes the season and the weekday with it."""
    if not (len(stored) and len(live)):
        return False
    return bool(np.quantile(live.values, RECENT_DATES) >= np.quantile(stored.values, LAST_STORED_DATES))


def _encode_live(encoder: Encoder, situations: Sequence[Mapping[str, object]]) -> _EncodedSample | None:
    encoded = []
    for situation in situations:
        # An earlier version may have had other features.
        with suppress(InputError):
            encoded.append((situation, *encoder.encode_one(situation)))
    if len(encoded) < FEWEST_ROWS:
        return None
    readable, points, unused = zip(*encoded, strict=True)
    mask = np.array([[feature.name in names for feature in encoder.schema.features] for names in unused])
    return _EncodedSample(
        Points.join(points), mask, units_of(encoder.schema, readable), _texts_of(encoder, readable)
    )


def _encode_stored(store: Store, encoder: Encoder, fitted: Contents) -> _EncodedSample:
    numbers = read_retired(store, fitted.retirements).at_place(draw_rows(fitted.count))
    pieces = []
    for rows, table in read_with_numbers(store, fitted.batches, numbers):
        encoded = encode_stored(encoder, fitted.batches, rows, table)
        units = units_of_rows(encoded.points, encode_labels(encoder, table))
        pieces.append((encoded.points, encoded.unused, units, _texts_of(encoder, table.to_pylist())))
    points, *others = zip(*pieces, strict=True)
    return _EncodedSample(Points.join(points), *map(np.concatenate, others))
