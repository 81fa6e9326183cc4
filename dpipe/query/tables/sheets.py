"""The sheet that `dpipe suggest` prints, for someone to fill in and give to `dpipe add --update`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dpipe.ingest.blocks import read_with_numbers
from dpipe.ingest.encode import encode_stored
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.question import DecideOptions
from dpipe.query.serving.served import Served
from dpipe.query.tables.similar import with_stored_cells
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Ints
from dpipe.space.values import spell


def sheet_to_label(
    opened: OpenVersion, action: Sequence[str], experiences: Ints, ways: list[str]
) -> pa.RecordBatch:
    """Which row each is, its action's empty cells, the guesses, how it was chosen, and its other cells."""
    added = {
        name: pa.array(cells, pa.string()) for name, cells in _guesses(opened, action, experiences).items()
    }
    added["chosen_by"] = pa.array(ways, pa.string())
    table = with_stored_cells(opened, experiences, added)
    names = table.column_names
    keys = names[len(added) : len(added) + (1 if opened.version.schema.id else 2)]
    return table.select(list(dict.fromkeys([*keys, *action, *names])))


def _guesses(opened: OpenVersion, action: Sequence[str], experiences: Ints) -> dict[str, list[str]]:
    found: dict[str, dict[int, str]] = {
        f"{name}_{column}": {} for name in action for column in ("guess", "confidence")
    }
    if not isinstance(opened, Served):
        return {name: [""] * len(experiences) for name in found}
    batches = opened.contents.batches
    for numbers, table in read_with_numbers(opened.store, batches, np.sort(experiences)):
        encoded = encode_stored(opened.encoder, batches, numbers, table)
        decided = opened.decide_rows(encoded.points, encoded.unused, DecideOptions())
        for part, codes, chances in zip(opened.parts, decided.codes.T, decided.confidence.T, strict=True):
            found[f"{part.name}_guess"].update(
                zip(numbers.tolist(), map(spell, kind_of_part(part).typed(part, codes)), strict=True)
            )
            if not kind_of_part(part).is_estimated:
                found[f"{part.name}_confidence"].update(
                    zip(numbers.tolist(), (f"{chance:.2f}" for chance in chances), strict=True)
                )
    return {name: [cells.get(number, "") for number in experiences.tolist()] for name, cells in found.items()}
