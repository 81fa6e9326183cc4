"""Deciding for whole tables."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dpipe.errors import InputError
from dpipe.ingest.encode import Encoded, encode_table, require_features
from dpipe.ingest.formats.table import Note
from dpipe.ingest.sources.gather import gather
from dpipe.ingest.sources.source import Source
from dpipe.query.decider import Outcome
from dpipe.query.served import DecideOptions, Served
from dpipe.query.values.deciding import typed_actions
from dpipe.query.values.policy import BY_VALUE, PolicyDecider
from dpipe.query.voting import depth
from dpipe.rounds.round import MATCH
from dpipe.rounds.votes import UNDECIDED, Votes
from dpipe.space.encoder import Encoder
from dpipe.space.misspelling import misspellings, unknown_names
from dpipe.space.points import Floats, Ints, Mask, Points
from dpipe.space.schema import Schema

NAMED_PRECEDENTS = 3


@dataclass(frozen=True)
class _Decided:
    """A row for each situation. The first three have a column for each part."""

    codes: Ints
    seconds: Ints
    confidence: Floats
    unfamiliar: Mask
    rounds: NDArray[np.object_]
    precedents: Ints
    values: tuple[tuple[str, Floats], ...] = ()  # a named column for each action of a policy


def read_encoded(
    encoder: Encoder, sources: Sequence[Source], note: Note | None = None
) -> Iterator[tuple[pa.RecordBatch, Encoded]]:
    """Piece by piece. Tables with no rows give one empty piece."""
    schema = encoder.schema
    is_empty = True
    for source in sources:
        row = 1
        source = source.for_schema(schema)
        # Even with no rows, or a lone row that was taken for a header would get no answer.
        require_features(schema, source.columns, source.name)
        for table in source.pieces(note):
            _refuse_misspelled_columns(schema, table, source.name)
            yield table, encode_table(encoder, table, source=source.name, first_row=row)
            row = row + len(table)
            is_empty = False
    if is_empty:
        nothing = pa.record_batch({name: pa.array([], pa.string()) for name in schema.columns})
        yield nothing, encode_table(encoder, nothing)


def _refuse_misspelled_columns(schema: Schema, table: pa.RecordBatch, source: str) -> None:
    """Records that spell a key in two ways give a table two columns, each filled where the other is empty."""
    features = frozenset(feature.column for feature in schema.features)
    for name, meant in misspellings(unknown_names(schema, table.column_names), features):
        stray, given = (table.column(each).is_null(nan_is_null=True) for each in (name, meant))
        if stray.false_count and not pc.or_(stray, given).false_count:
            raise InputError(
                f"{source} has {name!r} only in rows that lack the feature {meant!r}. If that is a "
                "misspelling, correct it. If it is another column, remove it."
            )


def tables_of(frame: object) -> list[Source]:
    if isinstance(frame, Mapping):
        raise InputError("A table is needed here, such as a DataFrame. For one situation, use decide.")
    return gather(frame)


def encode_frame(served: Served, frame: object) -> Encoded:
    pieces = [encoded for _, encoded in read_encoded(served.decider.situations.encoder, tables_of(frame))]
    return Encoded(
        Points.join([piece.points for piece in pieces]), np.concatenate([p.unused for p in pieces])
    )


def decide_frame(served: Served, frame: object, decide_options: DecideOptions) -> pd.DataFrame:
    decisions = decide_encoded(served, encode_frame(served, frame), decide_options)
    return decisions.set_axis(frame.index) if isinstance(frame, pd.DataFrame) else decisions


def decide_encoded(served: Served, encoded: Encoded, decide_options: DecideOptions) -> pd.DataFrame:
    policy_decider = served.policy_decider
    found = (
        _by_vote(served, encoded, decide_options)
        if policy_decider is None
        else _by_value(served, policy_decider, encoded)
    )
    codes = np.where(found.confidence < decide_options.min_confidence, UNDECIDED, found.codes)
    columns: dict[str, Any] = {
        name: _typed(values, codes[:, part]) for part, (name, values) in enumerate(served.values.items())
    }
    further = {
        **{
            f"{name}_confidence": found.confidence[:, part].round(4)
            for part, name in enumerate(served.values)
        },
        **{
            f"{name}_alternative": _typed(values, found.seconds[:, part])
            for part, (name, values) in enumerate(served.values.items())
        },
        "unfamiliar": found.unfamiliar,
        "unused_features": _names(
            encoded.unused, [feature.name for feature in served.version.schema.features]
        ),
        "round": found.rounds,
        "precedents": _sources(served, found.precedents),
    }
    for name, values in [*further.items(), *found.values]:
        columns[free_name(name, columns)] = values
    return pd.DataFrame(columns)


def free_name(name: str, taken: Container[str]) -> str:
    """For a further column, whose name a part may have."""
    return free_name(f"{name}_", taken) if name in taken else name


def _by_vote(served: Served, encoded: Encoded, decide_options: DecideOptions) -> _Decided:
    decider = served.decider
    shape = (len(encoded.points), len(served.values))
    last = served.rounds[-1]
    (codes, seconds) = np.empty((2, *shape), np.int64)
    confidence = np.empty(shape)
    unfamiliar = np.empty(shape[0], bool)
    deciding = np.empty(shape[0], np.int8)
    voters = np.empty((shape[0], NAMED_PRECEDENTS), np.int64)
    query = decider.new_query(encoded.points, encoded.unused, outside=decide_options.outside)
    for batch in query.in_batches([last]):
        outcome = decider.run(last, batch)
        rows = batch.rows
        codes[rows] = outcome.codes
        seconds[rows] = _runners_up(outcome)
        confidence[rows] = outcome.confidence(outcome.codes)
        unfamiliar[rows] = outcome.unfamiliar
        deciding[rows] = _deciding(outcome)
        voters[rows] = _leading_voters(outcome)
    rounds = np.array([str(last), str(query.fallback), str(MATCH)], object)[deciding]
    return _Decided(codes, seconds, confidence, unfamiliar, rounds, voters)


def _by_value(served: Served, policy_decider: PolicyDecider, encoded: Encoded) -> _Decided:
    tiles = []
    query = served.decider.new_query(encoded.points, encoded.unused)
    for each in policy_decider.appraise(query.points, query.vague):
        best, second = each.ranked[:, :2].T
        examples, _ = policy_decider.examples(each.step, best, NAMED_PRECEDENTS)
        firmness = each.confidence[np.arange(len(best)), best]
        tiles.append((best, second, firmness, each.unfamiliar, examples, each.values))
    best, second, firmness, unfamiliar, examples, values = map(np.concatenate, zip(*tiles, strict=True))
    names = [f"value({'; '.join(map(str, action))})" for action in typed_actions(served, policy_decider)]
    return _Decided(
        policy_decider.actions[best],
        policy_decider.actions[second],
        firmness[:, None].repeat(len(served.values), axis=1),
        unfamiliar,
        np.full(len(best), BY_VALUE, object),
        examples,
        tuple(zip(names, values.T, strict=True)),
    )


def _typed(values: tuple[object, ...], codes: Ints) -> Any:
    # Beside None, whole numbers must not turn into floats.
    typed = np.array([*values, None], object) if (codes == UNDECIDED).any() else pd.Series(values).to_numpy()
    return typed[codes]


def _runners_up(outcome: Outcome) -> Ints:
    """Each part's likeliest value but for the decided one."""
    votes = outcome.round_votes.votes
    others = outcome.probabilities.copy()
    np.put_along_axis(others, outcome.codes + votes.values.offsets, 0, axis=1)
    return Votes(votes.values, others, votes.turns).winners()


def _deciding(outcome: Outcome) -> Ints:
    """What decided each first part: 0 for the round, 1 for its fallback, and 2 for a match."""
    round_votes = outcome.round_votes
    deciding = round_votes.fell_back[:, 0].astype(np.int8)
    if round_votes.matches is not None:
        deciding[round_votes.matches[:, 0] > 0] = 2
    return deciding


def _leading_voters(outcome: Outcome) -> Ints:
    query = outcome.query
    deciding = _deciding(outcome)
    voters = np.empty((len(query), NAMED_PRECEDENTS), np.int64)
    for index, round in enumerate([outcome.round, query.fallback, MATCH]):
        if (rows := deciding == index).any():
            poll = query.polls(round)[0]
            voters[rows] = poll.leading_voters(round.k or depth(round), NAMED_PRECEDENTS)[rows]
    return voters


def _names(unused: Mask, features: list[str]) -> list[str]:
    names = [""] * len(unused)
    for row, feature in np.argwhere(unused).tolist():
        names[row] += f"{'; ' if names[row] else ''}{features[feature]}"
    return names


def _sources(served: Served, voters: Ints) -> list[str]:
    sources, rows = served.experiences.source(voters[voters >= 0])
    named = [f"{source}:{row}" for source, row in zip(sources, rows.tolist(), strict=True)]
    ends = (voters >= 0).sum(axis=1).cumsum().tolist()
    return ["; ".join(named[start:stop]) for start, stop in zip([0, *ends], ends, strict=False)]
