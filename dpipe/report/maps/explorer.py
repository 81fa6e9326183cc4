"""The data that assets/map.js draws."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from markupsafe import Markup

from dpipe.report import limits
from dpipe.report.maps.atlas import Atlas
from dpipe.report.maps.cells import ShownCells
from dpipe.report.maps.script import as_script
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Part, Schema
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.rows import Experiences

MOST_POINTS = 3000
FEWEST_POINTS = 300
# A row is read with all its cells, so a wide table gets fewer points.
READ_CELLS = 3_000_000


def sample_size(batches: Sequence[Batch]) -> int:
    columns = max(len(batch.columns) for batch in batches)
    return min(MOST_POINTS, max(FEWEST_POINTS, READ_CELLS // columns))


def describe_map(
    atlas: Atlas, sizes: dict[int, int], levels: Sequence[int], level: int, cells: ShownCells
) -> dict[str, Any]:
    """All but the points. `level` is the one to start at."""
    shown = sorted({level, *(levels[index] for index in limits.spread(len(levels), limits.LEVELS))})
    components = [
        {
            "label": label,
            "experiences": size,
            "coordinates": atlas.coordinates_of(label).tolist(),
            "scales": [_rounded(atlas.scale(label, t)) for t in shown],
        }
        for label, size in sizes.items()
    ]
    parts = [each.column for each in atlas.colourings[: atlas.codes.shape[1]]]
    places = {column: place for place, column in enumerate([*parts, *cells.listed])}
    colourings = [
        {
            "name": each.name,
            "legend": list(map(asdict, each.legend)),
            "isOrdered": each.is_ordered,
            "cell": places.get(each.column),
        }
        for each in atlas.colourings
    ]
    return {
        "levels": shown,
        "start": shown.index(level),
        "components": components,
        "colourings": colourings,
        "parts": list(map(limits.clipped, parts)),
        "columns": list(map(limits.clipped, cells.listed)),
    }


def points_of(atlas: Atlas, schema: Schema, stored: Experiences, cells: ShownCells) -> list[Markup]:
    drawn = atlas.drawn
    sources, numbers = stored.source(drawn.experiences)
    symbols = np.column_stack([colouring.symbols for colouring in atlas.colourings])
    actions = [_named(part, drawn.actions[:, i]) for i, part in enumerate(schema.parts[: limits.PARTS])]
    return [
        as_script(
            {
                "source": limits.clipped(sources[row]),
                "row": int(numbers[row]),
                "component": int(drawn.components[row]),
                "symbols": symbols[row].tolist(),
                # Two values may read alike once they are clipped.
                "codes": atlas.codes[row].tolist(),
                "action": [names[row] for names in actions],
                "cells": [
                    limits.clipped(cells.by_column[name][row], length)
                    for name, length in cells.listed.items()
                ],
                "psi": _rounded(atlas.psi[row]),
            }
        )
        for row in range(len(drawn.experiences))
    ]


def _named(part: Part, codes: Ints) -> list[str | None]:
    names = map(limits.clipped, kind_of_part(part).spelled(part, codes[codes >= 0]))
    return [next(names) if code >= 0 else None for code in codes.tolist()]


def _rounded(values: Floats) -> list[float]:
    return [float(f"{value:.6g}") for value in values.tolist()]
