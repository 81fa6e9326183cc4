"""Deciding for whole tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dpipe.errors import InputError
from dpipe.ingest.encode import Encoded, encode_table
from dpipe.ingest.sources import Source, read_source, source_name
from dpipe.query.base import Served
from dpipe.query.decider import Outcome
from dpipe.space.points import Ints, Mask, Points
from storage.store import Store

NAMED_PRECEDENTS = 3


def encode_source(served: Served, source: Source) -> Iterator[Encoded]:
    """Piece by piece. A table with no rows gives one empty piece."""
    situations, row = served.decider.situations, 1
    for table in read_source(source):
        yield encode_table(situations.encoder, table, source=source_name(source), first_row=row)
        row += len(table)
    if row == 1:
        yield Encoded(situations.shard(0)[:0], np.zeros((0, len(situations.schema.features)), bool))


def encode_frame(served: Served, frame: pd.DataFrame) -> Encoded:
    pieces = list(encode_source(served, frame))
    return Encoded(
        Points.join([piece.points for piece in pieces]), np.concatenate([p.unused for p in pieces])
    )


def decide_frame(served: Served, frame: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"decide_many takes a pandas DataFrame, not {type(frame).__name__}.")
    return decide_encoded(served, encode_frame(served, frame)).set_axis(frame.index)


def decide_source(location: str, source: Source) -> Iterator[pd.DataFrame]:
    served = Served(Store.open(location), None)
    return (decide_encoded(served, piece) for piece in encode_source(served, source))


def decide_encoded(served: Served, encoded: Encoded) -> pd.DataFrame:
    decider, shape = served.decider, (len(encoded.points), len(served.values))
    codes, confidence = np.empty(shape, np.int64), np.empty(shape)
    unfamiliar, mapped = np.empty(shape[0], bool), np.empty(shape[0], bool)
    voters = np.empty((shape[0], NAMED_PRECEDENTS), np.int64)
    for rows, around in decider.in_batches(encoded.points):
        outcome = decider.run(decider.rounds[-1], around)
        codes[rows], confidence[rows], unfamiliar[rows] = (
            outcome.codes,
            outcome.confidence,
            outcome.unfamiliar,
        )
        mapped[rows], voters[rows] = outcome.polls[0].mapped, _leading_voters(outcome)

    columns: dict[str, Any] = {
        name: pd.Series(values).to_numpy()[codes[:, part]]
        for part, (name, values) in enumerate(served.values.items())
    }
    further = {
        f"{name}_confidence": confidence[:, part].round(4) for part, name in enumerate(served.values)
    } | {
        "unfamiliar": unfamiliar,
        "unused_features": _names(
            encoded.unused, [feature.name for feature in served.version.schema.features]
        ),
        "round": np.array([str(decider.rounds[0]), str(decider.rounds[-1])], object)[mapped.astype(np.int8)],
        "precedents": _sources(served, voters),
    }
    for name, values in further.items():
        while name in columns:  # a part has this name
            name += "_"
        columns[name] = values
    return pd.DataFrame(columns)


def _leading_voters(outcome: Outcome) -> Ints:
    voters = outcome.polls[0].leading_voters(outcome.round.k, NAMED_PRECEDENTS)
    if outcome.fallback is None:
        return voters
    return np.where(outcome.polls[0].mapped[:, None], voters, _leading_voters(outcome.fallback))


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
