"""Encoding whole tables, bit for bit as `Encoder.encode_one` does a row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_stored
from dpipe.ingest.columns import each_distinct, hash_words, plain, read_numbers
from dpipe.ingest.names import listed, suggestion
from dpipe.space.encoder import UNKNOWN_ACTION, Encoder
from dpipe.space.hashing import Hashes, extend
from dpipe.space.points import UNSEEN, Floats, Mask, Points
from dpipe.space.values import MISSING, TIME_RULE, WEIGHT_RULE, as_flag, as_word, spell

__all__ = ["Encoded", "Labels", "encode_labels", "encode_table", "identities", "read_stored"]

# Marks an empty cell in a feature that has stored none, until it has been counted as unused.
_EMPTY = -2


@dataclass(frozen=True)
class Encoded:
    points: Points
    unused: Mask  # rows × the schema's features


@dataclass(frozen=True)
class Labels:
    """What a table says beside its situations. A column that it or the schema lacks is None."""

    actions: NDArray[np.int32]  # rows × parts: an index into `Part.values`, UNKNOWN_ACTION or UNSEEN_ACTION
    ids: NDArray[np.uint64] | None  # hashes, with 0 for an empty cell
    groups: NDArray[np.uint64] | None
    times: Floats | None
    weights: Floats  # of each row's vote. A row of weight 0 has no known action.

    @staticmethod
    def join(pieces: Sequence["Labels"]) -> "Labels":
        columns = ([getattr(piece, field.name) for piece in pieces] for field in fields(Labels))
        return Labels(*(None if any(c is None for c in each) else np.concatenate(each) for each in columns))  # type: ignore[arg-type]


def encode_table(
    encoder: Encoder, table: pa.RecordBatch | pa.Table, *, source: str = "", first_row: int = 1
) -> Encoded:
    """`source` and `first_row` say where the table came from, for errors."""
    places = {feature.name: place for place, feature in enumerate(encoder.schema.features)}
    _require(table, list(places), source, "the store's features")
    raw = np.empty((len(encoder.scaled), len(table)))
    for index, (feature, read) in enumerate(zip(encoder.scaled, encoder.readers, strict=True)):
        column = plain(table.column(feature.name))
        if feature.kind != "number":
            raw[index] = each_distinct(column, read, np.float64)
            continue
        raw[index], is_text = read_numbers(column)
        if is_text.any():
            place = _first(is_text, column, feature.name, source, first_row)
            raise InputError(
                f"{place}, but this feature is a number. Write it as in 1234.5, or empty the cell."
            )
    numbers, unusable = encoder.scale(raw.T)
    unused = np.zeros((len(table), len(places)), bool)
    if unusable.any():
        unused[:, [places[feature.name] for feature in encoder.scaled]] = unusable
    codes = np.empty((len(table), len(encoder.coded)), np.int32)
    for index, (feature, known) in enumerate(zip(encoder.coded, encoder.codes, strict=True)):
        found = each_distinct(plain(table.column(feature.name)), partial(_code, known), np.int32)
        unused[:, places[feature.name]] = found < 0
        codes[:, index] = np.where(found == _EMPTY, known.get("", UNSEEN), found)
    return Encoded(Points(numbers, codes), unused)


def encode_labels(
    encoder: Encoder, table: pa.RecordBatch | pa.Table, *, source: str = "", first_row: int = 1
) -> Labels:
    schema = encoder.schema
    _require(table, [part.name for part in schema.parts], source, "the action's parts")
    actions = np.empty((len(table), len(schema.parts)), np.int32)
    for index, part in enumerate(schema.parts):
        column = plain(table.column(part.name))
        actions[:, index] = each_distinct(column, partial(encoder.action_code, index), np.int32)
    ids, groups, times, outcomes = (
        plain(table.column(name)) if name in table.column_names else None
        for name in (schema.id, schema.group, schema.time, schema.weight)
    )
    weights = np.ones(len(table), np.float32)
    if outcomes is not None:
        weights[:] = each_distinct(outcomes, _weight, np.float64)
        if (wrong := ~((weights >= 0) & np.isfinite(weights))).any():
            raise InputError(
                f"{_first(wrong, outcomes, str(schema.weight), source, first_row)}, but {WEIGHT_RULE}"
            )
        actions[weights == 0] = UNKNOWN_ACTION
    return Labels(
        actions,
        None if ids is None else hash_words(ids),
        None if groups is None else hash_words(groups),
        None if times is None else _read_times(times, str(schema.time), source, first_row),
        weights,
    )


def identities(situations: Hashes, labels: Labels) -> Hashes:
    """Three hashes for each row: of its situation with its action, of its id, and of its group. 0 is none."""
    absent = np.zeros_like(situations)
    named = [absent if hashes is None else hashes for hashes in (labels.ids, labels.groups)]
    return np.column_stack([extend(situations, labels.actions), *named])


def _code(known: Mapping[str, int], value: object) -> int:
    word = as_word(value)
    return known.get(word, UNSEEN) if word else _EMPTY


def _weight(value: object) -> float:
    return 1.0 if spell(value).lower() in MISSING else as_flag(value)


def _read_times(column: pa.Array, name: str, source: str, first_row: int) -> Floats:
    times, is_text = read_numbers(column)
    if is_text.any():
        times = each_distinct(column, _seconds, np.float64)
    if not np.isfinite(times).all():
        raise InputError(f"{_first(~np.isfinite(times), column, name, source, first_row)}, but {TIME_RULE}")
    return times


def _seconds(value: object) -> float:
    try:
        moment = datetime.fromisoformat(spell(value))
    except ValueError:
        return math.nan
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _first(wrong: Mask, column: pa.Array, name: str, source: str, first_row: int) -> str:
    row = int(wrong.argmax())
    where = f"{source}, row" if source else "Row"
    return f"{where} {first_row + row}, column {name!r} has {spell(column[row].as_py())[:60]!r}"


def _require(table: pa.RecordBatch | pa.Table, names: Sequence[str], source: str, what: str) -> None:
    present = set(table.column_names)
    if absent := [name for name in names if name not in present]:
        raise InputError(
            f"{source or 'The table'} lacks {listed(absent)}, of {what}. Names must match, letter case "
            f"too; add an empty column for one that is not known. {suggestion(absent[0], table.column_names)}"
        )
