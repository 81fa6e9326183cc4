"""The suspects as a sheet, whose empty columns take corrections for `dpipe add --update`."""

import numpy as np
import pyarrow as pa

from dpipe.ingest.schema.naming import RANGE_ENDINGS, free_name
from dpipe.query.serving.served import Served
from dpipe.query.tables.similar import with_stored_cells
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Ints
from dpipe.space.schema import Part
from dpipe.space.values import spell
from dpipe.stages.audit.suspects import Suspects


def sheet_of(served: Served, suspects: Suspects) -> pa.RecordBatch:
    cells: dict[str, list[object]] = with_stored_cells(served, suspects.experiences, {}).to_pydict()
    names = list(cells)[: 1 if served.version.schema.id else 2]
    taken = set(cells)
    evidence: dict[str, list[object]] = {}

    def add(name: str, column: list[object]) -> None:
        # Under the name of a stored column, it would be taken for a correction.
        evidence[free_name(name, taken | evidence.keys())] = column

    amounts = served.node_index.values.amounts
    for index, part in enumerate(served.parts):
        add(f"{part.name}_stored", cells.pop(part.name))
        add(f"{part.name}_likelier", _typed(part, suspects.likelier[:, index]))
        if kind_of_part(part).is_estimated:
            for side, end in enumerate(RANGE_ENDINGS):
                add(f"{part.name}_{end}", _typed(part, suspects.ranges[:, amounts.index(index), side]))
    add("suspicion", suspects.suspicion.round(4).tolist())
    add("precedents", _named(served, suspects.precedents))

    identity = {name: cells.pop(name) for name in names}
    blanks = {part.name: pa.nulls(len(suspects.experiences), pa.string()) for part in served.parts}
    return pa.record_batch(identity | blanks | evidence | cells)


def _typed(part: Part, codes: Ints) -> list[object]:
    typed = kind_of_part(part).typed(part, codes.clip(min=0))
    return [value if code >= 0 else None for value, code in zip(typed, codes, strict=True)]


def _named(served: Served, precedents: Ints) -> list[object]:
    """By their ids, or else as `source:row`."""
    experiences = np.unique(precedents[precedents >= 0])
    names = [f"{source}:{row}" for source, row in zip(*served.experiences.source(experiences), strict=True)]
    if id_column := served.version.schema.id:
        rows = served.experiences.take(experiences)
        names = [spell(row.get(id_column)) or name for row, name in zip(rows, names, strict=True)]
    by_number = dict(zip(experiences.tolist(), names, strict=True))
    return ["; ".join(by_number[number] for number in row if number >= 0) for row in precedents.tolist()]
