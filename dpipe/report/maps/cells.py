"""Which columns of the drawn rows the page lists or colours by, and their cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dpipe.report import limits
from dpipe.space.points import Ints
from dpipe.space.schema import Schema
from dpipe_storage.experiences.contents import PLAIN, Batch, Notation
from dpipe_storage.experiences.rows import Experiences

READ_ROWS = 100


@dataclass(frozen=True)
class ShownCells:
    by_column: dict[str, list[object]]  # the heaviest features first
    listed: dict[str, int]  # the columns that a row lists, and how many characters of each
    notations: list[dict[str, Notation]]  # of each row's table

    def notations_of(self, column: str) -> list[Notation]:
        return [own.get(column, PLAIN) for own in self.notations]


def read_cells(
    stored: Experiences,
    experiences: Ints,
    schema: Schema,
    batches: Sequence[Batch],
    weights: Mapping[str, float],
) -> ShownCells:
    """Of every column but the vectors and the parts that the map has already, up to `limits.COLUMNS`."""
    by_weight = sorted(schema.features, key=lambda feature: -weights[feature.name])
    kinds = {feature.column: feature.kind for feature in by_weight}
    features = [column for column, kind in kinds.items() if kind != "vector"]
    listed = [*filter(None, [schema.id]), *features[: limits.CELLS]]
    placed = {*kinds, *listed, *(part.name for part in schema.parts[: limits.PARTS])}
    others = dict.fromkeys(name for batch in batches for name in batch.columns if name not in placed)
    ranked = [*features[: limits.CELLS], *others, *features[limits.CELLS :]][: limits.COLUMNS]
    by_column: dict[str, list[object]] = {name: [None] * len(experiences) for name in [*ranked, *listed]}
    # A few rows at a time and in their stored order, so that long cells never pile up.
    for rows in np.array_split(experiences.argsort(), -(-len(experiences) // READ_ROWS)):
        for row, typed in zip(rows.tolist(), stored.take(experiences[rows]), strict=True):
            for name, cells in by_column.items():
                cell = typed.get(name)
                cells[row] = limits.clipped(cell, limits.TEXT_LENGTH) if isinstance(cell, str) else cell
    lengths = {
        name: limits.TEXT_LENGTH if kinds.get(name) == "text" else limits.NAME_LENGTH for name in listed
    }
    return ShownCells(by_column, lengths, stored.notations(experiences))
