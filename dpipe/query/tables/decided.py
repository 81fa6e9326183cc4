"""The decisions for some rows, as the columns of `decide_many` and `dpipe decide`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dpipe.ingest.encode import Encoded
from dpipe.ingest.schema.naming import RANGE_ENDINGS, free_name
from dpipe.query.serving.question import DecideOptions, RowCells
from dpipe.query.serving.served import Served
from dpipe.rounds.votes import UNDECIDED
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Ints, Mask
from dpipe.space.schema import Part


@dataclass(frozen=True)
class DecidedColumn:
    cells: Any
    # A column that is all empty shows no type, yet every piece of a table must have the same.
    type: pa.DataType | None = None

    def as_arrow(self) -> pa.Array:
        return pa.array(self.cells, self.type, from_pandas=True)


class DecidedTable:
    """Decides the rows when it is made. Its dictionaries are keyed by the parts' names."""

    def __init__(
        self, served: Served, encoded: Encoded, options: DecideOptions, cells: RowCells | None = None
    ) -> None:
        found = served.decide_rows(encoded.points, encoded.unused, options, cells)
        values = served.node_index.values
        is_unsure = (found.confidence < options.min_confidence) & values.is_category
        codes = np.where(is_unsure, UNDECIDED, found.codes)
        parts = list(enumerate(served.parts))
        categories = [(index, part) for index, part in parts if values.is_category[index]]
        amounts = [served.parts[index] for index in values.amounts]
        self.action = {part.name: _typed(served, part, codes[:, index]) for index, part in parts}
        self.confidence = {
            part.name: DecidedColumn(found.confidence[:, index].round(4), pa.float64())
            for index, part in categories
        }
        self.alternatives = {
            part.name: _typed(served, part, found.seconds[:, index]) for index, part in categories
        }
        self.ranges = {
            part.name: [_typed(served, part, end) for end in found.ranges[:, place].T]
            for place, part in enumerate(amounts)
            if found.ranges is not None
        }
        features = [feature.name for feature in served.version.schema.features]
        self.unfamiliar = DecidedColumn(found.unfamiliar, pa.bool_())
        self.unused_features = DecidedColumn(_names(encoded.unused, features), pa.string())
        self.round = DecidedColumn(found.rounds, pa.string())
        self.precedents = DecidedColumn(_sources(served, found.precedents), pa.string())
        self.action_values = {name: DecidedColumn(column) for name, column in found.values}
        self.novelty = DecidedColumn(np.full(len(codes), np.nan) if found.novelty is None else found.novelty)

    def columns(self) -> dict[str, DecidedColumn]:
        """In the order of the output. A name that a part has taken gets a trailing underscore."""
        further = {
            **{f"{name}_confidence": column for name, column in self.confidence.items()},
            **{f"{name}_alternative": column for name, column in self.alternatives.items()},
            **{
                f"{name}_{end}": column
                for name, ends in self.ranges.items()
                for end, column in zip(RANGE_ENDINGS, ends, strict=True)
            },
            "unfamiliar": self.unfamiliar,
            "unused_features": self.unused_features,
            "round": self.round,
            "precedents": self.precedents,
            **self.action_values,
            "novelty": self.novelty,
        }
        columns = dict(self.action)
        for name, column in further.items():
            columns[free_name(name, columns)] = column
        return columns


def _typed(served: Served, part: Part, codes: Ints) -> DecidedColumn:
    is_undecided = codes == UNDECIDED
    if kind_of_part(part).is_estimated:
        is_whole = part.value_type == "int"
        cells = np.array(kind_of_part(part).typed(part, codes), int if is_whole else float)
        if is_undecided.any():
            empty: Any = None if is_whole else np.nan
            cells = np.where(is_undecided, empty, cells)
        return DecidedColumn(cells, pa.int64() if is_whole else pa.float64())
    values = served.values[part.name]
    # Beside None, whole numbers must not turn into floats.
    typed = np.array([*values, None], object) if is_undecided.any() else pd.Series(values).to_numpy()
    return DecidedColumn(typed[codes], pa.infer_type(values))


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
