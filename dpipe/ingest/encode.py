"""Encoding whole tables, bit for bit as `Encoder.encode_one` does a row."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpipe.errors import InputError
from dpipe.ingest.columns import (
    blanked,
    column_or_empty,
    each_distinct,
    hash_words,
    notations_of,
    plain,
    read_moments,
    read_numbers,
    values_of,
)
from dpipe.ingest.faults import Faults
from dpipe.ingest.schema.typed import require_readable
from dpipe.messages import listed, suggestion, why_no_date
from dpipe.space.encoder import Encoder
from dpipe.space.features.feature import Feature
from dpipe.space.features.kind import Embedder, Reader
from dpipe.space.features.registry import kind_of
from dpipe.space.hashing import Hashes, extend, hash_points
from dpipe.space.numbers import as_flag, as_number, readings
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Ints, Mask, Points
from dpipe.space.schema import Episodes, Schema
from dpipe.space.times.durations import duration_mismatch
from dpipe.space.times.zones import NO_ZONE, NO_ZONE_RULE, written_offset
from dpipe.space.values import MISSING, TIME_RULE, WEIGHT_RULE, spell
from dpipe.space.vocabulary import EMPTY_WORD, UNKNOWN_ACTION, UNSEEN_ACTION
from dpipe_storage.experiences.contents import PLAIN, Batch, Notation
from dpipe_storage.experiences.rows import Experiences

# Beyond this a float64 cannot tell a step from the next.
LAST_STEP = 2**53


@dataclass(frozen=True)
class Encoded:
    points: Points
    unused: Mask  # rows × the schema's features


@dataclass(frozen=True)
class Labels:
    """What a table says beside its situations. A column that it or the schema lacks is None."""

    actions: NDArray[np.int32]  # rows × parts: a code, UNKNOWN_ACTION or UNSEEN_ACTION
    ids: NDArray[np.uint64] | None  # hashes, with 0 for an empty cell
    groups: NDArray[np.uint64] | None
    times: Floats | None
    weights: Floats  # of each row's vote. A row of weight 0 has no known action.

    @staticmethod
    def join(pieces: Sequence["Labels"]) -> "Labels":
        columns = ([getattr(piece, field.name) for piece in pieces] for field in fields(Labels))
        return Labels(*(None if any(c is None for c in each) else np.concatenate(each) for each in columns))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Steps:
    """Each row's place in its episode, and what its action led to."""

    episodes: Hashes
    steps: Ints
    rewards: Floats  # NaN for an empty cell
    endings: Mask


def encode_table(
    encoder: Encoder,
    table: pa.RecordBatch | pa.Table,
    *,
    source: str = "",
    first_row: int = 1,
    vectors: Sequence[Floats] | None = None,
) -> Encoded:
    """`source` and `first_row` say where the table came from, for errors. Stored rows have `vectors`."""
    places = {feature.name: place for place, feature in enumerate(encoder.schema.features)}
    cells = _Cells(table, source, first_row)
    require_features(encoder.schema, table.column_names, source)
    raw = np.empty((len(encoder.scaled), len(table)))
    faults = Faults()
    for feature in encoder.schema.features:
        with faults.collecting():
            cells.require_readable(feature.column)
    for index, feature in enumerate(encoder.scaled):
        with faults.collecting():
            stored = encoder.schema.notations.get(feature.column, PLAIN)
            raw[index] = kind_of(feature).read_column(feature, cells, stored)
    faults.raise_any()
    if vectors is None:
        vectors = [cells.vectors(*pair) for pair in zip(encoder.embedded, encoder.embedders, strict=True)]
    numbers, unusable = encoder.scale(raw.T, vectors)
    unused = np.zeros((len(table), len(places)), bool)
    if unusable.any():
        unused[:, [places[feature.name] for feature in (*encoder.scaled, *encoder.embedded)]] = unusable
    codes = np.empty((len(table), len(encoder.coded)), np.int32)
    for index, (feature, words) in enumerate(zip(encoder.coded, encoder.words, strict=True)):
        found = each_distinct(cells[feature.name], words.find, np.int32)
        unused[:, places[feature.name]] = found < 0
        codes[:, index] = np.where(found == EMPTY_WORD, words.empty, found)
    return Encoded(Points(numbers, codes), unused)


def encode_stored(
    encoder: Encoder, batches: Sequence[Batch], numbers: Ints, table: pa.RecordBatch
) -> Encoded:
    """A piece that has the experiences with these numbers. Their texts are not embedded again."""
    if encoder.store is None or not encoder.embedded:
        return encode_table(encoder, table)
    vectors = encoder.stored_vectors(Experiences(encoder.store, batches), numbers)
    return encode_table(encoder, table, vectors=vectors)


def encode_labels(
    encoder: Encoder, table: pa.RecordBatch | pa.Table, *, source: str = "", first_row: int = 1
) -> Labels:
    schema = encoder.schema
    cells = _Cells(table, source, first_row)
    for name in schema.columns:
        cells.require_readable(name)
    actions = np.full((len(table), len(schema.parts)), UNKNOWN_ACTION, np.int32)
    for index, part in enumerate(schema.parts):
        if part.name in table.column_names:
            actions[:, index] = kind_of_part(part).read_column(part, cells)
    id_name, group, time, weight = (
        name if name in table.column_names else None
        for name in (schema.id, schema.group, schema.time, schema.weight)
    )
    weights = np.ones(len(table), np.float32) if weight is None else cells.weights(weight)
    actions[weights == 0] = UNKNOWN_ACTION
    return Labels(
        actions,
        None if id_name is None else hash_words(cells[id_name]),
        None if group is None else hash_words(cells[group]),
        None if time is None else cells.times(time),
        weights,
    )


def encode_steps(
    columns: Episodes, table: pa.RecordBatch | pa.Table, *, source: str = "", first_row: int = 1
) -> Steps:
    cells = _Cells(table, source, first_row)
    episodes = hash_words(cells[columns.episode])
    cells.refuse(episodes == 0, columns.episode, "every row needs its episode. Fill it in.")
    steps = cells.numbers(columns.step, ())
    is_whole = (steps == steps.round()) & (np.abs(steps) < LAST_STEP)
    cells.refuse(~is_whole, columns.step, "a step is a whole number. Count up by 1 within each episode.")
    rewards = cells.numbers(columns.reward, ())
    cells.refuse(np.isinf(rewards), columns.reward, "a reward is a finite number. Give one, or empty it.")
    endings = each_distinct(cells[columns.ending], _as_ending, np.float64)
    cells.refuse(~np.isin(endings, (0, 1)), columns.ending, "an ending is a flag. Write yes or no.")
    return Steps(episodes, steps.astype(np.int64), rewards, endings == 1)


def identities(situations: Hashes, labels: Labels) -> Hashes:
    """Three hashes for each row: of its situation with its action, of its id, and of its group. 0 is none."""
    absent = np.zeros_like(situations)
    named = [absent if hashes is None else hashes for hashes in (labels.ids, labels.groups)]
    return np.column_stack([extend(situations, labels.actions), *named])


def units_of_rows(points: Points, labels: Labels) -> Hashes:
    """Return a hash of each row's group or, if it has none, of its situation."""
    situations = hash_points(points)
    return situations if labels.groups is None else np.where(labels.groups != 0, labels.groups, situations)


def require_addable(encoder: Encoder, table: pa.RecordBatch, source: str, first_row: int = 1) -> None:
    """Refuse rows that must not vote in the encoder's version."""
    encode_table(encoder, table, source=source, first_row=first_row)
    actions = encode_labels(encoder, table, source=source, first_row=first_row).actions
    for part, codes in zip(encoder.schema.parts, actions.T, strict=True):
        if part.costs and len(part.dear_codes) == len(part.values):
            _Cells(table, source, first_row).refuse(
                codes == UNSEEN_ACTION,
                part.name,
                f"the costs are for {listed(part.values)}. At a cost of 1, it would be decided in their "
                "place. Correct it, or give `dpipe fit` a table that has it and a --schema with its costs.",
            )


def require_features(schema: Schema, present: Sequence[str], source: str) -> None:
    columns = dict.fromkeys(feature.column for feature in schema.features)
    if absent := sorted(set(columns).difference(present, schema.optional), key=list(columns).index):
        raise InputError(
            f"{source or 'The table'} lacks {listed(absent)}, of the store's features. Add an empty column "
            f"for one that is not known. {suggestion(absent[0], present)}"
        )


def require_parts(schema: Schema, present: Sequence[str], source: str) -> None:
    if absent := [part.name for part in schema.parts if part.name not in present]:
        raise InputError(
            f"{source} lacks {listed(absent)}, so it cannot be scored. Add the right actions, or use "
            f"`dpipe decide`. {suggestion(absent[0], present)}"
        )


def _as_ending(value: object) -> float:
    return 0.0 if spell(value).lower() in MISSING else as_flag(value)


class _Cells:
    """A table's columns, each read in its notation, with errors that name the cell."""

    def __init__(self, table: pa.RecordBatch | pa.Table, source: str, first_row: int) -> None:
        self._table = table
        self._source = source
        self._first_row = first_row
        self._notations = notations_of(table)
        # Several features read one column of dates.
        self._seconds: dict[tuple[str, tuple[str, ...], str], Floats] = {}

    def __getitem__(self, name: str) -> pa.Array:
        return plain(column_or_empty(self._table, name))

    def numbers(self, name: str, missing: tuple[str, ...]) -> Floats:
        notation = self._notation(name)
        numbers, is_text = read_numbers(blanked(self[name], missing, notation), notation)
        if is_text.any():
            place, text = self._first(is_text, name)
            if why := duration_mismatch(text, notation.unit):
                raise InputError(f"{place}, but {why}")
            mend = "Write it as in 1234.5, or empty the cell."
            if (found := readings(text)) and found.unit in ("", notation.unit) and notation.unit != "%":
                mend = "It is a fraction or thousands: say which, with --decimal . or --decimal ,"
            elif found:
                mend = f"The store has it {f'in {notation.unit!r}' if notation.unit else 'without a unit'}."
            raise InputError(f"{place}, but this column holds numbers. {mend}")
        return numbers

    def each(self, name: str, read: Reader, example: str) -> Floats:
        """With one call of `read` for each distinct cell."""
        notation = self._notation(name)

        def number_and_fault(value: object) -> tuple[float | None, bool]:
            return (number := read(value, notation)), number is None

        numbers, is_wrong = each_distinct(self[name], number_and_fault, np.float64).reshape(-1, 2).T
        self.refuse(is_wrong > 0, name, f"that cannot be read. Write it as in {example}, or empty the cell.")
        return np.asarray(numbers)

    def vectors(self, feature: Feature, embed: Embedder) -> Floats:
        encoded = self[feature.name].dictionary_encode(null_encoding="encode")
        places = encoded.indices.to_numpy()
        vectors = np.empty((len(encoded.dictionary), feature.width - 1), np.float32)
        for place, value in enumerate(values_of(encoded.dictionary)):
            if (vector := embed(value)) is None:
                why = kind_of(feature).why_unreadable(feature, spell(value), PLAIN)
                self.refuse(places == place, feature.name, str(why))
            vectors[place] = vector
        return np.asarray(vectors[places])

    def require_readable(self, name: str) -> None:
        require_readable(name, self._source, self._notation(name))

    def check_percent(self, feature: Feature, stored: Notation) -> None:
        if self._notation(feature.name).unit == "%" != stored.unit and not feature.holds_shares:
            raise InputError(
                f"{self._source or 'The table'} has {feature.name!r} in percent, where 12% is 0.12, but the "
                f"store has it from {feature.low:g} to {feature.high:g}. Write it on that scale, without "
                "the sign."
            )

    def seconds(self, name: str, missing: tuple[str, ...], zone: str) -> Floats:
        if (name, missing, zone) not in self._seconds:
            self._seconds[name, missing, zone] = self._read_seconds(name, missing, zone)
        return self._seconds[name, missing, zone]

    def _read_seconds(self, name: str, missing: tuple[str, ...], zone: str) -> Floats:
        notation = self._notation(name)
        seconds, is_text = read_moments(blanked(self[name], missing, notation), notation, zone=zone)
        if is_text.any():
            place, text = self._first(is_text, name)
            if zone == NO_ZONE and written_offset(text) is not None:
                raise InputError(f"{place}, but {NO_ZONE_RULE}")
            raise InputError(f"{place}, {why_no_date(text)}")
        return seconds

    def times(self, name: str) -> Floats:
        times, is_text = read_numbers(self[name], self._notation(name))
        if is_text.any():
            times = self.seconds(name, (), "UTC")
        self.refuse(~np.isfinite(times), name, TIME_RULE)
        return times

    def weights(self, name: str) -> Floats:
        def weight(value: object) -> float:
            number = 1.0 if spell(value).lower() in MISSING else as_number(value, self._notation(name))
            return as_flag(value) if number is None else number

        weights = each_distinct(self[name], weight, np.float64).astype(np.float32)
        self.refuse(~((weights >= 0) & np.isfinite(weights)), name, WEIGHT_RULE)
        return weights

    def refuse(self, wrong: Mask, name: str, rule: str) -> None:
        if wrong.any():
            raise InputError(f"{self._first(wrong, name)[0]}, but {rule}")

    def _notation(self, name: str) -> Notation:
        return self._notations.get(name, PLAIN)

    def _first(self, wrong: Mask, name: str) -> tuple[str, str]:
        row = int(wrong.argmax())
        where = f"{self._source}, row" if self._source else "Row"
        text = spell(self[name][row].as_py())[:60]
        return f"{where} {self._first_row + row}, column {name!r} has {text!r}", text
